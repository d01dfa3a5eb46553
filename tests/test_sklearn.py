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

from priorfit import Normal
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


def test_grid_search_in_a_pipeline(rows):
    grid = {"priorfitregressor__priors": [Normal(0, 0.001), Normal(0, 10)]}
    search = GridSearchCV(make_pipeline(StandardScaler(), PriorfitRegressor()), grid, cv=3)
    search.fit(rows[["x", "z"]], rows.y)
    assert list(search.best_params_.values()) == [Normal(0, 10)]
