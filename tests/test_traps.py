"""Ordinary input that regression tools get wrong, through every kind of source."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from oracles import exact_least_squares, printed

from priorfit import Normal, PriorfitError, fit, fit_arrays, load, mean

X, Y, Z = np.arange(1, 7), np.array([1, 3, 2, 5, 4, 7]), np.array([2, 1, 4, 3, 7, 5])
LINE, SE = [1 / 15, 36 / 35], 0.2623805203
NAN = np.nan


@pytest.fixture(
    params=[
        "dict",
        "pandas",
        "arrow-backed",
        "polars",
        "lazy",
        "arrow",
        "chunks",
        "csv",
        "parquet",
        "jsonl",
        "xlsx",
    ]
)
def as_source(request, tmp_path):
    def convert(**columns):
        frame = pd.DataFrame(
            {"y": Y, "x": X} | columns if "only" not in columns else columns["only"]
        )
        frame.index = [0] * len(frame)  # repeated labels must not matter
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.{request.param}"
        table = pa.Table.from_pandas(frame, preserve_index=False)
        match request.param:
            case "dict":
                return {name: frame[name].to_numpy() for name in frame}
            case "pandas":
                return frame
            case "arrow-backed":
                return table.to_pandas(types_mapper=pd.ArrowDtype)
            case "polars" | "lazy":
                polars = pl.from_arrow(table)
                return polars.lazy() if request.param == "lazy" else polars
            case "arrow":
                return pa.concat_tables([table[:2], table[2:]])
            case "chunks":
                return [frame[i : i + 2] for i in range(0, len(frame), 2)]
            case "csv":
                frame.to_csv(path, index=False)
            case "parquet":
                frame.to_parquet(path, index=False)
            case "jsonl":
                pl.from_arrow(table).write_ndjson(path)
            case "xlsx":
                frame.to_excel(path, index=False)
        return path

    return convert


def close(found, expected, rtol=1e-9):
    assert_allclose(found, expected, rtol=rtol, atol=1e-300)


@pytest.mark.parametrize(
    ("x", "unit"),
    [
        (X + 1.7e9, 1),
        (X + 1e15, 1),
        (1.7e12 + 60000 * X, 60000),
        (X * 1e-6, 1e-6),
        (X * 1e15, 1e15),
        (np.float32(16_000_000 + X), 1),
        (np.int8(20 * X), 20),
        (np.uint8(40 * X), 40),
        ([Decimal(int(v)) / 10 for v in X], 0.1),
        ([datetime.date(2024, 1, int(day)) for day in X], 1),
        (pd.date_range("2024-01-01", periods=6, freq="6h"), 0.25),
    ],
)
def test_origin_unit_and_type_of_a_predictor(as_source, x, unit):
    mle = fit("y ~ x", as_source(x=x)).mle
    close([mle.coef["x"] * unit, mle.se["x"] * unit], [36 / 35, SE])
    close([mle.rss, mle.r2], [506 / 105, 0.7934693878])


def test_dates_count_days_from_1970(as_source):
    result = fit("y ~ x", as_source(x=pd.date_range("2024-01-01", periods=6)))
    close(result.mle.coef["Intercept"], 1 / 15 - 36 / 35 * 19722)
    assert "days from 1970-01-01" in printed(result)
    close(result.predict({"x": ["2024-01-07"]})["mean"], 109 / 15)
    with pytest.raises(PriorfitError, match="dates in some rows and numbers"):
        result.predict({"x": [7]})


def test_time_zones_and_resolutions_agree():
    moments = pd.date_range("2024-03-30", periods=6, freq="13h", tz="Europe/Oslo")
    plain = fit("y ~ x", {"x": moments.tz_convert(None).as_unit("s"), "y": Y}).mle.coef
    for x in (moments.as_unit("ns"), moments.astype(str), pl.Series(moments)):
        close(fit("y ~ x", {"x": x, "y": Y}).mle.coef, plain, 1e-14)


def test_offset_in_a_mean(as_source):
    close(mean("y", data=as_source(y=Y + 1e9)).mle.sigma_ml ** 2, 35 / 9, 1e-14)


def test_mixed_units(as_source):
    coef, *_ = exact_least_squares(np.column_stack([X, Z]), Y)
    close(fit("y ~ x + z", as_source(x=X * 1e12, z=Z * 1e-12)).mle.coef, coef / [1, 1e12, 1e-12])


def test_raw_powers_far_from_zero(as_source):
    year = X + 2000.0
    coef, *_ = exact_least_squares(np.column_stack([year, year**2, year**3]), Y)
    close(fit("y ~ x + I(x**2) + I(x**3)", as_source(x=year)).mle.coef, coef, 1e-8)


def test_integer_powers_and_products_do_not_wrap(as_source):
    data = as_source(u=np.int32(10000 * X), v=np.int32(10000 * X))
    for formula in ("y ~ u + I(u**2)", "y ~ u + u:v", "y ~ poly(u, 2, raw=True)"):
        close(fit(formula, data).mle.coef, [0.9, 4.03571428571e-5, 8.92857142857e-10])


@pytest.mark.parametrize("twin", [2 * X + 1, 0.1 * X + 1, np.full(6, 0.1), np.zeros(6)])
def test_collinear_and_constant_columns(as_source, twin):
    result = fit("y ~ x + c", as_source(c=twin))
    close(result.mle.coef, [*LINE, NAN])
    assert result.mle.df == 4
    assert "'c' is" in printed(result)
    assert np.isfinite(result.refit(priors=Normal(0, 1)).map.coef).all()


def test_a_twin_saved_with_15_digits_is_still_collinear():
    x = np.random.default_rng(0).uniform(1, 1.5, 200)
    twin = [float(f"{value:.15g}") for value in x / 7 + 1]
    assert np.isnan(fit("y ~ x + c", {"x": x, "c": twin, "y": np.sin(9 * x)}).mle.coef["c"])


def test_no_spare_rows(as_source):
    data = as_source(only={"x": [1, 3], "y": [2, 8], "z": [5, 2]})
    exact = fit("y ~ x", data)
    close([*exact.mle.coef, *exact.mle.se], [-1, 3, NAN, NAN])
    assert "no degrees of freedom" in printed(exact)
    assert "not unique" in printed(fit("y ~ x + z", data))


def test_perfect_fit(as_source):
    result = fit("y ~ x + z", as_source(y=0.1 + 0.3 * X, z=Z))
    close(result.mle.coef, [0.1, 0.3, 0])
    assert result.mle.p.isna().all()
    assert "Perfect fit" in printed(result)


def test_constant_response(as_source):
    mle = fit("y ~ x", as_source(y=np.full(6, 0.1))).mle
    close([*mle.coef, mle.r2], [0.1, 0, NAN])


def test_r2_without_an_intercept(as_source):
    data = as_source(g=list("aabbcc"))
    through_zero, cell_means = fit("y ~ 0 + x", data), fit("y ~ 0 + g", data)
    close([through_zero.mle.r2, cell_means.mle.r2], [0.9536136940, 0.5285714286])
    assert "uncentred" in printed(through_zero)
    assert "uncentred" not in printed(cell_means)


def test_zero_weights_are_absent_rows(as_source):
    w, g = np.array([1, 0, 2, 1, 0, 3]), np.array(list("bacbac"))
    result = fit("y ~ x + g", as_source(w=w, g=g), weights="w")
    used = fit("y ~ x + g", {"x": X[w > 0], "y": Y[w > 0], "g": g[w > 0]}, weights=w[w > 0])
    close([*result.mle.se, result.mle.loglik], [*used.mle.se, used.mle.loglik])
    assert (result.n, result.dropped) == (4, {"zero weight": 2})


def test_negative_weight(as_source):
    with pytest.raises(PriorfitError, match="'w' has -1 in row"):
        fit("y ~ x", as_source(w=[1, 1, -1, 1, 1, 1]), weights="w")


def test_missing_with_weights(as_source):
    x, w = [1, NAN, 3, 4, 5, 6], [1, 2, NAN, 1, 2, 3]
    result = fit("y ~ x", as_source(x=x, w=w), weights="w")
    close(result.mle.coef, [-0.338235294118, 1.13235294118])
    close(fit_arrays(x, Y, weights=w).mle.coef, result.mle.coef)
    assert (result.n, result.missing) == (4, {"x": 1, "w": 1})
    assert "Dropped 2 rows with missing values (w: 1, x: 1)" in printed(result)


def test_known_errors_per_row(as_source):
    errors = np.array([0.5, 1, 2, 1, 0.5, 3])
    result = mean("y", data=as_source(e=errors), sigma="e", prior=Normal(0, 2))
    precision = (errors**-2).sum()
    close([*result.mle.coef, *result.mle.se], [Y @ errors**-2 / precision, precision**-0.5])
    close(result.map.coef, Y @ errors**-2 / (precision + 0.25))
    close(result.predict({"e": [3]})["sd"] ** 2, 9 + 1 / (precision + 0.25))
    close(mean(Y, sigma=errors, prior=Normal(0, 2)).map.coef, result.map.coef)
    with pytest.raises(PriorfitError, match="depends on each new row's 'e'"):
        result.predict({"x": [3]})


def test_no_usable_rows(as_source):
    with pytest.raises(PriorfitError, match=r"no usable rows.*y: 6"):
        fit("y ~ x", as_source(y=np.full(6, NAN)))


@pytest.mark.parametrize("copies", [1, 200_000])
def test_infinity_and_gaps_in_small_and_large_arrays(copies):
    x, y = np.tile(X, copies) * 1.0, np.tile(Y, copies) * 1.0
    x[-4] = NAN
    for result in (fit_arrays(x, y), fit("y ~ x", {"x": x, "y": y})):
        assert result.n == len(y) - 1
        close(result.mle.coef, np.polyfit(np.delete(x, -4), np.delete(y, -4), 1)[::-1])
    y[-1] = -np.inf
    for attempt in (lambda: fit_arrays(x, y), lambda: fit("y ~ x", {"x": x, "y": y})):
        with pytest.raises(PriorfitError, match=f"'y' has an infinite value.* row {len(y) - 1:,}"):
            attempt()


def test_nullable_integers(as_source):
    data = as_source(x=pd.array([1, 2, None, 4, 5, 6], "Int64"))
    close(fit("y ~ x", data).mle.coef, [0.441860465116, 0.988372093023])


def test_rarer_column_types():
    for x in (pl.Series(X, dtype=pl.Int128), X.astype("M8[D]"), X.astype(">f8"), X.astype("f2")):
        close(fit("y ~ x", {"x": x, "y": Y}).mle.coef, LINE)
    frame = pl.DataFrame({"g": list("aabbcc"), "y": Y})
    for data in (frame, frame.cast({"g": pl.Categorical})):
        stream = pa.RecordBatchReader.from_stream(data)  # its text is in string views
        close(fit("y ~ g", stream).mle.coef, [2, 1.5, 3.5])


def test_masked_values_are_missing():
    close(fit_arrays(np.ma.masked_equal(X, 3), Y).mle.coef, [0.441860465116, 0.988372093023])


def test_booleans_are_numbers(as_source):
    data = as_source(y=[False, False, True, False, True, True])
    close(fit("y ~ x", data).mle.coef, [-0.2, 0.2])
    assert list(fit("x ~ y", data).mle.coef.index) == ["Intercept", "y"]
    assert list(fit("x ~ C(y)", data).mle.coef.index) == ["Intercept", "C(y)[T.True]"]


def test_stray_text_in_numbers(as_source):
    with pytest.raises(PriorfitError, match=r"'x' has '\?' in row"):
        fit("y ~ x", as_source(x=list("1234?6")))


def test_unused_and_emptied_levels(as_source):
    unused = fit("y ~ g", as_source(g=pd.Categorical(list("bbbccc"), list("abc"))))
    assert unused.mle.coef.to_dict() == pytest.approx({"Intercept": 2, "g[T.c]": 10 / 3})
    emptied = fit("y ~ g", as_source(g=list("abbccc"), y=[NAN, 3, 2, 5, 4, 7]))
    assert emptied.mle.coef.to_dict() == pytest.approx({"Intercept": 2.5, "g[T.c]": 17 / 6})


def test_numeric_levels_sort_as_numbers(as_source):
    names = fit("y ~ C(g)", as_source(g=[10, 10, 2, 9, 2, NAN])).mle.coef.index
    assert list(names) == ["Intercept", "C(g)[T.9]", "C(g)[T.10]"]


def test_a_declared_order_is_kept(tmp_path):
    order, labels = ["low", "mid", "high"], ["high", "low", "mid"] * 2
    frame = pd.DataFrame({"g": pd.Categorical(labels, order), "y": Y})
    frame.to_parquet(tmp_path / "rows.parquet")
    enum = pl.DataFrame({"g": pl.Series(labels, dtype=pl.Enum(order)), "y": Y})
    for data in (frame, pa.table(frame), tmp_path / "rows.parquet", enum, [frame[:1], frame[1:]]):
        assert list(fit("y ~ g", data).mle.coef.index[1:]) == ["g[T.mid]", "g[T.high]"]
    undeclared = enum.with_columns(g=pl.Series(labels[::-1], dtype=pl.Categorical))
    assert list(fit("y ~ g", undeclared).mle.coef.index[1:]) == ["g[T.low]", "g[T.mid]"]


def test_unseen_level(as_source):
    result = fit("y ~ g", as_source(g=list("aabbcc")))
    with pytest.raises(PriorfitError, match="g has the level 'q'"):
        result.predict(as_source(only={"g": ["a", "q"]}))


def test_awkward_names(as_source):
    data = as_source(
        **{"C": Z, "g": [1, 1, 2, 2, 3, 3], "body mass": X, "Intercept": X, "a.b": X, "yield": X}
    )
    close(fit("y ~ C + C(g)", data).mle.coef, [4.75, -11 / 6, 31 / 6, 11.75])
    for term in ("`body mass`", "I(`body mass`)", "a.b", "abs(a.b)", "abs(yield)", "X"):
        close(fit(f"y ~ {term}", data).mle.coef, LINE)
    with pytest.raises(PriorfitError, match="cannot be called Intercept"):
        fit("y ~ Intercept", data)


def test_the_callers_variables_are_invisible():
    age = X
    with pytest.raises(PriorfitError, match="no column 'age'"):
        fit("y ~ age", {"y": Y, "x": age})


def test_prediction_matches_columns_by_name(as_source):
    result = fit("y ~ x + z", as_source(z=Z))
    close(result.predict(as_source(only={"z": [1], "x": [10]}))["mean"], [16.409190372])
    for new in ({"z": 1, "x": 10}, [{"z": 1, "x": 10}]):
        close(result.mle.predict(new)["mean"], [16.409190372])
    arrays = fit_arrays(pd.DataFrame({"x": X, "z": Z}), Y)
    for new in (pd.DataFrame({"z": [1], "x": [10]}), [[10, 1]], [10, 1]):
        close(arrays.predict(new)["mean"], [16.409190372])


def test_transforms_keep_their_state(as_source, tmp_path):
    result = fit("y ~ center(x)", as_source())
    result.save(tmp_path / "fit")
    for copy in (result, load(tmp_path / "fit"), pickle.loads(pickle.dumps(result))):
        close(copy.predict({"x": [7, 8]})["mean"], [7.2666666667, 8.2952380952])
    close(fit("y ~ center(x)", as_source(x=[1, 2, NAN, 4, 5, 6])).mle.coef, [4, 0.988372093023])


def test_one_prediction_per_row(as_source):
    predicted = fit("y ~ x", as_source()).predict(as_source(only={"x": [7, NAN, 8]}))
    close(predicted["mean"], [7.2666666667, NAN, 8.2952380952])
    assert predicted.iloc[1].isna().all()


def test_predictions_keep_the_index_of_a_frame():
    new = pd.DataFrame({"x": [7, 8]}, index=["a", "b"])
    assert list(fit("y ~ x", {"x": X, "y": Y}).predict(new).index) == ["a", "b"]


def test_rows_that_collinear_columns_leave_open_have_no_prediction():
    result = fit("y ~ x + c", {"x": X, "c": 0.1 * X + 1, "y": Y})
    for view in (result.mle, result.posterior):
        close(view.predict({"x": [7, 7], "c": [1.7, 2]})["mean"], [109 / 15, NAN])


def test_predictive_sd_includes_the_intercept():
    result = fit("y ~ x", {"x": X, "y": Y}, priors=Normal(0, 1), sigma=2)
    close(result.predict({"x": [3.5]})["sd"], 2 * np.sqrt(1 + 1 / 6))


def test_prior_with_an_offset(as_source):
    priors = {"Intercept": Normal(0, 1), "x": Normal(0, 1)}
    result = fit("y ~ x", as_source(x=X + 3e7), priors=priors, sigma=1)
    line = result.predict({"x": [3e7 + 3.5]}, interval="confidence")
    close(line["mean"], 3.66666676667, 1e-11)
    close(line["sd"], 0.408248290, 2e-9)


@pytest.mark.parametrize(("factor", "problem"), [(1e200, "too large"), (1e-200, "too small")])
def test_values_beyond_floating_point_are_refused(factor, problem):
    with pytest.raises(PriorfitError, match=problem):
        fit_arrays(X * factor, Y)
