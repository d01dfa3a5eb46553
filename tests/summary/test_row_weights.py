"""Weights and known errors per row, through every kind of source."""

import numpy as np
import pytest
import six_rows
from six_rows import X, Y, close

from priorfit import Normal, PriorfitError, fit, mean

as_source = six_rows.as_source


def test_zero_weights_are_absent_rows(as_source):
    w, g = np.array([1, 0, 2, 1, 0, 3]), np.array(list("bacbac"))
    result = fit("y ~ x + g", as_source(w=w, g=g), weights="w")
    used = fit("y ~ x + g", {"x": X[w > 0], "y": Y[w > 0], "g": g[w > 0]}, weights=w[w > 0])
    close([*result.mle.se, result.mle.loglik], [*used.mle.se, used.mle.loglik])
    assert (result.n, result.dropped) == (4, {"zero weight": 2})


def test_negative_weight(as_source):
    with pytest.raises(PriorfitError, match="'w' has -1 in row"):
        fit("y ~ x", as_source(w=[1, 1, -1, 1, 1, 1]), weights="w")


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
