"""The methods of `Fit` that examine it: against its rows, and for what the prior did."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from priorfit.data.source import Source
from priorfit.design.design import CLUSTERS
from priorfit.report.page import Page
from priorfit.report.style import Axes
from priorfit.results import influence
from priorfit.results.checks import Checks, check_rows
from priorfit.results.model import Model
from priorfit.results.prediction import per_row
from priorfit.scan.inputs import source_for
from priorfit.studies.convergence import Convergence
from priorfit.studies.densities import Densities, Forest
from priorfit.studies.inspection import Inspection, keep_rows
from priorfit.studies.plan import Plan
from priorfit.studies.report import main_study, report_page
from priorfit.studies.risk import Risk
from priorfit.studies.sensitivity import Sensitivity
from priorfit.studies.study import Coefficient, points_for


class Examined(ABC):
    """`name` is a coefficient: by default the one that its prior moved most, or the first slope.

    `data`, `y`, `weights` and `sigma` are the fitted rows, passed as `update` takes rows.
    """

    @property
    @abstractmethod
    def _model(self) -> Model: ...

    def _rows(
        self, data: Any, y: Any = None, weights: Any = None, sigma: Any = None
    ) -> tuple[Model, Source]:
        """Return the fitted rows, passed again."""
        return self._for_rows(), source_for(self._model.design, data, y, weights, sigma)

    def _for_rows(self) -> Model:
        """Clusters that came as arrays need not be passed again."""
        model = self._model
        arrays = set(CLUSTERS).intersection(model.design.clusters)
        return model.varied(design=replace(model.design, clusters=())) if arrays else model

    def diagnostics(
        self, data: Any, y: Any = None, *, weights: Any = None, sigma: Any = None
    ) -> pd.DataFrame:
        """Return least squares' residuals and influence, given the rows as `update` takes them.

        There is one row per input row, NaN if it was dropped, with `fitted`, `residual`,
        `leverage`, `standardised`, `studentised` (by sigma without that row) and `cooks_distance`.
        """
        runs = influence.influence_runs(*self._rows(data, y, weights, sigma))
        return per_row(runs, data, influence.COLUMNS)

    def check(self, data: Any, y: Any = None, *, weights: Any = None, sigma: Any = None) -> Checks:
        """Test the residuals for normality, equal variance and independence, given the rows."""
        return check_rows(*self._rows(data, y, weights, sigma))

    def inspect(
        self, data: Any, y: Any = None, *, weights: Any = None, sigma: Any = None
    ) -> Inspection:
        """Read the rows once, for the fitted curve, residual plots and predictive checks."""
        model, source = self._rows(data, y, weights, sigma)
        return Inspection(model, keep_rows(model, source))

    def densities(self, name: str | None = None) -> Densities:
        """Return the prior, the likelihood and the posterior of a coefficient."""
        return Densities(Coefficient.named(self._model, name))

    def forest(self, names: Sequence[str] | None = None, level: float = 0.95) -> Forest:
        """Return prior, MLE and MAP with intervals, by default for up to 25 slopes."""
        return Forest.of(self._model, names, level)

    def convergence(
        self,
        data: Any,
        y: Any = None,
        *,
        name: str | None = None,
        level: float = 0.95,
        weights: Any = None,
        sigma: Any = None,
    ) -> Convergence:
        """Return MLE and MAP after more and more of the rows, from one pass."""
        model, source = self._rows(data, y, weights, sigma)
        return Convergence.over(
            Coefficient.named(model, name), source, level, points_for(model, 40)
        )

    def sensitivity(
        self,
        name: str | None = None,
        *,
        threshold: float = 0.0,
        centres: Sequence[float] | None = None,
        widths: Sequence[float] | None = None,
        level: float = 0.95,
    ) -> Sensitivity:
        """Return the estimate under other priors, and where it crosses the threshold."""
        of, points = Coefficient.named(self._model, name), points_for(self._model, 31)
        return Sensitivity(of, threshold, level, points, centres, widths)

    def risk(self, name: str | None = None, truths: Sequence[float] | None = None) -> Risk:
        """Return the bias, variance and mean squared error of MLE and MAP, by the true value."""
        return Risk(Coefficient.named(self._model, name), truths)

    def plan(
        self,
        name: str | None = None,
        *,
        share: float = 0.1,
        width: float | None = None,
        level: float = 0.95,
    ) -> Plan:
        """Return what the prior is worth in rows, and how many more reach a share or a width."""
        return Plan(
            Coefficient.named(self._model, name), share, width, level, points_for(self._model, 25)
        )

    def plot(self, ax: "Axes | None" = None) -> Axes:
        """Draw the main picture: the densities if one coefficient matters, or else the forest."""
        return main_study(self._model).plot(ax)

    def report(
        self,
        path: str | os.PathLike[str],
        data: Any = None,
        y: Any = None,
        *,
        weights: Any = None,
        sigma: Any = None,
    ) -> None:
        """Write one HTML page that works offline. With the rows, it also checks the fit on them."""
        source = None if data is None else source_for(self._model.design, data, y, weights, sigma)
        self._page(source, {}).save(path)

    def _page(self, source: Source | None, more: Mapping[str, str]) -> Page:
        return report_page(self._for_rows(), source, more)
