"""MLE and MAP as the rows arrive."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from priorfit.data.source import Held, Source
from priorfit.errors import EstimateError, PriorfitError
from priorfit.model.model import Model
from priorfit.model.regression import Regression
from priorfit.model.runs import require_fitted_rows
from priorfit.model.survey import process_of_rows
from priorfit.numerics import Ints
from priorfit.numerics.double import Double
from priorfit.report import style
from priorfit.report.style import MAP, MLE, PRIOR, Axes
from priorfit.scan.passes import cleaned, tally_source
from priorfit.scan.tally import Tally
from priorfit.studies.study import Coefficient, Study

_COLUMNS = ["mle", "mle_lower", "mle_upper", "map", "map_lower", "map_upper", "share"]


@dataclass(frozen=True, eq=False, repr=False)
class Convergence(Study):
    """`table` has `rows`, `mle` and `map` with `_lower` and `_upper`, and the prior's `share`."""

    of: Coefficient
    _table: pd.DataFrame

    @classmethod
    def over(cls, of: Coefficient, source: Source, level: float, points: int) -> "Convergence":
        model = of.model
        if model.robust_likelihood:
            of.require_spread()
        first = max(min(model.regression.moments.width, model.n // 4), 1)
        stops = np.unique(np.append(np.geomspace(first, model.n, points).round(), model.n)).astype(
            int
        )
        rows = []
        for count, part in _prefixes(model, source, stops):
            found = [np.nan] * len(_COLUMNS)
            with suppress(PriorfitError):  # too few rows for a model with a term
                found = _estimates(part(), of.name, level)
            rows.append([count, *found])
        return cls(of, pd.DataFrame(rows, columns=["rows", *_COLUMNS]))

    @property
    def table(self) -> pd.DataFrame:
        return self._table.copy()

    def plot(self, ax: "Axes | None" = None) -> Axes:
        table, ax = self._table, style.axes(ax, "rows so far", self.of.label)
        for key, label, look in (("mle", "MLE", MLE), ("map", self.of.estimate_name, MAP)):
            style.band(ax, table["rows"], table[f"{key}_lower"], table[f"{key}_upper"], look)
            ax.plot(table["rows"], table[key], label=label, marker=".", markersize=4, **look)
        # The first few rows give wild estimates, which would flatten all the rest.
        known = table.dropna(subset="map_lower")
        later = known[len(known) // 3 :][_COLUMNS[:-1]].to_numpy()
        ends = [np.nanmin(later), np.nanmax(later)]
        if self.of.prior:
            centre = self.of.prior.quantile(np.array([0.5]))[0]
            ax.axhline(centre, label="prior's centre", **PRIOR)
            ends += [centre] * bool(abs(centre - ends[0]) < 4 * np.ptp(ends))
        if margin := 0.15 * np.ptp(ends):
            ax.set_ylim(min(ends) - margin, max(ends) + margin)
        style.log_scale(ax)
        return style.legend(ax)

    def plot_share(self, ax: "Axes | None" = None) -> Axes:
        ax = style.axes(ax, "rows so far", "the prior's share (%)")
        ax.plot(self._table["rows"], 100 * self._table["share"], marker=".", **PRIOR)
        ax.set_ylim(0, 102)
        style.log_scale(ax)
        return ax

    def sentences(self) -> str:
        if self.of.model.robust:
            return f"{self._course()} The robust errors are those of all the rows, scaled to fewer."
        return self._course()

    def _course(self) -> str:
        known = self._table.dropna(subset="share")
        if len(known) < 2 or not known["share"].any():
            return "The estimate and its interval, from the first rows to all of them."
        (first, start), (last, end) = known[["rows", "share"]].iloc[[0, -1]].to_numpy()
        return (
            f"The prior's share was {start:.0%} at row {first:,.0f}, and {end:.0%} at {last:,.0f}."
        )


def _prefixes(
    model: Model, source: Source, stops: Ints
) -> Iterator[tuple[int, Callable[[], Model]]]:
    """Yield the first rows at each stop, by their number and by what makes their model."""
    regression, design = model.regression, model.design
    # Starting from the final cells gives every part the coefficients of the whole.
    nothing = Double.of(np.zeros(regression.summary.gram.shape))
    empty = replace(
        regression.summary, count=np.zeros(1, np.intp), log_weight=np.zeros(1), gram=nothing
    )
    total, count, held = Tally(empty, regression.account), 0, []
    for chunk, _ in source.map(design.requests(regression.account.kinds), partial(cleaned, design)):
        inside = stops[(count < stops) & (stops < count + len(chunk))] - count
        for start, stop in pairwise([0, *inside, len(chunk)] if len(chunk) else ()):
            rows = chunk.run(start, stop)
            total = total.merge(tally_source(design, Held([rows]), regression.tally))
            count += stop - start
            if design.formula.inputs:
                held.append(rows)
            if count in stops and held:
                yield count, partial(process_of_rows, model, held)
            elif count in stops:
                yield count, partial(_part, model, Regression(design, total))
    require_fitted_rows(regression, count, Regression(design, total).fit.rss[0] if count else 0.0)


def _part(model: Model, first: Regression) -> Model:
    """Robust errors need a pass of their own, so those of all the rows are scaled to these."""
    robust, spare = model.robust, int(first.fit.df[0])
    if robust:
        robust = robust.for_rows(first.n / model.n, spare)
        if min(spare, robust.df) < 1 or first.coding.names != model.coding.names:
            raise EstimateError("These rows are too few for robust errors.")
    return Model.of(first, model.given, model.sigma, robust)


def _estimates(model: Model, name: str, level: float) -> list[float]:
    """A coefficient that is tied to a column which these rows lack has another meaning, or none."""
    found = [np.nan] * len(_COLUMNS)
    if name not in model.coding.names:
        return found
    of = Coefficient(model, model.coding.names.index(name))
    tied = model.fit.directions[0, of.j] != 0
    if not (tied & model.fit.aliased[0]).any():
        found[:3] = of.mle, *(end[0, of.j] for end in model.wald.interval(level))
    with suppress(PriorfitError):  # too few rows for a posterior
        if not (tied & model.posterior.undetermined).any():
            found[3:] = of.estimate, *of.interval(level), of.share
    return found
