"""Formulas, against formulaic's dense model matrices."""

import formulaic
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import assert_same_fit

from priorfit import PriorfitError, fit
from priorfit.design import transforms

FORMULAS = """
x + z - 1
x * z
g * h
g:h
0 + g:h
0 + g + h
x:g + x:h
x + g:h:x
g / x
g / h / x
(x + z + g)**2 - x:z
g * h * x * C(k)
h + g:h:C(k)
log(z) + log2(w) * g + log10(z + 1) + exp(-x / 5)
I(x * z / 2 - 1) + I(x**2)
center(x) * scale(z)
scale(x, center=False) + scale(z, ddof=0) + scale(w, 1, 2)
center(log(z)) + I(center(x) ** 2) + scale(center(w) ** 3)
poly(x, 3) * g
poly(x, 2):poly(z, 2):h
poly(x, 3, raw=True)
bs(x, df=6) + bs(z, knots=[3, 5], degree=2)
0 + bs(x, df=5, include_intercept=True)
0 + cr(x, df=4)
cr(k * z, df=4, constraints='center') + cc(w, df=3, constraints='center')
C(g, contr.treatment('c')) * x
C(g, contr.treatment(base='d')) + C(k, Treatment(reference=10))
C(g, contr.sum) * C(h, Sum) + x
C(g, contr.helmert) + C(k, contr.diff):x
C(g, contr.helmert(reverse=False, scale=True)) + C(k, contr.poly)
C(g, contr.SAS) + C(k, contr.poly(scores=[1, 2, 10]))
C(g, levels=['d', 'b', 'c'])
C(g, {'first': [1, -1, 0], 'last': [0, 1, -1]})
C(x > 5) + C(k / 4)
""".strip().splitlines()


@pytest.mark.parametrize("right", FORMULAS)
def test_names_estimates_and_predictions_match_formulaic(rows, right):
    y, X = formulaic.model_matrix(f"y ~ {right}", rows, context={})
    root = np.sqrt(rows.w.to_numpy())
    coef = np.linalg.lstsq(X.to_numpy(float) * root[:, None], y.to_numpy()[:, 0] * root)[0]
    mle = fit(f"y ~ {right}", [rows[:7], rows[7:100], rows[100:]], weights="w").mle
    assert list(mle.coef.index) == list(X.columns)
    assert_allclose(mle.coef, coef, rtol=1e-7, atol=1e-10)
    assert_allclose(mle.predict(rows[5:9])["mean"], X[5:9].to_numpy(float) @ coef, rtol=1e-9)


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("sqrt(z)", lambda d: np.sqrt(d.z)),
        ("log1p(z)", lambda d: np.log1p(d.z)),
        ("abs(x - 5)", lambda d: abs(d.x - 5)),
        ("I(sin(2 * pi * x) + cos(z))", lambda d: np.sin(2 * np.pi * d.x) + np.cos(d.z)),
        ("I((x > 4) & (g != 'b'))", lambda d: (d.x > 4) & (d.g != "b")),
        ("I(k % 3 + k // 3)", lambda d: d.k % 3 + d.k // 3),
    ],
)
def test_functions(rows, term, values):
    expected = np.polyfit(values(rows).astype(float), rows.y, 1)[::-1]
    assert_allclose(fit(f"y ~ {term}", rows).mle.coef, expected)


def test_offset():
    data = {"y": [1, 3, 2, 5, 4, 7], "x": range(1, 7), "z": [2, 1, 4, 3, 7, 5]}
    assert_allclose(fit("y ~ x + offset(z)", data).mle.coef, [-0.4, 4 / 35])


def test_dot_leaves_out_the_response_and_the_weights(rows):
    assert_same_fit(
        fit("scale(Y) ~ . - k", rows, weights="w"),
        fit("scale(y) ~ x + z + g + h", rows, weights="w"),
    )
    assert_same_fit(fit("y ~ .**2", rows[["y", "x", "g"]]), fit("y ~ x * g", rows))


def test_ref_names_the_reference_level(rows):
    assert list(fit("y ~ C(k, ref=2)", rows).mle.coef.index[1:]) == [
        "C(k, ref=2)[T.1]",
        "C(k, ref=2)[T.10]",
    ]


def test_a_transform_needs_a_source_that_can_be_read_twice(rows):
    with pytest.raises(PriorfitError, match=r"read only once.*I\(x - "):
        fit("y ~ center(x)", iter([rows]))
    fixed = "y ~ scale(x, 5, 2) + bs(z, knots=[5], lower_bound=0, upper_bound=10)"
    assert_same_fit(fit(fixed, iter([rows[:9], rows[9:]])), fit(fixed, rows))


