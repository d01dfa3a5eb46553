"""`GaussianProcess.mle` and `GaussianProcess.map`."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import ndtri

from priorfit.data.source import Source
from priorfit.errors import EstimateError, suggestion
from priorfit.inference.wald import tail_levels
from priorfit.numerics import Flags, Floats
from priorfit.priors.kernels import checked_setting
from priorfit.processes.evidence import Conditioned
from priorfit.processes.fitting import Fitted
from priorfit.processes.search import Objective, best_from
from priorfit.results.draws import Seed, generator
from priorfit.results.new_rows import RowMap
from priorfit.results.prediction import COLUMNS, Interval, Predicting, is_noisy, per_row
from priorfit.results.runs import Run

MOST_JOINT_ROWS = 5_000
_VAGUEST = 4.0  # a log sd beyond which an interval would span seven orders of magnitude


class ProcessEstimate(Predicting):
    """The process at one estimate of its hyperparameters, which predictions take as exact."""

    def __init__(self, fitted: Fitted, bayes: bool) -> None:
        self._fitted, self._layout = fitted, fitted.spec.layout
        self._objective = Objective(fitted.data, self._layout.cov, bayes)

    @cached_property
    def _found(self) -> tuple[Floats, bool]:
        fitted, objective = self._fitted, self._objective
        if objective.bayes:
            return fitted.modes[0], fitted.converged
        best = best_from(objective, fitted.modes)
        return best.x, best.converged

    @cached_property
    def _conditioned(self) -> Conditioned:
        conditioned = self._objective(self._found[0]).conditioned
        conditioned.forget()
        return conditioned

    @property
    def converged(self) -> bool:
        return self._found[1]

    @property
    def jitter(self) -> float:
        """The variance that was added to each row to make the covariance factorise; mostly 0."""
        return self._conditioned.jitter

    @property
    def hyperparameters(self) -> "pd.Series[float]":
        """In the data's units, with those that are fixed."""
        return pd.Series(self._objective.values(self._found[0]), self._layout.cov.names)

    @property
    def sigma(self) -> float:
        return float(self.hyperparameters.iloc[-1])

    @property
    def coef(self) -> "pd.Series[float]":
        """The hyperparameters, and then the coefficients of the mean."""
        return pd.concat([self.hyperparameters, self._of_mean[0]]).rename_axis("term")

    @cached_property
    def _of_mean(self) -> tuple["pd.Series[float]", Floats]:
        layout, own = self._layout, self._conditioned
        basis, count = layout.basis[:-1], layout.has_mean * (len(layout.basis) - 1)
        absent = np.where(layout.model.fit.aliased[0], np.nan, 0.0)
        mean = pd.Series(basis @ np.append(1.0, own.coef) + absent, layout.model.coding.names)
        return mean[:count], np.linalg.norm(basis[:, 1:] @ own.inverse, axis=1)[:count]

    @cached_property
    def _log_sds(self) -> Floats:
        """Of each hyperparameter; NaN if it is fixed, at a limit, or all but undetermined."""
        objective, x = self._objective, self._found[0]
        curvature, sds = objective.curvature(x), np.full(len(self._layout.cov.names), np.nan)
        inside = (objective.bounds[0] < x) & (x < objective.bounds[1])
        own = np.flatnonzero(inside & (np.diag(curvature) > _VAGUEST**-2))
        values, vectors = np.linalg.eigh(curvature[np.ix_(own, own)])
        sds[objective.free[own]] = np.sqrt(vectors**2 @ (1 / np.maximum(values, 1e-6)))
        return np.where(sds < _VAGUEST, sds, np.nan)

    @property
    def _undetermined(self) -> Flags:
        return np.isnan(self._log_sds) & np.isin(range(len(self._log_sds)), self._objective.free)

    def interval(self, level: float = 0.95) -> pd.DataFrame:
        """Return `lower` and `upper`. A hyperparameter's come from the curvature in its log."""
        z, (mean, sds) = ndtri(tail_levels(level)), self._of_mean
        own = self.hyperparameters.to_numpy()[:, None] * np.exp(np.outer(self._log_sds, z))
        both = np.vstack([own, mean.to_numpy()[:, None] + np.outer(sds, z)])
        return pd.DataFrame(both, self.coef.index, ["lower", "upper"])

    @property
    def loglik(self) -> float:
        """The log marginal likelihood here, with the mean's coefficients at their maximum."""
        return self.loglik_at({}) if self._objective.bayes else -self._conditioned.value

    def loglik_at(self, changes: Mapping[str, float]) -> float:
        """Return `loglik` with some hyperparameters at other values."""
        cov, values = self._layout.cov, self._objective.values(self._found[0])
        for name, value in changes.items():
            if name not in cov.names:
                raise EstimateError(
                    f"There is no hyperparameter {name!r}. {suggestion(name, cov.names)}"
                )
            values[cov.names.index(name)] = cast(float, checked_setting(name, float(value)))
        return -Conditioned(self._fitted.data, cov, values, profiled=True).value

    def _rows(self, work: Any, width: int) -> RowMap:
        layout = self._layout
        left_out, cost = (
            layout.model.fit.aliased[0] & layout.has_mean,
            len(self._fitted.data.y) // 10,
        )
        return RowMap(layout.model, layout.basis, left_out, work, width, cost)

    def _predictor(self, level: float) -> RowMap:
        z, own = ndtri(tail_levels(level)[1]), self._conditioned

        def work(run: Run) -> list[Floats]:
            mean, variance = own.marginals(*self._layout.columns(run))
            mean, sd = (
                mean + run.combined[:, 0] + run.offset,
                np.sqrt(variance + own.values[-1] ** 2 * run.noise),
            )
            return [mean, sd, mean - z * sd, mean + z * sd]

        return self._rows(work, len(COLUMNS))

    def _left_out(self, source: Source) -> Iterator[Floats]:
        """Yield each fitted row's residual and variance when the others predict it."""
        own = self._conditioned

        def work(run: Run) -> list[Floats]:
            mean, variance = own.marginals(*self._layout.columns(run))
            noise = own.values[-1] ** 2 * run.noise
            spare = np.maximum(1 - variance / noise, 1e-6)
            return [(run.response - run.combined[:, 0] - mean) / spare, noise / spare]

        return self._rows(work, 2).of_observed(source)

    def sample(
        self,
        new: Any,
        n: int = 1000,
        seed: Seed = None,
        *,
        interval: Interval = "confidence",
        weights: Any = None,
    ) -> pd.DataFrame:
        """Return n joint draws, a column per row: of the function, or with "prediction" of y."""
        random, layout, d = generator(n, seed), self._layout, len(self._layout.cov.inputs)

        def work(run: Run) -> Floats:
            return np.column_stack(
                [run.combined[:, 0] + run.offset, run.noise, *layout.columns(run)]
            ).T

        rows = per_row(
            self._rows(work, 1 + d + layout.basis.shape[1]).of_new(
                new, is_noisy(interval), weights
            ),
            new,
        )
        if len(rows) > MOST_JOINT_ROWS:
            raise EstimateError(f"Joint draws take up to {MOST_JOINT_ROWS:,} rows. Pass fewer.")
        known = rows.notna().all(axis=1).to_numpy()
        start, noise, X, H = np.split(rows.to_numpy()[known], [1, 2, 2 + d], axis=1)
        mean, cov = self._conditioned.joint(X, H)
        values, vectors = np.linalg.eigh(cov + np.diag(noise[:, 0] * self.sigma**2))
        draws = np.full((n, len(rows)), np.nan)
        spread = random.standard_normal((n, len(values))) * np.sqrt(np.maximum(values, 0))
        draws[:, known] = start[:, 0] + mean + spread @ vectors.T
        return pd.DataFrame(draws, columns=rows.index)
