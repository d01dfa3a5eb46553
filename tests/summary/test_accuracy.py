"""Correct digits, against NIST's certified values and against exact arithmetic."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import REFERENCE, digits, exact_least_squares, reference_cases

from priorfit import fit, fit_arrays, mean, merge
from priorfit.summary import summarise

NIST = REFERENCE / "nist"


def nist_cases(kind):
    return reference_cases(NIST / "certified.json", kind)


def assert_certified(case, **found):
    for name, value in found.items():
        assert digits(value, case[name]) >= min(case["ceiling"][name] - 0.3, 13), name


@pytest.mark.parametrize("case", nist_cases("regression"))
def test_nist_regression(case):
    mle = fit(case["formula"], NIST / case["file"]).mle
    assert_certified(case, estimates=mle.coef, std_errors=mle.se, residual_sd=mle.sigma)


@pytest.mark.parametrize("case", nist_cases("univariate"))
def test_nist_univariate(case):
    mle = mean("y", data=NIST / case["file"]).mle
    assert_certified(case, mean=mle.coef, sd=mle.sigma)


@pytest.mark.parametrize("case", nist_cases("anova"))
def test_nist_anova(case):
    mle = fit(case["formula"], NIST / case["file"]).mle
    assert_certified(
        case, f_statistic=mle.f, residual_sd=mle.sigma, r_squared=mle.r2, ss_residual=mle.rss
    )


def tall(kind, n):
    random = np.random.default_rng(3)
    x, z, noise = random.normal(size=(3, n))
    if kind == "powers":
        X = np.vander(random.uniform(10, 12, n), 7, increasing=True)[:, 1:]
    elif kind == "offsets":
        X = np.column_stack([1.7e9 + x, 1e12 + 1e3 * z])
    elif kind == "sorted":  # a sample from the start would be no guide
        X = np.column_stack([np.arange(n) ** 2.0 / 100, np.arange(n), x])
    else:
        gap, size = kind
        X, noise = np.column_stack([x, x + gap * z, random.normal(size=n)]), size * noise
    return X, 3 + X @ random.uniform(1, 2, X.shape[1]) + noise


# Each pair is the gap between two columns and the size of the noise. They span the conditioning
# at which the quick sums hand over to the precise ones.
KINDS = ["powers", "offsets", "sorted", (1e-9, 1), (1e-3, 1), (4e-3, 1), (1, 3e-5), (1, 1e-9)]


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("n", [30_000, 420_000])
def test_tall_ill_conditioned_rows_keep_ten_digits(kind, n, monkeypatch):
    monkeypatch.setenv("PRIORFIT_THREADS", "1")  # one run, so the larger size is compiled
    X, y = tall(kind, n)
    coef, se, sigma = exact_least_squares(X, y)
    parts = merge(fit_arrays(X[part], y[part]) for part in np.array_split(np.arange(n), 3))
    for mle in (fit_arrays(X, y).mle, parts.mle):
        assert min(digits(mle.coef, coef), digits(mle.se, se), digits(mle.sigma, sigma)) >= 10


def test_factors_beside_a_timestamp_keep_ten_digits():
    random = np.random.default_rng(4)
    g, t = random.integers(0, 3, 40_000), 1.7e9 + random.uniform(0, 100, 40_000)
    y = g * (t - 1.7e9) + 1e6 * g + t + random.normal(size=len(g))
    coef, se, _ = exact_least_squares(
        np.column_stack([g == 1, g == 2, t, (g == 1) * t, (g == 2) * t]), y
    )
    mle = fit("y ~ C(g) * t", {"y": y, "g": g, "t": t}).mle
    assert min(digits(mle.coef, coef), digits(mle.se, se)) >= 10


def test_a_timestamp_beside_cell_means_keeps_ten_digits():
    random = np.random.default_rng(4)
    g, t = random.integers(0, 3, 60_000), 1.7e9 + random.normal(size=60_000)
    data = {"y": g + (t - 1.7e9) + random.normal(size=len(g)), "g": g, "t": t}
    w = random.uniform(1, 2, len(g))
    means, contrasts = (fit(f"y ~ {c} + C(g) + t", data, weights=w).mle for c in "01")
    assert digits([means.coef["t"], means.se["t"]], [contrasts.coef["t"], contrasts.se["t"]]) >= 10


@pytest.mark.parametrize("layout", ["C", "F", "strided", "float32", "reversed"])
@pytest.mark.parametrize("weighted", [False, True])
def test_compiled_pass_agrees_with_lapack(layout, weighted):
    random = np.random.default_rng(5)
    X = random.normal(3, 1, size=(450_001, 9))
    X = {"C": X, "F": np.asfortranarray(X), "strided": np.repeat(X, 2, axis=1)[:, ::2],
         "float32": X.astype(np.float32), "reversed": X[::-1]}[layout]  # fmt: skip
    y = X @ np.arange(1.0, 10) * 100 + random.normal(size=len(X))
    w = random.uniform(1, 4, len(X)) if weighted else None
    root = np.sqrt(w) if weighted else np.ones(len(X))
    coef, rss, *_ = np.linalg.lstsq(np.column_stack([root, X * root[:, None]]), y * root)
    mle = fit_arrays(X, y, weights=w).mle
    assert_allclose(mle.coef, coef, rtol=1e-11, atol=1e-9)
    assert_allclose(mle.rss, rss[0], rtol=1e-10)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("right", ["x + z + g + h", "g * x + z:h + g:h"])
def test_compiled_pass_with_factors(rows, right, weights, monkeypatch):
    monkeypatch.setattr(summarise, "_FEWEST_COMPILED", 0)
    y, X = formulaic.model_matrix(f"y ~ {right}", rows, context={})
    root = np.sqrt(rows[["w"]].to_numpy()) if weights else 1
    coef, rss, *_ = np.linalg.lstsq(X.to_numpy(float) * root, y.to_numpy() * root)
    mle = fit(f"y ~ {right}", pd.concat([rows] * 100), weights=weights).mle
    assert_allclose([*mle.coef, mle.rss / 100], [*coef[:, 0], *rss], rtol=1e-10)


@pytest.mark.parametrize("noise", [1, 1e-4])
def test_wide_design_with_collinear_columns(noise):
    random = np.random.default_rng(6)
    X = random.normal(size=(900, 300)) * 10.0 ** random.integers(-6, 6, 300)
    y = X @ (1 / X.std(axis=0)) + noise * random.normal(size=900)
    scaled = np.column_stack([np.ones(900), X / X.std(axis=0)])
    expected = np.linalg.lstsq(scaled, y)[0] / np.append(1, X.std(axis=0))
    assert_allclose(fit_arrays(X, y).mle.coef, expected, rtol=1e-9, atol=1e-12)
    coef = fit_arrays(np.insert(X, 200, 0.1 * X[:, 3] - X[:, 150] + 1, axis=1), y).mle.coef
    assert list(coef.index[coef.isna()]) == ["x200"]
    assert_allclose(coef.dropna(), expected, rtol=1e-9, atol=1e-12)
