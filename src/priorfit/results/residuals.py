"""The MLE's residuals and their influence, row by row."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from priorfit.data.source import Source
from priorfit.model.model import Model
from priorfit.model.runs import Projection, Run, least_squares_basis
from priorfit.numerics import Floats
from priorfit.results.prediction import given_states, own_state, row_map

COLUMNS = ["fitted", "residual", "leverage", "standardised", "studentised", "cooks_distance"]


def _basis(model: Model) -> Floats:
    return model.term.basis if model.term else least_squares_basis(model.regression)


def projection_of(model: Model) -> Projection:
    """Return the projection whose runs `Residuals` takes."""
    projection = Projection(model.regression, _basis(model), None)
    if model.term:
        projection.step = model.term.rows_per_run
    elif effects := model.regression.effects:  # the checks sum each run by level
        projection.step = max(projection.step, len(effects.weights))
    return projection


@dataclass(frozen=True, eq=False)
class Residuals:
    """The fitted values include any group effects or function, at the MLE's parameters."""

    model: Model
    run: Run
    fitted: Floats  # less the offset
    values: Floats
    leverage: Floats

    @classmethod
    def of(cls, model: Model, run: Run) -> "Residuals":
        if not model.term:
            return cls(model, run, run.combined[:, 0], run.residuals, run.leverage)
        _, means, variances, sigma = given_states(
            model.term, [own_state(model.term.maximum.state)], run
        )
        leverage = variances[:, 0] / (run.noise * sigma**2)
        leverage = np.where(leverage > 1 - 1e-11, 1.0, leverage)
        return cls(model, run, means[:, 0], run.response - means[:, 0], leverage)

    @cached_property
    def sds(self) -> Floats:
        """Of each residual. A row of leverage 1 has none."""
        spare = np.where(self.leverage < 1, 1 - self.leverage, np.nan)
        return np.sqrt(self.run.noise * spare) * (self.model.wald.scale[0] or np.nan)

    def influence(self) -> list[Floats]:
        """Return the COLUMNS. Leaving a row out lowers the RSS by w e^2 / (1 - leverage)."""
        model, leverage, df = self.model, self.leverage, self.model.fit.df[0]
        residual = np.where(leverage < 1, self.values, 0.0)
        standardised = studentised = residual / self.sds
        with np.errstate(divide="ignore", invalid="ignore"):
            if not model.known_sigma:
                left = df - standardised**2  # (df - 1) s^2 without the row, over s^2
                studentised = standardised * np.sqrt(
                    (df - 1) / np.where(left > 1e-13 * df, left, 0.0)
                )
            cook = standardised**2 * leverage / ((1 - leverage) * (model.n - df))
        return [self.fitted + self.run.offset, residual, leverage, standardised, studentised, cook]


def _influence(model: Model, run: Run) -> list[Floats]:
    return Residuals.of(model, run).influence()


def influence_runs(model: Model, source: Source) -> Iterator[Floats]:
    """Yield the COLUMNS (6, rows) for every row of the source, with NaN for the unused."""
    nothing = np.zeros(len(model.coding.names), dtype=bool)
    rows = row_map(model, _basis(model), nothing, partial(_influence, model), len(COLUMNS))
    return rows.of_fitted(source)
