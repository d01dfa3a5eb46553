"""The density of each row under the posterior of all the others, without refitting.

It rests on 1 / p(y_i | others) = E[1 / p(y_i | others, node)], averaged over the posterior's nodes.
Given a node, leaving a row out divides its residual and its noise by 1 - leverage.
"""

import numpy as np
from scipy.special import logsumexp, softmax

from priorfit.inference.exact import Exact
from priorfit.inference.noise import log_integral
from priorfit.numerics import Floats
from priorfit.numerics.quadrature import adaptive_panels

HIGHEST_SHAPE = 0.5  # importance ratios with a heavier Pareto tail have no variance
_FEWEST_DRAWS = 1_000  # to judge a tail by


def given_nodes(residuals: Floats, variances: Floats, noise: Floats) -> Floats:
    """Return (rows, K) log densities, from the residuals and variances of the fitted values."""
    spare = np.maximum(1 - variances / noise, 1e-16)
    return -(np.log(2 * np.pi * noise / spare) + residuals**2 / (noise * spare)) / 2


def averaged(log_densities: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return each row's log density, and a doubt, above 1 where it rests on too few nodes."""
    ratios = np.log(weights) - log_densities
    if np.ptp(weights) == 0 and len(weights) >= _FEWEST_DRAWS:
        ratios, shapes = _pareto_smoothed(ratios)
        doubts = shapes / HIGHEST_SHAPE
    else:  # half of the nodes' worth must remain
        doubts = (softmax(ratios, axis=1) ** 2 / weights).sum(axis=1) / 2
    return logsumexp(ratios + log_densities, axis=1) - logsumexp(ratios, axis=1), doubts


def _pareto_smoothed(ratios: Floats) -> tuple[Floats, Floats]:
    """Replace each row's largest ratios by the quantiles of a generalised Pareto fit to them.

    This follows Vehtari et al. (2024), with the fit of Zhang and Stephens (2009).
    """
    size = int(3 * ratios.shape[1] ** 0.5)
    ratios = ratios - ratios.max(axis=1, keepdims=True)
    at = np.argpartition(ratios, -size - 1, axis=1)[:, -size - 1 :]
    at = np.take_along_axis(at, np.argsort(np.take_along_axis(ratios, at, 1), axis=1), 1)
    largest = np.exp(np.take_along_axis(ratios, at, 1))
    cutoff, excess = largest[:, :1], largest[:, 1:] - largest[:, :1] + 1e-300
    steps = 1 - np.sqrt(32 / (np.arange(32) + 0.5))
    with np.errstate(all="ignore"):
        rates = 1 / excess[:, -1:] + steps / (3 * excess[:, size // 4, None])
        shapes = np.column_stack([np.log1p(-r[:, None] * excess).mean(axis=1) for r in rates.T])
        chances = softmax(size * (np.log(-rates / shapes) - shapes - 1), axis=1)
        rate = (chances * rates).sum(axis=1, keepdims=True)
        shape = np.log1p(-rate * excess).mean(axis=1, keepdims=True)
        levels = (np.arange(size) + 0.5) / size
        smooth = np.log(cutoff + np.expm1(-shape * np.log1p(-levels)) / -rate)
    fitted = np.isfinite(smooth).all(axis=1, keepdims=True)
    raw = np.take_along_axis(ratios, at[:, 1:], 1)
    np.put_along_axis(ratios, at[:, 1:], np.where(fitted, np.minimum(smooth, 0.0), raw), 1)
    return ratios, np.where(fitted, shape, np.where(cutoff > 0.5, 0.0, 100.0))[:, 0]


def exactly(posterior: Exact, combined: Floats, y: Floats, noise: Floats, own: Floats) -> Floats:
    """`noise` and `own` are the variances of each row and of its absorbed effects, over sigma^2."""
    parts, (sigma, weights) = posterior.parts, posterior.grid

    def given(rows: slice, sigma: Floats) -> Floats:
        means, variances = posterior.at(
            combined[None, rows], (sigma, sigma), own[None, rows]
        ).by_node()
        return given_nodes(y[rows, None] - means, variances, noise[rows, None] * sigma**2)

    terms = np.log(np.maximum(weights, 1e-300)) - given(slice(None), sigma)
    values = -logsumexp(terms, axis=1)
    # A row that alone determines a coefficient under a flat prior cannot be predicted without it.
    flat = combined[:, 1 + parts.informed : 1 + parts.informed + parts.flat]
    values[np.einsum("rm,rm->r", flat, flat) + own >= (1 - 1e-10) * noise] = np.nan
    if density := posterior.noise:
        # Without a gross outlier, sigma can be far below every node, so it gets nodes of its own.
        for i in np.flatnonzero(np.maximum(terms[:, 0], terms[:, -1]) + values > -16):

            def tilted(t: Floats, row: slice = slice(i, i + 1)) -> Floats:
                return density(t) - given(row, np.exp(t))

            edges = density.first_edges()
            edges = edges[edges >= min(np.log(sigma.min()) - 12, edges[-2])]
            total = log_integral(tilted, adaptive_panels(tilted, edges, 0.0))
            values[i] = density.log_integral() - density.level - total
    return values
