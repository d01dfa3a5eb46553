"""The fitted values along one column, over the rows."""

from dataclasses import dataclass
from datetime import date
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from priorfit.design.expressions import Column, Factor
from priorfit.design.factors import natural_order
from priorfit.design.formula import term_label
from priorfit.errors import EstimateError, suggestion
from priorfit.model.model import Model
from priorfit.model.process import Process
from priorfit.report import style
from priorfit.report.style import MAP, MLE, Axes, scatter
from priorfit.results.extrapolation import unwarned
from priorfit.results.mle import LikelihoodEstimate
from priorfit.results.posterior import PosteriorEstimate
from priorfit.studies.study import Study, by_interest

_MOST_LEVELS = 20

Span = tuple[float | str | date, float | str | date]  # numbers, or dates


@dataclass(frozen=True, eq=False, repr=False)
class Curve(Study):
    """`table` has `x`, and `mle` and `posterior` with `_lower` and `_upper`.

    `new_lower` and `new_upper` are for a new row. `points` has each row's residual added to the
    curve, which is the row itself if there is no other column.
    """

    model: Model
    column: str | None
    _table: pd.DataFrame
    points: pd.DataFrame
    others: bool

    @classmethod
    @unwarned()
    def along(
        cls,
        model: Model,
        found: pd.DataFrame,
        inputs: pd.DataFrame,
        x: str | None,
        level: float,
        span: Span | None = None,
    ) -> "Curve":
        """`found` has the MLE's residuals of the rows whose columns are `inputs`."""
        views = {"mle": LikelihoodEstimate(model), "posterior": PosteriorEstimate(model)}
        x = _column(model, inputs, x)
        fair = inputs[found["random"]]
        typical = {
            name: own.mode()[0] if _is_labelled(model, own) else own.quantile(0.5, "lower")
            for name, own in fair.items()
        }
        own = inputs[x] if x else pd.Series(np.arange(1.0, len(inputs) + 1))
        if x and _is_labelled(model, own):
            common = own.value_counts().index[:_MOST_LEVELS]
            values = sorted(common) if own.dtype == float else natural_order(common)
            found, own = found[own.isin(common)], own[own.isin(common)]
        else:
            ends = (own.min(), own.max()) if span is None else map(_as_number, span)
            values = np.linspace(*ends, 600 if model.design.formula.inputs else 120).tolist()  # type: ignore[call-overload]

        def rows(at: Any) -> pd.DataFrame:
            return as_given(model, pd.DataFrame(typical | ({x: at} if x else {}), range(len(at))))

        grid = rows(values)
        weights = np.full(len(grid), 1 / found["noise"].median())
        table = pd.DataFrame({"x": values})
        lines = {
            k: view.predict(grid, interval="confidence", level=level) for k, view in views.items()
        }
        lines["new"] = views["posterior"].predict(grid, level=level, weights=weights)
        for key, line in lines.items():
            table[[key, f"{key}_lower", f"{key}_upper"]] = line[["mean", "lower", "upper"]]
        fitted = (
            views["mle"].predict(rows(own.to_numpy()), interval="confidence")["mean"].to_numpy()
        )
        points = pd.DataFrame(
            {"x": own, "y": fitted + found["residual"], "random": found["random"]}
        )
        if x and model.regression.account.kinds.get(x) == "date" and own.dtype == float:
            table["x"], points["x"] = (pd.to_datetime(f["x"], unit="D") for f in (table, points))
        return cls(model, x, table.drop(columns="new"), points, len(typical) > 1)

    @property
    def table(self) -> pd.DataFrame:
        return self._table.copy()

    def plot(self, ax: "Axes | None" = None) -> Axes:
        table, points, response = self._table, self.points, self.model.design.formula.response
        label = f"{response.label}, adjusted" if self.others else response.label
        ax = style.axes(ax, self.column or "row", label)
        if len(table) <= _MOST_LEVELS:
            place = points["x"].map(dict(zip(table["x"], range(len(table)), strict=True)))
            jitter = np.random.default_rng(0).uniform(-0.3, 0.05, len(place))
            scatter(ax, place + jitter, points["y"], points["random"])
            for key, label, look, gap in (
                ("mle", "MLE", MLE, 0.15),
                ("posterior", "posterior", MAP, 0.27),
            ):
                at = np.arange(len(table)) + gap
                ax.vlines(at, table[f"{key}_lower"], table[f"{key}_upper"], color=look["color"])
                ax.plot(at, table[key], "o", color=look["color"], markersize=4, label=label)
            labels = [style.text(level, 14) for level in table["x"]]
            ax.set_xticks(range(len(table)), labels, rotation=90 * (len("".join(labels)) > 45))
            return style.legend(ax)
        scatter(ax, points["x"], points["y"], points["random"])
        style.curves(ax, table)
        return style.legend(ax)

    def sentences(self) -> str:
        held = (
            " The other columns are held at their median or commonest level, and each row is "
            "moved there along the fit."
        )
        return "The fitted value with its interval, over the rows." + (held if self.others else "")


def _as_number(value: Any) -> float:
    if isinstance(value, Real):
        return float(value)
    return float((pd.Timestamp(value) - pd.Timestamp(0)) / pd.Timedelta(days=1))


def as_given(model: Model, inputs: pd.DataFrame) -> pd.DataFrame:
    """Turn days back into dates, and see that there is a column to count the rows by."""
    dates = [
        n
        for n, own in inputs.items()
        if model.regression.account.kinds.get(n) == "date" and own.dtype == float
    ]
    given = inputs.assign(**{name: pd.to_datetime(inputs[name], unit="D") for name in dates})
    return given if len(given.columns) else given.assign(row=0)


def _is_labelled(model: Model, column: "pd.Series[Any]") -> bool:
    inside = (
        node for root in model.design.roots for node in root.walk() if isinstance(node, Factor)
    )
    as_factor = any(node.arguments == (Column(column.name),) for node in inside)
    return (
        column.dtype != float
        or as_factor
        or model.regression.account.kinds.get(column.name) == "boolean"
    )


def _column(model: Model, inputs: pd.DataFrame, x: str | None) -> str | None:
    """With none named, take the first column of the most interesting coefficient."""
    if x is not None:
        if x not in inputs:
            raise EstimateError(f"The model does not use {x!r}. {suggestion(x, inputs.columns)}")
        return x
    if isinstance(model.term, Process):
        return model.term.ranked_columns(model.posterior.mode)[0]
    terms = {term_label(term): term for term in model.design.formula.terms}
    used = (terms.get(model.coding.terms[j], ()) for j in by_interest(model))
    return next((name for term in used for v in term for name, _ in v.requests()), None)
