"""The cross-products of a mixed model, arranged for eliminating the largest factor.

The columns are Z for that factor, and C = [the other factors' Z, whitened X, the residual of y].
Each factor's columns are centred and whitened first, so their origin and units cost no digits.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations, combinations_with_replacement
from typing import Any

import numpy as np

from priorfit.errors import EstimateError
from priorfit.numerics import Floats
from priorfit.numerics.cholesky import plain_inverse_root
from priorfit.numerics.sparse import Sparse, summed
from priorfit.summary.levels import ONE, LevelSums
from priorfit.summary.rows import Cell


@dataclass(frozen=True, eq=False)
class Varying:
    """The k effects of each level of one factor."""

    label: str
    size: int  # levels
    names: list[str]
    values: dict[Cell, Floats]  # how each value of the summary enters the k columns
    blocks: list[slice]  # effects that are correlated with each other

    @property
    def sd_names(self) -> list[str]:
        label = self.label
        return [f"sd({label})" if n == "Intercept" else f"sd({n} | {label})" for n in self.names]

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        return [pair for own in self.blocks for pair in combinations(range(own.start, own.stop), 2)]

    @property
    def component_names(self) -> list[str]:
        names = self.names
        correlations = (f"cor({names[i]}, {names[j]} | {self.label})" for i, j in self.pairs)
        return [*self.sd_names, *correlations]

    def components(self, roots: Floats) -> Floats:
        """Return (K, components) for the roots (K, k, k) of covariance matrices."""
        cov, sds = roots @ roots.mT, np.linalg.norm(roots, axis=2)
        unit = np.where(sds > 0, sds, np.nan)
        each = [np.clip(cov[:, i, j] / (unit[:, i] * unit[:, j]), -1, 1) for i, j in self.pairs]
        return np.column_stack([sds, *each])


@dataclass(frozen=True, eq=False)
class Whitening:
    """A factor's effects are pivot @ root @ its whitened ones."""

    pivot: Floats  # from effects at the mean of x to those at zero
    root: Floats  # makes an average level's Z'Z the identity, within each correlated block
    columns: Floats  # (values, k): the whitened columns from the summary's shifted values

    @cached_property
    def matrix(self) -> Floats:
        return self.pivot @ self.root


