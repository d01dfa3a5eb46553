"""update, merge and refit each equal one fit of all the rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import assert_same_fit, printed

from priorfit import Flat, Normal, PriorfitError, fit, fit_arrays, mean, merge

PRIORS = {"x": Normal(0.5, 0.1), "g": Normal(0, 1)}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["y ~ x + g", "y ~ g * x + C(k, contr.sum)", "y ~ 0 + g + x + g:h"]),
    st.lists(st.integers(1, 299), min_size=1, max_size=4, unique=True),
    st.randoms(),
)
def test_parts_add_up_to_the_whole(rows, formula, cuts, random):
    """Later rows bring levels that sort first, and a part may be a single row."""
    rows = rows.sort_values("g", ascending=False)
    edges = [0, *sorted(cuts), 300]
    parts = [rows[edges[i] : edges[i + 1]] for i in range(len(cuts) + 1)]
    fits = [fit(formula, part, priors=PRIORS, weights="w") for part in parts]
    whole, updated = fit(formula, rows, priors=PRIORS, weights="w"), fits[0]
    for part in parts[1:]:
        updated = updated.update(part)
    random.shuffle(fits)
    for combined in (updated, merge(fits)):
        assert_same_fit(combined, whole)
        assert_allclose(combined.predict(rows[:3]), whole.predict(rows[:3]), rtol=1e-9)


def test_a_part_with_one_row_and_one_level(rows):
    first = fit("y ~ x + g", rows[:1], priors=PRIORS)
    assert_same_fit(first.update(rows[1:]), fit("y ~ x + g", rows, priors=PRIORS))
    assert first.n == 1


def test_update_takes_rows_as_the_first_fit_did(rows):
    X, y, w = rows[["x", "z"]].to_numpy(), rows.y.to_numpy(), rows.w.to_numpy()
    arrays = fit_arrays(X[:9], y[:9], weights=w[:9])
    assert_same_fit(arrays.update(X[9:], y[9:], weights=w[9:]), fit_arrays(X, y, weights=w))
    with pytest.raises(PriorfitError, match="with weights as an array"):
        arrays.update(X[9:], y[9:])
    prior = Normal(20, 1)
    assert_same_fit(mean(y[:1], prior=prior).update(y[1:]), mean(y, prior=prior))
    assert_same_fit(mean("y", data=rows[:5]).update(rows[5:]), mean(y))
    assert_same_fit(merge([mean(rows.y[:5]), mean(list(y[5:]))]), mean(y))


def test_update_reads_columns_as_the_first_rows_showed_them():
    first = fit("y ~ g", {"g": ["a", "b", "c", "1"], "y": [1, 2, 3, 4]})
    assert first.update({"g": [1, 1], "y": [5, 6]}).mle.coef["Intercept"] == pytest.approx(5)
    with pytest.raises(PriorfitError, match="not a number"):
        fit("y ~ g", {"g": [1, 2], "y": [1, 2]}).update({"g": ["a"], "y": [1]})


def test_update_keeps_transform_state_and_says_so(rows):
    updated = fit("y ~ center(x)", rows[:50]).update(iter([rows[50:]]))
    assert_allclose(updated.mle.coef, np.polyfit(rows.x - rows.x[:50].mean(), rows.y, 1)[::-1])
    assert "first rows fixed the meaning of center(x)" in printed(updated)


def test_dropped_rows_add_up(rows):
    gappy = rows.assign(x=rows.x.where(rows.index % 10 > 0))
    updated = fit("y ~ x", gappy[:100]).update(gappy[100:]).update(gappy[:1])
    assert (updated.n, updated.dropped) == (270, {"missing values": 31})


def test_declared_orders_merge():
    def part(*levels):
        return fit("y ~ 0 + g", {"g": pd.Categorical(levels, levels), "y": range(len(levels))})

    merged = merge([part("low", "mid"), part("low", "mid", "high")])
    assert list(merged.mle.coef.index) == ["g[low]", "g[mid]", "g[high]"]
    assert list(merge([part("b", "c"), part("a")]).mle.coef.index) == ["g[a]", "g[b]", "g[c]"]


def test_refit(rows):
    plain, both = fit("y ~ x + g", rows), fit("y ~ x + g", rows, priors=PRIORS, sigma=2)
    assert_same_fit(plain.refit(sigma=2).refit(priors=PRIORS), both)
    assert_same_fit(both.refit(priors=None, sigma=None), plain)
    assert plain.priors == {}
    with pytest.raises(PriorfitError, match="Fit the rows again"):
        plain.refit(sigma="w")


@pytest.mark.parametrize(
    ("changes", "difference"),
    [
        ({"formula": "y ~ center(x) + z"}, "formula"),
        ({"weights": "w"}, "weights"),
        ({"sigma": 2}, "sigma"),
        ({"sigma": "w"}, "sigma"),
        ({"priors": Normal(0, 1)}, "priors"),
        ({}, r"transform state of center\(x\)"),
    ],
)
def test_fits_that_cannot_be_merged(rows, changes, difference):
    other = fit(data=rows[100:], **{"formula": "y ~ center(x)"} | changes)
    with pytest.raises(PriorfitError, match=f"differ in (the )?{difference}"):
        merge([fit("y ~ center(x)", rows[:100]), other])


def test_spelling_is_no_difference(rows):
    first = fit("y~x*g", rows[:100], priors={"x": Normal(0, 1), "g": Flat()})
    second = fit("y ~ x + g + x:g", rows[100:], priors={"x": Normal(0.0, 1.0)})
    assert merge([first, second]).n == 300


def test_results_are_immutable_and_hold_no_rows(rows):
    result = fit("y ~ log(z) + g", pd.concat([rows] * 300), priors={"g": Normal(0, 1)})
    coef = result.mle.coef
    coef.iloc[0] = 0
    assert result.mle.coef.iloc[0] != 0
    with pytest.raises(AttributeError):
        result.n = 1
    assert len(pickle.dumps(result)) < 5_000
    assert_same_fit(pickle.loads(pickle.dumps(result)), result)
    assert pickle.loads(pickle.dumps(result.posterior)).sd.equals(result.posterior.sd)
