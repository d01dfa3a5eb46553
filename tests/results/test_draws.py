"""Draws from the priors, the posterior and their predictions."""

import pytest
from numpy.testing import assert_allclose
from scipy import stats

from priorfit import (
    Exponential,
    Laplace,
    Normal,
    PriorfitError,
    fit,
    mean,
)


def test_posterior_predictive_draws_match_the_predictions(rows):
    posterior = fit("y ~ x + g + offset(z)", rows[:20], priors=Normal(0, 1), weights="w").posterior
    draws, predicted = (
        posterior.sample_predictive(rows[5:8], 100_000, seed=0),
        posterior.predict(rows[5:8]),
    )
    assert list(draws.columns) == [5, 6, 7]
    assert_allclose((draws.mean() - predicted["mean"]) / predicted["sd"], 0, atol=0.015)
    assert_allclose((draws < predicted["lower"]).mean(), 0.025, atol=0.002)


def test_prior_draws(rows):
    priors = {"Intercept": Normal(20, 5), "x": Laplace(0, 1, lower=0), "z": Normal(1, 2)}
    result = fit("y ~ x + z", rows, priors=priors, sigma=Exponential(2))
    draws = result.sample_prior(20_000, seed=0)
    oracles = {"Intercept": stats.norm(20, 5), "x": stats.expon(), "sigma": stats.expon(0, 0.5)}
    assert min(stats.kstest(draws[name], law.cdf).pvalue for name, law in oracles.items()) > 0.01
    y = result.sample_prior_predictive({"x": [2], "z": [3]}, 100_000, seed=0)[0]
    assert_allclose([y.mean(), y.var()], [25, 25 + 4 + 36 + 0.5], rtol=0.02)
    with pytest.raises(PriorfitError, match="improper"):
        mean(rows.y).sample_prior(5)


def test_an_exact_posterior_exports_to_arviz(rows):
    posterior = fit("y ~ x", rows, priors=Normal(0, 1)).posterior
    exported = posterior.to_arviz().posterior
    assert exported["x"].shape == (4, 1000)
    assert abs(exported["x"].mean() - posterior.mean["x"]) < 0.05 * posterior.sd["x"]
