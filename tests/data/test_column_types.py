"""Types, origins and units of columns, through every kind of source."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import six_rows
from oracles import printed
from six_rows import LINE, SE, X, Y, close

from priorfit import PriorfitError, fit

as_source = six_rows.as_source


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


def test_integer_powers_and_products_do_not_wrap(as_source):
    data = as_source(u=np.int32(10000 * X), v=np.int32(10000 * X))
    for formula in ("y ~ u + I(u**2)", "y ~ u + u:v", "y ~ poly(u, 2, raw=True)"):
        close(fit(formula, data).mle.coef, [0.9, 4.03571428571e-5, 8.92857142857e-10])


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


def test_booleans_are_numbers(as_source):
    data = as_source(y=[False, False, True, False, True, True])
    close(fit("y ~ x", data).mle.coef, [-0.2, 0.2])
    assert list(fit("x ~ y", data).mle.coef.index) == ["Intercept", "y"]
    assert list(fit("x ~ C(y)", data).mle.coef.index) == ["Intercept", "C(y)[T.True]"]


def test_stray_text_in_numbers(as_source):
    with pytest.raises(PriorfitError, match=r"'x' has '\?' in row"):
        fit("y ~ x", as_source(x=list("1234?6")))
