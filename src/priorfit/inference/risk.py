"""The bias and variance of one coefficient's MAP over repeated samples, at each true value.

Only the MLE and the RSS are drawn, since the MAP depends on the rows through nothing else.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, ndtri

from priorfit.inference.noise import peak_sigmas
from priorfit.numerics import Floats
from priorfit.priors.beliefs import Gaussian
from priorfit.priors.prior import Univariate
from priorfit.solvers.diagonal import Diagonalised

_DRAWS = 1000
_STEPS = 200


class Counts(NamedTuple):
    """The likelihood that the MAP maximises is RSS^(-total / 2), and the least RSS has `df`."""

    total: int
    df: int


def closed_form(
    parts: Diagonalised, prior: Gaussian, j: int, sigma: float, truths: Floats
) -> tuple[Floats, Floats]:
    """With normal priors and a known sigma the MAP is linear in the MLE.

    Other coefficients are at their priors' means. With C the posterior covariance and P the prior
    precision, the bias is C P (mean - b), and the variance is C - C P C.
    """
    variances = np.ones(parts.loadings.shape[2])
    variances[: parts.informed] = parts.given(np.array([[sigma]]))[1][0, :, 0]
    variances[parts.informed : parts.informed + parts.flat] = sigma**2
    loadings = parts.loadings[0, :-1]
    pull = prior.rows @ (loadings @ (variances * loadings[j]))
    seen = parts.informed + parts.flat
    variance = np.sum((loadings[j, :seen] * variances[:seen] / sigma) ** 2)
    return (pull @ prior.rows[:, j]) * (prior.mean[j] - truths), np.full(len(truths), variance)


def simulated(
    rows: Counts, parts: Diagonalised, prior: Gaussian, j: int, sigma: float, truths: Floats
) -> tuple[Floats, Floats]:
    """Simulate the MAP under normal priors with sigma unknown. No column may be aliased."""
    k = parts.informed
    errors, rss = _draws(k, rows.df, sigma)
    own, strength = parts.loadings[0, j], np.tile(parts.strength, (len(errors), 1))
    # The columns of rows @ loadings are the left singular vectors times their strengths.
    left = prior.rows @ parts.loadings[0, :-1, :k] / parts.strength
    found = []
    for truth in truths:
        gap = (prior.mean[j] - truth) * (prior.rows[:, j] @ left) - strength * errors
        each = replace(parts, strength=strength, gap=gap)
        groups, sigmas = peak_sigmas(each, np.full(len(gap), rows.total), rss, None)
        highest = sigmas[np.diff(groups, prepend=-1) > 0]
        miss = (errors + each.given(highest[:, None])[0][..., 0]) @ own[:k]
        found.append((miss.mean(), miss.var() + sigma**2 * own[k:] @ own[k:]))
    bias, variance = np.array(found).T
    return bias, variance


def simulated_alone(
    rows: Counts, prior: Univariate, unit: float, sigma: float, known: bool, truths: Floats
) -> tuple[Floats, Floats]:
    """Simulate the MAP under any one prior. It lies between the MLE and the prior's centre.

    `unit` is the standard error if sigma were 1.
    """
    errors, rss = _draws(1, max(rows.df, 1), sigma)
    found = []
    for truth in truths:
        mle = truth + unit * errors
        ends = np.clip([mle, getattr(prior, "loc", mle) + 0 * mle], *prior.bounds)
        values = ends[0] + (ends[1] - ends[0]) * np.linspace(0, 1, _STEPS) ** 2
        extra = ((values - mle) / unit) ** 2
        misfit = extra / sigma**2 if known else rows.total * np.log(rss[:, None] + extra)
        best = (prior.log_density(values) - misfit / 2).argmax(axis=1)
        miss = values[np.arange(len(best)), best] - truth
        found.append((miss.mean(), miss.var()))
    bias, variance = np.array(found).T
    return bias, variance


def _draws(count: int, df: int, sigma: float) -> tuple[Floats, Floats]:
    """Return errors (draws, count) and sums of squares, each spread evenly by probability."""
    levels, random = (np.arange(_DRAWS // 2) + 0.5) / (_DRAWS // 2), np.random.default_rng(0)
    # Multiples of the golden ratio pair the first error with the RSS more evenly than chance does.
    orders = [np.argsort(np.arange(len(levels)) * 0.6180339887 % 1).argsort()]
    orders += [random.permutation(len(levels)) for _ in range(count - 1)]
    sizes = ndtri((1 + levels) / 2)
    errors = sizes[np.array(orders).T] / np.sqrt(np.mean(sizes**2))
    errors[:, 1:] *= random.choice([-1, 1], (len(levels), count - 1))
    return sigma * np.vstack([errors, -errors]), np.tile(sigma**2 * chdtri(df, levels), 2)