@dataclass(frozen=True, eq=False)
class System:
    factors: list[Varying]
    whitenings: list[Whitening]
    first: int  # the largest factor
    spans: dict[int, slice]  # the columns of C of each other factor, level by level
    own: list[Floats]  # for each factor (levels, k, k): Z'Z within a level
    across: Any  # Z'C of the first, (levels * k, c); sparse if that saves much
    gram: Floats  # C'C
    count: int
    p: int
    known_sigma: float | None

    @property
    def padding(self) -> float:
        """What was added to y'y, so that a perfect fit under a known sigma can be factorised."""
        return (self.known_sigma or 0.0) ** 2

    @property
    def effects(self) -> int:
        """The columns of C that are group effects."""
        return len(self.gram) - self.p - 1

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.across, np.ndarray)

    @cached_property
    def work(self) -> float:
        """About the nanoseconds that one likelihood takes."""
        (levels, k, _), c = self.own[self.first].shape, len(self.gram)
        rows = self.across.nnz**2 / levels if self.is_sparse else levels * k * c * (2 + c / 20)
        return rows + 20 * levels * k**3 + c**2 * (10 + c / 40)

    @cached_property
    def entries(self) -> list[tuple[int, int, int]]:
        """The factor, row and column of each free entry of the covariances' lower triangles."""
        return [
            (f, i, j)
            for f, each in enumerate(self.factors)
            for j, i in [*((i, i) for i in range(len(each.names))), *each.pairs]
        ]

    def with_rest(self, i: int) -> Floats:
        """Return (levels, k, p + 1): a factor's cross-products with X and y."""
        rows = (self.across if i == self.first else self.gram[self.spans[i]])[:, self.effects :]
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

    def _level_products(self, f: int, g: int) -> Floats:
        """Return t[a, c, b, d]: the sum over pairs of levels of (Z_a'Z_c) (Z_b'Z_d)."""
        shape = len(self.factors[f].names), len(self.factors[g].names)
        if f == g:
            pairs = self.own[f].reshape(len(self.own[f]), -1)
            return (pairs.T @ pairs).reshape(shape * 2)
        if g == self.first:
            return self._level_products(g, f).transpose(1, 0, 3, 2)
        from scipy.sparse import coo_array  # noqa: PLC0415 (slow to import)

        links = self.across if f == self.first else self.gram[self.spans[f]]
        links = coo_array(links[:, self.spans[g]])
        if shape == (1, 1):
            return np.full(shape * 2, links.data @ links.data)
        (row, a), (column, c) = np.divmod(links.row, shape[0]), np.divmod(links.col, shape[1])
        which = np.unique(row.astype(np.int64) * self.factors[g].size + column, return_inverse=True)
        pairs = summed(
            [(which[1], a * shape[1] + c, links.data)], (len(which[0]), shape[0] * shape[1])
        )
        return (pairs.T @ pairs).toarray().reshape(shape * 2)

    @cached_property
    def ridges(self) -> Floats:
        """(r, entries + 1): changes of the covariances, and of sigma^2, that change no row's.

        The rows' covariance is linear in those, so these are the null vectors of a Gram matrix.
        """
        entries, size = self.entries, len(self.entries) + (not self.known_sigma)
        if len(entries) == 1:
            return np.zeros((0, 2))
        gram, factor = np.zeros((len(entries) + 1,) * 2), np.array(entries)[:, 0]
        rows, columns = np.array(entries)[:, 1:].T
        for f, g in combinations_with_replacement(range(len(self.factors)), 2):
            t, left, right = self._level_products(f, g), factor == f, factor == g
            a, b, c, d = rows[left, None], columns[left, None], rows[right], columns[right]
            block = 2 * (t[a, c, b, d] + t[a, d, b, c])
            at = np.flatnonzero(left)[:, None], np.flatnonzero(right)
            gram[at], gram[at[::-1]] = block, block
        totals = [own.sum(axis=0) for own in self.own]
        gram[-1] = gram[:, -1] = [*(2 * totals[f][i, j] for f, i, j in entries), self.count]
        gram = gram[:size, :size]
        scale = np.where(np.diag(gram) > 1e-20 * gram.max(), np.diag(gram), gram.max()) ** -0.5
        values, vectors = np.linalg.eigh(gram * np.outer(scale, scale))
        null = vectors[:, values < 1e-11].T
        null = np.where(np.abs(null) > 1e-6, null, 0.0) * scale
        return np.pad(null, ((0, 0), (0, len(entries) + 1 - size)))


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
    factors: list[Varying],
    sums: LevelSums,
    columns: Floats,
    rss: float,
    count: int,
    known_sigma: float | None,
) -> System:
    """`columns` gives the whitened X and the residual in terms of the summary's columns."""
    sizes = [each.size * len(each.names) for each in factors]
    first, d, p = int(np.argmax(sizes)), len(sums.shift), columns.shape[1] - 1
    order = [first, *(i for i in range(len(factors)) if i != first)]
    starts = dict(zip(order, accumulate((sizes[i] for i in order), initial=0), strict=False))
    with_rest = sums.dense.high @ columns[:d]
    if sums.cells:
        with_rest += sums.by_cells @ columns[d:]
    whitenings, own, rest = zip(*(_by_level(f, sums, with_rest) for f in factors), strict=True)
    with_rest, m = np.concatenate([rest[i] for i in order]), sizes[first]
    gram, across = np.diag(np.append(np.ones(p), rss + (known_sigma or 0.0) ** 2)), with_rest
    if len(factors) > 1:
        from scipy.sparse import csr_array, hstack  # noqa: PLC0415 (slow to import)

        coding = _coding(factors, list(whitenings), starts, sums, sum(sizes))
        products = coding @ sums.own @ coding.T
        gram = np.block([[products[m:, m:].toarray(), with_rest[m:]], [with_rest[m:].T, gram]])
        links = products[:m, m:]
        if _is_worth_sparse(m * len(gram), links.nnz + m * p):
            across = hstack([links, csr_array(with_rest[:m])], "csr").sorted_indices()
        else:
            across = np.hstack([links.toarray(), with_rest[:m]])
    spans = {i: slice(starts[i] - m, starts[i] - m + sizes[i]) for i in order[1:]}
    system = System(
        factors, list(whitenings), first, spans, list(own), across, gram, count, p, known_sigma
    )
    _check_something_to_pool(system)
    return system


