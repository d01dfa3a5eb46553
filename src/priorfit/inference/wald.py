"""The MLE's errors, intervals and F tests."""

import numpy as np
from scipy.linalg import lapack, null_space, solve_triangular
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from priorfit.errors import EstimateError
from priorfit.inference.sandwich import Robust
from priorfit.numerics import Flags, Floats
from priorfit.solvers.least_squares import LeastSquares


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


def increments(inference: Inference, loadings: Floats, gaps: Floats) -> Floats:
    """Return (2, r): what each of r independent restrictions adds to those before it.

    Restriction i misses by gaps[i], and loadings[i] gives it in whitened coefficients. The rows
    of the result are sums of squares and Wald statistics.
    """
    if not len(gaps):
        return np.empty((2, 0))
    directions, upper = np.linalg.qr(loadings.T)
    effects = solve_triangular(upper, gaps, trans="T")
    if not inference.scale[0] > 0:
        return np.stack([effects**2, np.full(len(gaps), np.nan)])
    if not inference.robust:
        return np.stack([effects**2, (effects / inference.scale) ** 2])
    # A robust covariance can be singular, with more restrictions than clusters for example.
    cov, wald = inference.covariance(directions.T), np.full(len(gaps), np.nan)
    root, failed = lapack.dpotrf(cov)
    sound = (np.diag(root) ** 2 > 1e-10 * np.diag(cov)) & (inference.variances(directions.T) > 0)
    count = min(failed - 1 if failed else len(gaps), np.append(sound, False).argmin())
    if count:
        wald[:count] = solve_triangular(root[:count, :count], effects[:count], trans="T") ** 2
    return np.stack([effects**2, wald])


def restricted(
    fit: LeastSquares, inference: Inference, rows: Floats, values: Floats | float = 0.0
) -> Floats:
    """Return the `increments` of rows @ b = values."""
    return increments(inference, rows @ fit.inverse_root[0, :-1], rows @ fit.coef[0, :-1] - values)


def tail_probability(f: float, df: int, residual_df: float) -> float:
    return float(chdtrc(df, f * df) if np.isinf(residual_df) else fdtrc(df, residual_df, f))


def sequential(fit: LeastSquares, inference: Inference, tested: Flags) -> Floats:
    """Return (2, p): the `increments` of each column given those before it, and 0 if untested."""
    own, found = np.flatnonzero(tested & ~fit.aliased[0])[::-1], np.zeros((2, len(tested)))
    found[:, own] = increments(inference, fit.inverse_root[0, own], fit.coef[0, own])
    return found


def given_others(
    fit: LeastSquares, inference: Inference, term: Flags, higher: Flags, sizes: Floats
) -> Floats:
    """Return the `increments` of a term given all the columns but those of `higher` terms.

    `sizes` holds the columns' norms, so that units do not decide what can be tested.
    """
    first, both = _testable(fit, higher, sizes), _testable(fit, higher | term, sizes)
    if len(both) == len(first):
        return np.empty((2, 0))
    new = np.linalg.svd(both[:, term])[0].T[: len(both) - len(first)] @ both
    rows, own = np.vstack([first, new]) * sizes, np.flatnonzero(higher | term)
    loadings, gaps = rows[:, own] @ fit.inverse_root[0, own], rows[:, own] @ fit.coef[0, own]
    return increments(inference, loadings, gaps)[:, len(first) :]


def _testable(fit: LeastSquares, columns: Flags, sizes: Floats) -> Floats:
    """Return the combinations of these scaled coefficients that no collinear relation moves."""
    relations = fit.directions[0, :-1][:, fit.aliased[0]] * sizes[:, None]
    relations = (relations / np.linalg.norm(relations, axis=0))[columns]
    relations = relations[:, relations.any(axis=0)]
    own = null_space(relations.T, 1e-9).T if relations.size else np.eye(len(relations))
    rows = np.zeros((len(own), len(columns)))
    rows[:, columns] = own
    return rows
