"""Every row of a source counts once, beside its own values."""

import os

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from oracles import assert_same_fit

from priorfit import File, PriorfitError, fit, fit_arrays, fit_by, gp, mean
from priorfit.data.source import on_progress

MISPAIRED = {
    "dict": lambda d, o: fit("y ~ x", {"x": o.x, "y": d.y}),
    "y": lambda d, o: fit_arrays(d[["x"]], o.y),
    "y as a frame": lambda d, o: fit_arrays(d[["x"]], o[["y"]]),
    "X as a Series": lambda d, o: fit_arrays(d.x, o.y),
    "X as a dict": lambda d, o: fit_arrays({"x": d.x, "z": o.z}, d.y.to_numpy()),
    "arrays' weights": lambda d, o: fit_arrays(d.x, d.y.to_numpy(), weights=o.w),
    "arrays' clusters": lambda d, o: fit_arrays(d.x, d.y.to_numpy(), cluster=[d.g, o.k]),
    "weights": lambda d, o: fit("y ~ x", d, weights=o.w),
    "sigma": lambda d, o: fit("y ~ x", d, sigma=o.w),
    "cluster": lambda d, o: fit("y ~ x", d, cluster=o.g),
    "two clusters": lambda d, o: fit("y ~ x", d, cluster=o[["g", "k"]]),
    "two arrays": lambda d, o: fit("y ~ x", pa.table(d), weights=d.w, cluster=o.g),
    "parts": lambda d, o: fit("y ~ x", [d[:100], d[100:]], weights=o.w),
    "dask": lambda d, o: fit("y ~ x", dd.from_pandas(d, npartitions=3), weights=o.w),
    "mean": lambda d, o: mean(d.y, sigma=o.w),
    "fit_by": lambda d, o: fit_by("y ~ x", d, by="g", weights=o.w),
    "gp": lambda d, o: gp("y ~ x", d[:20], weights=o.w[:20]),
    "update": lambda d, o: fit_arrays(d.x, d.y).update((d.x + 1), o.y),
    "new weights": lambda d, o: fit("y ~ x", d[:9], weights=d.w[:9]).update(d, weights=o.w),
    "predict": lambda d, o: fit("y ~ x + z", d).predict({"x": d.x, "z": o.z}),
    "predict's weights": lambda d, o: fit_arrays(d.x, d.y).predict(d.x, weights=o.w),
}


@pytest.mark.parametrize("name", MISPAIRED)
def test_series_in_another_order_are_refused(rows, name):
    with pytest.raises(PriorfitError, match=r"indexes .* differ.*to_numpy"):
        MISPAIRED[name](rows, rows.sort_values("x"))


def test_series_in_one_order_are_paired(rows):
    own = rows.sort_values("x")
    expected = np.polyfit(rows.x, rows.y, 1, w=np.sqrt(rows.w))[::-1]
    columns = {"x": own.x, "y": own.y, "unused": rows.z}
    for result in (
        fit("y ~ x", columns, weights=own.w),
        fit("y ~ x", own, weights=own.w.set_axis(own.index.astype("Int64"))),
        fit("y ~ x", [own[:100], own[100:]], weights=own.w),
        fit_arrays(own.x, own.y, weights=own.w.to_numpy(), cluster=own.g),
    ):
        assert_allclose(result.mle.coef, expected)
    assert fit("y ~ x", rows).predict({"x": own.x}).index.equals(own.index)


def test_a_stored_index_is_no_predictor(rows, tmp_path):
    frame = rows.set_index(["z", "k"])[["x", "y"]]
    frame.to_parquet(tmp_path / "a.parquet")
    dd.from_pandas(rows[["x", "y"]], npartitions=12).to_parquet(tmp_path / "dask")
    expected = np.polyfit(rows.x, rows.y, 1)[::-1]
    for source in (tmp_path / "a.parquet", tmp_path / "dask", pa.table(frame), [pa.table(frame)]):
        assert_allclose(fit("y ~ .", source).mle.coef, expected)
    assert_allclose(fit("y ~ . - z", tmp_path / "a.parquet").mle.coef, expected)
    assert_same_fit(fit("y ~ . + z", tmp_path / "a.parquet"), fit("y ~ x + z", rows))
    line = fit("y ~ x", rows)
    assert_allclose(line.predict(tmp_path / "dask"), line.predict(rows))  # part.2 before part.10


def test_a_partitioned_folder(rows, tmp_path):
    frame = rows[["x", "y", "g", "k"]].replace({"g": {"b": "1", "c": "a/b c", "d": "NA x"}})
    frame.loc[:9, "g"] = None
    folder = tmp_path / "run=1" / "rows"
    frame.to_parquet(folder, partition_cols=["g", "k"])
    (folder / "_temporary").mkdir()
    frame.to_parquet(folder / "_temporary" / "part.parquet")
    expected = fit("y ~ x + g + k", frame)
    files = sorted(folder.glob("g=*/*/*.parquet"))
    for source in (folder, str(folder / "g=*" / "**" / "*.parquet"), files, str(folder / "g=*")):
        assert_same_fit(fit("y ~ .", source), expected)
    assert list(fit("y ~ .", folder / "g=1").mle.coef.index) == ["Intercept", "x", "k"]
    assert_allclose(
        expected.predict(folder / "g=1"),
        expected.predict(frame[frame.g == "1"].sort_values("k", kind="stable")),
    )


