"""Confidence intervals and tests for least squares."""

import numpy as np
from scipy.special import stdtr, stdtrit

from priorfit.errors import EstimateError
from priorfit.estimate.least_squares import LeastSquares
from priorfit.estimate.sandwich import Robust
from priorfit.numerics import Floats


def tail_levels(level: float) -> tuple[float, float]:
    """Return the quantile levels that bound a central interval."""
    check_level(level)
    return (1 - level) / 2, (1 + level) / 2


def check_level(level: float) -> None:
    if not (isinstance(level, float | np.floating) and 1e-12 <= level <= 1 - 1e-12):
        raise EstimateError(f"A level must lie between 0 and 1, such as 0.95, not {level!r}.")


class Inference:
    """Student's t, or the normal distribution if sigma is known. NaN marks what does not exist."""

    def __init__(self, fit: LeastSquares, known_sd: float | None, robust: Robust | None) -> None:
        self.robust = robust
        df = fit.df
        self.df = np.full(len(df), np.inf) if known_sd else np.where(df > 0, df, np.nan)
        self.scale = np.full(len(df), known_sd) if known_sd else np.sqrt(fit.rss / self.df)
        self.coef = np.where(fit.aliased, np.nan, fit.coef[:, :-1])
        self.se = fit.unit_se() * self.scale[:, None]
        if robust:
            self.df = np.array([float(robust.df)])
            self.se = 0 * self.se + np.sqrt(self.variances(fit.inverse_root[0, :-1]))

    def variances(self, loadings: Floats) -> Floats:
        """Return the variance of each of some combinations (r, p) of the whitened coefficients."""
        unit = np.einsum("ij,ij->i", loadings, loadings)
        if not (self.robust and self.scale[0]):
            return unit * self.scale**2
        found = np.einsum("ij,ij->i", loadings @ self.robust.meat, loadings)
        # Scores can cancel exactly, as a cluster's do for its own dummy, and leave only rounding.
        real = found >= 1e-13 * unit * self.scale**2
        if self.robust.blind.any():
            real &= np.einsum("ij,ij->i", loadings @ self.robust.blind, loadings) <= 1e-10 * unit
        return np.where(real, found, np.nan)

    def covariance(self, loadings: Floats) -> Floats:
        if self.robust:
            return loadings @ self.robust.meat @ loadings.T
        return (loadings * self.scale) @ (loadings * self.scale).T

    def t(self) -> Floats:
        return self.coef / np.where(self.se > 0, self.se, np.nan)

    def p(self) -> Floats:
        return 2 * stdtr(self.df[:, None], -np.abs(self.t()))

    def critical(self, level: float) -> Floats:
        """Return (g, 1): the half-width of an interval, in standard errors."""
        distinct, which = np.unique(self.df, return_inverse=True)
        return -stdtrit(distinct, tail_levels(level)[0])[which, None]

    def interval(self, level: float) -> tuple[Floats, Floats]:
        half = self.critical(level) * self.se
        return self.coef - half, self.coef + half
