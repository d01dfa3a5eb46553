"""The scikit-learn regressor."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import exact_posterior
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from priorfit import EmpiricalBayes, Laplace, Normal, Weak, load
from priorfit.sklearn import PriorfitRegressor


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([PriorfitRegressor(), PriorfitRegressor(Normal(0, 1))])
def test_conventions(estimator, check):
    check(estimator)


def test_against_scikit_learn(rows):
    X = rows[["x", "z"]]
    for ours, theirs in (
        (PriorfitRegressor(), LinearRegression()),
        (PriorfitRegressor(Normal(0, 0.1), sigma=2), Ridge(400)),
    ):
        for model in (ours, theirs):
            model.fit(X, rows.y, sample_weight=rows.w)
        assert_allclose(ours.predict(X), theirs.predict(X))


def test_predictive_sd(rows):
    X = rows[["x", "z"]]
    model = PriorfitRegressor({"z": Normal(0, 0.1)}, sigma=2).fit(X, rows.y)
    design = np.column_stack([np.ones(300), X])
    mean, cov = exact_posterior(design, rows.y, [0, 0, 0], [np.inf, np.inf, 0.1], 2)
    expected = design @ mean, np.sqrt(4 + ((design @ cov) * design).sum(axis=1))
    assert_allclose(model.predict(X, return_std=True), expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_partial_fit_equals_one_fit(rows):
    X, y, w = rows[["x", "z"]].to_numpy(), rows.y.to_numpy(), np.append(1, rows.w[1:])
    model = PriorfitRegressor(Normal(0, 0.1)).partial_fit(X[:1], y[:1])
    for part in (slice(1, 100), slice(100, None)):
        model.partial_fit(X[part], y[part], w[part])
    whole = PriorfitRegressor(Normal(0, 0.1)).fit(X, y, w)
    assert_allclose(model.predict(X, return_std=True), whole.predict(X, return_std=True))


PRIORS = [Normal(0, 0.3), Weak(), EmpiricalBayes(), Laplace(0, 0.3)]


@pytest.mark.parametrize("priors", PRIORS)
def test_weights_are_frequencies(rows, priors):
    X, y, counts = rows[["x", "z"]].to_numpy()[:8], rows.y.to_numpy()[:8], np.arange(1, 9)
    repeated = PriorfitRegressor(priors).fit(X.repeat(counts, axis=0), y.repeat(counts))
    nearly = PriorfitRegressor(priors).fit(X, y, counts - 1e-9 * (counts == 1))
    assert_allclose(nearly.coef_, repeated.coef_, rtol=1e-5)
    halves = PriorfitRegressor(priors).fit(
        np.tile(X, (2, 1)), np.tile(y, 2), np.tile(counts / 2, 2)
    )
    assert_allclose(halves.coef_, repeated.coef_, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("priors", PRIORS)
def test_batches_of_whole_and_fractional_weights(rows, priors, tmp_path):
    X, y = rows[["x", "z"]].to_numpy()[:12], rows.y.to_numpy()[:12]
    w = np.r_[0.1, 0.2, 1, 2, 3, rows.w[:7]]
    model = PriorfitRegressor(priors)
    for part in (slice(2), slice(2, 5), slice(5, None)):
        model.partial_fit(X[part], y[part], w[part])
    assert_allclose(model.coef_, PriorfitRegressor(priors).fit(X, y, w).coef_, rtol=1e-6)
    model.result_.save(tmp_path / "fit")
    assert_allclose(load(tmp_path / "fit").map.coef[1:], model.coef_)


@pytest.mark.parametrize("total", [1e-6, 1, 3, 3.5])
def test_weights_that_add_up_to_too_few_rows(rows, total):
    X, w = rows[["x", "z"]], rows.w * total / rows.w.sum()
    plain = LinearRegression().fit(X, rows.y, w).coef_
    assert_allclose(PriorfitRegressor().fit(X, rows.y, w).coef_, plain)
    known = PriorfitRegressor(Normal(0, 1), sigma=1).fit(X, rows.y, w)
    assert_allclose(known.coef_, Ridge(1).fit(X, rows.y, w).coef_)
    with pytest.warns(UserWarning, match="too few to learn the noise"):
        assert_allclose(PriorfitRegressor(Normal(0, 1)).fit(X, rows.y, w).coef_, plain)


def test_grid_search_in_a_pipeline(rows):
    grid = {"priorfitregressor__priors": [Normal(0, 0.001), Normal(0, 10)]}
    search = GridSearchCV(make_pipeline(StandardScaler(), PriorfitRegressor()), grid, cv=3)
    search.fit(rows[["x", "z"]], rows.y)
    assert list(search.best_params_.values()) == [Normal(0, 10)]
