"""Probabilities and combinations of coefficients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from priorfit import (
    PriorfitError,
    fit,
)


def test_probabilities_and_combinations_under_flat_priors_are_t(rows):
    result = fit("y ~ I(x**2) + g", rows[:20])
    weights, posterior = np.array([0, 2, -1, 0.5]), result.posterior
    t = stats.t(16, weights @ result.mle.coef, np.sqrt(weights @ result.mle.cov @ weights))
    text = "2*I(x**2) - g[T.c] + g[T.d]/2"
    assert_allclose(
        posterior.combination(f"{text} - 1"),
        [t.mean() - 1, t.std(), *np.subtract(t.interval(0.95), 1)],
    )
    assert_allclose(posterior.probability(f"{text} > -1"), t.sf(-1))
    assert_allclose(posterior.probability("I(x ** 2)*2 + 0.5*g[T.d] <= g[T.c] - 1"), t.cdf(-1))
    assert_allclose(posterior.probability(f"-1 >= {text} > -2"), t.cdf(-1) - t.cdf(-2))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("xx > 0", "Did you mean 'x'"),
        ("x", "Write 'a > 0.05'"),
        ("x >", "Cannot read"),
        ("x = 0", "Cannot use"),
        ("", "Cannot read"),
        ("x / 0 > 1", "divides by zero"),
        ("__import__('os') > 0", "Cannot read"),
    ],
)
def test_statements_that_are_refused(rows, statement, message):
    with pytest.raises(PriorfitError, match=message):
        fit("y ~ x + z", rows).posterior.probability(statement)
