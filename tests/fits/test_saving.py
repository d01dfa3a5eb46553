"""Saved fits."""

import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracles import assert_same_fit

from priorfit import Normal, PriorfitError, example_path, fit, fit_arrays, gp, load, mean

FORMAT_1 = Path(__file__).parents[1] / "data/format-1.priorfit"


def penguin_fit():
    """The fit that the file of format version 1 holds."""
    frame = pd.read_csv(example_path("penguins"))
    frame["sex"] = pd.Categorical(frame["sex"], ["male", "female"])
    formula = (
        "log(body_mass_g) ~ C(species, contr.sum) + sex * scale(flipper_length_mm)"
        " + poly(bill_depth_mm, 2) + cr(bill_length_mm, df=3, constraints='center')"
    )
    return fit(formula, frame, priors={"sex": Normal(-0.1, 0.02)}, weights="year"), frame


def assert_works_alike(found, expected, new):
    assert_same_fit(found, expected)
    assert found.notes == expected.notes
    pd.testing.assert_frame_equal(found.predict(new), expected.predict(new), rtol=1e-9)
    assert_same_fit(found.update(new), expected.update(new))
    assert_same_fit(found.refit(priors=Normal(0, 1)), expected.refit(priors=Normal(0, 1)))


def test_format_version_1_opens_whole():
    expected, frame = penguin_fit()
    assert_works_alike(load(FORMAT_1), expected, frame[:20])


BY_FLIPPER = "body_mass_g ~ flipper_length_mm"
OTHER_KINDS = {
    "effects": lambda rows: fit(f"{BY_FLIPPER} + sex | species + year", rows, errors="HC3"),
    "pooled": lambda rows: fit(f"{BY_FLIPPER} + (sex | species:year)", rows, reml=False),
    "exact": lambda rows: gp(BY_FLIPPER, rows, kernel="matern32", mean="sex"),
    "approximate": lambda rows: gp(BY_FLIPPER, rows, method="approximate"),
}


@pytest.mark.parametrize("kind", OTHER_KINDS)
def test_other_kinds_of_version_1_open_whole(kind):
    rows = pd.read_csv(example_path("penguins"))
    found, expected = load(FORMAT_1.with_stem(f"format-1-{kind}")), OTHER_KINDS[kind](rows)
    pd.testing.assert_frame_equal(
        found.table()[["mle", "map"]], expected.table()[["mle", "map"]], rtol=1e-3
    )
    pd.testing.assert_frame_equal(found.mle.predict(rows), expected.mle.predict(rows), rtol=1e-4)


VERSION_2 = {
    "clustered": lambda rows: fit(
        "body_mass_g ~ log(flipper_length_mm) | year", rows, cluster="year", weights="bill_depth_mm"
    ),
    "pooled": lambda rows: fit(f"{BY_FLIPPER} + (flipper_length_mm || species:year)", rows),
    "exact": OTHER_KINDS["exact"],
}


@pytest.mark.parametrize("kind", VERSION_2)
def test_version_2_opens_whole(kind):
    rows = pd.read_csv(example_path("penguins"))
    found, expected = load(FORMAT_1.with_stem(f"format-2-{kind}")), VERSION_2[kind](rows)
    assert found.notes[:2] == expected.notes[:2]
    pd.testing.assert_frame_equal(found.mle.predict(rows), expected.mle.predict(rows), rtol=1e-4)
    answers = (each.slopes("flipper_length_mm").mle for each in (found, expected))
    pd.testing.assert_frame_equal(*answers, rtol=1e-3)


@pytest.mark.parametrize(
    "formula", ["y ~ .", "y ~ 0 + bs(x, df=4):h + offset(z)", "y ~ I(x + 1e12) + C(k)"]
)
def test_round_trip(rows, tmp_path, formula):
    original = fit(formula, rows, sigma="w", priors=Normal(0.1, 1 / 3))
    original.save(tmp_path / "fit")
    assert load(tmp_path / "fit").table().equals(original.table())
    assert_works_alike(load(tmp_path / "fit"), original, rows[:20])


