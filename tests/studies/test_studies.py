"""What the prior did, against formulas, separate fits and simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from priorfit import (
    Laplace,
    MultivariateNormal,
    Normal,
    PriorfitError,
    StudentT,
    Weak,
    fit,
    fit_by,
    mean,
)
from priorfit.studies import inspection

PENCILS = [6.3, 6.5, 6.2, 6.6, 6.4]
FORMULA, PRIORS = "y ~ x + z + g", {"x": Normal(0.9, 0.04), "z": Normal(-0.5, 0.1)}


def pencils(sigma=0.2, prior=None):
    return mean(PENCILS, prior=prior or Normal(6, 0.1), sigma=sigma)


def test_densities():
    table = pencils(None).densities().table
    x = table["value"]
    assert_allclose(table["prior"], stats.norm.pdf(x, 6, 0.1))
    assert_allclose(table["likelihood"], stats.t.pdf(x, 4, 6.4, stats.sem(PENCILS)))
    product = table["prior"] * table["likelihood"]
    assert_allclose(table["posterior"], product / np.trapezoid(product, x), rtol=0.01, atol=1e-9)


def test_sampled_densities_respect_bounds():
    table = pencils(prior=Normal(6, 0.1, upper=6.2)).densities().table
    product = table["prior"] * table["likelihood"]
    expected = product / np.trapezoid(product, table["value"])
    assert not table["posterior"][table["value"] > 6.2].any()
    assert np.trapezoid(abs(table["posterior"] - expected), table["value"]) < 0.08


def test_forest(rows):
    result = fit(FORMULA, rows, priors=PRIORS)
    table = result.forest(level=0.8).table
    assert_allclose(table.loc["x", "prior_upper"], stats.norm.ppf(0.9, 0.9, 0.04))
    assert_allclose(table[["mle_lower", "mle_upper"]], result.mle.interval(0.8)[1:])
    assert_allclose(table[["map_lower", "map_upper"]], result.posterior.interval(0.8)[1:])


@pytest.mark.parametrize("formula", [FORMULA, "y ~ x + z | g"])
def test_convergence_is_the_fit_of_the_first_rows(rows, formula):
    rows.loc[[2, 40], "z"] = np.nan
    stream = iter([rows[:7], rows[7:100], rows[100:]])
    table = fit(formula, rows, priors=PRIORS).convergence(stream, name="x").table
    assert table["rows"].iloc[-1] == 298
    for _, point in table[table["rows"] > 12][::4].iterrows():
        part = fit(formula, rows.dropna()[: int(point["rows"])], priors=PRIORS)
        expected = part.table().loc["x", ["mle", "map", "lower", "upper", "share"]]
        assert_allclose(
            point[["mle", "map", "map_lower", "map_upper", "share"]], expected.astype(float)
        )


def test_convergence_waits_for_the_reference_level(rows):
    rows = rows.sort_values("g", ascending=False)
    table = fit("y ~ g", rows).convergence(rows, name="g[T.c]").table
    assert table["mle"].notna().equals(table["rows"] > (rows.g != "b").sum())
    with pytest.raises(PriorfitError, match="same rows"):
        fit("y ~ g", rows).convergence(pd.concat([rows, rows]))


def test_sensitivity_equals_refitting(rows):
    result = fit(FORMULA, rows, priors=PRIORS)
    for _, point in result.sensitivity("x").table[::7].iterrows():
        other = result.refit(PRIORS | {"x": Normal(point["centre"], point["width"])}).table()
        assert_allclose(
            *(v[["map", "lower", "upper"]].astype(float) for v in (point, other.loc["x"]))
        )
    joint = result.refit({("x", "z"): MultivariateNormal([1, -1], [[0.04, 0.01], [0.01, 0.01]])})
    moved = result.refit({("x", "z"): MultivariateNormal([2, -1], [[0.01, 0.005], [0.005, 0.01]])})
    assert_allclose(
        joint.sensitivity("x", centres=[2], widths=[0.1]).table["map"], moved.map.coef["x"]
    )
    heavy = pencils(prior=StudentT(3, 6, 0.1)).sensitivity(centres=[6.1]).table
    assert_allclose(heavy["map"], pencils(prior=StudentT(3, 6.1, 0.1)).map.coef)


def test_where_the_conclusion_flips():
    study = pencils().sensitivity(threshold=6)
    flips = study.flips.set_index(["varied", "crossing"])["value"]
    assert study.conclusion == "above"
    assert_allclose(flips["centre", "map"], 5.5)  # 4/9 * 5.5 + 5/9 * 6.4 = 6
    for prior in (Normal(flips["centre", "lower"], 0.1), Normal(6, flips["width", "lower"])):
        assert_allclose(pencils(prior=prior).posterior.interval()["lower"], 6)
    assert len(flips["width"]) == 1


def test_risk_of_a_mean():
    risk, share, variance = pencils().risk(truths=[6, 6.3]), 4 / 9, 0.04 / 5
    assert_allclose(risk.table["map_bias"], [0, -0.3 * share], atol=1e-15)
    assert_allclose(risk.table["map_variance"], (1 - share) ** 2 * variance)
    assert_allclose(risk.wins, 6 + np.sqrt(variance + 2 * 0.01) * np.array([-1, 1]))
    assert risk.method == "closed form"


@pytest.mark.parametrize("sigma", [1.0, None])
def test_risk_against_simulated_studies(rows, sigma):
    rows, copies = rows[:12], 8000
    priors = {"x": Normal(0.9, 0.15), "z": Normal(-0.5, 0.1)}
    risk = fit("y ~ x + z", rows, priors=priors, sigma=sigma).risk("x", [1.3])
    many = pd.concat([rows] * copies).assign(study=np.repeat(np.arange(copies), 12))
    noise = risk.sigma * np.random.default_rng(0).normal(size=len(many))
    many["y"] = 1.3 * many.x - 0.5 * many.z + noise
    table = fit_by("y ~ x + z", many, by="study", priors=priors, sigma=sigma).table()
    misses = table[table["term"] == "x"][["mle", "map"]] - 1.3
    found = [misses["map"].mean(), misses["map"].var(), *(misses**2).mean()]
    keys = ["map_bias", "map_variance", "mle_mse", "map_mse"]
    assert_allclose(risk.table[keys].iloc[0], found, rtol=0.04)


def test_risk_under_the_lasso():
    risk = pencils(prior=Laplace(6, 0.1)).risk(truths=[6.1])
    mle = 0.1 + 0.2 / 5**0.5 * stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000)
    miss = np.sign(mle) * np.maximum(abs(mle) - 0.008 / 0.1, 0) - 0.1  # the soft threshold
    assert_allclose(
        risk.table[["map_bias", "map_variance"]], [[miss.mean(), miss.var()]], rtol=0.01
    )


def test_planning_a_mean():
    plan = pencils().plan(share=0.1, width=0.1)
    assert_allclose(plan.worth, 4)
    assert plan.rows_for_share == 31  # 4 / (4 + 36)
    assert plan.rows_for_width == np.ceil((2 * 1.959964 * 0.2 / 0.1) ** 2 - 4) - 5
    assert pencils().plan(share=0.5).rows_for_share == 0


def test_planning_foresees_more_such_rows(rows):
    first = fit(FORMULA, rows, priors=PRIORS)
    assert_allclose(first.plan("x").table["share"][0], first.posterior.share["x"])
    thrice = fit(FORMULA, [rows] * 3, priors=PRIORS).posterior
    plan = first.plan("x", share=thrice.share["x"], width=np.ptp(thrice.interval().loc["x"]))
    assert_allclose([plan.rows_for_share, plan.rows_for_width], 600, rtol=0.03)


def test_the_curve(rows):
    result = fit("y ~ poly(x, 2)", rows, priors=Weak())
    curve = result.inspect(rows).curve()
    assert_allclose(curve.points[["x", "y"]], rows[["x", "y"]])
    expected = result.predict({"x": curve.table["x"]})
    assert_allclose(curve.table[["new_lower", "new_upper"]], expected[["lower", "upper"]])


def test_a_sample_keeps_the_extremes(monkeypatch):
    monkeypatch.setattr(inspection, "SAMPLE", 2000)
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.normal(size=30_000), "y": random.standard_t(3, 30_000)})
    result = fit("y ~ x", rows)
    held, every = result.inspect([rows[:9000], rows[9000:]]), result.diagnostics(rows)
    assert len(held.table) < 2600
    assert_allclose(*(t["cooks_distance"].nlargest(100) for t in (held.table, every)))
    table = held.quantiles()
    exact = np.quantile(every["standardised"], stats.norm.cdf(table["normal"]), method="hazen")
    below = np.searchsorted(np.sort(every["standardised"]), table["standardised"]) / 30_000
    assert_allclose(below, stats.norm.cdf(table["normal"]), atol=1.63 / 2000**0.5)  # Kolmogorov, 1%
    assert_allclose(table["standardised"][:100], exact[:100])


def test_refusals(rows):
    result = fit(FORMULA, rows, priors=PRIORS)
    for call, message in (
        (lambda: result.densities("xx"), "Did you mean 'x'"),
        (lambda: result.risk("g[T.c]"), "proper prior"),
        (lambda: result.plan(share=5), "between 0 and 1"),
        (lambda: result.sensitivity(widths=[-1]).table, "must be positive"),
        (lambda: result.inspect(rows).curve("w"), "does not use"),
        (lambda: result.inspect(rows).replicates(prior=True), "improper priors"),
    ):
        with pytest.raises(PriorfitError, match=message):
            call()
