"""Predictions keep to the names, order and index of the new rows."""

import numpy as np
import pandas as pd
import six_rows
from six_rows import NAN, X, Y, Z, close

from priorfit import Normal, fit, fit_arrays

as_source = six_rows.as_source


def test_prediction_matches_columns_by_name(as_source):
    result = fit("y ~ x + z", as_source(z=Z))
    close(result.predict(as_source(only={"z": [1], "x": [10]}))["mean"], [16.409190372])
    for new in ({"z": 1, "x": 10}, [{"z": 1, "x": 10}]):
        close(result.mle.predict(new)["mean"], [16.409190372])
    arrays = fit_arrays(pd.DataFrame({"x": X, "z": Z}), Y)
    for new in (pd.DataFrame({"z": [1], "x": [10]}), [[10, 1]], [10, 1]):
        close(arrays.predict(new)["mean"], [16.409190372])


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
