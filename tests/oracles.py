"""Independent answers, and ways of comparing with them."""

import json
import os
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

REFERENCE = Path(
    os.environ.get("PRIORFIT_REFERENCE", Path(__file__).parents[2] / "shared/reference")
)


def reference_cases(path, kind):
    """Return the cases of one kind in a file of outside answers, or one skipped case."""
    if not path.is_file():
        reason = f"{path.parent.name}/ is not here; set PRIORFIT_REFERENCE to the folder above it"
        return [pytest.param(None, marks=pytest.mark.skip(reason=reason))]
    cases = json.loads(path.read_text())
    return [pytest.param(case, id=name) for name, case in cases.items() if case["kind"] == kind]


def solve_exactly(matrix, right):
    """Solve matrix @ result = right by Gauss-Jordan elimination on fractions."""
    work = np.concatenate([matrix, right], axis=1) * Fraction(1)
    for j in range(len(work)):
        work[j] /= work[j, j]
        for i in range(len(work)):
            if i != j:
                work[i] -= work[i, j] * work[j]
    return work[:, len(work) :]


def exact_gram(columns):
    """Return the cross-products of float64 columns with no rounding at all."""
    scale = 2 ** int(53 - np.frexp(columns)[1].min())
    whole = np.frompyfunc(int, 1, 1)(columns * float(scale))
    return (whole.T @ whole) * Fraction(1, scale**2)


def exact_least_squares(X, y):
    """Return coefficients, standard errors and sigma, with an intercept."""
    gram = exact_gram(np.column_stack([np.ones(len(y)), X, y]))
    p = len(gram) - 1
    solved = solve_exactly(gram[:p, :p], np.column_stack([gram[:p, p], np.eye(p, dtype=object)]))
    variance = (gram[p, p] - gram[p, :p] @ solved[:, 0]) / (len(y) - p)
    se = np.sqrt((variance * np.diag(solved[:, 1:])).astype(float))
    return solved[:, 0].astype(float), se, float(variance) ** 0.5


def exact_posterior(X, y, prior_mean, prior_sd, sigma):
    """Return the posterior mean and covariance for a known sigma. An infinite sd is flat."""
    gram = exact_gram(np.column_stack([X, y])) / Fraction(sigma) ** 2
    p = len(prior_sd)
    precision = np.array([1 / Fraction(sd) ** 2 if sd < np.inf else 0 for sd in prior_sd])
    pull = gram[:p, p] + precision * np.array([Fraction(m) for m in prior_mean])
    right = np.column_stack([pull, np.eye(p, dtype=object)])
    solved = solve_exactly(gram[:p, :p] + np.diag(precision), right).astype(float)
    return solved[:, 0], solved[:, 1:]


def digits(found, expected):
    """Return the fewest correct digits: relative, or absolute where the truth is 0."""
    found, expected = np.ravel(found), np.ravel(expected).astype(float)
    error = np.abs(found - expected) / np.where(expected == 0, 1, np.abs(expected))
    return -np.log10(max(error.max(), 1e-16))


def assert_same_fit(found, expected, rtol=1e-9):
    assert found.n == expected.n
    a, b = found.table(), expected.table()
    assert list(a.index) == list(b.index)
    numbers = ["mle", "se", "map", "lower", "upper", "share", "conflict"]
    assert_allclose(a[numbers], b[numbers], rtol=rtol, atol=1e-12)
    assert_allclose(found.mle.loglik, expected.mle.loglik, rtol=rtol)


def printed(fit):
    """Return the table and notes on one line, so that wrapping does not matter."""
    return " ".join(str(fit).split())
