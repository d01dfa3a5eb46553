"""How surprising each MLE is under its prior."""

import numpy as np
from scipy.special import ndtr, stdtrit

from priorfit.inference.noise import NoiseDensity
from priorfit.inference.wald import Inference
from priorfit.numerics import Flags, Floats
from priorfit.priors.beliefs import Beliefs
from priorfit.priors.distributions import Horseshoe
from priorfit.solvers.least_squares import LeastSquares

_POINTS = 2000


def conflict(fit: LeastSquares, beliefs: Beliefs, left_out: Flags) -> Floats:
    """Return (g, p): how often the prior expects an MLE as far out as this one, on either side.

    Sigma is averaged over what the residuals alone say. Its posterior would hide a conflict,
    because a conflict makes it larger. The groups must be alike.
    """
    tails = np.full(fit.aliased.shape, np.nan)
    if not beliefs.informative or not (beliefs.sigma or fit.df[0]):
        return tails
    unit_se, ones = fit.unit_se(), np.ones((len(fit.df), 1))
    if beliefs.sigma or not fit.rss[0]:
        sigma, weights = ones * (beliefs.sigma or 0.0), ones
    else:
        sigma, weights = NoiseDensity.of_residuals(fit.df, fit.rss).grid
    for prior, unit in ((beliefs.normal, ones), (beliefs.conjugate, sigma)):
        own = np.flatnonzero(np.isfinite(prior.sd))
        spread = np.hypot(
            prior.sd[own, None] * unit[:, None], unit_se[:, own, None] * sigma[:, None]
        )
        distance = np.abs(fit.coef[:, own] - prior.mean[own])[..., None]
        with np.errstate(divide="ignore", invalid="ignore"):
            tails[:, own] = 2 * np.einsum("grk,gk->gr", ndtr(-distance / spread), weights)
    if beliefs.sampled:
        inference = Inference(fit, beliefs.sigma, None)
        errors = stdtrit(inference.df[0], (np.arange(_POINTS) + 0.5) / _POINTS)
    for family, members in beliefs.sampled:
        if family.proper and not isinstance(family, Horseshoe):
            values = inference.coef[0, members, None] + inference.se[0, members, None] * errors
            inside = family.cdf(np.clip(values, *family.bounds)) - family.cdf(family.bounds[0])
            below = np.minimum(inside.mean(axis=1) / np.exp(family.log_mass()), 1.0)
            tails[0, members] = 2 * np.minimum(below, 1 - below)
    # The MLE of a column whose collinear twin stays in the model holds the twin's effect too.
    tails[fit.directions[:, :-1][:, :, fit.aliased[0] & ~left_out].any(axis=2)] = np.nan
    return tails
