"""Rows with missing or infinite values, which are dropped or refused."""

import numpy as np
import pytest
import six_rows
from oracles import printed
from six_rows import NAN, X, Y, close

from priorfit import PriorfitError, fit, fit_arrays

as_source = six_rows.as_source


def test_missing_with_weights(as_source):
    x, w = [1, NAN, 3, 4, 5, 6], [1, 2, NAN, 1, 2, 3]
    result = fit("y ~ x", as_source(x=x, w=w), weights="w")
    close(result.mle.coef, [-0.338235294118, 1.13235294118])
    close(fit_arrays(x, Y, weights=w).mle.coef, result.mle.coef)
    assert (result.n, result.missing) == (4, {"x": 1, "w": 1})
    assert "Dropped 2 rows with missing values (w: 1, x: 1)" in printed(result)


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


def test_masked_values_are_missing():
    close(fit_arrays(np.ma.masked_equal(X, 3), Y).mle.coef, [0.441860465116, 0.988372093023])
