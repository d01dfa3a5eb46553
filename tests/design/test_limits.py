"""Each stated limit on reading and formulas holds, and input just inside it is taken."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from priorfit import PriorfitError, fit, fit_arrays, fit_by, gp, mean
from priorfit.data import delimited, lines
from priorfit.design.formula import parse


@pytest.mark.parametrize(
    ("formula", "limit"),
    [
        (lambda n: "y ~ " + ":".join(f"x{i}" for i in range(n)), 8),
        (lambda n: f"y ~ poly(x, {n})", 200),
        (lambda n: f"y ~ bs(x, df={n})", 200),
        (lambda n: f"y ~ cr(x, knots={list(range(n - 2))})", 200),
        (lambda n: "y ~ x".ljust(n), 200_000),
        (lambda n: "y ~ " + "(" * n + "x" + ")" * n, 30),
        (lambda n: "y ~ I(x" + " + x" * n + ")", 300),
        (lambda n: "y ~ 0 + " + " + ".join(f"x{i}" for i in range(n)), 5_000),
    ],
)
def test_the_size_of_a_formula(formula, limit):
    assert parse(formula(limit)).terms
    with pytest.raises(PriorfitError, match=f"{limit:,}"):
        parse(formula(limit + 1))


def test_the_longest_call_is_computed(rows):
    slope = fit("y ~ I(x" + " + x" * 300 + ")", rows).mle.coef.iloc[1]
    assert_allclose(301 * slope, np.polyfit(rows.x, rows.y, 1)[0])


@pytest.mark.parametrize(
    "effects",
    [
        "(bs(x, df=60) | g)",
        "(bs(x, df=20) || g)",
        "(poly(x, 5):poly(z, 5) | g)",
        "(bs(x, df=12) | g) + (0 + bs(z, df=12) | g)",
        "(C(many) | g)",
    ],
)
@pytest.mark.parametrize("size", [300, 15])
def test_effects_that_vary_by_one_factor(rows, effects, size):
    rows["many"] = np.arange(300) // 10
    with pytest.raises(PriorfitError, match="Over 20 effects vary by g"):
        fit(f"y ~ x + {effects}", [rows[i : i + size] for i in range(0, 300, size)])


USES = {
    "predictor": lambda d: fit("y ~ v", d),
    "response": lambda d: fit("v ~ x", d),
    "interaction": lambda d: fit("y ~ v:g", d),
    "computed": lambda d: fit("y ~ I(2 * v)", d),
    "arrays": lambda d: fit_arrays(d.v.to_numpy(), d.y.to_numpy()),
    "long": lambda d: fit("y ~ v", d.loc[d.index.repeat(40)]),
    "mean": lambda d: mean(d.v),
    "fit_by": lambda d: fit_by("y ~ v", d, by="g"),
    "absorbed": lambda d: fit("y ~ v | g", d),
    "sigma": lambda d: fit("y ~ x", d, sigma="v"),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("size", [1e120, 1e101, 1e-102, 1e-120])
def test_the_magnitude_of_a_column(rows, use, size):
    with pytest.raises(PriorfitError, match="too large" if size > 1 else "too small"):
        USES[use](rows.assign(v=rows.z * size))


def test_large_values_outside_the_summary(rows):
    rows["v"] = rows.z * 1e120
    for call in (
        lambda: fit("y ~ x", rows, weights="v"),
        lambda: fit("y ~ x + (0 + v | g)", rows),
        lambda: gp("y ~ v", rows),
    ):
        with pytest.raises(PriorfitError, match=r"'v' .* row 0 .*too large"):
            call()


@pytest.mark.parametrize(
    ("size", "term", "unit"),
    [(1e99, "v", 1e99), (1e-99, "v", 1e-99), (1e120, "I(v / 1e100)", 1e20)],
)
def test_magnitudes_inside_the_limit(rows, size, term, unit):
    slope = fit(f"y ~ {term}", rows.assign(v=rows.z * size)).mle.coef.iloc[1]
    assert_allclose(slope * unit, np.polyfit(rows.z, rows.y, 1)[0])


def test_a_polynomial_of_skewed_values_is_right_or_refused():
    random = np.random.default_rng(0)
    x = random.lognormal(size=1000)
    rows = {"x": x, "y": np.log(x) + random.normal(size=1000)}
    with pytest.raises(PriorfitError, match=r"degree of \d+ or less") as caught:
        fit("y ~ poly(x, 40)", rows)
    highest = int(re.search(r"degree of (\d+)", str(caught.value))[1])
    basis = np.ones((1000, 1)) / np.sqrt(1000)
    for _ in range(highest):  # Arnoldi's iteration, which is stable
        basis = np.linalg.qr(np.column_stack([basis, x * basis[:, -1]]))[0]
    found = fit(f"y ~ poly(x, {highest})", rows).mle.predict(rows)["mean"]
    assert_allclose(found, basis @ (basis.T @ rows["y"]), atol=1e-5)


def test_fractions_as_levels():
    values = np.arange(50_001) + 0.5
    for column in (values, values.astype(str)):
        with pytest.raises(PriorfitError, match="50,001 distinct fractions"):
            fit("y ~ C(x)", {"x": column, "y": values})


def test_identifiers():
    rows = {"name": [f"n{i}" for i in range(500)], "y": np.arange(500.0)}
    with pytest.raises(PriorfitError, match="identifier"):
        fit("y ~ name", rows)


def test_one_row_of_a_text_file(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "LONGEST_ROW", 1000)
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 300)
    (path := tmp_path / "a.csv").write_text(f"y,note\n1,a\n3,{'b' * 990}\n")
    assert mean("y", data=path).mle.coef["mean"] == 2
    path.write_text(f"y,note\n1,a\n3,{'b' * 1010}\n")
    with pytest.raises(PriorfitError, match="line of over"):
        mean("y", data=path)
