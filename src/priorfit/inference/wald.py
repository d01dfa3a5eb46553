"""The MLE's errors, intervals and F tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, null_space, solve_triangular
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from priorfit.errors import EstimateError
from priorfit.inference.sandwich import Robust
from priorfit.numerics import Flags, Floats, Ints
from priorfit.solvers.least_squares import LeastSquares
from priorfit.solvers.solver import Maximum


def tail_levels(level: float) -> tuple[float, float]:
    """Return the quantile levels that bound a central interval."""
    check_level(level)
    return (1 - level) / 2, (1 + level) / 2


def check_level(level: float) -> None:
    if not (isinstance(level, float | np.floating) and 1e-12 <= level <= 1 - 1e-12):
        raise EstimateError(f"A level must lie between 0 and 1, such as 0.95, not {level!r}.")


class Wald:
    """The MLE as centre + root e, for whitened errors e whose sd is `scale`.

    They follow Student's t, or the normal distribution if `df` is infinite. NaN marks what does
    not exist.
    """

    def __init__(
        self,
        centre: Floats,  # (g, p + 1)
        root: Floats,  # (g, p + 1, k)
        aliased: Flags,
        scale: Floats,  # (g,)
        df: Floats,  # (g,)
        robust: Robust | None = None,
    ) -> None:
        self.centre, self.root, self.scale, self.df, self.robust = centre, root, scale, df, robust
        self.coef = np.where(aliased, np.nan, centre[:, :-1])
        own = root[:, :-1]
        if robust:
            se = self.errors(own[0])[None]
        else:
            se = np.sqrt(np.einsum("gij,gij->gi", own, own)) * scale[:, None]
        self.se = np.where(aliased, np.nan, se)

    @classmethod
    def of(cls, fit: LeastSquares, known_sd: float | None, robust: Robust | None) -> "Wald":
        if known_sd:
            df, scale = np.full(len(fit.rss), np.inf), np.full(len(fit.rss), known_sd)
        else:
            df = np.where((spare := fit.df) > 0, spare, np.nan)
            scale = np.sqrt(fit.rss / df)
        df = np.array([float(robust.df)]) if robust else df
        return cls(fit.coef, fit.inverse_root, fit.aliased, scale, df, robust)

    @property
    def coef_df(self) -> Floats:
        """(g, 1), or (g, p) if each coefficient has its own degrees of freedom."""
        return self.df[:, None]

    def joint_df(self, loadings: Floats) -> float:
        """Return the denominator's degrees of freedom in an F test of these combinations."""
        return float(self.df[0])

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

    def errors(self, loadings: Floats) -> Floats:
        """Return the roots of `variances`, even where those are beyond float64."""
        sizes = np.abs(loadings).max(axis=1, initial=np.finfo(float).tiny)
        return sizes * np.sqrt(self.variances(loadings / sizes[:, None]))

    def covariance(self, loadings: Floats) -> Floats:
        if self.robust:
            return loadings @ self.robust.meat @ loadings.T
        return (loadings * self.scale) @ (loadings * self.scale).T

    def t(self) -> Floats:
        return self.coef / np.where(self.se > 0, self.se, np.nan)

    def p(self) -> Floats:
        return 2 * stdtr(self.coef_df, -np.abs(self.t()))

    def critical(self, level: float) -> Floats:
        """Return the half-width of an interval, in standard errors, shaped as `coef_df`."""
        df = self.coef_df
        distinct, which = np.unique(df, return_inverse=True)
        return -stdtrit(distinct, tail_levels(level)[0])[which].reshape(df.shape)

    def interval(self, level: float) -> tuple[Floats, Floats]:
        half = self.critical(level) * self.se
        return self.coef - half, self.coef + half


class Satterthwaite(Wald):
    """Generalised least squares at the estimated parameters, whose own errors set each df."""

    def __init__(self, maximum: Maximum, basis: Floats, aliased: Flags) -> None:
        self.maximum, state = maximum, maximum.state
        centre = basis @ np.append(1.0, state.mean[0])
        root = basis[:, 1:] @ state.root[0] / state.sigma[0]
        super().__init__(centre[None], root[None], aliased, state.sigma, np.full(1, np.inf))

    @cached_property
    def _moves(self) -> Floats:
        whitener = np.linalg.inv(self.maximum.state.root[0])
        return whitener @ self.maximum.root_moves @ whitener.T

    def _degrees(self, loadings: Floats) -> Floats:
        moves = np.einsum("drk,rk->dr", loadings @ self._moves, loadings)
        return satterthwaite_df(np.einsum("rk,rk->r", loadings, loadings), moves)

    @cached_property
    def coef_df(self) -> Floats:
        return np.where(np.isnan(self.coef), np.nan, self._degrees(self.root[0, :-1]))

    def joint_df(self, loadings: Floats) -> float:
        """Match the mean of F over independent combinations, as lmerTest does."""
        if not len(loadings):
            return np.nan
        each = self._degrees(np.linalg.svd(loadings, full_matrices=False)[2])
        if len(each) == 1 or not 2 < each.min() < np.inf:
            return float(each.min())
        return float(2 + 1 / np.mean(1 / (each - 2)))


