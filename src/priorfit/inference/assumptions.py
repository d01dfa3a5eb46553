"""Tests of the residuals: their distribution, variance, order, curvature and outliers."""

from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from scipy.special import betainc, chdtrc, ndtr

from priorfit.numerics import Floats, Ints

EXACT_ROWS = 300  # up to here, Durbin-Watson's p-value is exact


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
    first: Floats  # [e, level, the root of its leverage, weighted u] of the first row
    last: Floats
    every: Floats | None  # the same of all the rows, if they are few

    @classmethod
    def of(cls, rows: Floats, u: Floats, keep: bool) -> "ResidualSums":
        """`rows` has a column for each row, as `first` is. The columns u are not weighted."""
        e = rows[0]
        squares = e * e
        powers = [len(e), e.sum(), squares.sum(), *np.einsum("i,ji->j", squares, [e, squares])]
        columns = np.vstack([np.ones(len(e)), u.T, squares])
        lagged = _neighbours(rows[:, :-1], rows[:, 1:])
        ends = rows[:, :1].copy(), rows[:, -1:].copy()
        return cls(np.array(powers), columns @ columns.T, lagged, *ends, rows if keep else None)

    @classmethod
    def of_standardised(cls, rows: Floats, u: Floats, hat: float) -> "ResidualSums":
        """`hat` is minus the sum of the correlations that fitting gives to neighbours."""
        found = cls.of(rows, u, False)
        return replace(found, lagged=np.array([found.lagged[0], hat]))

    def merge(self, later: "ResidualSums") -> "ResidualSums":
        lagged = self.lagged + later.lagged + _neighbours(self.last, later.first)
        sums = self.powers + later.powers, self.spread + later.spread
        every = None
        if self.every is not None and later.every is not None:
            every = np.hstack([self.every, later.every])
        return ResidualSums(*sums, lagged, self.first, later.last, every)

    def without(self, e: Floats) -> "ResidualSums":
        """Take some residuals out of the powers, which is all that `jarque_bera` reads."""
        return replace(self, powers=self.powers - (e[:, None] ** np.arange(5)).sum(axis=0))

    def shape(self) -> tuple[float, float]:
        """Return the skewness and the excess kurtosis."""
        mean, m2, m3, m4 = self.powers[1:] / self.powers[0]
        variance = max(m2 - mean**2, 1e-12)
        third = m3 - 3 * mean * m2 + 2 * mean**3
        fourth = m4 - 4 * mean * m3 + 6 * mean**2 * m2 - 3 * mean**4
        return third / variance**1.5, fourth / variance**2 - 3

    def jarque_bera(self, copies: float = 1.0) -> Outcome:
        """Correlated residuals count as if each had this many `copies`."""
        skewness, kurtosis = self.shape()
        size = skewness**2 + kurtosis**2 / 4
        statistic = self.powers[0] * size / (6 * copies)
        return Outcome(statistic, chdtrc(2, statistic), np.sqrt(size))

    def breusch_pagan(self, copies: float = 1.0) -> Outcome:
        """Koenker's form: n R2 of e^2 on the columns. The size is the fit's sd over its mean."""
        n, sums = self.powers[0], self.spread[0, 1:]
        centred = self.spread[1:, 1:] - np.outer(sums, sums) / n
        scale = np.maximum(np.diag(self.spread)[1:-1], 1e-300) ** -0.5
        values, vectors = np.linalg.eigh(centred[:-1, :-1] * np.outer(scale, scale))
        real = values > 1e-10
        if not (real.any() and centred[-1, -1] > 1e-12 * self.spread[-1, -1]):
            return Outcome(np.nan, np.nan, np.nan)
        explained = (((centred[-1, :-1] * scale) @ vectors[:, real]) ** 2 / values[real]).sum()
        statistic = n * explained / (centred[-1, -1] * copies)
        return Outcome(statistic, chdtrc(real.sum(), statistic), np.sqrt(explained * n) / sums[-1])

    def durbin_watson(self, df: int) -> Outcome:
        """The size is the lag 1 autocorrelation, less what fitting alone gives it.

        That part is exactly -sum h_(i, i-1) / df. With many rows the p-value is normal, with
        the variance's upper bound (n - 1) / (df (df + 2)).
        """
        n, total = self.powers[0], self.powers[2]
        statistic = 2 - (2 * self.lagged[0] + self.first[0, 0] ** 2 + self.last[0, 0] ** 2) / total
        size = self.lagged[0] / total + self.lagged[1] / df
        if self.every is not None:
            return Outcome(statistic, _exact_tails(statistic, self.every), size)
        return Outcome(statistic, 2 * ndtr(-abs(size) * np.sqrt(df * (df + 2.0) / (n - 1))), size)


