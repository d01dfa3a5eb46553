"""Evidence, leave-one-out accuracy, and fits ranked by them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from priorfit import (
    Exponential,
    Normal,
    NormalInverseGamma,
    PriorfitError,
    Weak,
    compare,
    fit,
    log_bayes_factor,
)

PROPER = {"Intercept": Normal(20, 5), "*": Normal(0, 1)}


@pytest.mark.parametrize("n", [3, 40])
def test_evidence_is_the_density_of_the_rows(rows, n):
    rows = rows[:n]
    result = fit("y ~ x + z + I(x + z)", rows, priors=PROPER, sigma=1.5, weights="w")
    X = np.column_stack([rows.x, rows.z, rows.x + rows.z])
    cov = 25 + X @ X.T + np.diag(1.5**2 / rows.w)
    assert_allclose(
        result.log_evidence(), stats.multivariate_normal.logpdf(rows.y, np.full(n, 20), cov)
    )


def test_evidence_is_refused_under_improper_priors(rows):
    with pytest.raises(PriorfitError, match=r"improper.*'Intercept', 'sigma'"):
        fit("y ~ x", rows, priors=Normal(0, 1)).log_evidence()
    with pytest.raises(PriorfitError, match="improper"):
        log_bayes_factor(fit("y ~ x", rows), fit("y ~ z", rows))
    with pytest.raises(PriorfitError, match="same rows and response"):
        log_bayes_factor(fit("y ~ x", rows, priors=Weak()), fit("log(y) ~ x", rows, priors=Weak()))


@pytest.mark.parametrize(
    "options",
    [
        {"priors": PROPER, "sigma": 2},
        {"priors": PROPER, "sigma": Exponential(1)},
        {"priors": NormalInverseGamma([20, 0], [9, 1], 2, 2)},
    ],
    ids=["known", "exponential", "conjugate"],
)
def test_leave_one_out_is_a_ratio_of_evidences(rows, options):
    rows, formula = rows[:14].copy(), "y ~ x + offset(z)"
    rows.loc[2, "x"], rows.loc[5, "y"] = np.nan, 300
    whole = fit(formula, rows, weights="w", **options)
    refits = [
        whole.log_evidence() - fit(formula, rows.drop(i), weights="w", **options).log_evidence()
        for i in rows.index
    ]
    assert_allclose(whole.loo(rows).pointwise, np.where(rows.x.isna(), np.nan, refits), rtol=1e-6)


@pytest.mark.parametrize("outlier", [22, 1e4])
def test_leave_one_out_under_flat_priors_is_t(rows, outlier):
    rows = rows[:25].copy()
    rows.loc[3, "y"], expected = outlier, []
    for i in rows.index:
        centre, sd, *_ = fit("y ~ x + g", rows.drop(i)).mle.predict(rows.loc[[i]]).iloc[0]
        expected.append(stats.t.logpdf(rows.y[i], 20, centre, sd))
    score = fit("y ~ x + g", rows).loo(rows)
    assert_allclose(score.pointwise, expected, rtol=1e-6)
    assert_allclose(
        [score.elpd, score.se], [sum(expected), 5 * np.std(expected, ddof=1)], rtol=1e-6
    )


def test_leave_one_out_says_what_it_cannot_do(rows):
    rows.loc[0, "g"] = "alone"
    result = fit("y ~ g", rows)
    assert "1 row cannot be predicted" in repr(result.loo(rows))
    with pytest.raises(PriorfitError, match="not the 300 that were fitted"):
        result.loo(rows.assign(y=rows.y + 1))


def test_compare(rows):
    fits = {
        right: fit(f"y ~ {right}", rows, priors=Weak()) for right in ("x", "x + z + g", "x + z")
    }
    table = compare(fits, rows)
    assert list(table.index) == list(compare(fits).index) == ["x + z + g", "x + z", "x"]
    gaps = fits["x"].loo(rows).pointwise - fits["x + z + g"].loo(rows).pointwise
    expected = [gaps.sum(), gaps.std() * 300**0.5, log_bayes_factor(fits["x"], fits["x + z + g"])]
    assert_allclose(
        table.loc["x", ["difference", "difference_se", "log_bayes_factor"]].astype(float), expected
    )
    assert "log_evidence" not in compare([fit("y ~ x", rows), fit("y ~ z", rows)], rows)
