"""What is printed, and errors in the arguments."""

import json

import numpy as np
import pytest

from priorfit import Normal, PriorfitError, fit, fit_arrays, fit_by, mean, merge


def test_the_table_with_a_prior():
    lines = str(mean([6.3, 6.5, 6.2, 6.6, 6.4], prior=Normal(6, 0.1), sigma=0.2)).splitlines()
    assert " ".join(lines[3].split()) == "prior MLE se MAP sd 2.5% 97.5% share"
    assert (
        " ".join(lines[5].split())
        == "mean N(6, 0.1) 6.4000 0.0894 6.2222 0.0667 6.0916 6.3529 44%!"
    )


def test_the_table_without_priors():
    lines = str(fit_arrays(range(1, 7), [1, 3, 2, 5, 4, 7])).splitlines()
    assert lines[2].startswith("adjusted R2 0.7418, F(1, 4) = 15.37, p = 0.017")
    assert " ".join(lines[4].split()) == "MLE = MAP se t p 2.5% 97.5%"
    assert " ".join(lines[7].split()) == "x0 1.0286 0.2624 3.92 0.017 0.3001 1.7571"


def test_digits_resolve_the_error():
    assert "1000000003.7" in str(mean(np.array([1, 3, 2, 5, 4, 7]) + 1e9)).replace("3.67", "3.7")


@pytest.mark.parametrize("priors", [None, Normal(-1.23456e-7, 7.65432e-9)])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_the_table_fits_80_columns_and_cuts_no_name(rows, priors, scale):
    name = "a_rather_long_name_for_a_column_of_numbers"
    result = fit(f"y ~ {name} * g", rows.assign(**{name: rows.x * scale}), priors=priors)
    assert max(map(len, str(result).splitlines())) <= 80
    assert all(term in str(result) for term in result.mle.coef.index)


def test_labels_stay_text(rows):
    rows["g"] = rows.g.map({"b": "<b>&", "c": "[red]x\x1b[2J", "d": "$\\alpha$"})
    for result in (fit("y ~ 0 + g", rows), fit_by("y ~ 1", rows, by="g")):
        assert "[red]x\\x1b[2J" in str(result)
        assert "&lt;b&gt;&amp;" in result._repr_html_()


def test_what_does_not_exist_is_null_in_json(rows):
    plain = json.loads(json.dumps(fit("y ~ x + I(2 * x)", rows).to_dict(), allow_nan=False))
    assert plain["mle"]["coef"]["I(2 * x)"] is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: Normal(0, 0), "must be positive"),
        (lambda d: Normal(0, -1), "must be positive"),
        (lambda d: Normal(np.nan, 1), "finite number"),
        (lambda d: fit("y ~ x", d, priors={"xx": Normal(0, 1)}), "Did you mean 'x'"),
        (lambda d: fit("y ~ g", d, priors={"g[T.cc]": Normal(0, 1)}), r"Did you mean 'g\[T.c\]'"),
        (lambda d: fit("y ~ x", d, priors={"x": (0, 1)}), "Normal"),
        (lambda d: fit("y ~ 1", d, priors=Normal(0, 1)), "no slopes"),
        (lambda d: fit("y ~ x", d, sigma=0), "positive number"),
        (lambda d: fit("y ~ x", d, weights="ww"), "Did you mean 'w'"),
        (lambda d: fit("y ~ x", d, weights=[1, 2]), "2 values for 300 rows"),
        (lambda d: fit("y ~ x", d[:0]), "no usable rows"),
        (lambda d: fit("y ~ x", 5), "Cannot read rows"),
        (lambda d: fit("y ~ x", {"x": [1, 2], "y": [1]}), "differ in length"),
        (lambda d: fit("y ~ x", {"x": [1j, 2], "y": [1, 2]}), "not a number"),
        (lambda d: fit(d, "y ~ x"), "formula comes first"),
        (lambda d: fit("y ~ x", d).predict({"z": [1]}), "no column 'x'"),
        (lambda d: fit("y ~ x", d).table(level=95), "such as 0.95"),
        (lambda d: fit("y ~ x", d).predict(d, interval="credible"), "'confidence'"),
        (lambda d: fit_arrays(np.ones((3, 2)), np.ones(4)), "differ in length"),
        (lambda d: fit_arrays(np.ones((3, 2)), np.ones(3), names=["a"]), "2 different names"),
        (lambda d: fit_arrays(d[["x", "g"]], d.y), "not a number"),
        (lambda d: mean([]), "no usable rows"),
        (lambda d: mean(np.ones((3, 2))), "not one column"),
        (lambda d: mean(d), "one sequence"),
        (lambda d: merge([]), "one or more fits"),
    ],
)
def test_errors_give_the_remedy(rows, call, message):
    with pytest.raises(PriorfitError, match=message):
        call(rows)