def test_knots_from_too_many_distinct_values_ignore_the_chunking(monkeypatch):
    monkeypatch.setattr(transforms, "MOST_DISTINCT", 5_000)
    values = 1e6 + np.random.default_rng(0).normal(size=40_000)
    whole = transforms.Counts.of(values)
    merged = transforms.Counts.of(values[:900]).merge(transforms.Counts.of(values[900:]))
    assert len(whole.values) <= 5_000
    knots = [counts.quantiles(3, values.min(), values.max(), False) for counts in (whole, merged)]
    assert knots[0] == knots[1]
    assert_allclose(knots[0], np.quantile(values, [0.25, 0.5, 0.75]), atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + I(x^2)", r"\*\*"),
        ("y ~ x + x^2", r"I\(x\*\*2\)"),
        ("y ~ x + x**3", r"I\(x\*\*3\)"),
        ("y ~ log(z)**2", r"I\(log\(z\)\*\*2\)"),
        ("y ~ x * x", r"I\(x\*\*2\)"),
        ("y ~ xx", "no column 'xx'.*Did you mean 'x'"),
        ("y ~ . - xx", "no term 'xx'"),
        ("y ~ np.log(z)", "Did you mean 'log'"),
        ("y ~ I(x - x.mean())", "Did you mean 'center'"),
        ("y ~ I(x.__class__)", "no column"),
        ("y ~ I(__import__('os').getcwd())", "Cannot read this call"),
        ("y ~ eval('1')", "no function 'eval'"),
        ("y ~ I([x for x in z])", "Cannot read this call"),
        ("y ~ I(x[0])", "only columns, numbers"),
        ("y ~ I(lambda: 1)", "Cannot read this call"),
        ("y ~ poly(x, open('f'))", "is not a number"),
        ("y ~ I(9**9**9**9)", "infinite"),
        ("y ~ log(x - 5)", "undefined in row .* where x is"),
        ("y ~ log(k - 1)", "infinite in row"),
        ("y ~ log(g)", "not a number"),
        ("g ~ x", "not a number"),
        ("y ~ C(g, ref='bb')", "Did you mean 'b'"),
        ("y ~ C(g, levels=['b'])", "does not list 'c', 'd'"),
        ("y ~ poly(k, 3)", "3 distinct values"),
        ("y ~ poly(x, 10**9)", "not a number"),
        ("y ~ bs(x, df=99999)", "from 3 to 200"),
        ("y ~ x - (1 | g)", "term of their own"),
        ("y ~ y + x", "both sides"),
        ("y ~ x z", "backticks"),
        ("y ~ 2 * x", r"inside I\(\)"),
        ("y ~ x +", "ends too early"),
        ("y ~ log(x", "never closed"),
        ("y + z ~ x", "one column"),
        ("x + z", "needs a response"),
        ("y ~ 0", "no terms"),
        ("y ~ x:offset(z)", "term of its own"),
        ("y ~ " + "(" * 500 + "x" + ")" * 500, "nest more than"),
        ("y ~ I(" + "-" * 5000 + "x)", "operators"),
        ("y ~ " + "x + " * 60_000 + "x", "characters"),
        ("y ~ (" + " + ".join(f"v{i}" for i in range(60)) + ")**5", "limit is 5,000"),
        ("y ~ " + " * ".join(f"v{i}" for i in range(25)), "limit"),
        ("y ~ poly(x, 30):poly(z, 30):poly(w, 30)", "limit is 5,000"),
    ],
    ids=lambda text: text[:30],
)
def test_refusals(rows, formula, message):
    with pytest.raises(PriorfitError, match=message):
        fit(formula, rows)


def test_identifiers_are_refused_as_factors():
    with pytest.raises(PriorfitError, match="past the limit"):
        fit("y ~ C(y / 2)", {"y": np.arange(100_000)})
    n = 20_000
    data = {
        "y": np.arange(n) % 7,
        "id": np.char.add("p", np.arange(n).astype(str)),
        "n": np.arange(n),
    }
    with pytest.raises(PriorfitError, match="identifier"):
        fit("y ~ id", data)
    with pytest.raises(PriorfitError, match="identifier"):
        fit("y ~ C(n)", data)
    with pytest.raises(PriorfitError, match=r"needs .* the limit is 5,000"):
        fit("y ~ C(n):n", data)
