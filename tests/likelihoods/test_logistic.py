"""The logistic likelihood, against statsmodels and against the posterior on a grid."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.optimize import minimize
from scipy.special import expit

import priorfit as pf
from priorfit.errors import DataError, EstimateError
from priorfit.likelihoods.logistic import Logistic
from priorfit.model.link import link_model


def logistic(formula, data, priors=None):
    return pf.Fit(link_model(formula, data, Logistic(), priors))


def peer(formula, data, **options):
    model = smf.glm(formula, pd.DataFrame(data), family=sm.families.Binomial(), **options)
    return model.fit(start_params=model.fit(tol=1e-13).params, tol=1e-13)


def sample(n):
    random = np.random.default_rng(1)
    rows = pd.DataFrame({"x": random.normal(50, 2, n), "g": random.choice(list("abc"), n)})
    rows["o"] = random.normal(0, 0.5, n)
    eta = 0.4 * (rows.x - 50) + (rows.g == "b") + rows.o - 0.5
    return rows.assign(y=(random.random(n) < expit(eta)).astype(int))


ROWS = sample(300)
SKEWED = {
    "x": np.array([-2, -1.5, -1, -0.5, 0, 0.3, 0.6, 1, 1.5, 2, 2.5, 3]),
    "y": np.array([0, 0, 0, 1, 0, 0, 1, 1, 1, 1, 1, 1]),
}


@pytest.mark.parametrize("terms", ["x + g", "x * g", "0 + g + x", "0 + x", "1"])
@pytest.mark.parametrize("form", ["frame", "pieces", "file"])
def test_the_mle_is_that_of_statsmodels(terms, form, tmp_path):
    rows = ROWS.sort_values("g", ascending=False)
    rows.loc[[3, 7], "o"] = np.nan
    rows.to_csv(tmp_path / "rows.csv", index=False)
    pieces = [rows[:40], rows.loc[[3]], rows[40:]]
    data = {"frame": rows, "pieces": pieces, "file": tmp_path / "rows.csv"}[form]
    mle, used = logistic(f"y ~ {terms} + offset(o)", data).mle, rows.dropna()
    expected = peer(f"y ~ {terms}", used, offset=used.o)
    for own, other in [(mle.coef, expected.params), (mle.se, expected.bse)]:
        np.testing.assert_allclose(np.sort(own), np.sort(other), rtol=1e-9)
    np.testing.assert_allclose(np.sort(mle.p), np.sort(expected.pvalues), rtol=1e-7)
    assert (mle.loglik, mle.aic) == pytest.approx((expected.llf, expected.aic), rel=1e-12)


def test_the_mle_predicts_probabilities_as_statsmodels_does():
    found = logistic("y ~ x + g", ROWS).mle.predict(ROWS[:9], interval="confidence")
    expected = peer("y ~ x + g", ROWS).get_prediction(ROWS[:9]).summary_frame()
    np.testing.assert_allclose(found, expected, rtol=1e-7)


@pytest.mark.parametrize("prior", [None, (0.0, 1.0), (-1.0, 0.01)])
def test_the_posterior_is_that_on_a_grid(prior):
    fit = logistic("y ~ x", SKEWED, prior and {"x": pf.Normal(*prior)})

    def log_density(a, b):
        eta = np.asarray(a)[..., None] + np.multiply.outer(b, SKEWED["x"])
        own = ((b - prior[0]) / prior[1]) ** 2 / 2 if prior else 0.0
        return (SKEWED["y"] * eta - np.log1p(np.exp(eta))).sum(axis=-1) - own

    slopes = prior[0] + prior[1] * np.linspace(-6, 6, 500) if prior else np.linspace(-3, 25, 500)
    a, b = (own.ravel() for own in np.meshgrid(np.linspace(-11, 7, 500), slopes))
    mass = np.exp(log_density(a, b))
    mass /= mass.sum()
    peak = minimize(lambda v: -log_density(*v), [0, 0], method="Nelder-Mead", tol=1e-10).x
    np.testing.assert_allclose(fit.map.coef, peak, atol=1e-4)
    assert fit.posterior.converged

    chance, new = expit(a + 1.5 * b), {"x": [1.5]}
    described = fit.table().assign(mean=fit.posterior.mean, sd=fit.posterior.sd)
    described = pd.concat([described, fit.predict(new, interval="confidence")])
    for values, (_, own) in zip([a, b, chance], described.iterrows(), strict=True):
        sd = np.sqrt(mass @ (values - mass @ values) ** 2)
        assert 0.94 < mass[(own.lower < values) & (values < own.upper)].sum() < 0.96
        assert mass[values < own.lower].sum() == pytest.approx(0.025, abs=0.006)
        assert (own["mean"], own.sd) == pytest.approx((mass @ values, sd), abs=0.04 * sd)
    if prior:
        share = mass @ (b - mass @ b) ** 2 / prior[1] ** 2
        assert fit.posterior.share["x"] == pytest.approx(share, rel=0.03)
    else:  # the normal approximation would fail this test
        lower, upper = fit.mle.interval().loc["x"]
        assert mass[(lower < b) & (b < upper)].sum() < 0.9

    p = mass @ chance
    np.testing.assert_allclose(fit.predict(new), [[p, np.sqrt(p * (1 - p)), 0, 1]], atol=0.01)
    assert fit.map.predict(new)["mean"][0] == pytest.approx(expit(peak @ [1, 1.5]), abs=1e-4)
    draws = fit.posterior.sample_predictive(new, 20_000, seed=0)[0]
    assert set(draws) == {0, 1}
    assert draws.mean() == pytest.approx(p, abs=0.015)
    assert fit.posterior.sample(20_000, 0)["x"].mean() == pytest.approx(mass @ b, rel=0.03)


def test_many_rows_have_the_normal_posterior():
    fit = logistic("y ~ x + g", sample(20_000))
    gaps = (fit.posterior.interval() - fit.mle.interval()).div(fit.mle.se, axis=0)
    assert gaps.abs().max(axis=None) < 0.1


def test_it_prints_no_sigma():
    fit = logistic("y ~ x", SKEWED, {"x": pf.Normal(0, 1)})
    assert "logistic likelihood" in str(fit)
    assert "sigma" not in str(fit)
    assert json.loads(json.dumps(fit.to_dict()))["likelihood"] == "logistic"


def test_a_collinear_column_is_left_out():
    fit = logistic("y ~ x + I(2 * x)", SKEWED)
    np.testing.assert_allclose(fit.mle.coef, [*peer("y ~ x", SKEWED).params, np.nan])
    np.testing.assert_allclose(fit.map.coef, fit.mle.coef)


def test_a_far_row_is_not_taken_for_separation():
    rows = {"x": [*SKEWED["x"], 1e6], "y": [*SKEWED["y"], 1]}
    np.testing.assert_allclose(logistic("y ~ x", rows).mle.se, peer("y ~ x", SKEWED).bse)


@pytest.mark.parametrize(
    ("formula", "rows"),
    [
        ("y ~ x", {"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}),
        ("y ~ x", {"x": [1, 2, 2, 3], "y": [0, 0, 1, 1]}),
        ("y ~ 1", {"y": [1, 1, 1]}),
        ("y ~ x + g", ROWS.assign(y=ROWS.y * (ROWS.g != "a"))),
        ("y ~ x + g", ROWS.assign(y=ROWS.y * (ROWS.g != "c"))),
        ("y ~ x + o", ROWS.assign(y=1 * (ROWS.x + ROWS.o > 50))),
    ],
)
def test_separation_is_an_error(formula, rows):
    with pytest.raises(EstimateError, match="separate"):
        logistic(formula, rows)


@pytest.mark.parametrize("value", [2, -1, 0.5])
def test_other_responses_are_refused(value):
    with pytest.raises(DataError, match="whole numbers from 0 to 1"):
        logistic("y ~ 1", {"y": [0, 1, value]})


def test_rows_that_cannot_be_read_again_are_refused(tmp_path):
    with pytest.raises(DataError, match="only once"):
        logistic("y ~ x", iter([ROWS]))
    rows = {name: values.astype(float) for name, values in SKEWED.items()}
    fit = logistic("y ~ x", rows)
    rows["y"][0] = 1
    with pytest.raises(DataError, match="changed"):
        fit.table()


REFUSED = {
    "update": lambda fit: fit.update(ROWS),
    "merge": lambda fit: pf.merge([fit, fit]),
    "save": lambda fit: fit.save("fit.priorfit"),
    "report": lambda fit: fit.report("fit.html"),
    "robust": lambda fit: fit.with_errors("HC1", ROWS),
    "evidence": lambda fit: fit.log_evidence(),
    "prior draws": lambda fit: fit.sample_prior(1),
    "compare": lambda fit: pf.compare([fit, fit], ROWS),
    "anova": lambda fit: pf.anova(pf.fit("y ~ 1", ROWS), fit),
    "weights": lambda fit: fit.predict(ROWS, weights=np.full(len(ROWS), 2.0)),
    "sigma": lambda fit: fit.refit(sigma=2),
    "laplace": lambda fit: fit.refit(pf.Laplace(0, 1)),
    "bounded": lambda fit: fit.refit(pf.Normal(0, 1, lower=0)),
    "weak": lambda fit: fit.refit(pf.Weak()),
    "learnt": lambda fit: fit.refit(pf.EmpiricalBayes()),
    "collinear": lambda fit: logistic("y ~ x + I(2 * x)", ROWS, pf.Normal(0, 1)),
    "pooled": lambda fit: logistic("y ~ x + (1 | g)", ROWS),
    "absorbed": lambda fit: logistic("y ~ x | g", ROWS),
    **{
        name: lambda fit, name=name: getattr(fit, name)(ROWS)
        for name in ["loo", "check", "diagnostics", "inspect", "convergence"]
    },
    **{
        name: lambda fit, name=name: getattr(fit, name)()
        for name in ["densities", "sensitivity", "forest", "risk", "plan", "plot", "curve"]
    },
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_it_cannot_do_is_refused(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(EstimateError, match=r"logistic model .* cannot yet"):
        REFUSED[name](logistic("y ~ x", ROWS))
