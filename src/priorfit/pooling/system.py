"""The cross-products of a mixed model, arranged for eliminating the largest factor.

The columns are Z for that factor, and C = [the other factors' Z, whitened X, the residual of y].
"""

from dataclasses import dataclass
from itertools import accumulate, combinations_with_replacement
from typing import Any

import numpy as np

from priorfit.errors import EstimateError
from priorfit.numerics import Floats
from priorfit.numerics.sparse import Sparse, summed
from priorfit.pooling.structure import Varying
from priorfit.summary.levels import LevelSums


@dataclass(frozen=True, eq=False)
class System:
    factors: list[Varying]
    first: int  # the largest factor
    spans: dict[int, slice]  # the columns of C of each other factor, level by level
    own: list[Floats]  # for each factor (levels, k, k): Z'Z within a level
    across: Any  # Z'C of the first, (levels * k, c); sparse if that saves much
    gram: Floats  # C'C
    count: int
    p: int

    @property
    def effects(self) -> int:
        """The columns of C that are group effects."""
        return len(self.gram) - self.p - 1

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.across, np.ndarray)

    @property
    def work(self) -> float:
        """About the nanoseconds that one likelihood takes."""
        (levels, k, _), c = self.own[self.first].shape, len(self.gram)
        rows = self.across.nnz**2 / levels if self.is_sparse else levels * k * c * (2 + c / 20)
        return rows + 20 * levels * k**3 + c**2 * (10 + c / 40)

    def with_rest(self, i: int) -> Floats:
        """Return (levels, k, p + 1): a factor's cross-products with X and y."""
        rows = (
            self.across[:, self.effects :]
            if i == self.first
            else self.gram[self.spans[i], self.effects :]
        )
        rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
        return rows.reshape(*self.own[i].shape[:2], -1)

    def explained(self, roots: Floats) -> Floats:
        """Return (K, c, c): the sum of B' U U' B, for B = Z'C and U (K, levels, k, k)."""
        if self.is_sparse:
            from priorfit.solvers.block_loops import add_outer  # noqa: PLC0415 (loads Numba)

            return np.array([add_outer(self.across, own @ own.mT) for own in roots])
        c = len(self.gram)
        rows = times(roots.mT, self.across.reshape(*roots.shape[1:3], c)).reshape(len(roots), -1, c)
        return rows.mT @ rows


def times(a: Floats, b: Floats) -> Floats:
    """Multiply stacks of matrices. Where the inner size is 1, broadcasting is far quicker."""
    return a * b if a.shape[-1] == 1 else a @ b


def quadratics(rows: Any, k: int, middles: Floats) -> Floats:
    """Return (K, runs, k, k): B Q B' for each run B of k rows, and each Q of (K, c, c)."""
    if not isinstance(rows, np.ndarray):
        from priorfit.solvers.block_loops import quadratic_forms  # noqa: PLC0415 (loads Numba)

        return np.array([quadratic_forms(rows, k, middle) for middle in middles])
    runs = rows.reshape(-1, k, rows.shape[1])
    return np.einsum("nlac,lbc->nlab", (rows @ middles).reshape(-1, *runs.shape), runs)


