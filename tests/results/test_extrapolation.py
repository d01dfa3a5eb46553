"""Predictions far outside the fitted rows."""

import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest

from priorfit import ExtrapolationWarning, fit, gp

X = np.linspace(0, 100, 40)
ROWS = pd.DataFrame({"x": X, "z": np.cos(X), "g": np.arange(40) % 5, "y": X / 9 + np.sin(X * X)})
NEW = pd.DataFrame({"x": [np.nan, 50, 900, 110], "z": 0.0, "g": 1}, list("abcd"))


@pytest.mark.parametrize("formula", ["y ~ z + x", "y ~ z + x | g", "y ~ z + x + (1 | g)", None])
def test_far_rows_are_named(formula):
    result = fit(formula, ROWS) if formula else gp("y ~ x", ROWS)
    for view in (result, result.mle, result.map):
        with pytest.warns(ExtrapolationWarning, match="1 row lies .* 'x': .* index 'c'") as caught:
            assert list(view.predict(NEW)) == ["mean", "sd", "lower", "upper"]
        assert [each.filename for each in caught] == [__file__]
    assert result.extrapolation(NEW).to_dict() == {"a": "", "b": "", "c": "x", "d": ""}


def test_the_fitted_rows_and_pictures_do_not_warn():
    x = np.geomspace(0.001, 1000, 400)
    rows = pd.DataFrame({"x": x, "w": x**-2, "rare": 1.0 * (x == x[7]), "y": x + np.sin(x)})
    with warnings.catch_warnings():
        warnings.simplefilter("error", ExtrapolationWarning)
        assert fit("y ~ x + rare", rows).predict(rows).notna().all(axis=None)
        assert fit("y ~ x", rows, weights="w").predict(rows).notna().all(axis=None)
        assert fit("y ~ x", ROWS).curve("x", (0, 900), data=ROWS).table["x"].max() == 900


def test_commands(tmp_path):
    def run(*words):
        command = [sys.executable, "-m", "priorfit", *(str(word) for word in words)]
        return subprocess.run(command, capture_output=True, text=True)

    saved, rows, new = tmp_path / "fit", tmp_path / "rows.csv", tmp_path / "new.csv"
    fit("y ~ x", ROWS).save(saved)
    ROWS.to_csv(rows, index=False)
    NEW.to_csv(new, index=False)
    done = run("predict", saved, new)
    assert done.stderr.startswith("! 1 row lies") and "row 4 of" in done.stderr
    assert len(done.stdout.splitlines()) == 5
    assert "--allow-repeats" in run("update", saved, rows).stderr
    assert "80 rows" in run("update", saved, rows, "--allow-repeats").stdout


def test_the_largest_of_skewed_fitted_rows_is_no_extrapolation():
    x = np.random.default_rng(0).lognormal(0, 2, 5_000)
    assert not fit("y ~ x", {"x": x, "y": np.log(x)}).extrapolation({"x": x}).any()
