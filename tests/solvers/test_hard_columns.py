"""Least squares on columns that are badly scaled, collinear or too few, from every source."""

import numpy as np
import pytest
import six_rows
from oracles import exact_least_squares, printed
from six_rows import LINE, NAN, X, Y, Z, close

from priorfit import Normal, PriorfitError, fit, fit_arrays, mean

as_source = six_rows.as_source


def test_offset_in_a_mean(as_source):
    close(mean("y", data=as_source(y=Y + 1e9)).mle.sigma_ml ** 2, 35 / 9, 1e-14)


def test_mixed_units(as_source):
    coef, *_ = exact_least_squares(np.column_stack([X, Z]), Y)
    close(fit("y ~ x + z", as_source(x=X * 1e12, z=Z * 1e-12)).mle.coef, coef / [1, 1e12, 1e-12])


def test_raw_powers_far_from_zero(as_source):
    year = X + 2000.0
    coef, *_ = exact_least_squares(np.column_stack([year, year**2, year**3]), Y)
    close(fit("y ~ x + I(x**2) + I(x**3)", as_source(x=year)).mle.coef, coef, 1e-8)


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