def build_system(
    factors: list[Varying], sums: LevelSums, columns: Floats, rss: float, count: int
) -> System:
    """`columns` gives the whitened X and the residual in terms of the summary's columns."""
    sizes = [each.size * len(each.names) for each in factors]
    first, d, p = int(np.argmax(sizes)), len(sums.shift), columns.shape[1] - 1
    order = [first, *(i for i in range(len(factors)) if i != first)]
    starts = dict(zip(order, accumulate((sizes[i] for i in order), initial=0), strict=False))
    with_rest = sums.dense.high @ columns[:d]
    if sums.cells:
        with_rest += sums.by_cells @ columns[d:]
    own, rest = zip(*(_by_level(each, sums, with_rest) for each in factors), strict=True)
    with_rest, m = np.concatenate([rest[i] for i in order]), sizes[first]
    gram, across = np.diag(np.append(np.ones(p), rss)), with_rest
    if len(factors) > 1:
        from scipy.sparse import csr_array, hstack  # noqa: PLC0415 (slow to import)

        coding = _coding(factors, starts, sums, sum(sizes))
        products = coding @ sums.own @ coding.T
        gram = np.block([[products[m:, m:].toarray(), with_rest[m:]], [with_rest[m:].T, gram]])
        links = products[:m, m:]
        if _is_worth_sparse(m * len(gram), links.nnz + m * p):
            across = hstack([links, csr_array(with_rest[:m])], "csr").sorted_indices()
        else:
            across = np.hstack([links.toarray(), with_rest[:m]])
    spans = {i: slice(starts[i] - m, starts[i] - m + sizes[i]) for i in order[1:]}
    return System(factors, first, spans, list(own), across, gram, count, p)


def _is_worth_sparse(size: int, filled: int) -> bool:
    return size > max(300_000, 4 * filled)


def _coding(factors: list[Varying], starts: dict[int, int], sums: LevelSums, size: int) -> Sparse:
    """Return the matrix from the summary's columns of Z to the model's, which go level by level."""
    entries = []
    for i, each in enumerate(factors):
        levels = np.arange(each.size)
        for value, weights in each.values.items():
            for a in np.flatnonzero(weights):
                rows, columns = (
                    starts[i] + levels * len(weights) + a,
                    sums.spans[each.label, value].start + levels,
                )
                entries.append((rows, columns, np.full(each.size, weights[a])))
    return summed(entries, (size, sums.own.shape[0]))


def _by_level(factor: Varying, sums: LevelSums, with_rest: Floats) -> tuple[Floats, Floats]:
    """Return a factor's Z'Z (levels, k, k), and its rows of `with_rest` (levels * k, any)."""
    spans = [sums.spans[factor.label, value] for value in factor.values]
    matrix, blocks = (
        np.array(list(factor.values.values())),
        np.empty((factor.size, len(spans), len(spans))),
    )
    for i, j in combinations_with_replacement(range(len(spans)), 2):
        first, second = sorted([spans[i].start, spans[j].start])
        blocks[:, i, j] = blocks[:, j, i] = sums.own.diagonal(second - first)[
            first : first + factor.size
        ]
    rows = times(matrix.T, np.stack([with_rest[span] for span in spans], axis=1))
    return times(times(matrix.T, blocks), matrix), rows.reshape(-1, with_rest.shape[1])


def check_identified(system: System, known_sigma: bool) -> None:
    for i, each in enumerate(system.factors):
        label, k, total = each.label, len(each.names), system.own[i].sum(axis=0)
        if each.size < 2:
            raise EstimateError(
                f"{label} has one group, and pooling needs two or more. Leave it out."
            )
        if each.size * k >= system.count and not known_sigma:
            rows = "one row" if k == 1 else f"no more rows than effects ({k})"
            raise EstimateError(
                f"{label} has {rows} per group, so its effects cannot be told from the noise. "
                "Give each row's known error as sigma, or let fewer effects vary."
            )
        sizes = np.sqrt(np.diag(total))
        if not sizes.all() or np.linalg.eigvalsh(total / np.outer(sizes, sizes))[0] < 1e-10:
            raise EstimateError(
                f"The effects that vary by {label} are collinear, or too far from zero for their "
                "spread. Leave one out, or centre it, as in (center(x) | g)."
            )
        spanned = (system.with_rest(i)[:, :, :-1] ** 2).sum(axis=(0, 2)) > (1 - 1e-9) * sizes**2
        if spanned.any():
            raise EstimateError(
                f"The fixed terms already give each level of {label} its own "
                f"{each.names[spanned.argmax()]}, which leaves nothing to pool. Remove such a term."
            )