def hat_matrix(rows: Floats) -> Floats:
    """Return the hat matrix among some rows, of which each is a column as `first` is."""
    return rows[3:].T @ rows[3:] + np.outer(rows[2], rows[2]) * (rows[1, :, None] == rows[1])


def _exact_tails(statistic: float, rows: Floats) -> float:
    """Return the two-sided p-value of Durbin-Watson's statistic d.

    With v the eigenvalues of the squared differences within the space of the residuals,
    P(D < d) = P(sum (v - d) chi2 < 0).
    """
    values, vectors = np.linalg.eigh(hat_matrix(rows))
    steps = np.diff(vectors[:, values < 0.5], axis=0)
    weights = np.linalg.eigvalsh(steps.T @ steps) - statistic
    if np.ptp(weights) < 1e-9:  # the design leaves the statistic no freedom
        return 1.0
    return min(2 * _below_zero(weights), 2 * _below_zero(-weights), 1.0)


def _below_zero(weights: Floats) -> float:
    """Return P(sum weights chi2_1 < 0), with a small relative error even far in the tail.

    That is the integral of M(-s) / (2 pi i s) along a vertical line, where M is the moment
    generating function. Through the integrand's least real value, nothing cancels.
    """
    if weights.min() > -1e-14:
        return 0.0
    real = np.linspace(0.005, 0.995, 199) / (-2 * weights.min())
    heights = -np.log1p(2 * np.outer(real, weights)).sum(axis=1) / 2 - np.log(real)
    start, step = real[heights.argmin()], 0.1
    t = start * np.exp(np.arange(-20, 30, step))
    s = start + 1j * t
    integrand = np.exp(-np.log(1 + 2 * np.outer(s, weights)).sum(axis=1) / 2) / s
    return max(float(integrand.real @ t) * step / np.pi, 0.0)


def _neighbours(before: Floats, after: Floats) -> Floats:
    shared = np.einsum("i,i", before[2] * (before[1] == after[1]), after[2])
    hat = np.einsum("ji,ji", before[3:], after[3:]) + shared
    return np.array([np.einsum("i,i", before[0], after[0]), hat])


@dataclass(frozen=True, slots=True, eq=False)
class CurvatureSums:
    """Of weighted rows with the model's columns u, the candidates z and the residuals e."""

    products: Floats  # of [u, z, e]
    by_level: Floats  # (1 + u + z, levels): the weighted sums of [1, u, z] in one factor
    candidates: int

    @classmethod
    def of(
        cls, columns: Floats, candidates: int, root: Floats, level: Ints | None, levels: int
    ) -> "CurvatureSums":
        """`columns` has the rows [u, z, e], each times the root weight."""
        by_level = np.empty((len(columns), 0))
        if level is not None:
            by_level = np.array(
                [np.bincount(level, own * root, levels) for own in (root, *columns[:-1])]
            )
        return cls(columns @ columns.T, by_level, candidates)

    def merge(self, other: "CurvatureSums") -> "CurvatureSums":
        sums = self.products + other.products, self.by_level + other.by_level
        return CurvatureSums(*sums, self.candidates)

    def explained(self, pooling: float) -> Floats:
        """Return (z'e)^2 / z'Mz: the sum of squares that each candidate would explain.

        M takes out u and the factor's effects, whose prior has the precision `pooling` in rows.
        A candidate that the model already spans gets NaN.
        """
        weights, sums = self.by_level[0], self.by_level[1:]
        whole, split = self.products[:-1, :-1], len(self.products) - 1 - self.candidates
        scale = np.maximum(np.diag(whole), 1e-300) ** -0.5
        within = whole - (sums / np.maximum(weights + pooling, 1e-300)) @ sums.T
        within = within * scale[:, None] * scale
        values, vectors = np.linalg.eigh(within[:split, :split])
        real = values > 1e-10
        whitening = vectors[:, real] / np.sqrt(values[real])
        taken, with_e = within[split:, :split] @ whitening, self.products[-1, :-1] * scale
        left = np.diag(within)[split:] - (taken**2).sum(axis=1)
        scores = with_e[split:] - taken @ (with_e[:split] @ whitening)
        return scores**2 / np.where(left > 1e-9, left, np.nan)


