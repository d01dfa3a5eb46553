"""Tests of the residuals for normality, equal variance and independence, from sums that merge."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr

from priorfit.numerics import Floats


class Outcome(NamedTuple):
    statistic: float
    p: float
    size: float  # of the departure, in terms that do not grow with the number of rows


@dataclass(frozen=True, slots=True, eq=False)
class ResidualSums:
    """Of consecutive rows with weighted residuals e and whitened columns u."""

    powers: Floats  # the sums of e^0 to e^4
    spread: Floats  # the cross-products of [1, u, e^2]
    lagged: Floats  # the sums of e_i e_(i-1), and of the hat matrix's entries (i, i - 1)
    first: Floats  # [e, level, its leverage, weighted u] of the first row
    last: Floats

    @classmethod
    def of(cls, e: Floats, u: Floats, root: Floats, level: Floats, own: Floats) -> "ResidualSums":
        """`root` is the root weight, and `own` the variance of the fixed effect of each `level`."""
        squares = e * e
        powers = [len(e), e.sum(), squares.sum(), *np.einsum("i,ji->j", squares, [e, squares])]
        columns = np.vstack([np.ones(len(e)), u.T, squares])
        rows = np.vstack([e, level, np.sqrt(own) * root, u.T * root])
        lagged = _neighbours(rows[:, :-1], rows[:, 1:])
        return cls(
            np.array(powers), columns @ columns.T, lagged, rows[:, :1].copy(), rows[:, -1:].copy()
        )

    @classmethod
    def of_standardised(cls, e: Floats, u: Floats, hat: float) -> "ResidualSums":
        """`hat` is minus the sum of the correlations that fitting gives to neighbours."""
        none = np.zeros(len(e))
        found = cls.of(e, u, none, none, none)
        return replace(found, lagged=np.array([found.lagged[0], hat]))

    def merge(self, later: "ResidualSums") -> "ResidualSums":
        lagged = self.lagged + later.lagged + _neighbours(self.last, later.first)
        sums = self.powers + later.powers, self.spread + later.spread
        return ResidualSums(*sums, lagged, self.first, later.last)

    def shape(self) -> tuple[float, float]:
        """Return the skewness and the excess kurtosis."""
        mean, m2, m3, m4 = self.powers[1:] / self.powers[0]
        variance = m2 - mean**2
        third = m3 - 3 * mean * m2 + 2 * mean**3
        fourth = m4 - 4 * mean * m3 + 6 * mean**2 * m2 - 3 * mean**4
        return third / variance**1.5, fourth / variance**2 - 3

    def jarque_bera(self) -> Outcome:
        skewness, kurtosis = self.shape()
        size = skewness**2 + kurtosis**2 / 4
        statistic = self.powers[0] * size / 6
        return Outcome(statistic, chdtrc(2, statistic), np.sqrt(size))

    def breusch_pagan(self) -> Outcome:
        """Koenker's form: n R2 of e^2 on the columns. The size is the fit's sd over its mean."""
        n, sums = self.powers[0], self.spread[0, 1:]
        centred = self.spread[1:, 1:] - np.outer(sums, sums) / n
        scale = np.maximum(np.diag(self.spread)[1:-1], 1e-300) ** -0.5
        values, vectors = np.linalg.eigh(centred[:-1, :-1] * np.outer(scale, scale))
        real = values > 1e-10
        if not (real.any() and centred[-1, -1] > 1e-12 * self.spread[-1, -1]):
            return Outcome(np.nan, np.nan, np.nan)
        explained = (((centred[-1, :-1] * scale) @ vectors[:, real]) ** 2 / values[real]).sum()
        statistic = n * explained / centred[-1, -1]
        return Outcome(statistic, chdtrc(real.sum(), statistic), np.sqrt(explained * n) / sums[-1])

    def durbin_watson(self, df: int) -> Outcome:
        """The size is the lag 1 autocorrelation, less what fitting alone gives it.

        That part is exactly -sum h_(i, i-1) / df. The p-value is normal, with the variance's upper
        bound (n - 1) / (df (df + 2)).
        """
        n, total = self.powers[0], self.powers[2]
        statistic = 2 - (2 * self.lagged[0] + self.first[0, 0] ** 2 + self.last[0, 0] ** 2) / total
        size = self.lagged[0] / total + self.lagged[1] / df
        return Outcome(statistic, 2 * ndtr(-abs(size) * np.sqrt(df * (df + 2.0) / (n - 1))), size)


def _neighbours(before: Floats, after: Floats) -> Floats:
    shared = np.einsum("i,i", before[2] * (before[1] == after[1]), after[2])
    hat = np.einsum("ji,ji", before[3:], after[3:]) + shared
    return np.array([np.einsum("i,i", before[0], after[0]), hat])
