"""The order of levels and the meaning of names, through every kind of source."""

import pickle

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import six_rows
from six_rows import LINE, NAN, X, Y, Z, close

from priorfit import PriorfitError, fit, load

as_source = six_rows.as_source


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


def test_transforms_keep_their_state(as_source, tmp_path):
    result = fit("y ~ center(x)", as_source())
    result.save(tmp_path / "fit")
    for copy in (result, load(tmp_path / "fit"), pickle.loads(pickle.dumps(result))):
        close(copy.predict({"x": [7, 8]})["mean"], [7.2666666667, 8.2952380952])
    close(fit("y ~ center(x)", as_source(x=[1, 2, NAN, 4, 5, 6])).mle.coef, [4, 0.988372093023])