def satterthwaite_df(variances: Floats, moves: Floats) -> Floats:
    """Return 2 v^2 / var(v), where `moves` (d, r) are the independent errors of the variances."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return 2 * variances**2 / (moves**2).sum(axis=0)


@dataclass(frozen=True, eq=False)
class Increments:
    """What each of r independent restrictions adds to those before it."""

    squares: Floats
    statistics: Floats  # Wald's
    directions: Floats  # (r, k) orthonormal, in whitened coefficients
    upper: Floats  # (r, r) the restrictions in terms of those

    def __getitem__(self, at: Ints) -> "Increments":
        upper = self.upper[np.ix_(at, at)]
        return Increments(self.squares[at], self.statistics[at], self.directions[at], upper)

    @property
    def loadings(self) -> Floats:
        return self.upper.T @ self.directions


def increments(wald: Wald, loadings: Floats, gaps: Floats) -> Increments:
    """Restriction i misses by gaps[i], and loadings[i] gives it in whitened coefficients."""
    if not len(gaps):
        return Increments(gaps, gaps, loadings, np.empty((0, 0)))
    directions, upper = np.linalg.qr(loadings.T)
    effects = solve_triangular(upper, gaps, trans="T")
    statistics = np.full(len(gaps), np.nan)
    if wald.scale[0] > 0 and not wald.robust:
        statistics = (effects / wald.scale) ** 2
    elif wald.scale[0] > 0:
        # A robust covariance can be singular, with more restrictions than clusters for example.
        cov = wald.covariance(directions.T)
        root, failed = lapack.dpotrf(cov)
        sound = (np.diag(root) ** 2 > 1e-10 * np.diag(cov)) & (wald.variances(directions.T) > 0)
        if count := min(failed - 1 if failed else len(gaps), np.append(sound, False).argmin()):
            white = solve_triangular(root[:count, :count], effects[:count], trans="T")
            statistics[:count] = white**2
    return Increments(effects**2, statistics, directions.T, upper)


def restricted(wald: Wald, rows: Floats, values: Floats | float = 0.0) -> Increments:
    """Return the `increments` of rows @ b = values."""
    return increments(wald, rows @ wald.root[0, :-1], rows @ wald.centre[0, :-1] - values)


def tail_probability(f: float, df: int, residual_df: float) -> float:
    return float(chdtrc(df, f * df) if np.isinf(residual_df) else fdtrc(df, residual_df, f))


def sequential(wald: Wald, terms: Sequence[Flags]) -> list[Increments]:
    """Return the `increments` of each term's columns given those before them."""
    tested = np.logical_or.reduce([np.zeros(wald.coef.shape[1], dtype=bool), *terms])
    own = np.flatnonzero(tested & ~np.isnan(wald.coef[0]))[::-1]
    found = increments(wald, wald.root[0, own], wald.centre[0, own])
    return [found[np.flatnonzero(term[own])] for term in terms]


def given_others(
    fit: LeastSquares, wald: Wald, term: Flags, higher: Flags, sizes: Floats
) -> Increments:
    """Return the `increments` of a term given all the columns but those of `higher` terms.

    `sizes` holds the columns' norms, so that units do not decide what can be tested.
    """
    first, both = _testable(fit, higher, sizes), _testable(fit, higher | term, sizes)
    if len(both) == len(first):
        return restricted(wald, both[:0])
    new = np.linalg.svd(both[:, term])[0].T[: len(both) - len(first)] @ both
    rows, own = np.vstack([first, new]) * sizes, np.flatnonzero(higher | term)
    found = increments(wald, rows[:, own] @ wald.root[0, own], rows[:, own] @ wald.centre[0, own])
    return found[np.arange(len(first), len(both))]


def estimable_part(fit: LeastSquares, rows: Floats, sizes: Floats) -> Floats:
    """Return the combinations of these restrictions that no collinear relation moves."""
    relations = fit.directions[0, :-1][:, fit.aliased[0]] * sizes[:, None]
    if not (relations.size and len(rows)):
        return rows
    lengths = np.linalg.norm(rows / sizes, axis=1, keepdims=True)
    moved = (rows / sizes / lengths) @ (relations / np.linalg.norm(relations, axis=0))
    left, amounts, _ = np.linalg.svd(moved)
    if not (lost := np.count_nonzero(amounts > 1e-9)):
        return rows
    # Orthonormal combinations, so that Satterthwaite's df does not depend on `sizes`.
    return np.linalg.qr(left[:, lost:] / lengths)[0].T @ rows


def _testable(fit: LeastSquares, columns: Flags, sizes: Floats) -> Floats:
    """Return the combinations of these scaled coefficients that no collinear relation moves."""
    relations = fit.directions[0, :-1][:, fit.aliased[0]] * sizes[:, None]
    relations = (relations / np.linalg.norm(relations, axis=0))[columns]
    relations = relations[:, relations.any(axis=0)]
    own = null_space(relations.T, 1e-9).T if relations.size else np.eye(len(relations))
    rows = np.zeros((len(own), len(columns)))
    rows[:, columns] = own
    return rows
