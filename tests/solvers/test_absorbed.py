"""Absorbed factors give what a column per level gives."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import assert_same_fit, digits, exact_least_squares, printed

from priorfit import Normal, PriorfitError, fit, fit_by, load, merge
from priorfit.scan import tally


@pytest.fixture
def panel(rows):
    random = np.random.default_rng(2)
    firm, year = random.integers(0, 40, 300), random.integers(2000, 2006, 300)
    shift = random.normal(size=40)[firm]
    return rows.assign(
        firm=firm, year=year, state=firm // 4, x=rows.x + shift, y=rows.y + 3 * shift + year / 3
    )


@pytest.fixture
def low_limit(monkeypatch):
    monkeypatch.setattr(tally, "MOST_SHOWN_LEVELS", 20)


def assert_same_slopes(found, expected):
    names = found.mle.coef.index[1:]
    for key in ("coef", "se", "p"):
        assert_allclose(
            getattr(found.mle, key)[names], getattr(expected.mle, key)[names], rtol=1e-8
        )
    for key in ("df", "r2", "adj_r2", "loglik", "aic", "sigma"):
        assert_allclose(getattr(found.mle, key), getattr(expected.mle, key), rtol=1e-9)


PAIRS = [
    ("y ~ x + z | firm", "y ~ C(firm) + x + z"),
    ("y ~ x * g + C(year) | firm", "y ~ C(firm) + x * g + C(year)"),
    ("y ~ x + h | year + firm", "y ~ C(firm) + C(year) + x + h"),
    ("y ~ x | firm + state + year + g", "y ~ C(firm) + C(state) + C(year) + g + x"),
    ("y ~ x + offset(z) | g:year + h", "y ~ g * C(year) + h + x + offset(z)"),
]


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(("absorbed", "dense"), PAIRS)
def test_like_dummies(panel, absorbed, dense, weights):
    pieces = [panel[:1], panel[1:120], panel[120:]]
    ours, theirs = fit(absorbed, pieces, weights=weights), fit(dense, panel, weights=weights)
    assert_same_slopes(ours, theirs)
    assert_allclose(ours.mle.f, theirs.mle.f)
    assert_allclose(ours.mle.vif, theirs.mle.vif[ours.mle.vif.index])
    assert_allclose(ours.diagnostics(panel), theirs.diagnostics(panel), rtol=1e-7, atol=1e-10)
    assert_allclose(ours.mle.predict(panel[:50]), theirs.mle.predict(panel[:50]), rtol=1e-9)
    for options in ({"errors": "HC1"}, {"errors": "HC3"}, {"lags": 3}, {"cluster": "k"}):
        assert_same_slopes(*(each.with_errors(data=panel, **options) for each in (ours, theirs)))
    ours, theirs = (each.refit({"x": Normal(0.8, 0.05)}) for each in (ours, theirs))
    assert_allclose(*(each.posterior.interval().loc["x"] for each in (ours, theirs)), rtol=1e-8)
    assert_allclose(ours.predict(panel[:50]), theirs.predict(panel[:50]), rtol=1e-7)


@pytest.mark.parametrize("cluster", ["firm", "state"])
def test_effects_within_clusters_cost_no_degrees_of_freedom(panel, cluster):
    found = fit("y ~ x | firm + year", [panel[:99], panel[99:]], cluster=cluster).mle.se["x"]
    dense = fit("y ~ x + C(firm) + C(year)", panel, cluster=cluster).mle
    assert_allclose(found, dense.se["x"] * np.sqrt(dense.df / (300 - 2 - 5)))


def test_the_table_of_effects(panel):
    result, dense = fit("y ~ x | firm", panel), fit("y ~ 0 + C(firm) + x", panel).mle
    effects = result.effects()
    assert effects["level"].tolist() == list(map(str, range(40)))
    assert_allclose(effects["mle"] + result.mle.coef["Intercept"], dense.coef[:40])
    centring = np.eye(40) - effects["n"].to_numpy() / 300
    assert_allclose(
        effects["se"] ** 2, np.diag(centring @ dense.cov.to_numpy()[:40, :40] @ centring.T)
    )
    assert "firm (40 levels)" in printed(result)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + I(firm * 0.37) | firm",
        "y ~ x + I(year * 0.37) | firm + year",
        "y ~ x + I(year - firm * 0.37) | firm + year",
        "y ~ x + C(year) + I(year - firm * 0.37) | firm",
        "y ~ x + C(I(state > 4)) | firm",
    ],
)
def test_what_the_effects_explain_has_no_mle(panel, formula, weights):
    result = fit(formula, [panel[:100], panel[100:]], weights=weights)
    assert result.mle.coef.isna().tolist()[::-1] == [True] + [False] * (len(result.mle.coef) - 1)
    assert "explained by the fixed effects" in printed(result)


def test_levels_far_apart_cost_no_digits(panel):
    panel["x"] += 1e8 * panel.firm
    panel["y"] += 1e7 * (panel.firm % 7)
    dummies = pd.get_dummies(panel.firm, drop_first=True, dtype=float)
    coef, se, _ = exact_least_squares(np.column_stack([panel.x, dummies]), panel.y)
    mle = fit("y ~ x | firm", [panel[:100], panel[100:]]).mle
    assert digits([mle.coef["x"], mle.se["x"]], [coef[1], se[1]]) > 11


@pytest.mark.parametrize("order", ["firm", "x"])
@pytest.mark.parametrize("formula", ["y ~ x + C(firm) + g", "y ~ 0 + C(firm) + C(b) + x"])
def test_large_factors_are_absorbed_however_the_rows_come(
    panel, low_limit, order, formula, tmp_path
):
    panel = panel.assign(b=panel.index % 23).sort_values(order)
    parts = [panel[i : i + 25] for i in range(0, 300, 25)]
    whole = fit(formula, panel, weights="w")
    assert not any("firm" in name for name in whole.mle.coef.index)
    assert_same_slopes(
        whole,
        fit(
            formula.replace("(firm", "(firm, ref=0").replace("(b", "(b, ref=0"), panel, weights="w"
        ),
    )
    running = fit(formula, parts[0], weights="w")
    for part in parts[1:]:
        running.save(tmp_path / "fit")
        running = load(tmp_path / "fit").update(part)
    merged = merge(fit(formula, part, weights="w") for part in parts)
    for other in (fit(formula, iter(parts), weights="w"), running, merged):
        assert_same_fit(other, whole)
        pd.testing.assert_frame_equal(other.effects(), whole.effects())


def test_a_factor_with_a_prior_keeps_its_columns(panel, low_limit):
    assert len(fit("y ~ x + C(firm)", panel, priors={"C(firm)": Normal(0, 3)}).map.coef) == 41
    with pytest.raises(PriorfitError, match="absorbed as fixed effects"):
        fit("y ~ x + C(firm)", panel).refit({"C(firm)": Normal(0, 3)})


def test_new_rows():
    rows = {"a": list("ppqqrrss"), "b": list("uvuvwxwx"), "y": [1, 2, 4, 3, 7, 9, 8, 5]}
    result = fit("y ~ 1 | a + b", rows)
    assert result.mle.df == 2  # two sets of levels that no row links
    assert result.predict({"a": ["p", "p"], "b": ["v", "w"]})["mean"].isna().tolist() == [
        False,
        True,
    ]
    with pytest.raises(PriorfitError, match="level 'z'"):
        result.predict({"a": ["z"], "b": ["u"]})


def test_refusals(panel):
    for formula, message in {
        "y ~ x | log(z)": "name groups",
        "y ~ x |": "ends too early",
        "y ~ x | z": "identifier",
    }.items():
        with pytest.raises(PriorfitError, match=message):
            fit(formula, panel)
    with pytest.raises(PriorfitError, match="fit_by takes no"):
        fit_by("y ~ x | firm", panel, by="g")
    with pytest.raises(PriorfitError, match="flat priors"):
        fit("y ~ x | firm", panel).log_evidence()


def test_memory_is_linear_in_the_levels():
    random = np.random.default_rng(0)
    firm, x = random.integers(0, 60_000, 240_000), random.normal(size=240_000)
    rows = pd.DataFrame({"firm": np.char.add("f", firm.astype(str)), "x": x, "y": firm % 9 + 2 * x})
    rows["y"] += random.normal(size=len(x))
    tracemalloc.start()
    slope = fit("y ~ x + firm", rows, cluster="firm").mle.coef["x"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    within = rows[["x", "y"]] - rows.groupby("firm").transform("mean")
    assert_allclose(slope, within.x @ within.y / (within.x @ within.x))
    assert peak < 150e6
