"""Bounded and non-normal priors: against grids, peers' optimisers, and calibration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import printed
from scipy import optimize, special, stats
from sklearn.linear_model import Lasso, Ridge

from priorfit import (
    Cauchy,
    Exponential,
    Flat,
    Horseshoe,
    Laplace,
    Normal,
    StudentT,
    fit_arrays,
    mean,
)
from priorfit.inference import gibbs
from priorfit.inference.gibbs import diagnose


def correlated(n, p, rho, seed=0):
    random = np.random.default_rng(seed)
    X = rho**0.5 * random.normal(size=(n, 1)) + (1 - rho) ** 0.5 * random.normal(size=(n, p))
    return X, X[:, 0] - 0.5 * X[:, -1] + random.normal(size=n)


CASES = [
    (StudentT(3, 0.2, 0.3), stats.t(3, 0.2, 0.3)),
    (Cauchy(0, 0.1), stats.cauchy(0, 0.1)),
    (Laplace(0, 0.3), stats.laplace(0, 0.3)),
    (Normal(0, 1, lower=0), stats.halfnorm()),
    (Cauchy(0, 1, lower=0), stats.halfcauchy()),
    (Flat(lower=-0.2, upper=0.6), stats.uniform(-0.2, 0.8)),
    (Flat(lower=2, upper=3), stats.uniform(2, 1)),
]


def grid_posterior(X, y, axis, log_prior):
    """Return points (2, k), their RSS, and log(prior mass x likelihood) under 1 / sigma."""
    b = np.reshape(np.meshgrid(axis, axis, indexing="ij"), (2, -1))
    rss = y @ y - 2 * (X.T @ y) @ b + np.einsum("ik,ij,jk->k", b, X.T @ X, b)
    return b, rss, log_prior.ravel() - len(y) / 2 * np.log(rss)


def assert_matches_grid(posterior, b, log_weights):
    weights = special.softmax(log_weights)
    centre, sd = b @ weights, np.sqrt(np.diag(np.cov(b, aweights=weights, ddof=0)))
    assert posterior.converged
    assert_allclose((posterior.mean - centre) / sd, 0, atol=0.04)
    assert_allclose(posterior.sd / sd, 1, atol=0.05)
    assert_allclose(
        posterior.probability("x0 + 2*x1 > 0.3001"),
        weights[b[0] + 2 * b[1] > 0.3001].sum(),
        atol=0.02,
    )


@pytest.mark.parametrize(("prior", "oracle"), CASES, ids=lambda value: str(value)[:22])
@pytest.mark.parametrize("rho", [0, 0.95])
def test_against_a_grid(prior, oracle, rho):
    X, y = correlated(25, 2, rho)
    result = fit_arrays(X, y, intercept=False, priors=prior)
    edges = np.linspace(*np.clip(prior.bounds, -5, 5), 1001)
    cell = np.log(np.diff(oracle.cdf(edges)))
    b, rss, log_weights = grid_posterior(
        X, y, (edges[1:] + edges[:-1]) / 2, np.add.outer(cell, cell)
    )
    assert_matches_grid(result.posterior, b, log_weights)
    assert_allclose(result.map.coef, b[:, log_weights.argmax()], atol=0.03)
    intervals = result.posterior.interval(0.999)
    assert prior.bounds[0] <= intervals["lower"].min() < intervals["upper"].max() <= prior.bounds[1]
    evidence = special.logsumexp(np.add.outer(cell, cell).ravel() - rss / 8) - 12.5 * np.log(
        8 * np.pi
    )
    assert_allclose(result.refit(sigma=2).log_evidence(), evidence, atol=0.04)


def test_the_horseshoe_against_a_grid():
    X, y = correlated(25, 2, 0.5)
    result = fit_arrays(X, y, intercept=False, priors=Horseshoe(0.5))
    edges = np.sinh(np.linspace(-11, 11, 602)) * 2e-4
    scales = stats.halfcauchy.ppf((np.arange(200) + 0.5) / 200)
    cells = [
        np.diff(special.ndtr(edges / (0.5 * tau * scales[:, None])).mean(axis=0)) for tau in scales
    ]
    prior = np.log(np.transpose(cells) @ cells)
    b, _, log_weights = grid_posterior(X, y, (edges[1:] + edges[:-1]) / 2, prior)
    assert_matches_grid(result.posterior, b, log_weights)
    assert result.map.coef.isna().all()
    assert "no finite mode" in printed(result)


def test_a_bound_that_never_binds_gives_the_exact_answer():
    X, y = correlated(40, 3, 0.5)
    options = {"sigma": Normal(2, 0.05)}
    exact = fit_arrays(X, y, priors=Normal(0, 0.3), **options)
    sampled = fit_arrays(
        X, y, priors={"*": Normal(0, 0.3), "x1": Normal(0, 0.3, lower=-50)}, **options
    )
    assert (exact.posterior.method, sampled.posterior.method) == ("exact", "sampled")
    assert_allclose(sampled.map.coef, exact.map.coef, atol=1e-8)
    columns = ["lower", "upper", "share", "conflict"]
    assert_allclose(sampled.table()[columns], exact.table()[columns], atol=0.025)
    assert_allclose(sampled.predict(X[:5]), exact.predict(X[:5]), atol=0.04)
    assert_allclose(sampled.posterior.sigma.mean, exact.posterior.sigma.mean, atol=0.003)
    assert_allclose(sampled.loo(X, y).pointwise, exact.loo(X, y).pointwise, atol=0.02)


@pytest.mark.parametrize(("n", "p"), [(100, 12), (20, 50)])
@pytest.mark.parametrize("scale", [0.05, 0.5])
def test_the_laplace_map_is_the_lasso_and_the_normal_map_is_ridge(n, p, scale):
    X, y = correlated(n, p, 0.7)
    lasso = Lasso(1.5**2 / (n * scale), tol=1e-14, max_iter=10**6).fit(X, y)
    found = fit_arrays(X, y, priors=Laplace(0, scale), sigma=1.5).map.coef.to_numpy()
    assert_allclose(found, [lasso.intercept_, *lasso.coef_], atol=1e-9)
    assert list(found[1:] == 0) == list(lasso.coef_ == 0)
    ridge = Ridge((1.5 / scale) ** 2).fit(X, y)
    found = fit_arrays(X, y, priors=Normal(0, scale), sigma=1.5).map.coef
    assert_allclose(found, [ridge.intercept_, *ridge.coef_], atol=1e-12)


def test_the_bounded_map_is_bounded_least_squares():
    X, y = correlated(60, 10, 0.9)
    expected = optimize.lsq_linear(X, y, (0, 0.3), method="bvls", tol=1e-14)
    found = fit_arrays(X, y, intercept=False, priors=Flat(lower=0, upper=0.3)).map.coef
    assert_allclose(found, expected.x, atol=1e-10)
    assert list(found.isin([0, 0.3])) == list(expected.active_mask != 0)


def test_heavy_tails_can_have_two_peaks():
    result = mean([4.0], prior=Cauchy(0, 0.1), sigma=1)
    m = np.linspace(-3, 10, 1_300_001)
    density = stats.cauchy.pdf(m, 0, 0.1) * stats.norm.pdf(m, 4)
    peaks = m[1:-1][(density[1:-1] > density[:-2]) & (density[1:-1] > density[2:])]
    assert_allclose(result.map.peaks.loc["mean"], peaks[::-1], atol=1e-5)
    assert_allclose(
        result.posterior.probability("mean < 1"), density[m < 1].sum() / density.sum(), atol=0.01
    )


@pytest.mark.parametrize(
    "prior",
    [Laplace(0, 1), Cauchy(0, 1), Horseshoe(), Normal(0, 5, lower=0), Flat(lower=0)],
    ids=str,
)
def test_chains_mix_on_strongly_correlated_columns_far_from_zero(prior):
    X, y = correlated(200, 5, 0.9999)
    posterior = fit_arrays(X + 1e6, y, priors=prior).posterior
    assert posterior.diagnostics["r_hat"].max() < 1.01
    assert posterior.diagnostics["ess"].min() > 2000


def test_more_columns_than_rows_against_the_exact_posterior():
    X, y = correlated(6, 9, 0.3)
    exact, sampled = (
        fit_arrays(X, y, priors=Normal(0, 1, lower=low)).posterior for low in (None, -50)
    )
    assert_allclose((sampled.mean - exact.mean) / exact.sd, 0, atol=0.04)
    assert_allclose(sampled.sigma.quantile([0.1, 0.5]), exact.sigma.quantile([0.1, 0.5]), rtol=0.08)


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_tight_normal_priors_beside_a_sampled_one(offset):
    X, y = correlated(50, 3, 0.3)
    X[:, 0] += offset
    priors = {"Intercept": Normal(0, 1), "x2": Normal(0.5, 1e-11)}
    exact, sampled = (
        fit_arrays(X, y, priors=priors | {"x1": Normal(0, 1, lower=low)}) for low in (None, -50)
    )
    sd = exact.posterior.sd
    assert_allclose((sampled.map.coef - exact.map.coef) / sd, 0, atol=1e-4)
    assert_allclose((sampled.posterior.mean - exact.posterior.mean) / sd, 0, atol=0.04)
    assert_allclose(sampled.posterior.sd, sd, rtol=0.04)
    assert_allclose(sampled.posterior.share, exact.posterior.share, atol=0.01)


def test_a_ridge_of_equal_lasso_solutions_is_one_peak():
    X, y = correlated(50, 2, 0.3)
    assert fit_arrays(X[:, [0, 0, 1]], y, priors=Laplace(0, 1)).map.peaks.shape == (4, 1)


def test_results_are_the_same_every_time():
    X, y = correlated(30, 2, 0.5)
    assert str(fit_arrays(X, y, priors=Cauchy(0, 1))) == str(fit_arrays(X, y, priors=Cauchy(0, 1)))


def test_failure_to_converge_is_said_plainly(monkeypatch):
    monkeypatch.setattr(gibbs, "_MOST_WORK", 0)
    result = mean([6.5], prior=StudentT(4, 0, 0.05), sigma=1)
    assert not result.posterior.converged
    assert "NOT converged" in printed(result)


def test_diagnostics_agree_with_arviz():
    import arviz  # noqa: PLC0415

    posterior = fit_arrays(*correlated(30, 3, 0.5), priors=Horseshoe()).posterior
    chains = posterior.to_arviz()
    assert_allclose(posterior.diagnostics["ess"]["x1"], arviz.ess(chains)["x1"], rtol=0.1)
    assert_allclose(chains.posterior["x0"].std(), posterior.sd["x0"])
    shifted = np.random.default_rng(0).normal(size=(1, 4, 500)) + np.arange(4)[:, None] / 4
    assert_allclose(diagnose(shifted)[0], arviz.rhat(shifted[0]), rtol=1e-3)


@pytest.mark.parametrize(
    ("slopes", "oracle", "runs"),
    [
        (Normal(0.5, 0.4), stats.norm(0.5, 0.4), 400),
        (Laplace(0, 0.5), stats.laplace(0, 0.5), 60),
        (Normal(0, 1, lower=0), stats.halfnorm(), 60),
    ],
    ids=["exact", "laplace", "bounded"],
)
def test_calibration(slopes, oracle, runs, monkeypatch):
    """With the truth drawn from the prior, its posterior rank is uniform, so intervals cover."""
    monkeypatch.setattr(gibbs, "WANTED_DRAWS", 400)
    random, ranks = np.random.default_rng(0), []
    for _ in range(runs):
        b, sigma, X = (
            oracle.rvs(2, random_state=random),
            random.exponential(),
            random.normal(size=(6, 2)),
        )
        y = X @ b + sigma * random.normal(size=6)
        posterior = fit_arrays(X, y, intercept=False, priors=slopes, sigma=Exponential(1)).posterior
        ranks.append([posterior.probability(f"x0 < {b[0]}"), sigma < posterior.sigma.quantile(0.3)])
    slope, below = np.transpose(ranks)
    assert stats.kstest(slope, "uniform").pvalue > 0.01
    assert stats.binomtest(int(below.sum()), runs, 0.3).pvalue > 0.01
    assert stats.binomtest(int((abs(slope - 0.5) < 0.4).sum()), runs, 0.8).pvalue > 0.01