def test_a_folder_never_overrides_a_column(rows, tmp_path):
    (tmp_path / "x=7").mkdir()
    rows.to_parquet(tmp_path / "x=7" / "a.parquet")
    assert_same_fit(fit("y ~ x", tmp_path), fit("y ~ x", rows))
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(PriorfitError, match="Delta table"):
        fit("y ~ x", tmp_path)


def test_a_file_never_counts_twice(rows, tmp_path):
    rows.to_csv(path := tmp_path / "a.csv")
    (tmp_path / "latest.txt").symlink_to(path)
    (tmp_path / "hard.dat").hardlink_to(path)
    for source in (
        [path, path],
        iter([path, rows, File(path)]),
        [str(tmp_path / "*.csv"), str(tmp_path / "a*")],
        [path, tmp_path / "latest.txt"],
        [path, tmp_path / "hard.dat"],
    ):
        with pytest.raises(PriorfitError, match="named twice"):
            fit("y ~ x", source)


def test_other_rows_under_one_name_are_no_repeat(rows, tmp_path):
    def fetched():
        for part in (rows[:100], rows[100:]):
            part.to_csv(tmp_path / "part.csv")
            yield tmp_path / "part.csv"

    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        rows[:100].to_excel(book, sheet_name="one")
        rows[100:].to_excel(book, sheet_name="two")
    for source in (fetched(), [File(path, sheet="one"), File(path, sheet="two")]):
        assert_same_fit(fit("y ~ x", source), fit("y ~ x", rows))


@pytest.mark.parametrize("changed", ["x,y\n1,2\n2,3\n4,4\n90,9\n", "x,y\n7,2\n2,3\n4,4\n"])
@pytest.mark.parametrize(
    "options", [{"formula": "y ~ center(x)"}, {"formula": "y ~ x", "errors": "HC1"}]
)
def test_a_file_that_changes_is_refused(tmp_path, changed, options):
    (path := tmp_path / "a.csv").write_text("x,y\n1,2\n2,3\n4,4\n")
    os.utime(path, (0, 0))
    token = on_progress.set(lambda *_: path.write_text(changed))
    try:
        with pytest.raises(PriorfitError, match="changed while it was read"):
            fit(data=path, **options)
    finally:
        on_progress.reset(token)


def test_other_sources_that_grow_are_refused(rows):
    sizes = iter(range(100, 300, 10))

    class Growing:
        def __iter__(self):
            yield rows[: next(sizes)]

    numbers = rows[["x", "y"]]
    lazy = pl.defer(
        lambda: pl.from_pandas(numbers[: next(sizes)]), schema=dict.fromkeys("xy", pl.Float64)
    )
    spread = dd.from_map(lambda _: numbers[: next(sizes)], [0], meta=numbers[:0])
    for source in (Growing(), lazy, spread):
        with pytest.raises(PriorfitError, match="changed while it was read"):
            fit("y ~ center(x)", source)


def test_dask_predictions_keep_the_index(rows):
    frame, line = dd.from_pandas(rows, npartitions=4), fit("y ~ x", rows)
    pd.testing.assert_frame_equal(line.predict(frame[frame.x > 5]), line.predict(rows[rows.x > 5]))
    for shuffled in (frame.shuffle("k"), frame.sort_values("k")):
        pd.testing.assert_frame_equal(line.predict(shuffled).sort_index(), line.predict(rows))


@pytest.mark.parametrize(
    "labels",
    [
        ["1", "2", "A", "B", "B"],
        ["A", "B", "B", "1", "2"],
        ["NA", "EU", "AS", "AS", "AS"],
        ["EU", "NA", "AS", "AS", "AS"],
    ],
)
def test_dask_partitions_are_read_alike(rows, labels):
    rows["g"] = np.repeat(labels, 60)
    frame = dd.from_pandas(rows, npartitions=5)
    result, means = fit("y ~ 0 + g", frame), rows.groupby("g").y.mean()
    assert_allclose(result.mle.coef, means)
    assert_allclose(result.predict(frame)["mean"], means[rows.g])
    assert_allclose(fit_by("y ~ 1", frame, by="g").table()["mle"], means)


def test_a_later_part_of_only_na_codes(rows):
    rows["g"] = np.repeat(["AS", "EU", "NA"], 100)
    assert_allclose(fit("y ~ 0 + g", [rows[:200], rows[200:]]).mle.coef, rows.groupby("g").y.mean())


@pytest.mark.parametrize("formula", ["y ~ log(x)", "y ~ center(x)", "y ~ . - q", "y ~ nothing"])
def test_a_refusal_frees_a_duckdb_connection(formula):
    connection = duckdb.connect()
    relation = connection.sql("select i::double x, 2 * i + i % 2 y from range(3000000) t(i)")
    with pytest.raises(PriorfitError) as caught:
        fit(formula, relation)
    assert connection.sql("select 1").fetchall() == [(1,)], caught.value
    assert fit("y ~ .", relation).mle.coef["x"] == pytest.approx(2)
