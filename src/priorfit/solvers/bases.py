"""Bases that carry a function's values at some nodes to any row, whatever the hyperparameters.

With one, the rows enter only through a summary, and an exact process on the nodes does the rest.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from priorfit.numerics import Floats, Ints
from priorfit.solvers.covariance import Covariance
from priorfit.summary.rows import Coded


class Basis(Protocol):
    @property
    def nodes(self) -> Floats: ...
    @property
    def from_nodes(self) -> Floats:
        """The matrix from values at the nodes to coefficients of the columns."""

    def columns(self, X: Floats) -> tuple[list[Floats], list[Coded]]:
        """Return the numeric and the coded columns of some rows."""

    def weights(self, X: Floats) -> Floats:
        """Return (rows, nodes): how the nodes give the function at these rows."""


@dataclass(frozen=True, eq=False)
class Splines:
    """Cubic B-splines on a grid. A row touches 4 for each input, however fine the grid is."""

    spans: tuple[float, ...]
    sizes: tuple[int, ...]

    @cached_property
    def _axes(self) -> list[Floats]:
        """For each input, the points that a not-a-knot spline interpolates."""
        each = (np.sort([*range(size - 2), 0.5, size - 3.5]) / (size - 3) for size in self.sizes)
        return [(own - 0.5) * span for own, span in zip(each, self.spans, strict=True)]

    @cached_property
    def nodes(self) -> Floats:
        return np.array(list(product(*self._axes)))

    def _local(self, x: Floats, i: int) -> tuple[Ints, list[Floats]]:
        """Return the first of the 4 splines that each value touches, and their heights."""
        position = (x / self.spans[i] + 0.5) * (self.sizes[i] - 3)
        first = np.clip(position.astype(np.intp), 0, self.sizes[i] - 4)
        t = position - first
        s = 1 - t
        return first, [
            s * s * s / 6,
            t * t * (t / 2 - 1) + 2 / 3,
            s * s * (s / 2 - 1) + 2 / 3,
            t * t * t / 6,
        ]

    def _heights(self, x: Floats, i: int) -> Floats:
        (first, heights), full = self._local(x, i), np.zeros((len(x), self.sizes[i]))
        np.put_along_axis(full, first[:, None] + np.arange(4), np.transpose(heights), axis=1)
        return full

    @cached_property
    def _inverses(self) -> list[Floats]:
        found = [np.linalg.inv(self._heights(own, i)) for i, own in enumerate(self._axes)]
        return [own * (np.abs(own) > 1e-30) for own in found]

    @property
    def from_nodes(self) -> Floats:
        return reduce(lambda a, b: np.kron(a, b).astype(float), self._inverses)

    def columns(self, X: Floats) -> tuple[list[Floats], list[Coded]]:
        each = [self._local(x, i) for i, x in enumerate(X.T)]
        strides = np.cumprod([1, *self.sizes[:0:-1]])[::-1]
        corner = sum(first * stride for (first, _), stride in zip(each, strides, strict=True))
        cells, unchecked = tuple((-1, j, ()) for j in range(len(self.nodes))), np.zeros(0, bool)
        coded = []
        for steps in product(range(4), repeat=len(each)):
            height = reduce(
                np.multiply, (own[step] for (_, own), step in zip(each, steps, strict=True))
            )
            coded.append(Coded((corner + strides @ steps)[None], height[None], cells, unchecked))
        return [], coded

    def weights(self, X: Floats) -> Floats:
        each = (self._heights(x, i) @ self._inverses[i] for i, x in enumerate(X.T))
        return reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(X), -1), each)


@dataclass(frozen=True, eq=False)
class Inducing:
    """The kernel's own interpolation between chosen rows, for any number of inputs."""

    cov: Covariance
    values: Floats
    nodes: Floats
    from_nodes: Floats  # the inverse Cholesky factor, which keeps the columns well scaled

    @classmethod
    def among(cls, X: Floats, cov: Covariance, values: Floats, most: int) -> "Inducing":
        """Take, one by one, the row that those so far explain least."""
        K = cov.matrix(X, X, values) + 1e-300 * np.eye(len(X))
        root, order, rank, _ = lapack.dpstrf(K, tol=1e-9 * np.diag(K).max(), lower=True)
        size = max(min(rank, most), 1)
        inverse = lapack.dtrtri(np.tril(root[:size, :size]), lower=True)[0]
        return cls(cov, values, X[order[:size] - 1], inverse)

    def columns(self, X: Floats) -> tuple[list[Floats], list[Coded]]:
        return [(self.cov.matrix(X, self.nodes, self.values) @ self.from_nodes.T)[None]], []

    def weights(self, X: Floats) -> Floats:
        return self.columns(X)[0][0][0] @ self.from_nodes


def missed_variance(basis: Basis, X: Floats, cov: Covariance, values: Floats) -> float:
    """Return the mean prior variance, at these rows, of what the basis cannot represent."""
    weights, nodes = basis.weights(X), basis.nodes
    inner = weights @ cov.matrix(nodes, nodes, values) - 2 * cov.matrix(X, nodes, values)
    return max(float(np.mean(cov.diagonal(X, values) + (weights * inner).sum(axis=1))), 0.0)
