"""Predictions and draws on the response's scale, where the likelihood is not normal."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from priorfit.inference.posterior import State
from priorfit.likelihoods.likelihood import Likelihood
from priorfit.model.model import Model
from priorfit.model.runs import Run
from priorfit.numerics import Floats
from priorfit.numerics.mixture import weighted_quantiles

_STEP = 1e-5


def _is_noisy(model: Model, run: Run) -> bool:
    if not np.isin(run.noise, (0, 1)).all():
        model.require("weights")
    return bool(run.noise.any())


def _eta(run: Run, u: Floats) -> Floats:
    """Return (r, K) for whitened coefficients (K, m)."""
    return (run.combined[:, 0] + run.offset)[:, None] + run.combined[:, 1:] @ u.T


def _of_new_rows(
    likelihood: Likelihood, eta: Floats, weights: Floats, levels: Sequence[float]
) -> list[Floats]:
    """Return the sd and the quantiles of y itself."""
    means = likelihood.mean(eta)
    variances = (means - (means @ weights)[:, None]) ** 2 + likelihood.variance(eta)
    return [np.sqrt(variances @ weights), *(likelihood.quantile(eta, weights, q) for q in levels)]


def at_maximum(
    model: Model, likelihood: Likelihood, levels: Sequence[float], run: Run
) -> list[Floats]:
    """eta has a normal error. The mean's sd is by the delta method, as in R."""
    eta, se = run.combined[:, 0] + run.offset, np.linalg.norm(run.combined[:, 1:], axis=1)
    if _is_noisy(model, run):
        scores, weights = np.polynomial.hermite_e.hermegauss(60)
        nodes = eta[:, None] + se[:, None] * scores
        rest = _of_new_rows(likelihood, nodes, weights / weights.sum(), levels)
    else:
        slope = (likelihood.mean(eta + _STEP) - likelihood.mean(eta - _STEP)) / (2 * _STEP)
        rest = [slope * se, *(likelihood.mean(eta + ndtri(q) * se) for q in levels)]
    return [likelihood.mean(eta), *rest]


def over_posterior(
    model: Model, likelihood: Likelihood, levels: Sequence[float], run: Run
) -> list[Floats]:
    [state] = model.posterior.states()
    eta, weights = _eta(run, state.means), state.weights
    means = likelihood.mean(eta)
    centre = means @ weights
    if _is_noisy(model, run):
        return [centre, *_of_new_rows(likelihood, eta, weights, levels)]
    ends = np.transpose([weighted_quantiles(own, weights, levels) for own in means])
    return [centre, np.sqrt((means - centre[:, None]) ** 2 @ weights), *ends]


def at_state(likelihood: Likelihood, state: State, run: Run) -> Floats:
    return likelihood.mean(_eta(run, state.means)[:, 0])


def draws(
    model: Model,
    likelihood: Likelihood,
    state: State,
    count: int,
    random: np.random.Generator,
    run: Run,
) -> Floats:
    u = state.means[random.choice(len(state.weights), count, p=state.weights)]
    if state.root is not None:
        u = u + random.standard_normal(u.shape) @ state.root.T
    eta = _eta(run, u).T
    return likelihood.sample(eta, random) if _is_noisy(model, run) else likelihood.mean(eta)