def largest_of(share: float, df: float, count: float) -> tuple[float, float]:
    """Return |t| and p for the largest of `count` shares, each one of `df` degrees of freedom.

    One such share of the residual sum of squares is Beta(1/2, (df - 1) / 2). The p-value is
    Bonferroni's.
    """
    left = 1 - share
    if left < 1e-13:
        return np.inf, 0.0
    return np.sqrt((df - 1) * share / left), min(count * betainc((df - 1) / 2, 0.5, left), 1.0)


Name = TypeVar("Name")

MOST = 10
_LATER = 0.1  # the part of the test's level that goes to the rows after the first


class Verdict(NamedTuple):
    t: float  # the largest studentised residual
    p: float
    rows: list[int]  # of the suspects, worst first


def largest(sizes: Floats) -> Ints:
    return np.argpartition(-sizes, min(MOST, len(sizes) - 1))[:MOST]


@dataclass(frozen=True, slots=True, eq=False)
class Suspects(Generic[Name]):
    rows: Floats  # a column for each, as `ResidualSums.first` is
    spare: Floats  # 1 - leverage, which is each residual's variance
    names: list[Name]

    def merge(self, later: "Suspects[Name]") -> "Suspects[Name]":
        rows, spare = np.hstack([self.rows, later.rows]), np.append(self.spare, later.spare)
        at, names = largest(rows[0] ** 2 / spare), self.names + later.names
        return Suspects(rows[:, at], spare[at], [names[i] for i in at])

    def test(self, total: float, n: int, df: int, steps: int, level: float) -> Verdict:
        """Leave out the worst row, again and again, since two outliers can hide each other.

        `total` is the residual sum of squares. Leaving a row out conditions the other residuals
        on its own, so a row that only suffered from its pull is not blamed.
        """
        e, cov = self.rows[0].copy(), -hat_matrix(self.rows)
        np.fill_diagonal(cov, self.spare)
        order, tests, least = [], [], 1e-12 * total
        for step in range(min(steps, len(e))):
            gains = e**2 / np.where(np.diag(cov) > 1e-9, np.diag(cov), np.inf)
            if total <= least or not gains.any():
                break
            worst = int(gains.argmax())
            part = _LATER / (steps - 1) if step else 1 - _LATER * (steps > 1)
            tests.append(largest_of(gains[worst] / total, df - step, (n - step) / part))
            pull = cov[worst] / cov[worst, worst]
            e, cov = e - pull * e[worst], cov - np.outer(pull, cov[worst])
            total -= gains[worst]
            # Of a level's only two rows, either may be the wrong one.
            twins = (gains > (1 - 1e-6) * gains[worst]) & (np.diag(cov) < 1e-9)
            order.append(np.flatnonzero(twins).tolist())
        if not tests:
            return Verdict(np.nan, np.nan, [])
        count = max((i + 1 for i, (_, p) in enumerate(tests) if p < level), default=0)
        t, p = min(tests[: max(count, 1)], key=lambda test: test[1])
        return Verdict(t, p, [row for rows in order[:count] for row in rows])
