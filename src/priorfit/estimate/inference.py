"""Confidence intervals and tests for least squares."""

import numpy as np
from scipy.special import stdtr, stdtrit

from priorfit.errors import EstimateError
from priorfit.estimate.least_squares import LeastSquares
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

    def __init__(self, fit: LeastSquares, known_sd: float | None) -> None:
        self.df = np.full(len(fit.df), np.inf) if known_sd else np.where(fit.df > 0, fit.df, np.nan)
        self.scale = np.full(len(fit.df), known_sd) if known_sd else np.sqrt(fit.rss / self.df)
        self.coef = np.where(fit.aliased, np.nan, fit.coef[:, :-1])
        self.se = fit.unit_se() * self.scale[:, None]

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
