"""How surprising each MLE is under its prior."""

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit

from priorfit.inference.noise import NoiseDensity
from priorfit.inference.posterior import Posterior
from priorfit.inference.wald import Wald
from priorfit.numerics import Floats
from priorfit.solvers.least_squares import LeastSquares

_POINTS = 2000


def conflict(fit: LeastSquares, wald: Wald, posterior: Posterior) -> Floats:
    """Return (g, p): how often the prior expects an MLE as far out as this one, on either side.

    The MLE's error follows its own t distribution. The posterior of sigma would hide a conflict,
    because a conflict makes it larger. The groups must be alike.
    """
    tails, beliefs = np.full(fit.aliased.shape, np.nan), posterior.beliefs
    if not beliefs.on_coefficients or np.isnan(wald.df[0]):
        return tails
    ratios, weights = _error_ratios(wald)
    units: dict[str, Floats | float] = {
        "data": 1.0,
        "sigma": wald.scale[:, None, None] * ratios,
        "tau": 1.0,
    }
    if len(beliefs.learnt):
        values, chances = posterior.parameters
        units["tau"] = np.sqrt(chances @ values[:, -2] ** 2)
    for unit, normal in beliefs.by_unit.items():
        if len(own := np.flatnonzero(np.isfinite(normal.sd))):
            spread = np.hypot(normal.sd[:, None] * units[unit], wald.se[..., None] * ratios)
            with np.errstate(divide="ignore", invalid="ignore"):
                each = ndtr(-np.abs(wald.coef - normal.mean)[..., None] / spread)
            tails[:, own] = 2 * (each * weights).sum(axis=2)[:, own]
    for prior, members, _ in beliefs.sampled:
        coef, se = wald.coef[0, members], wald.se[0, members]
        df = np.broadcast_to(wald.coef_df, wald.coef.shape)[0, members]
        if not prior.proper:  # the most favourable value is the bound itself
            beyond = np.maximum(prior.bounds[0] - coef, coef - prior.bounds[1])
            tails[0, members] = 2 * stdtr(
                df, -np.maximum(beyond, 0.0) / np.where(se > 0, se, np.nan)
            )
        elif prior.has_density:
            distinct, which = np.unique(df, return_inverse=True)
            errors = stdtrit(distinct[:, None], (np.arange(_POINTS) + 0.5) / _POINTS)[which]
            values = np.clip(coef[:, None] + se[:, None] * errors, *prior.bounds)
            inside = (prior.cdf(values) - prior.cdf(prior.bounds[0])).mean(axis=1)
            below = np.minimum(inside / np.exp(prior.log_mass()), 1.0)
            tails[0, members] = 2 * np.minimum(below, 1 - below)
    # The MLE of a column whose collinear twin stays in the model holds the twin's effect too.
    twins = fit.aliased[0] & ~posterior.undetermined
    tails[fit.directions[:, :-1][:, :, twins].any(axis=2)] = np.nan
    return tails


def _error_ratios(wald: Wald) -> tuple[Floats, Floats]:
    """Return values (g, 1 or p, K) of a true standard error over its estimate, and weights."""
    df = np.nan_to_num(wald.coef_df, nan=1e9, posinf=1e9).clip(0.5, 1e9)
    if df.min() == 1e9 or not wald.scale[0]:
        return np.ones((1, 1, 1)), np.ones((1, 1, 1))
    ratios, weights = NoiseDensity.of_residuals(df.ravel(), df.ravel()).grid
    return ratios.reshape(*df.shape, -1), weights.reshape(*df.shape, -1)
