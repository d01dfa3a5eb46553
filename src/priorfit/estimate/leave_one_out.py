"""The density of each row under the posterior of all the others, without refitting.

It rests on 1 / p(y_i | others) = E[1 / p(y_i | others, parameters)], averaged over the posterior.
"""

import numpy as np
from scipy.special import logsumexp

from priorfit.estimate.marginals import Marginals
from priorfit.estimate.posterior import Posterior
from priorfit.estimate.sampled import Sampled
from priorfit.estimate.solution import Solution
from priorfit.inference.noise import log_integral
from priorfit.numerics import Floats
from priorfit.numerics.quadrature import adaptive_panels

_FEWEST_EFFECTIVE = 0.01  # share of the draws that an importance average must rest on


def leave_one_out(solution: Solution, combined: Floats, y: Floats, noise: Floats) -> Floats:
    """Return (2, rows): each log density, and 1 where it is unreliable.

    `combined` (rows, k) is each row times the solution's basis, and `noise` is 1 / weight.
    """
    if isinstance(solution, Sampled):
        return _by_importance(solution, combined, y, noise)
    assert isinstance(solution, Posterior)
    sigma, weights = solution.grid
    terms = np.log(np.maximum(weights, 1e-300)) - _given_sigma(solution, combined, y, noise, sigma)
    values = -logsumexp(terms, axis=1)
    if density := solution.noise:
        # Without a gross outlier, sigma can be far below every node, so it gets nodes of its own.
        for i in np.flatnonzero(np.maximum(terms[:, 0], terms[:, -1]) + values > -16):

            def tilted(t: Floats, own: slice = slice(i, i + 1)) -> Floats:
                return density(t) - _given_sigma(
                    solution, combined[own], y[own], noise[own], np.exp(t)
                )

            edges = density.first_edges()
            edges = edges[edges >= min(np.log(sigma.min()) - 12, edges[-2])]
            total = log_integral(tilted, adaptive_panels(tilted, edges, 0.0))
            values[i] = density.log_integral() - density.level - total
    return np.stack([values, np.zeros(len(y))])


def _given_sigma(
    posterior: Posterior, combined: Floats, y: Floats, noise: Floats, sigma: Floats
) -> Floats:
    """Return (rows, K): leaving a row out divides its residual and its variance by 1 - leverage."""
    each = Marginals(
        posterior.parts, posterior.tail, combined[None, :, 0], combined[None, :, 1:], (sigma, sigma)
    )
    variance = noise[:, None] * sigma**2
    spare = 1 - each.variances[0] / variance
    # A row that alone determines a coefficient under a flat prior cannot be predicted without it.
    spare = np.where(
        each.scaled[0, :, None] < (1 - 1e-10) * noise[:, None], np.maximum(spare, 1e-16), np.nan
    )
    residual = (y - combined[:, 0])[:, None] - each.shifts[0]
    return -(np.log(2 * np.pi * variance / spare) + residual**2 / (variance * spare)) / 2


def _by_importance(sampled: Sampled, combined: Floats, y: Floats, noise: Floats) -> Floats:
    variance = noise[:, None] * sampled.grid[0] ** 2
    log_density = (
        -(np.log(2 * np.pi * variance) + (y[:, None] - combined[:, 2:]) ** 2 / variance) / 2
    )
    lowest = log_density.min(axis=1, keepdims=True)
    weights, count = np.exp(lowest - log_density), log_density.shape[1]
    effective = weights.sum(axis=1) ** 2 / (weights**2).sum(axis=1)
    # Capping the weights keeps their variance finite (Ionides, 2008).
    weights = np.minimum(weights, weights.mean(axis=1, keepdims=True) * np.sqrt(count))
    values = logsumexp(log_density, b=weights, axis=1) - np.log(weights.sum(axis=1))
    return np.stack([values, effective < _FEWEST_EFFECTIVE * count])
