"""The checks of the residuals, and of a stated sigma."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import integrate, linalg, stats

from calibration.alarms import false_alarms, power
from priorfit import fit, fit_by, gp, mean

READINGS = [6.3, 6.9, 5.2, 7.6, 6.4, 5.5, 6.1, 7.0]
T = np.arange(0.0, 401, 50)
PLATINUM = pd.DataFrame({"T": T, "R": 100 * (1 + 3.9083e-3 * T - 5.775e-7 * T**2)})


@pytest.fixture
def grouped():
    random, n = np.random.default_rng(1), 60
    x, z, g = random.uniform(0, 4, n), random.normal(size=n), np.arange(n) % 6
    y = x + z + 5 * random.normal(size=6)[g] + random.normal(size=n)
    return pd.DataFrame({"x": x, "z": z, "g": g, "h": np.arange(n) // 12, "y": y})


def warnings_of(result):
    return " ".join(note for note in result.notes if note.startswith("!") and "stated" in note)


def test_a_stated_sigma_is_tested_in_both_directions():
    small = mean(READINGS, sigma=0.02)
    assert "0.792" in warnings_of(small) and "1569.6" in warnings_of(small)
    assert "Nothing needs doing" not in " ".join(repr(small.check(READINGS)).split())
    assert "too wide" in warnings_of(mean(READINGS, sigma=20))
    assert "39.6 times" in warnings_of(mean(READINGS, sigma=[0.02] * 8))
    assert not warnings_of(mean(READINGS, sigma=0.8)) and not warnings_of(mean([1], sigma=1))


@pytest.mark.parametrize("effects", ["| g + h", "+ (1 | g) + (1 | h)"])
def test_sigma_is_tested_by_what_the_effects_leave(grouped, effects):
    theirs = smf.ols("y ~ x + z + C(g) + C(h)", grouped).fit()
    said = warnings_of(fit(f"y ~ x + z {effects}", grouped, sigma=0.05))
    assert f"{theirs.scale / 0.05**2:.2f}, {theirs.df_resid:.0f} df" in said
    assert not warnings_of(fit(f"y ~ x + z {effects}", grouped, sigma=1))


def test_the_excess_of_a_meta_analysis_belongs_to_its_sd():
    rows = {"y": READINGS, "study": list("abcdefgh")}
    assert not warnings_of(fit("y ~ 1 + (1 | study)", rows, sigma=np.linspace(0.01, 0.2, 8)))
    assert "too wide" in warnings_of(fit("y ~ 1 + (1 | study)", rows, sigma=[20.0] * 8))


@pytest.mark.parametrize(("sigma", "words"), [(0.02, "too narrow"), (0.3, ""), (3, "too wide")])
def test_the_sigma_of_a_process(sigma, words):
    x = np.linspace(0, 6, 40)
    noise = stats.zscore(np.random.default_rng(0).normal(size=40))
    rows = {"x": x, "y": 3 * np.sin(x) + 0.3 * noise}
    said = warnings_of(gp("y ~ x", rows, sigma=sigma))
    assert words in said and bool(said) == bool(words)


def test_groups_are_marked_for_their_sigma():
    y = np.outer([0.01, 1, 50], READINGS).ravel()
    found = fit_by("y ~ 1", {"y": y, "g": np.repeat(list("abc"), 8)}, by="g", sigma=0.8)
    assert found.table()["note"].tolist() == ["sigma too large", "", "sigma too small"]
    assert "! 1 group marked 'sigma too small': c" in repr(found)


def test_a_curved_calibration():
    checks = fit("R ~ T", PLATINUM).check(PLATINUM)
    assert checks.linearity.holds is False and checks.linearity.where == ("T",)
    assert "HAC" not in checks.independence.advice
    assert fit("R ~ T", PLATINUM[::2]).check(PLATINUM[::2]).linearity.holds is False


@pytest.mark.parametrize("formula", ["R ~ T", "y ~ x", "y ~ x | g"])
def test_durbin_watson_against_imhof(grouped, formula):
    rows = PLATINUM if formula == "R ~ T" else grouped[:14]
    X = smf.ols(formula.replace("| g", "+ C(g)"), rows).exog
    check, steps = fit(formula, rows).check(rows).independence, np.diff(linalg.null_space(X.T).T)
    v = np.linalg.eigvalsh(steps @ steps.T) - check.statistic

    def imhof(u):
        return np.sin(np.arctan(v * u).sum() / 2) / u / ((1 + (v * u) ** 2) ** 0.25).prod()

    below = 0.5 - integrate.quad(imhof, 0, np.inf, epsabs=1e-12)[0] / np.pi
    assert check.p == pytest.approx(2 * min(below, 1 - below), rel=1e-4)


@pytest.mark.parametrize("effects", ["+ C(g)", "| g"])
def test_linearity_is_the_t_of_the_added_square(grouped, effects):
    rows = grouped.assign(y=grouped.y + 0.7 * grouped.x**2, w=1 + grouped.h)
    check = fit(f"y ~ z + x {effects}", rows, weights="w").check(rows).linearity
    theirs = smf.wls("y ~ z + x + C(g) + I(x**2)", rows, weights=rows.w).fit()
    assert check.where == ("x",)
    assert check.statistic == pytest.approx(theirs.tvalues["I(x ** 2)"])


@pytest.mark.parametrize("readings", [[9.81] * 9, [9.81, 9.79, 9.82, 9.8]])
def test_a_mistyped_reading_is_named(readings):
    values = [*readings[:3], 98.1, *readings[3:]]
    checks = mean(values).check(values)
    assert checks.outliers.where == (3,) and "transform" not in repr(checks)
    assert checks.outliers.holds is False


def test_two_outliers_do_not_hide_each_other():
    values = [9.81, 98.1, 9.79, 9.82, 9.8, 98.0, 9.83, 9.78, 9.81, 9.8]
    assert sorted(mean(values).check(values).outliers.where) == [1, 5]


def test_either_row_of_an_absorbed_pair_may_be_wrong(grouped):
    rows = grouped.assign(pair=grouped.index // 2, y=grouped.z + 50 * (grouped.index == 7))
    assert sorted(fit("y ~ x | pair", rows).check(rows).outliers.where) == [6, 7]


def test_outliers_are_named_as_their_source_names_them(grouped, tmp_path):
    rows = grouped.set_axis([f"s{i}" for i in range(60)])
    rows.loc["s3", "x"], rows.loc["s41", "y"] = np.nan, 200.0
    for formula in ("y ~ x + z", "y ~ x + z | g", "y ~ x + z + (1 | g)"):
        assert fit(formula, rows).check([rows[:30], rows[30:]]).outliers.where == ("s41",)
    result = fit("y ~ x + z", rows)
    theirs = smf.ols("y ~ x + z", rows).fit().get_influence().resid_studentized_external.max()
    check = result.inspect(rows).checks.outliers
    assert check.statistic == pytest.approx(theirs) and "index 's41'" in check.advice
    assert check.p == pytest.approx(59 * 2 * stats.t.sf(theirs, 55) / 0.9, rel=1e-6, abs=0)
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    assert "row 43 of" in result.check(path).outliers.advice  # as a spreadsheet numbers it
    assert json.loads(json.dumps(result.check(path).to_dict()))["outliers"]["where"] == [43]


@pytest.mark.parametrize(
    ("name", "n"), [("line", 5), ("line", 30), ("absorbed pairs", 1000), ("pooled pairs", 30)]
)
def test_false_alarms_are_rare(name, n):
    assert false_alarms(name, n, 100).max() <= 0.12  # 5%, and three standard errors


def test_faults_are_found():
    assert power("line", 30, 30).min() >= 0.9 and power("pooled fives", 1000, 5).min() == 1


def test_a_bend_among_very_many_rows():
    x, noise = np.random.default_rng(0).normal(size=(2, 260_000))
    for bend, holds in ((0.0, True), (0.02, True), (0.15, False)):
        rows = {"x": x, "y": x + bend * x**2 + noise}
        assert fit("y ~ x", rows).check(rows).linearity.holds is holds
