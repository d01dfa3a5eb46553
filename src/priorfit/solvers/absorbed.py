"""Eliminating fixed effects: what remains of the other columns within their levels.

The largest factor's block of Z'WZ is diagonal. The other factors are solved as one dense block.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from priorfit.numerics import EPSILON, Flags, Floats, Ints
from priorfit.numerics.cholesky import STRICT_CONDITION, inverse_root
from priorfit.numerics.double import Double
from priorfit.numerics.sparse import weighted_gram
from priorfit.summary.levels import ONE, LevelSums
from priorfit.summary.summary import Summary

# Sparse sums have only float64's digits. Where they take part, a column is collinear once it keeps
# less than this share of its sum of squares.
_LEAST_SHARE = 1e-10
_DENSE_VALUES = 20_000_000


class FixedEffects:
    def __init__(self, summary: Summary, sums: LevelSums) -> None:
        self.summary, self.sums = summary, sums
        self.largest = max(sorted(sums.levels), key=lambda factor: len(sums.levels[factor]))
        self.first = sums.spans[self.largest, ONE]
        self.others = np.delete(np.arange(sums.dense.shape[0]), self.first)
        self.weights = sums.dense.high[self.first, 0]
        self.links = sums.own[self.first][:, self.others]
        self.total = summary.gram.high[0, 0]  # the weighted sum of each column

    @cached_property
    def _rest(self) -> tuple[Floats, Floats]:
        """R with R R' a generalised inverse of the dense block, and a vector in its null space."""
        if not len(self.others):
            return np.empty((0, 0)), np.empty(0)
        block = self.sums.own[self.others][:, self.others].toarray()
        scale = np.diag(block) ** -0.5
        block = (block - weighted_gram(self.links, 1 / self.weights)) * np.outer(scale, scale)
        upper, order, rank, _ = lapack.dpstrf(block, tol=_LEAST_SHARE)
        rank *= np.diag(block).max() > _LEAST_SHARE  # LAPACK never tests the first pivot
        root = np.zeros((len(block), rank))
        if rank:
            root[order[:rank] - 1] = lapack.dtrtri(np.triu(upper[:rank, :rank]))[0]
        null = np.random.default_rng(0).uniform(1, 2, len(block)) / scale
        null -= root @ (root.T @ (block @ null))
        return root * scale[:, None], null * scale

    @property
    def rank(self) -> int:
        """The degrees of freedom that the effects take, the constant among them."""
        return len(self.weights) + self._rest[0].shape[1]

    @cached_property
    def _within_largest(self) -> Double:
        gram, d = self.summary.gram[0], self.summary.shift.shape[1]
        sums, cells = self.sums.dense[self.first], self.sums.by_cells[self.first]
        means = sums.high / sums.high[:, :1]
        between = Double.of(np.empty(gram.shape))
        between[:d, :d] = Double.of(means.T @ sums.high)
        root, _ = inverse_root((gram[:d, :d] - between[:d, :d]).high[1:, 1:])
        if not np.all((root**2).sum(axis=1) * np.diag(gram.high)[1:d] <= STRICT_CONDITION):
            between[:d, :d] = (sums / sums[:, :1]).mT @ sums
        between.high[d:, :d] = cells.T @ means
        between.high[:d, d:] = between.high[d:, :d].T
        between.high[d:, d:] = weighted_gram(cells, 1 / self.weights)
        return gram - between

    @cached_property
    def within(self) -> Summary:
        """The summary of the columns less their effects, with their overall means put back.

        Those means give the model an intercept, which is the weighted mean of the effects.
        """
        gram, root = self._within_largest, self._rest[0]
        if root.size:
            sums, each = self.sums, 1 / self.weights[:, None]
            dense = sums.dense.high[self.others] - self.links.T @ (
                sums.dense.high[self.first] * each
            )
            cells = sums.by_cells[self.others] - self.links.T @ sums.by_cells[self.first].multiply(
                each
            )
            explained = root.T @ np.column_stack([dense, cells.toarray()])
            gram = gram - explained.T @ explained
        gram = gram.copy()
        gram[0] = gram[:, 0] = Double.of(np.zeros(gram.shape[0]))
        top = self.summary.gram[0, :1]
        gram = gram + (top / top[:, :1]).mT * top
        return replace(self.summary, count=self.summary.count - self.rank + 1, gram=gram[None])

    @cached_property
    def least_sizes(self) -> Floats:
        """For each column of the summary, a size whose rounding noise bounds the errors here."""
        d = self.summary.shift.shape[1]
        if not (len(self.others) or self.summary.cells):
            return np.zeros(d)
        squares = np.diag(self.summary.gram.high[0]).copy()
        squares[:d] = np.abs(np.diag(self._within_largest.high))[:d]
        squares[0] = 0.0
        return np.sqrt(_LEAST_SHARE * squares) / (16 * EPSILON)

    def of_columns(self, combinations: Floats) -> Floats:
        """Return (m, k): the effects on k combinations of the summary's columns, centred."""
        d, root = self.summary.shift.shape[1], self._rest[0]
        right = self.sums.dense.high @ combinations[:d]
        if self.summary.cells:
            right += self.sums.by_cells @ combinations[d:]
        if root.size:
            rest = right[self.others] - self.links.T @ (right[self.first] / self.weights[:, None])
            right[self.others] = root @ (root.T @ rest)
            right[self.first] -= self.links @ right[self.others]
        else:
            right[self.others] = 0.0
        right[self.first] /= self.weights[:, None]
        each = self.sums.dense.high[:, 0]
        for span in self.sums.spans.values():
            right[span] -= each[span] @ right[span] / self.total[0]
        return right

    def variance(self, places: dict[str, Ints]) -> Floats:
        """Return the variance of each row's centred effects given the slopes, over sigma^2.

        `places` holds the column of Z of each row, by factor.
        """
        own, others = self._split(places)
        result = 1 / self.weights[own] - 1 / self.total[0]
        if (root := self._rest[0]).size:
            reach = self._reach[own] if self._reach.size else self._shares[own] @ root
            reach -= sum(root[at] for at in others)
            result += np.einsum("ij,ij->i", reach, reach)
        return np.maximum(result, 0.0)

    def covariance_of_sums(self, weights: Floats) -> Floats:
        """Return that of weights (r, m) @ the centred effects, as `variance` does for rows."""
        own = weights[:, self.first]
        totals = own.sum(axis=1)
        reach = (own @ self._shares - weights[:, self.others]) @ self._rest[0]
        return (
            own / self.weights @ own.T - np.outer(totals, totals) / self.total[0] + reach @ reach.T
        )

    def gaps_of_sums(self, weights: Floats) -> Floats:
        """Return (r,), which is 0 for each weighted sum of effects that is not `unconnected`."""
        return weights[:, self.first] @ self._null_means - weights[:, self.others] @ self._rest[1]

    def deviations(
        self, places: dict[str, Ints], count: int, random: np.random.Generator
    ) -> Floats:
        """Return (count, rows): joint draws with the variances that `variance` gives."""
        own, others = self._split(places)
        levels, which = np.unique(own, return_inverse=True)
        weights = self.weights[levels]
        draws = random.standard_normal((count, len(levels))) / np.sqrt(weights)
        of_rest = random.standard_normal(count) * max(self.total[0] - weights.sum(), 0.0) ** 0.5
        found = draws[:, which] - ((draws @ weights + of_rest) / self.total[0])[:, None]
        if (root := self._rest[0]).size:
            effects = root @ random.standard_normal((root.shape[1], count))
            found += (sum(effects[at] for at in others) - self._shares[own] @ effects).T
        return found

    def unconnected(self, places: dict[str, Ints]) -> Flags:
        """Mark the rows that combine levels which no chain of fitted rows links."""
        (own, others), null = self._split(places), self._rest[1]
        return np.abs(self._null_means[own] - sum(null[at] for at in others)) > 1e-6

    def _split(self, places: dict[str, Ints]) -> tuple[Ints, list[Ints]]:
        rest = [at for factor, at in places.items() if factor != self.largest]
        return places[self.largest] - self.first.start, [
            at - len(self.weights) * (at >= self.first.stop) for at in rest
        ]

    @cached_property
    def _shares(self) -> Floats:
        return self.links.multiply(1 / self.weights[:, None]).tocsr()

    @cached_property
    def _null_means(self) -> Floats:
        return self._shares @ self._rest[1]

    @cached_property
    def _reach(self) -> Floats:
        root = self._rest[0]
        small = len(self.weights) * root.shape[1] <= _DENSE_VALUES
        return self._shares @ root if small else np.empty(0)
