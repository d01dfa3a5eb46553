"""A few sums by which rows are known again, whatever their order and however they were read."""

import math
from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

import numpy as np

from priorfit.numerics import Floats
from priorfit.summary.levels import ONE, LevelSums
from priorfit.summary.summary import Summary

MOST_BATCHES = 5_000  # the latest are kept
_COLUMNS = 4


class Fingerprint(NamedTuple):
    """Of a batch of rows. It comes from their summary, so it costs the pass nothing."""

    rows: int
    weight: float
    means: tuple[float, ...]  # of y, and then of the first numeric columns
    sds: tuple[float, ...]
    mix: float  # a generic combination of y's correlations with all the columns and levels
    cells: int

    @classmethod
    def of(cls, summary: Summary, levels: LevelSums | None = None) -> "Fingerprint":
        gram, y = summary.gram.high[0], summary.shift.shape[1] - 1
        weight, offsets = gram[0, 0], gram[0] / gram[0, 0]
        means = summary.shift[0] + offsets[: y + 1]
        sds = np.sqrt(np.maximum(np.diag(gram) / weight - offsets**2, 0.0))
        sds[: y + 1] *= sds[: y + 1] > 1e-7 * np.abs(offsets[: y + 1]) + 1e-15 * np.abs(means)
        with_y = (gram[y] / weight - offsets * offsets[y]) / (sds[y] or np.inf)
        correlations = with_y / np.where(sds > 1e-7 * np.abs(offsets), sds, np.inf)
        cells = summary.cells_used()
        mix = correlations[1:y] @ np.cos(np.arange(1, y))
        mix += sum(math.cos(crc32(repr(c).encode())) * correlations[j] for c, j in cells.items())
        if levels:  # each factor adds the share of y's variance that lies between its levels
            for (_, value), span in levels.spans.items():
                if value == ONE and sds[y]:
                    own, sums = levels.dense.high[span][:, [0, -1]].T
                    mix += ((sums - own * offsets[y]) / sds[y]) ** 2 @ (1 / own) / weight
        kept = [y, *range(1, min(y, _COLUMNS))]
        moments = tuple(means[kept].tolist()), tuple(sds[kept].tolist())
        return cls(math.ceil(summary.count[0]), float(weight), *moments, float(mix), len(cells))

    def matches(self, other: "Fingerprint") -> bool:
        return (
            self.rows == other.rows
            and math.isclose(self.weight, other.weight, rel_tol=1e-10)
            and abs(self.mix - other.mix) < 1e-7
            and all(map(same_moments, zip(self.means, self.sds), zip(other.means, other.sds)))  # noqa: B905
        )

    def chance(self, noise: float) -> float:
        """Return roughly the probability that fresh rows would match, with this sd of the noise.

        A sum of n values with steps q takes about sqrt(4 pi n) sd / q values, by the local limit
        theorem. The columns' own sums count for nothing, since a design may be repeated.
        """
        n, sd = self.rows, min(noise, self.sds[0]) if self.rows > 1 else noise
        if not sd > 0:
            return 1.0
        step = _step(n, self.means[0], self.sds[0]) / sd
        of_sum = step / math.sqrt(4 * math.pi * n)
        found = min(of_sum, 1.0)
        if n > 1 and step < 1.5:  # coarser values are nearly binary, and the sum fixes the squares
            found *= min(2 * step**2 / math.sqrt(8 * math.pi * n), 1.0)
        for mean, size in zip(self.means[1:], self.sds[1:], strict=True):
            if size:
                found *= min(of_sum * _step(n, mean, size) / size, 1.0)
        if (cells := min(self.cells, n)) > 1:
            found *= min(of_sum * math.sqrt(cells), 1.0) ** ((cells - 1) / 2)
        return found


def same_moments(first: Sequence[float], second: Sequence[float]) -> bool:
    """Say whether two pairs of a mean and an sd differ by no more than rounding."""
    allowed = 1e-9 * first[1] + 1e-14 * abs(first[0])
    return abs(first[0] - second[0]) <= allowed and abs(first[1] - second[1]) <= allowed


def _step(n: int, mean: float, sd: float) -> float:
    """Return the coarsest step, such as 0.1, 5 or 1/3, that values with these sums can have.

    Their sum is a multiple of the step, and n times their centred squares one of its square.
    A step that rounding cannot rule out is accepted.
    """
    size = abs(mean) + sd
    if not size:
        return math.inf
    decimal = np.outer(
        np.arange(1, 100), 10.0 ** (math.floor(math.log10(size)) - np.arange(-1, 16))
    )
    steps = np.append(decimal, 1 / np.arange(1, 61))
    steps = steps[(1e-16 * size < steps) & (steps <= 1.001 * n * size)]
    total, squares = n * mean / steps, (n * sd / steps) ** 2
    whole = np.abs(total - total.round()) <= 1e-13 * n * size / steps
    whole &= np.abs(squares - squares.round()) <= 1e-12 * (n / steps) ** 2 * sd * size
    return float(steps[whole].max(initial=1e-16 * size))


class Unweighted(NamedTuple):
    """What a summary with weights or offsets does not tell of its rows."""

    rows: int
    mean: float  # of the response itself
    squares: float  # about that mean
    lows: tuple[float, ...]  # of the numeric columns, in a sample of the rows
    highs: tuple[float, ...]

    @classmethod
    def of(cls, y: Floats, blocks: Sequence[Floats]) -> "Unweighted":
        mean, every = float(y.mean(dtype=np.float64)), len(y) // 2_000 + 1
        centred = np.subtract(y, mean, dtype=np.float64)
        sample = np.column_stack([centred[::every], *(block[::every] for block in blocks)])[:, 1:]
        ends = tuple(sample.min(axis=0).tolist()), tuple(sample.max(axis=0).tolist())
        return cls(len(y), mean, float(np.einsum("i,i", centred, centred)), *ends)

    def merge(self, other: "Unweighted") -> "Unweighted":
        rows, gap = self.rows + other.rows, other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * self.rows * other.rows / rows
        ends = tuple(map(min, self.lows, other.lows)), tuple(map(max, self.highs, other.highs))
        return Unweighted(rows, self.mean + gap * other.rows / rows, squares, *ends)
