"""Each group's own estimate beside its pooled one, as a picture."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from priorfit.errors import EstimateError, suggestion
from priorfit.model.groups import Groups
from priorfit.model.model import Model
from priorfit.report import style
from priorfit.report.style import GUIDE, MAP, MLE, PRIOR, Axes, scatter
from priorfit.results.effects import pooled_table
from priorfit.studies.study import Coefficient, Study

_MOST_ROWS = 30


@dataclass(frozen=True, eq=False, repr=False)
class Shrinkage(Study):
    """`table` holds the rows of `Fit.effects` for one factor and one term."""

    model: Model
    groups: Groups
    factor: int
    term: str
    level: float

    @classmethod
    def of(cls, model: Model, factor: str | None, term: str | None, level: float) -> "Shrinkage":
        if not isinstance(groups := model.term, Groups):
            raise EstimateError("Nothing is pooled in this fit. Add a term such as (1 | g).")
        labels = [each.label for each in groups.factors]
        if factor is not None and factor not in labels:
            raise EstimateError(f"Nothing is pooled by {factor!r}. {suggestion(factor, labels)}")
        i = labels.index(factor or labels[0])
        names = groups.factors[i].names
        if term is not None and term not in names:
            raise EstimateError(f"{term!r} does not vary by {labels[i]}. {suggestion(term, names)}")
        return cls(model, groups, i, term or names[0], level)

    @cached_property
    def table(self) -> pd.DataFrame:
        table = pooled_table(self.model, self.groups, self.factor, self.level)
        return table[table["term"] == self.term].reset_index(drop=True)

    def plot(self, ax: "Axes | None" = None) -> Axes:
        table, label = self.table.sort_values("pooled"), self.groups.factors[self.factor].label
        names = self.model.coding.names
        centre = (
            np.nan_to_num(Coefficient(self.model, names.index(self.term)).estimate)
            if self.term in names
            else 0.0
        )
        if len(table) > _MOST_ROWS:
            ax = style.axes(ax, f"own estimate of {self.term}, by {label}", "pooled estimate")
            known = table.dropna(subset="unpooled")
            scatter(ax, known["unpooled"], known["pooled"])
            ax.axline((centre, centre), slope=1, label="no pooling", **MLE)
            ax.axhline(centre, label="full pooling", **PRIOR)
            return style.legend(ax)
        ax, y = style.axes(ax, self.term, label), np.arange(len(table))
        ax.hlines(y, table["lower"], table["upper"], color=MAP["color"], alpha=0.25, linewidth=6)
        ax.hlines(y, table["unpooled"], table["pooled"], **GUIDE)
        ax.plot(table["unpooled"], y, "s", color=MLE["color"], markersize=4, label="own rows")
        ax.plot(
            table["pooled"], y, "o", color=MAP["color"], markersize=5, label="pooled, with interval"
        )
        ax.axvline(centre, label="all groups", **PRIOR)
        style.label_rows(ax, table["level"], 0.18)
        return style.legend(ax)

    def sentences(self) -> str:
        table, label = self.table, self.groups.factors[self.factor].label
        low, high = (f"{share:.0%}" for share in table["share"].quantile([0, 1]))
        shares = low if low == high else f"{low} to {high}"
        return (
            f"Each {label}'s {self.term} is pulled from its own estimate toward that of all "
            f"{len(table):,} groups. The others carry {shares} of the weight."
        )
