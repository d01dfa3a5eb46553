"""fit_by gives the numbers of separate fits."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import assert_same_fit, printed

from priorfit import Normal, PriorfitError, fit, fit_by

NUMBERS = ["mle", "se", "map", "lower", "upper", "share", "conflict"]


@pytest.fixture
def boxes(rows):
    """Groups of 1 to 100 rows: collinear, perfect, far from zero, and lacking levels."""
    sizes = [1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 20, 50, 59, 100]
    rows["box"] = np.repeat(np.arange(len(sizes)) * 5, sizes)
    rows.loc[rows.box == 30, "z"] = 2 * rows.x + 1
    rows.loc[rows.box == 35, "y"] = rows.x - rows.z
    rows.loc[rows.box == 40, "x"] += 1e5
    rows.loc[rows.box == 45, ["x", "y"]] *= 1e-9
    rows.loc[rows.box == 50, "g"] = "d"
    return rows.sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    "formula", ["y ~ x + z", "y ~ 0 + x + g", "y ~ x * g", "y ~ x + center(z)"]
)
@pytest.mark.parametrize(
    "options",
    [{}, {"priors": {"x": Normal(0, 0.3)}, "weights": "w"}, {"priors": Normal(0, 1), "sigma": 2}],
    ids=["flat", "prior", "known"],
)
def test_same_as_separate_fits(boxes, formula, options):
    groups = fit_by(formula, [boxes[:100], boxes[100:101], boxes[101:]], by="box", **options)
    table = groups.table()
    assert list(groups) == list(range(0, 75, 5))
    for key, own in boxes.groupby("box"):
        alone, found = fit(formula, own, **options), table[table.box == key]
        assert list(found.term) == list(alone.mle.coef.index)
        assert (found.n == alone.n).all()
        assert_allclose(found[NUMBERS], alone.table()[NUMBERS], rtol=1e-8, atol=1e-14)
        assert_same_fit(groups[key], alone, rtol=1e-8)


def test_problem_groups_are_marked(boxes):
    boxes.loc[boxes.box == 20, "y"] = np.nan
    groups = fit_by("y ~ x + z", boxes, by="box")
    notes = groups.table().groupby("box")["note"].first()
    assert notes[notes != ""].to_dict() == {
        **dict.fromkeys([0, 5, 10], "too few rows"),
        20: "no usable rows",
        30: "collinear",
        35: "perfect fit",
    }
    assert "3 groups marked 'too few rows': 0; 5; 10" in printed(groups)
    assert max(map(len, str(groups).splitlines())) <= 80
    with pytest.raises(PriorfitError, match="no usable rows"):
        groups[20]


def test_several_keys_from_any_source(rows, tmp_path):
    rows["day"] = pd.to_datetime("2024-01-01") + pd.to_timedelta(rows.k, "D")
    rows.loc[3, "h"] = None
    rows.to_csv(tmp_path / "rows.csv")
    for data in (rows, pl.from_pandas(rows), tmp_path / "rows.csv"):
        groups = pickle.loads(pickle.dumps(fit_by("y ~ 1", data, by=["h", "day"])))
        expected = rows.groupby(["h", "day"]).y.mean()
        assert list(groups) == list(expected.index)
        assert_allclose(groups.table()["mle"], expected)
        assert groups["p", pd.Timestamp("2024-01-02")].mle.coef.iloc[0] == pytest.approx(
            expected.iloc[0]
        )
        assert "h: 1" in printed(groups)


def test_long_identifiers_stay_apart(tmp_path):
    keys = [2**60, 2**60, 2**60 + 1, 2**60 + 1]
    pd.DataFrame({"n": keys, "y": [1, 2, 5, 6]}).to_csv(tmp_path / "rows.csv")
    table = fit_by("y ~ 1", tmp_path / "rows.csv", by="n").table()
    assert (list(table["n"]), list(table["n_"]), list(table["mle"])) == (
        keys[1:3],
        [2, 2],
        [1.5, 5.5],
    )


def test_a_prior_may_name_a_level_that_some_groups_lack(boxes):
    table = fit_by("y ~ g", boxes, by="box", priors={"g[T.d]": Normal(0, 1)}).table()
    assert set(table.term[table.prior != "flat"]) == {"g[T.d]"}
    with pytest.raises(PriorfitError, match="Did you mean"):
        fit_by("y ~ g", boxes, by="box", priors={"g[T.dd]": Normal(0, 1)})


def test_many_groups():
    random = np.random.default_rng(0)
    data = pd.DataFrame(
        {"g": random.integers(0, 30_000, 400_000), "y": random.normal(size=400_000)}
    )
    table = fit_by("y ~ 1", data, by="g", priors={"Intercept": Normal(0, 1)}, sigma=1).table()
    sums = data.groupby("g").y.agg(["sum", "count"])
    assert_allclose(table["map"], sums["sum"] / (sums["count"] + 1), atol=1e-13)