def _is_worth_sparse(size: int, filled: int) -> bool:
    return size > max(300_000, 4 * filled)


def _coding(
    factors: list[Varying],
    whitenings: list[Whitening],
    starts: dict[int, int],
    sums: LevelSums,
    size: int,
) -> Sparse:
    """Return the matrix from the summary's columns of Z to the model's, which go level by level."""
    entries = []
    for i, each in enumerate(factors):
        levels = np.arange(each.size)
        for value, weights in zip(each.values, whitenings[i].columns, strict=True):
            columns = sums.spans[each.label, value].start + levels
            for a in np.flatnonzero(weights):
                rows = starts[i] + levels * len(weights) + a
                entries.append((rows, columns, np.full(each.size, weights[a])))
    return summed(entries, (size, sums.own.shape[0]))


def _by_level(
    factor: Varying, sums: LevelSums, with_rest: Floats
) -> tuple[Whitening, Floats, Floats]:
    """Return a factor's whitening, Z'Z (levels, k, k), and its rows of `with_rest`."""
    spans = [sums.spans[factor.label, value] for value in factor.values]
    blocks = np.empty((factor.size, len(spans), len(spans)))
    for i, j in combinations_with_replacement(range(len(spans)), 2):
        first, second = sorted([spans[i].start, spans[j].start])
        diagonal = sums.own.diagonal(second - first)
        blocks[:, i, j] = blocks[:, j, i] = diagonal[first : first + factor.size]
    origins = np.array([sums.origins.get((factor.label, value), 0.0) for value in factor.values])
    whitening = _whitening(factor, blocks.mean(axis=0), origins)
    matrix = whitening.columns
    rows = times(matrix.T, np.stack([with_rest[span] for span in spans], axis=1))
    return whitening, times(times(matrix.T, blocks), matrix), rows.reshape(-1, with_rest.shape[1])


def _whitening(factor: Varying, mean: Floats, origins: Floats) -> Whitening:
    """`mean` is an average level's cross-products of the values, each less its origin."""
    columns, k = np.array(list(factor.values.values())), len(factor.names)
    pivot = np.eye(k)
    if ONE in factor.values and k > 1:
        one, i = list(factor.values).index(ONE), factor.names.index("Intercept")
        slopes = slice(i + 1, next(block.stop for block in factor.blocks if block.start == i))
        at_origin, offsets = origins @ columns, mean[one] @ columns[:, slopes] / mean[one, one]
        pivot[i, slopes] = -(at_origin[slopes] + offsets)
        columns[one] += at_origin
        columns[one, slopes] = -offsets
    mean = columns.T @ mean @ columns
    sizes = np.sqrt(np.abs(np.diag(mean)))
    if not sizes.all() or (k > 1 and np.linalg.eigvalsh(mean / np.outer(sizes, sizes))[0] < 1e-10):
        raise EstimateError(
            f"The effects that vary by {factor.label} are collinear, or too far from zero for "
            "their spread. Leave one out, or centre it, as in (center(x) || g)."
        )
    root = np.zeros((k, k))
    for block in factor.blocks:
        root[block, block] = plain_inverse_root(mean[block, block])
    return Whitening(pivot, root, columns @ root)


def _check_something_to_pool(system: System) -> None:
    for i, each in enumerate(system.factors):
        label, k = each.label, len(each.names)
        if each.size < 2:
            raise EstimateError(
                f"{label} has one group, and pooling needs two or more. Leave it out."
            )
        if each.size * k >= system.count and not system.known_sigma:
            rows = "one row" if k == 1 else f"no more rows than effects ({k})"
            raise EstimateError(
                f"{label} has {rows} per group, so its effects cannot be told from the noise. "
                "Give each row's known error as sigma, or let fewer effects vary."
            )
        if system.p < each.size:
            continue
        with_fixed = system.with_rest(i)[:, :, :-1]
        spanned = np.einsum("lap,lbp->ab", with_fixed, with_fixed) / each.size
        for block in each.blocks:
            shares, directions = np.linalg.eigh(spanned[block, block])
            if shares[-1] > 1 - 1e-9:
                name = each.names[block][np.flatnonzero(np.abs(directions[:, -1]) > 1e-4)[-1]]
                raise EstimateError(
                    f"The fixed terms already give each level of {label} its own {name}, which "
                    "leaves nothing to pool. Remove such a term."
                )
