"""Small, mergeable stand-ins for a whole column, from which transforms learn their state."""

from dataclasses import dataclass

import numpy as np

from priorfit.numerics import Floats
from priorfit.numerics.quadrature import gauss_rule

MOST_DISTINCT = 1 << 20


@dataclass(frozen=True, slots=True, eq=False)
class Moments:
    """A few weighted points with the column's moments up to order 2 size - 1."""

    origin: float  # one of the values, so that a large offset costs no digits
    points: Floats
    weights: Floats
    size: int

    @classmethod
    def of(cls, values: Floats, size: int) -> "Moments":
        origin = float(values[0])
        return cls(origin, *gauss_rule(values - origin, np.ones(len(values)), size), size)

    def merge(self, other: "Moments") -> "Moments":
        points = np.concatenate([self.points, other.points + (other.origin - self.origin)])
        weights = np.concatenate([self.weights, other.weights])
        return Moments(self.origin, *gauss_rule(points, weights, self.size), self.size)


@dataclass(frozen=True, slots=True, eq=False)
class Counts:
    """The distinct values and how often each occurs.

    Past MOST_DISTINCT of them, the fewest low bits are dropped that bring their number back
    under it. That keeps memory flat, and gives the same result however the rows were cut.
    """

    values: Floats
    counts: Floats
    lowest: float
    highest: float
    dropped_bits: int = 0

    @classmethod
    def of(cls, values: Floats) -> "Counts":
        distinct, counts = np.unique(values, return_counts=True)
        return cls(distinct, counts.astype(float), distinct[0], distinct[-1])._thinned()

    def merge(self, other: "Counts") -> "Counts":
        values = np.concatenate([self.values, other.values])
        order = np.argsort(values, kind="stable")
        return Counts(
            values[order],
            np.concatenate([self.counts, other.counts])[order],
            min(self.lowest, other.lowest),
            max(self.highest, other.highest),
            max(self.dropped_bits, other.dropped_bits),
        )._thinned()

    def _thinned(self) -> "Counts":
        bits = self.dropped_bits
        while True:
            values = (self.values.view(np.int64) >> bits << bits).view(np.float64)
            starts = np.concatenate([[True], values[1:] != values[:-1]])
            if np.count_nonzero(starts) <= MOST_DISTINCT:
                counts = np.add.reduceat(self.counts, np.flatnonzero(starts))
                return Counts(values[starts], counts, self.lowest, self.highest, bits)
            bits += 4

    def quantiles(self, count: int, low: float, high: float, distinct: bool) -> list[float]:
        """Return evenly spaced inner quantiles of the values from low to high, as NumPy's."""
        values = np.clip(self.values, self.lowest, self.highest)
        inside = (low <= values) & (values <= high)
        if not inside.any():
            return np.linspace(low, high, count + 2)[1:-1].tolist()
        values, counts = values[inside], self.counts[inside]
        below = np.cumsum(np.ones(len(counts)) if distinct and not self.dropped_bits else counts)
        ranks = np.linspace(0, 1, count + 2)[1:-1] * (below[-1] - 1)
        left, right = (
            values[np.searchsorted(below, f(ranks), "right")] for f in (np.floor, np.ceil)
        )
        return (left + (right - left) * (ranks % 1)).tolist()
