"""Predictions and predictive draws for new rows."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd

from priorfit.data.sources import with_index
from priorfit.errors import EstimateError
from priorfit.inference.wald import tail_levels
from priorfit.numerics import Flags, Floats
from priorfit.results.model import Model
from priorfit.results.new_rows import RowMap
from priorfit.results.runs import Run, least_squares_basis

Interval = Literal["prediction", "confidence"]
COLUMNS = ["mean", "sd", "lower", "upper"]


def is_noisy(interval: Interval) -> bool:
    if interval not in ("prediction", "confidence"):
        raise EstimateError(f"interval must be 'prediction' or 'confidence', not {interval!r}.")
    return interval == "prediction"


def likelihood_predictor(model: Model, level: float) -> RowMap:
    inference = model.inference
    critical = inference.critical(level)[0]

    def work(run: Run) -> list[Floats]:
        centre, loadings = run.combined[:, 0] + run.offset, run.combined[:, 1:]
        rest = inference.scale**2 * (run.noise + run.effect_variance)
        sd = np.sqrt(inference.variances(loadings) + rest)
        return [centre, sd, centre - critical * sd, centre + critical * sd]

    return RowMap(model, least_squares_basis(model), model.fit.aliased[0], work, len(COLUMNS))


def posterior_predictor(model: Model, level: float) -> RowMap:
    solution, levels = model.solution, tail_levels(level)

    def work(run: Run) -> list[Floats]:
        each = solution.distributions(run.combined[None], (run.noise + run.effect_variance)[None])
        mean, lower, upper = (v[0] + run.offset for v in (each.mean(), *each.quantiles(levels)))
        return [mean, each.sd()[0], lower, upper]

    cost = solution.grid[0].size // 4 if model.beliefs.informative else 1
    return RowMap(model, solution.basis[0], solution.undetermined, work, len(COLUMNS), cost)


def predictive_draws(
    model: Model,
    draws: tuple[Floats, Floats],
    left_out: Flags,
    new: Any,
    weights: Any,
    random: np.random.Generator,
) -> pd.DataFrame:
    """Return a row per draw of the coefficients (n, p + 1) and sigma (n,), and a column per row."""
    model.refuse_effects("Joint predictive draws")
    coefficients, sigma = draws

    def work(run: Run) -> Floats:
        return np.vstack([np.sqrt(run.noise), run.combined.T + run.offset])

    found = per_row(
        RowMap(model, coefficients.T, left_out, work, 1 + len(sigma)).of_new(new, True, weights),
        new,
    )
    scale, means = found.to_numpy()[:, 0], found.to_numpy()[:, 1:].T
    return pd.DataFrame(
        means + np.outer(sigma, scale) * random.standard_normal(means.shape), columns=found.index
    )


def per_row(runs: Iterable[Floats], rows: Any, columns: list[str] | None = None) -> pd.DataFrame:
    """Join results, keeping the index of the rows if they have one."""
    found, index = with_index(runs, rows)
    return pd.DataFrame(np.concatenate(found, axis=1).T, index, columns, copy=False)


class Predicting:
    def predict(
        self,
        new: Any = None,
        *,
        interval: Interval = "prediction",
        level: float = 0.95,
        weights: Any = None,
    ) -> pd.DataFrame:
        """Return `mean`, `sd`, `lower` and `upper` for each row of `new`.

        A "prediction" interval is for a new observation, and a "confidence" interval for the
        fitted value. Rows with missing inputs, and rows that collinear columns leave undetermined,
        get NaN. `weights` gives the precision of each new observation.
        """
        runs = self._predictor(level).of_new(new, is_noisy(interval), weights)
        return per_row(runs, new, COLUMNS)

    def _predictor(self, level: float) -> RowMap:
        raise NotImplementedError
