"""The matrix of one kernel, and its derivatives in the logarithms of its hyperparameters."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from priorfit.numerics import Floats, Ints
from priorfit.priors.kernels import Basic, Linear, Matern, Periodic, RationalQuadratic

_FARTHEST = 100.0  # exp(-100) is as good as 0, and smaller numbers slow the arithmetic down


@dataclass(frozen=True, eq=False)
class Part:
    kernel: Basic
    columns: Ints  # of the inputs
    slots: Mapping[str, Ints]  # where each hyperparameter stands in the vector of values

    def variance(self, values: Floats) -> float:
        return float(values[self.slots["amplitude"][0]] ** 2) if "amplitude" in self.slots else 1.0

    def diagonal(self, X: Floats, values: Floats) -> Floats:
        if isinstance(self.kernel, Linear):
            return X[:, self.columns] ** 2 @ values[self.slots["amplitude"]] ** 2
        return np.full(len(X), self.variance(values))


class Evaluated:
    """A part's `matrix` between the rows of A and those of B."""

    def __init__(self, part: Part, A: Floats, B: Floats, values: Floats) -> None:
        self.part, self.own = part, {name: values[at] for name, at in part.slots.items()}
        self.A, B = A[:, part.columns], B[:, part.columns]
        if isinstance(part.kernel, Linear):
            self.matrix = (self.A * self.own["amplitude"] ** 2) @ B.T
            return
        self.scaled = self._embedded(self.A)
        self.matrix = self._of_squares(cdist(self.scaled, self._embedded(B), "sqeuclidean"))
        self.matrix *= part.variance(values)

    def _embedded(self, X: Floats) -> Floats:
        """A periodic kernel is a squared exponential on a circle."""
        if not isinstance(self.part.kernel, Periodic):
            return X / self.own["length_scale"]
        angles = 2 * np.pi * X / self.own["period"]
        return np.hstack([np.cos(angles), np.sin(angles)]) / np.tile(self.own["length_scale"], 2)

    def _of_squares(self, squares: Floats) -> Floats:
        kernel = self.part.kernel
        if isinstance(kernel, Matern):
            r = self.reach = np.sqrt(np.minimum(2 * kernel.nu * squares, _FARTHEST**2))
            return np.exp(-r) * (
                1 + r * (1 + r / 3) if kernel.nu == 2.5 else 1 + r * (kernel.nu > 1)
            )
        if isinstance(kernel, RationalQuadratic):
            self.reach = squares / (2 * self.own["shape"])
            return np.exp(-np.minimum(self.own["shape"] * np.log1p(self.reach), _FARTHEST))
        np.minimum(squares, 2 * _FARTHEST, out=squares)
        squares *= -0.5
        return np.exp(squares, out=squares)

    def _fall(self) -> Floats | None:
        """Return -2 d log k / d r^2, or None where that is 1."""
        kernel = self.part.kernel
        if isinstance(kernel, Matern):
            r = self.reach
            if kernel.nu == 0.5:
                return 1 / np.where(r > 1e-12, r, np.inf)
            return 3 / (1 + r) if kernel.nu == 1.5 else 5 * (1 + r) / (3 + r * (3 + r))
        return 1 / (1 + self.reach) if isinstance(kernel, RationalQuadratic) else None

    def slopes(
        self, others: Floats | None, W: Floats, alpha: Floats
    ) -> Iterator[tuple[Ints, Floats, Floats]]:
        """Yield slots with sum(W * D) and D @ alpha, for the derivatives D of matrix * others."""
        slots, kernel = self.part.slots, self.part.kernel

        def whole(at: Ints, D: Floats) -> tuple[Ints, Floats, Floats]:
            return at, np.einsum("ij,ij->", W, D)[None], (D @ alpha)[:, None]

        if isinstance(kernel, Linear):
            for i, column in enumerate((self.A * self.own["amplitude"]).T):
                D = 2 * np.outer(column, column)
                yield whole(slots["amplitude"][[i]], D if others is None else D * others)
            return
        K = self.matrix if others is None else self.matrix * others
        if "amplitude" in slots:
            at, trace, vector = whole(slots["amplitude"], K)
            yield at, 2 * trace, 2 * vector
        if isinstance(kernel, RationalQuadratic):
            u = self.reach
            yield whole(slots["shape"], K * self.own["shape"] * (u / (1 + u) - np.log1p(u)))
        G, s = K if (fall := self._fall()) is None else K * fall, self.scaled
        weighted = W * G
        yield np.resize(slots["length_scale"], s.shape[1]), *_pairwise(weighted, G, s, s, alpha)
        if isinstance(kernel, Periodic):  # r^2 changes by 2 (s_i - s_j) (ds_i - ds_j)
            (cosines, sines), angles = (
                np.split(s, 2, axis=1),
                2 * np.pi * self.A / self.own["period"],
            )
            turned = np.hstack([-sines * angles, cosines * angles])
            yield np.tile(slots["period"], 2), *_pairwise(weighted, G, s, turned, alpha)


def _pairwise(
    weighted: Floats, G: Floats, a: Floats, b: Floats, alpha: Floats
) -> tuple[Floats, Floats]:
    """Return sum(W * D) and D @ alpha for D_ij = G_ij (a_i - a_j) (b_i - b_j), column by column.

    Multiplying out the brackets leaves matrix products, and no array of n x n x inputs.
    """
    k = a.shape[1]
    columns = np.column_stack([a, b, a * b, np.ones(len(a))])

    def expanded(product: Floats) -> Floats:
        of_a, of_b, of_both, of_one = np.split(product, [k, 2 * k, 3 * k], axis=1)
        return a * b * of_one - a * of_b - b * of_a + of_both

    return expanded(weighted @ columns).sum(axis=0), expanded(G @ (columns * alpha[:, None]))
