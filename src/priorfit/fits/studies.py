"""The methods of `Fit` that examine it: against its rows, and for what the prior did."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd
from numpy.typing import ArrayLike

from priorfit.data.source import Held, Source
from priorfit.design.design import CLUSTERS
from priorfit.errors import DataError
from priorfit.model.model import Model
from priorfit.report.page import Page
from priorfit.report.style import Axes
from priorfit.results import residuals
from priorfit.results.checks import Checks, check_rows
from priorfit.results.rows import per_row
from priorfit.results.scores import LeaveOneOut, score_rows
from priorfit.scan.inputs import Data, FilePath, PerRow, source_for
from priorfit.studies.convergence import Convergence
from priorfit.studies.curve import Curve, Span
from priorfit.studies.densities import Densities, Forest
from priorfit.studies.inspection import Inspection, keep_rows
from priorfit.studies.plan import Plan
from priorfit.studies.pooling import Shrinkage
from priorfit.studies.report import held_rows, main_study, report_page
from priorfit.studies.risk import Risk
from priorfit.studies.sensitivity import Sensitivity
from priorfit.studies.study import Coefficient, Quantity, points_for


class Studies:
    """`name` is a coefficient: by default the one that its prior moved most, or the first slope.

    `data`, `y`, `weights` and `sigma` are the fitted rows, passed as `update` takes rows. An exact
    Gaussian process holds its own.
    """

    _model: Model

    def _rows(
        self,
        data: "Data | None",
        y: ArrayLike | None = None,
        weights: PerRow = None,
        sigma: PerRow = None,
    ) -> tuple[Model, Source]:
        """Return the fitted rows, passed again."""
        model = self._model
        model.require("studies")
        if data is not None:
            return self._for_rows(), source_for(model.design, data, y, weights, sigma)
        if not (model.holds_its_rows and model.term and model.term.held):
            raise DataError("This fit does not hold its rows. Pass them as data (--data FILE).")
        return model, Held([model.term.held])

    def _for_rows(self) -> Model:
        """Clusters that came as arrays need not be passed again."""
        model = self._model
        model.require("studies")
        if not set(CLUSTERS).intersection(model.design.clusters):
            return model
        design = replace(model.design, clusters=())
        return replace(model, regression=replace(model.regression, design=design))

    def loo(
        self,
        data: "Data | None" = None,
        y: ArrayLike | None = None,
        *,
        weights: PerRow = None,
        sigma: PerRow = None,
    ) -> LeaveOneOut:
        """Return how well each row is predicted by the posterior of the others: `elpd` and `se`."""
        return score_rows(*self._rows(data, y, weights, sigma), data)

    def diagnostics(
        self,
        data: "Data | None" = None,
        y: ArrayLike | None = None,
        *,
        weights: PerRow = None,
        sigma: PerRow = None,
    ) -> pd.DataFrame:
        """Return the MLE's residuals and influence, given the rows as `update` takes them.

        There is one row per input row, NaN if it was dropped, with `fitted`, `residual`,
        `leverage`, `standardised`, `studentised` (by sigma without that row) and `cooks_distance`.
        """
        runs = residuals.influence_runs(*self._rows(data, y, weights, sigma))
        return per_row(runs, data, residuals.COLUMNS)

    def check(
        self,
        data: "Data | None" = None,
        y: ArrayLike | None = None,
        *,
        weights: PerRow = None,
        sigma: PerRow = None,
    ) -> Checks:
        """Test the assumptions, given the rows, and say what to do about each that fails.

        The result has `normality`, `equal_variance`, `independence`, `linearity` and `outliers`.

        >>> from priorfit import mean
        >>> readings = [9.81, 9.79, 98.1, 9.82, 9.80]
        >>> mean(readings).check(readings).outliers.where
        (2,)
        """
        return check_rows(*self._rows(data, y, weights, sigma))

    def inspect(
        self,
        data: "Data | None" = None,
        y: ArrayLike | None = None,
        *,
        weights: PerRow = None,
        sigma: PerRow = None,
    ) -> Inspection:
        """Read the rows once, for the fitted curve, residual plots and predictive checks."""
        model, source = self._rows(data, y, weights, sigma)
        return Inspection(model, keep_rows(model, source))

    def densities(self, name: str | None = None) -> Densities:
        """Return the prior, the likelihood and the posterior of a coefficient or a component."""
        return Densities(Quantity.named(self._model, name))

    def forest(self, names: Sequence[str] | None = None, level: float = 0.95) -> Forest:
        """Return prior, MLE and MAP with intervals, by default for up to 25 slopes."""
        return Forest.of(self._model, names, level)

    def convergence(
        self,
        data: "Data | None" = None,
        y: ArrayLike | None = None,
        *,
        name: str | None = None,
        level: float = 0.95,
        weights: PerRow = None,
        sigma: PerRow = None,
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
        """Return a coefficient or a component under other priors, and where it crosses over."""
        of, points = Quantity.named(self._model, name), points_for(self._model, 31)
        return Sensitivity(of, threshold, level, points, centres, widths)

    def risk(self, name: str | None = None, truths: Sequence[float] | None = None) -> Risk:
        """Return the bias, variance and mean squared error of MLE and MAP, by the true value."""
        return Risk.at_mode(Coefficient.named(self._model, name), truths)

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

    def shrinkage(
        self, factor: str | None = None, term: str | None = None, level: float = 0.95
    ) -> Shrinkage:
        """Return the `effects` of one pooled factor and term, by default the first, as a study."""
        return Shrinkage.of(self._model, factor, term, level)

    def curve(
        self,
        x: str | None = None,
        span: Span | None = None,
        level: float = 0.95,
        data: "Data | None" = None,
    ) -> Curve:
        """Return the fit along one column, over its range or `span`, with the others typical."""
        held = held_rows(self._model) if data is None else None
        return (held or self.inspect(data)).curve(x, level, span)

    def plot(
        self, ax: "Axes | None" = None, x: str | None = None, span: Span | None = None
    ) -> Axes:
        """Draw the main picture.

        That is the `curve` of a Gaussian process, the `shrinkage` of pooled groups, the `densities`
        if one coefficient matters, or else the `forest`. `x` and `span` are the curve's.
        """
        if self._model.design.formula.inputs or x or span:
            return self.curve(x, span).plot(ax)
        return main_study(self._model).plot(ax)

    def report(
        self,
        path: FilePath,
        data: "Data | None" = None,
        y: ArrayLike | None = None,
        *,
        weights: PerRow = None,
        sigma: PerRow = None,
    ) -> None:
        """Write one HTML page that works offline. With the rows, it also checks the fit on them."""
        source = None if data is None else source_for(self._model.design, data, y, weights, sigma)
        self._page(source, {}).save(path)

    def _page(self, source: Source | None, more: Mapping[str, str]) -> Page:
        return report_page(self._for_rows(), source, more)
