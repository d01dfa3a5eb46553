"""What `Fit.mle`, `Fit.map` and `Fit.posterior` have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from priorfit.data.sources import with_index
from priorfit.errors import EstimateError, suggestion
from priorfit.inference.posterior import Draws
from priorfit.model.model import Model
from priorfit.numerics import Floats
from priorfit.priors.kernels import checked_setting
from priorfit.results.prediction import COLUMNS, Interval, is_noisy
from priorfit.results.rows import RowMap, with_kept
from priorfit.scan.inputs import Data, PerRow

Seed = int | np.random.Generator | None


def generator(count: int, seed: Seed) -> np.random.Generator:
    if not isinstance(count, int | np.integer) or count < 1:
        raise EstimateError(f"The number of draws must be a positive whole number, not {count!r}.")
    return np.random.default_rng(seed)


def leads(model: Model) -> bool:
    """Say whether the parameters are listed with the coefficients, and before them."""
    return bool(model.term and model.term.leads)


def listed_names(model: Model) -> list[str]:
    return (
        [*model.parameter_names, *model.coefficient_names] if leads(model) else model.coding.names
    )


def listed(model: Model, coefficients: Floats, parameters: Floats | float = np.nan) -> Floats:
    """Return a value for each of `listed_names`."""
    if not leads(model):
        return coefficients.copy()
    first = np.broadcast_to(parameters, len(model.parameter_names))
    return np.append(first, coefficients[: len(model.coefficient_names)])


def index_of(model: Model) -> pd.Index:
    return _index(tuple(listed_names(model))).view()


@lru_cache(maxsize=16)
def _index(names: tuple[str, ...]) -> pd.Index:
    """Building an index takes as long as solving a small fit."""
    return pd.Index(names, name="term", tupleize_cols=False)


def draws_frame(model: Model, draws: Draws) -> pd.DataFrame:
    """Return a column per coefficient, then sigma, then the components; or as those are listed."""
    names, count = model.parameter_names, len(model.coefficient_names)
    values = np.column_stack([draws.coefficients[:, :count], draws.parameters])
    frame = pd.DataFrame(values, columns=[*model.coefficient_names, *names])
    return frame[
        listed_names(model) if leads(model) else [*model.coding.names, names[-1], *names[:-1]]
    ]


class Predicting(ABC):
    @abstractmethod
    def _predictor(self, level: float) -> RowMap: ...

    def predict(
        self,
        new: "Data | None" = None,
        *,
        interval: Interval = "prediction",
        level: float = 0.95,
        weights: PerRow = None,
        groups: bool = True,
        keep: str | Sequence[str] = (),
    ) -> pd.DataFrame:
        """Predict new rows.

        Args:
            new: rows with the model's predictors, in any form that `fit` takes.
            interval: "prediction" for a new observation, or "confidence" for the fitted value.
            level: the probability that the interval holds.
            weights: the precision of each new observation.
            groups: False predicts for the population, with the effects of pooled groups at zero.
            keep: columns of `new` to carry into the result.

        Returns:
            `mean`, `sd`, `lower` and `upper` for each row. Rows with missing inputs, and rows that
            collinear columns leave undetermined, get NaN.
        """
        rows = self._predictor(level)
        if not groups:
            rows.for_population()
        runs, index = with_index(rows.beside_inputs(new, is_noisy(interval), weights, keep), new)
        values = np.concatenate([own for own, _ in runs], axis=1)
        found = pd.DataFrame(values.T, index, COLUMNS, copy=False)
        return with_kept([kept for _, kept in runs], found)


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Predicting):
    _model: Model

    def __repr__(self) -> str:
        public = ", ".join(name for name in dir(self) if not name.startswith("_"))
        return f"<{type(self).__name__}: {public}>"

    def _series(
        self, name: str, coefficients: Floats, parameters: Floats | float = np.nan
    ) -> "pd.Series[float]":
        values = listed(self._model, coefficients, parameters)
        return pd.Series(values, index_of(self._model), name=name, copy=False)

    def _square(self, matrix: Floats, sds: "pd.Series[float]") -> pd.DataFrame:
        exists = sds.notna().to_numpy()
        return pd.DataFrame(
            np.where(np.outer(exists, exists), matrix, np.nan), sds.index, sds.index.copy()
        )


class PointEstimate(Estimate):
    """One value of every parameter."""

    @property
    @abstractmethod
    def _parameters(self) -> Floats:
        """The components, and then sigma."""

    @abstractmethod
    def _row_draws(self, count: int, random: np.random.Generator) -> RowMap: ...

    @property
    def _leading(self) -> Floats | float:
        return self._parameters if leads(self._model) else np.nan

    @property
    def hyperparameters(self) -> "pd.Series[float]":
        """Every parameter that is not a coefficient, in the data's units, even if it is fixed."""
        return pd.Series(self._parameters, pd.Index(self._model.parameter_names, name="term"))

    @property
    def components(self) -> "pd.Series[float]":
        """Each parameter that is not a coefficient, as `Fit.components` lists them.

        With group effects, these are their sds and correlations, and `sigma` stands apart.
        """
        model = self._model
        apart = model.known_sigma or model.design.formula.pooled
        return self.hyperparameters.iloc[: -1 if apart else None]

    def loglik_at(self, changes: Mapping[str, float]) -> float:
        """Return `loglik` with some `hyperparameters` at other values, such as {"sigma": 2}."""
        model, values = self._model, self.hyperparameters
        for name, value in changes.items():
            if name not in values.index:
                advice = suggestion(name, values.index)
                raise EstimateError(f"There is no hyperparameter {name!r}. {advice}")
            scale = not name.startswith("cor(") and not (name.startswith("sd(") and value == 0)
            values[name] = checked_setting(name, value) if scale else value
        own = values.to_numpy()
        if model.term:
            return model.term.maximum.loglik_at(np.append(own[: len(model.term.names)], own[-1]))
        return self._linear_loglik(own[-1])

    def _linear_loglik(self, sigma: float) -> float:
        model = self._model
        if not sigma > 0:
            return np.nan
        misfit = model.n * np.log(2 * np.pi * sigma**2) + model.fit.rss[0] / sigma**2
        return float(model.regression.summary.log_weight[0] - misfit) / 2

    def sample(
        self,
        new: "Data | None" = None,
        n: int = 1000,
        seed: Seed = None,
        *,
        interval: Interval = "confidence",
        weights: PerRow = None,
    ) -> pd.DataFrame:
        """Return n joint draws, a column per row: of the fit, or with "prediction" of y."""
        return self._row_draws(n, generator(n, seed)).jointly(new, is_noisy(interval), weights)