def test_round_trip_of_arrays_and_means(rows, tmp_path):
    X, path = rows[["x", "z"]].to_numpy(), tmp_path / "fit"
    original = fit_arrays(X, rows.y, intercept=False, names=["a`(", "y"], sigma=2)
    original.save(path)
    assert_same_fit(load(path).update(X[1:], rows.y[1:]), original.update(X[1:], rows.y[1:]))
    mean([6.3], prior=Normal(6, 0.1)).save(path)
    assert_same_fit(load(path).update([6.5, 6.2]), mean([6.3, 6.5, 6.2], prior=Normal(6, 0.1)))


def test_round_trip_of_a_header_that_is_large_and_repetitive(tmp_path):
    names = [f"{'/archive' * 900}/{i}" for i in range(10_000)]  # 72 MB
    x, y = np.random.default_rng(0).normal(size=(2, 2 * len(names)))
    original = fit("y ~ x | g", {"g": names * 2, "x": x, "y": y})
    original.save(tmp_path / "fit")
    pd.testing.assert_frame_equal(load(tmp_path / "fit").effects(), original.effects())


def test_size_does_not_grow_with_the_rows(rows, tmp_path):
    fit("y ~ x + g", pd.concat([rows] * 1000)).save(tmp_path / "fit")
    assert (tmp_path / "fit").stat().st_size < 1_500


def edited(path, **changes):
    with zipfile.ZipFile(FORMAT_1) as original, zipfile.ZipFile(path, "w") as copy:
        copy.writestr("fit.json", json.dumps(json.loads(original.read("fit.json")) | changes))
        copy.writestr("products.f64", original.read("products.f64"))
    return path


def test_a_newer_file(tmp_path):
    with pytest.raises(PriorfitError, match=r"version 99.*Upgrade"):
        load(edited(tmp_path / "fit", version=99))


def test_truncated_flipped_and_foreign_files(tmp_path):
    whole, path = FORMAT_1.read_bytes(), tmp_path / "fit"
    flipped = whole[:-400] + bytes([whole[-400] ^ 1]) + whole[-399:]
    np.savez(tmp_path / "other.npz", a=[1])
    foreign = [b"x,y\n1,2\n", b"{}", pickle.dumps({}), (tmp_path / "other.npz").read_bytes()]
    for content in (*(whole[:size] for size in range(0, len(whole), 97)), flipped, *foreign):
        path.write_bytes(content)
        with pytest.raises(PriorfitError, match="not a saved priorfit fit"):
            load(path)
    with pytest.raises(PriorfitError, match="Cannot open"):
        load(tmp_path / "absent")


@pytest.mark.parametrize(
    "changes",
    [
        {"cells": []},
        {"states": {}},
        {"count": -1},
        {"shift": None},
        {"formula": "y ~ x"},
        {"sigma": "a"},
        {"account": 1},
    ],
    ids=str,
)
def test_inconsistent_contents(tmp_path, changes):
    with pytest.raises(PriorfitError, match="damaged"):
        load(edited(tmp_path / "fit", **changes))


def test_loading_runs_no_code(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    for changes in ({"formula": f"y ~ I({code})"}, {"priors": [["sex", f"normal({code}, 1)"]]}):
        with pytest.raises(PriorfitError):
            load(edited(tmp_path / "fit", **changes))
    assert not (tmp_path / "ran").exists()


def test_a_failed_write_leaves_the_old_file_whole(rows, tmp_path, monkeypatch):
    path = tmp_path / "fit"
    mean(rows.y).save(path)
    path.chmod(0o600)
    mean(rows.y).save(path)
    before = path.read_bytes()
    assert path.stat().st_mode & 0o777 == 0o600

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(PriorfitError, match="No space"):
        mean(rows.x).save(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])
