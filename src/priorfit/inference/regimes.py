"""What the rows and the priors together can say about sigma, and whether there is a posterior."""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from priorfit.numerics import Floats, Ints
from priorfit.priors.beliefs import Beliefs
from priorfit.priors.positive import Exponential
from priorfit.priors.prior import Univariate
from priorfit.solvers.diagonal import rescued
from priorfit.solvers.least_squares import LeastSquares


class Regime(IntEnum):
    KNOWN = 0
    ESTIMATED = 1
    PERFECT = 2  # spare rows, all on the fit: the posterior has all its mass at sigma = 0
    SATURATED = 3  # no spare rows: 1 / sigma gives no posterior, so a proper prior stands in
    UNKNOWABLE = 4  # no spare rows, and no spread in y to scale such a prior by
    IMPROPER = 5  # too few rows for the flat priors
    TOO_LIGHT = 6  # fractions of rows that leave less than one to spare


def regimes(fit: LeastSquares, beliefs: Beliefs) -> Ints:
    """Return the Regime of each group."""
    df, prior = fit.df, beliefs.noise_prior
    if beliefs.sigma is not None:
        found = np.full(len(df), Regime.KNOWN)
    elif prior is None:
        exact = np.where(fit.centred_ss > 0, Regime.SATURATED, Regime.UNKNOWABLE)
        found = np.where(df >= 1, np.where(fit.rss > 0, Regime.ESTIMATED, Regime.PERFECT), exact)
    else:
        rise = np.inf if prior.bounds[0] > 0 else prior.rise
        found = np.where((fit.rss > 0) | (rise > df), Regime.ESTIMATED, Regime.PERFECT)
        found[noise_tail(fit, beliefs) <= 0] = Regime.IMPROPER
    if fit.aliased.any():
        # With rows to spare, a column that nothing determines is left out, as in R. With none,
        # or with a bound on it, leaving it out would answer a different question.
        loose = fit.aliased & ~rescued(fit, beliefs.pinned)
        bounded = [j for each in beliefs.sampled for j in each.members]
        improper = (loose.any(axis=1) & (df == 0)) | loose[:, bounded].any(axis=1)
        found[improper & (found != Regime.UNKNOWABLE)] = Regime.IMPROPER
    if beliefs.sigma is None:
        found[(df < 0) | ((df < 1) & (fit.rss > 0))] = Regime.TOO_LIGHT
    return found


def noise_tail(fit: LeastSquares, beliefs: Beliefs) -> Floats:
    """Return the order below which sigma has posterior moments: rows less flat coefficients."""
    prior = beliefs.noise_prior
    if beliefs.sigma is not None or (prior and prior.upper is not None):
        return np.full(len(fit.df), np.inf)
    proper = (
        len(beliefs.normal)
        + len(beliefs.learnt)
        + sum(len(m) for own, m, _ in beliefs.sampled if own.proper)
    )
    informed = proper - rescued(fit, beliefs.pinned).sum(axis=1)
    return fit.df + informed + (prior.tail if prior else np.where(fit.df >= 1, 0.0, np.inf))


def alike(fit: LeastSquares, beliefs: Beliefs) -> Iterator[Ints]:
    """Yield sets of groups that one Posterior can hold."""
    traits = np.column_stack(
        [regimes(fit, beliefs), fit.aliased + rescued(fit, beliefs.pinned) * 2]
    )
    order = np.lexsort((fit.df, *traits.T))
    yield from np.split(order, np.flatnonzero(np.diff(traits[order], axis=0).any(axis=1)) + 1)


def stand_in_means(fit: LeastSquares) -> Floats:
    """Return (g,): the mean of the exponential prior that stands in for 1 / sigma if saturated."""
    return np.sqrt(fit.centred_ss / (fit.count - 1))


def sigma_prior(fit: LeastSquares, beliefs: Beliefs) -> Univariate | None:
    """Return the prior that one group's sigma has in effect."""
    if regimes(fit, beliefs)[0] == Regime.SATURATED:
        return Exponential(1 / stand_in_means(fit)[0], lower=0)
    return beliefs.noise_prior
