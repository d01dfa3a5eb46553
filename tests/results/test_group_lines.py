"""Each group's own and pooled estimates, against dense algebra."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from priorfit import Normal, fit
from priorfit.inference.posterior import State
from priorfit.results.effects import GroupLines


@pytest.fixture(scope="module")
def gauge():
    random, n = np.random.default_rng(8), 120
    part, operator = random.integers(0, 8, n), random.integers(0, 4, n)
    x, dose = random.normal(5, 1, n) + part / 3, 40.0 + 3 * part
    effects = random.normal(size=8)[part] + 2 * random.normal(size=4)[operator]
    effects += random.normal(size=(8, 4))[part, operator] + random.normal(size=8)[part] * (x - 5)
    y = 100 - 0.5 * dose + x + effects + random.normal(0, 0.5, n)
    return pd.DataFrame({"part": part, "operator": operator, "x": x, "dose": dose, "y": y})


def labels_of(rows, factor):
    return rows[factor.split(":")].astype(str).agg(":".join, axis=1).to_numpy()


def line(rows, own, terms):
    """The matrix that takes all the rows' values to one group's least squares line."""
    Z = rows.assign(Intercept=1.0)[list(terms)].to_numpy()
    return np.linalg.pinv(Z * own[:, None])


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ dose + x + (1 | part)",
        "y ~ 0 + dose + (1 | part)",
        "y ~ dose * x + (x | part)",
        "y ~ 1 + (1 | part) + (1 | operator) + (1 | part:operator)",
        "y ~ x + (x | part) + (1 | operator)",
        "y ~ x + (x | operator) + (1 | part:operator)",
    ],
)
def test_each_estimate_is_the_line_through_the_groups_rows(gauge, formula):
    result = fit(formula, gauge)
    values = {"unpooled": gauge.y, "mle": result.mle.predict(gauge)["mean"]}
    values["pooled"] = result.predict(gauge)["mean"]
    for (factor, level), own in result.effects().groupby(["factor", "level"]):
        matrix = line(gauge, labels_of(gauge, factor) == level, own["term"])
        for column, each in values.items():
            assert_allclose(own[column], matrix @ each, rtol=1e-6, atol=1e-6)


def test_the_variance_and_share_of_crossed_means(gauge):
    result = fit("y ~ dose + (1 | part) + (1 | operator) + (1 | part:operator)", gauge)
    groups, (*sds, sigma) = result._model.term, result.mle.hyperparameters
    Z = [pd.get_dummies(labels_of(gauge, f.label), dtype=float) for f in groups.factors]
    W = np.column_stack([np.ones(len(gauge)), gauge.dose, *Z])
    prior = np.concatenate(
        [[0, 0], *(np.full(z.shape[1], s**-2) for z, s in zip(Z, sds, strict=True))]
    )
    precision, best = W.T @ W / sigma**2 + np.diag(prior), groups.maximum.state
    state = State(best, np.ones(1), best.mean, best.root[0])
    for i, factor in enumerate(groups.factors):
        own = Z[i][list(groups.sums.levels[factor.label])].to_numpy()
        means = np.linalg.pinv(own) @ W
        _, variance, share = GroupLines(groups, i, groups.basis, True).given(state)
        assert_allclose(variance[0], np.diag(means @ np.linalg.solve(precision, means.T)), 1e-6)
        # How far the pooled mean moves when all of the group's rows move by 1.
        moved = means[:, 2:] @ np.linalg.solve(precision[2:, 2:], W[:, 2:].T @ own) / sigma**2
        assert_allclose(share, 1 - np.diag(moved), atol=1e-7)


def test_a_meta_regression_lies_between_each_trial_and_the_line():
    trials = pd.DataFrame(
        {
            "y": [-0.9, -1.6, -1.3, -1.4, -0.2, -0.8, -1.6, 0.0],
            "se": [0.57, 0.44, 0.64, 0.14, 0.23, 0.08, 0.47, 0.06],
            "latitude": [44, 55, 42, 52, 13, 44, 19, 13],
            "trial": range(8),
        }
    )
    result = fit("y ~ latitude + (1 | trial)", trials, sigma="se", priors=Normal(0, 1))
    table, (intercept, slope) = result.effects(), result.posterior.mean
    assert_allclose(table["unpooled"], trials.y, atol=1e-12)
    assert_allclose(table["population"], intercept + slope * trials.latitude, atol=1e-3)
    fixed, (sd,) = result.mle.coef.to_numpy() @ [np.ones(8), trials.latitude], result.mle.components
    assert_allclose(table["mle"], fixed + (trials.y - fixed) * sd**2 / (sd**2 + trials.se**2))
    assert "fixed terms alone" in result.shrinkage().plot().get_legend_handles_labels()[1]


def test_a_slope_alone_leaves_the_rest_of_the_fit_out_of_both(gauge):
    result = fit("y ~ x + (0 + x | part) + (1 | operator)", gauge)
    residuals = gauge.y - result.predict(gauge)["mean"]
    for _, own in result.effects().query("factor == 'part'").iterrows():
        rows = gauge[gauge.part == int(own["level"])][:1]
        ends = result.predict(pd.concat([rows, rows.assign(x=rows.x + 1)]))["mean"]
        assert_allclose(own["pooled"], ends.diff().iloc[1], atol=1e-6)
        left = line(gauge, (gauge.part == int(own["level"])).to_numpy(), ["x"]) @ residuals
        assert_allclose(own["unpooled"] - own["pooled"], left, atol=1e-6)


def test_a_group_of_one_row_has_a_pooled_line_through_its_fitted_value(gauge):
    rows = pd.concat([gauge, gauge[:1].assign(part=8, dose=70.0)], ignore_index=True)
    result = fit("y ~ dose + x + (x | part)", rows)
    own = result.effects().query("level == '8'")
    assert own["unpooled"].isna().all()
    assert_allclose(own["pooled"] @ [1, rows.x.iloc[-1]], result.predict(rows[-1:])["mean"], 1e-7)


def test_a_mean_for_each_arm(gauge):
    rows = gauge.assign(arm=np.where(gauge.operator < 2, "a", "b"))
    table = fit("y ~ arm + dose + (0 + arm | part)", rows).effects()
    assert_allclose(table["unpooled"], rows.groupby(["part", "arm"]).y.mean())
    rows["arm"] = np.where(gauge.part < 4, "a", "b")
    table = fit("y ~ arm + x + (0 + arm || part)", rows).effects()
    assert list(table["term"]) == ["arm[a]"] * 4 + ["arm[b]"] * 4
    assert_allclose(table["unpooled"], rows.groupby("part").y.mean())
