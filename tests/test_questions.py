"""Probabilities, combinations, evidence, leave-one-out and predictive draws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from priorfit import (
    Exponential,
    Laplace,
    Normal,
    NormalInverseGamma,
    PriorfitError,
    Weak,
    compare,
    fit,
    log_bayes_factor,
    mean,
)

PROPER = {"Intercept": Normal(20, 5), "*": Normal(0, 1)}


def test_probabilities_and_combinations_under_flat_priors_are_t(rows):
    result = fit("y ~ I(x**2) + g", rows[:20])
    weights, posterior = np.array([0, 2, -1, 0.5]), result.posterior
    t = stats.t(16, weights @ result.mle.coef, np.sqrt(weights @ result.mle.cov @ weights))
    text = "2*I(x**2) - g[T.c] + g[T.d]/2"
    assert_allclose(
        posterior.combination(f"{text} - 1"),
        [t.mean() - 1, t.std(), *np.subtract(t.interval(0.95), 1)],
    )
    assert_allclose(posterior.probability(f"{text} > -1"), t.sf(-1))
    assert_allclose(posterior.probability("I(x ** 2)*2 + 0.5*g[T.d] <= g[T.c] - 1"), t.cdf(-1))
    assert_allclose(posterior.probability(f"-1 >= {text} > -2"), t.cdf(-1) - t.cdf(-2))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("xx > 0", "Did you mean 'x'"),
        ("x * z > 0", "not linear"),
        ("x", "Write 'a > 0.05'"),
        ("x >", "Cannot read"),
        ("x = 0", "Cannot use"),
        ("", "Cannot read"),
        ("x / 0 > 1", "not linear"),
        ("__import__('os') > 0", "Cannot read"),
    ],
)
def test_statements_that_are_refused(rows, statement, message):
    with pytest.raises(PriorfitError, match=message):
        fit("y ~ x + z", rows).posterior.probability(statement)


@pytest.mark.parametrize("n", [3, 40])
def test_evidence_is_the_density_of_the_rows(rows, n):
    rows = rows[:n]
    result = fit("y ~ x + z + I(x + z)", rows, priors=PROPER, sigma=1.5, weights="w")
    X = np.column_stack([rows.x, rows.z, rows.x + rows.z])
    cov = 25 + X @ X.T + np.diag(1.5**2 / rows.w)
    assert_allclose(
        result.log_evidence(), stats.multivariate_normal.logpdf(rows.y, np.full(n, 20), cov)
    )


def test_evidence_is_refused_under_improper_priors(rows):
    with pytest.raises(PriorfitError, match=r"improper.*'Intercept', 'sigma'"):
        fit("y ~ x", rows, priors=Normal(0, 1)).log_evidence()
    with pytest.raises(PriorfitError, match="improper"):
        log_bayes_factor(fit("y ~ x", rows), fit("y ~ z", rows))
    with pytest.raises(PriorfitError, match="same rows and response"):
        log_bayes_factor(fit("y ~ x", rows, priors=Weak()), fit("log(y) ~ x", rows, priors=Weak()))


@pytest.mark.parametrize(
    "options",
    [
        {"priors": PROPER, "sigma": 2},
        {"priors": PROPER, "sigma": Exponential(1)},
        {"priors": NormalInverseGamma([20, 0], [9, 1], 2, 2)},
    ],
    ids=["known", "exponential", "conjugate"],
)
def test_leave_one_out_is_a_ratio_of_evidences(rows, options):
    rows, formula = rows[:14].copy(), "y ~ x + offset(z)"
    rows.loc[2, "x"], rows.loc[5, "y"] = np.nan, 300
    whole = fit(formula, rows, weights="w", **options)
    refits = [
        whole.log_evidence() - fit(formula, rows.drop(i), weights="w", **options).log_evidence()
        for i in rows.index
    ]
    assert_allclose(whole.loo(rows).pointwise, np.where(rows.x.isna(), np.nan, refits), rtol=1e-6)


@pytest.mark.parametrize("outlier", [22, 1e4])
def test_leave_one_out_under_flat_priors_is_t(rows, outlier):
    rows = rows[:25].copy()
    rows.loc[3, "y"], expected = outlier, []
    for i in rows.index:
        centre, sd, *_ = fit("y ~ x + g", rows.drop(i)).mle.predict(rows.loc[[i]]).iloc[0]
        expected.append(stats.t.logpdf(rows.y[i], 20, centre, sd))
    score = fit("y ~ x + g", rows).loo(rows)
    assert_allclose(score.pointwise, expected, rtol=1e-6)
    assert_allclose(
        [score.elpd, score.se], [sum(expected), 5 * np.std(expected, ddof=1)], rtol=1e-6
    )


def test_leave_one_out_says_what_it_cannot_do(rows):
    rows.loc[0, "g"] = "alone"
    result = fit("y ~ g", rows)
    assert "1 row cannot be predicted" in repr(result.loo(rows))
    with pytest.raises(PriorfitError, match="not the 300 that were fitted"):
        result.loo(rows.assign(y=rows.y + 1))


def test_compare(rows):
    fits = {
        right: fit(f"y ~ {right}", rows, priors=Weak()) for right in ("x", "x + z + g", "x + z")
    }
    table = compare(fits, rows)
    assert list(table.index) == list(compare(fits).index) == ["x + z + g", "x + z", "x"]
    gaps = fits["x"].loo(rows).pointwise - fits["x + z + g"].loo(rows).pointwise
    expected = [gaps.sum(), gaps.std() * 300**0.5, log_bayes_factor(fits["x"], fits["x + z + g"])]
    assert_allclose(
        table.loc["x", ["difference", "difference_se", "log_bayes_factor"]].astype(float), expected
    )
    assert "log_evidence" not in compare([fit("y ~ x", rows), fit("y ~ z", rows)], rows)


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
