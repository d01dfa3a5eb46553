"""A scikit-learn regressor. It needs the extra: pip install scikit-learn."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np

from priorfit.api import fit_arrays
from priorfit.errors import DataError, EstimateError, listing
from priorfit.fits.fit import Fit, merge
from priorfit.model.regression import Regression
from priorfit.numerics import Floats
from priorfit.priors.assignment import Priors

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError('This needs scikit-learn: pip install "scikit-learn>=1.6"') from error


class PriorfitRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Linear regression under priors.

    Args:
        priors: as in `priorfit.fit`. Columns are called x0, x1, ... unless a frame names them.
        sigma: the noise sd if it is known, or its prior.
        fit_intercept: whether to add a constant.
        estimate: "map" or "mean", the summary of the posterior that `coef_` and `predict` use.

    `result_` is the `Fit` behind it.

    >>> from priorfit import Normal
    >>> model = PriorfitRegressor(Normal(0, 1), sigma=1).fit([[1], [2], [3]], [2, 4, 6])
    >>> model.coef_.round(3)
    array([1.333])
    """

    def __init__(
        self,
        priors: Priors = None,
        sigma: Any = None,
        *,
        fit_intercept: bool = True,
        estimate: str = "map",
    ) -> None:
        self.priors, self.sigma = priors, sigma
        self.fit_intercept, self.estimate = fit_intercept, estimate

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Weights are frequencies, as in scikit-learn: 2 counts a row twice, and 0.5 half."""
        return self._adopt(self._fitted(X, y, sample_weight, reset=True))

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of one fit of all of them."""
        if not hasattr(self, "result_"):
            return self.fit(X, y, sample_weight)
        later = self._fitted(X, y, sample_weight, reset=False)
        earlier = self.result_.refit(self.priors, self.sigma)
        return self._adopt(merge([earlier, later], allow_repeats=True))

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return predictions, and if asked the posterior predictive sd of a new observation."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=np.float64)
        values = X @ self.coef_ + self.intercept_
        return (values, self.result_.predict(X)["sd"].to_numpy(copy=True)) if return_std else values

    def _fitted(self, X: Any, y: Any, weights: Any, reset: bool) -> Fit:
        X, y = validate_data(self, X, y, reset=reset, y_numeric=True)
        if weights is not None:
            weights = np.full(len(y), weights) if np.isscalar(weights) else weights
            weights = check_array(weights, ensure_2d=False, dtype=np.float64)
            if not weights.any():
                raise DataError("The sample weights are all zero. Give some row a weight.")
        fit = fit_arrays(
            X,
            y,
            intercept=self.fit_intercept,
            names=getattr(self, "feature_names_in_", None),
            priors=self.priors,
            sigma=self.sigma,
            weights=weights,
        )
        if weights is None or (summary := fit._model.regression.tally.summary) is None:
            return fit
        total = float(f"{weights.sum():.14g}")  # so that weights with a mean of 1 count n rows
        count = np.array([int(total) if total.is_integer() and total < 2**53 else total])
        summary = replace(summary, count=count, log_weight=np.zeros(1))
        # Batches with and without weights can then be merged.
        model = fit._model
        regression = Regression(
            replace(model.design, weights=None), replace(model.regression.tally, summary=summary)
        )
        return Fit(replace(model, regression=regression))

    def _adopt(self, fit: Fit) -> Self:
        if self.estimate not in ("map", "mean"):
            raise EstimateError(f"estimate must be 'map' or 'mean', not {self.estimate!r}.")
        model = fit._model
        if model.obstacle and model.beliefs.informative:
            warnings.warn(f"{model.obstacle} Until then, coef_ is least squares.", stacklevel=3)
        if model.obstacle or not model.beliefs.informative:
            found = fit.mle.coef
        elif self.estimate == "map" and not model.beliefs.has_pole:
            found = fit.map.coef
        else:
            found = fit.posterior.mean.fillna(fit.map.coef)
        if found.isna().any():
            absent = listing(found.index[found.isna()])
            warnings.warn(f"The rows do not determine {absent}, which count as 0.", stacklevel=3)
        values: Floats = found.fillna(0.0).to_numpy(copy=True)
        self.result_, self.coef_ = fit, values[int(self.fit_intercept) :]
        self.intercept_ = float(values[0]) if self.fit_intercept else 0.0
        return self
