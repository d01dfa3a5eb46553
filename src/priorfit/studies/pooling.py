"""Pictures of pooled groups: each beside its pooled estimate, and a meta-analysis's forest."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from priorfit.design.factors import natural_order
from priorfit.errors import EstimateError, suggestion
from priorfit.inference.wald import tail_levels
from priorfit.model.groups import Groups
from priorfit.model.model import Model
from priorfit.report import style
from priorfit.report.style import GUIDE, MAP, MLE, PRIOR, ROWS, Axes, scatter
from priorfit.results.effects import pooled_table
from priorfit.results.heterogeneity import Heterogeneity
from priorfit.results.mle import LikelihoodEstimate
from priorfit.results.posterior import ModeEstimate
from priorfit.studies.study import Study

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

    @property
    def _has_one_centre(self) -> bool:
        """Whether the fixed terms expect the same of every group."""
        return bool(np.ptp(self.table["population"]) <= 1e-3 * self.table["sd"].min())

    @property
    def _quantity(self) -> str:
        """An intercept that varies alone is the mean of the group's rows."""
        if self.groups.factors[self.factor].names == ["Intercept"]:
            return f"mean {self.model.design.formula.response.label}"
        return self.term

    def plot(self, ax: "Axes | None" = None) -> Axes:
        table, label = self.table.sort_values("pooled"), self.groups.factors[self.factor].label
        centre, name = table["population"].mean(), self._quantity
        if len(table) > _MOST_ROWS:
            ax = style.axes(ax, f"own estimate of {name}, by {label}", "pooled estimate")
            known = table.dropna(subset="unpooled")
            scatter(ax, known["unpooled"], known["pooled"])
            ax.axline((centre, centre), slope=1, label="no pooling", **MLE)
            if self._has_one_centre:
                ax.axhline(centre, label="full pooling", **PRIOR)
            return style.legend(ax)
        ax, y = style.axes(ax, name, label), np.arange(len(table))
        ax.hlines(y, table["lower"], table["upper"], color=MAP["color"], alpha=0.25, linewidth=6)
        ax.hlines(y, table["unpooled"], table["pooled"], **GUIDE)
        ax.plot(table["unpooled"], y, "s", color=MLE["color"], markersize=4, label="own rows")
        ax.plot(
            table["pooled"], y, "o", color=MAP["color"], markersize=5, label="pooled, with interval"
        )
        if self._has_one_centre:
            ax.axvline(centre, label="all groups", **PRIOR)
        else:
            ax.plot(table["population"], y, "|", color=PRIOR["color"], label="fixed terms alone")
        style.label_rows(ax, table["level"], 0.18)
        return style.legend(ax)

    def sentences(self) -> str:
        table, label = self.table, self.groups.factors[self.factor].label
        low, high = (
            "under 1%" if share < 0.005 else f"{share:.0%}"
            for share in table["share"].quantile([0, 1])
        )
        shares = low if low == high else f"{low} to {high}"
        target = f"what all {len(table):,} groups predict for its rows"
        if self._has_one_centre and len(self.groups.factors) == 1:
            target = f"that of all {len(table):,} groups"
        return (
            f"Each {label}'s {self._quantity} is pulled from its own estimate toward {target}. "
            f"The others carry {shares} of the weight."
        )


_MOST_LABELS = 80


@dataclass(frozen=True, eq=False, repr=False)
class MetaAnalysis(Study):
    """`table` has each study's `value`, its own interval, and its `weight` at the MLE."""

    of: Heterogeneity
    level: float

    @cached_property
    def table(self) -> pd.DataFrame:
        groups, (values, errors) = self.of.groups, self.of.studies
        label, half = groups.factors[0].label, ndtri(tail_levels(self.level)[1]) * errors
        weights = 1 / (errors**2 + groups.maximum.components[0] ** 2)
        columns = {"value": values, "lower": values - half, "upper": values + half}
        index = pd.Index(groups.sums.levels[label], name=label)
        table = pd.DataFrame(columns | {"weight": weights / weights.sum()}, index)
        return table.loc[list(natural_order(groups.sums.levels[label]))]

    def plot(self, ax: "Axes | None" = None) -> Axes:
        table, model = self.table, self.of.model
        ax = style.axes(ax, model.design.formula.response.label, str(table.index.name))
        labels, y = list(table.index), np.arange(len(table), dtype=float)
        if len(table) > _MOST_LABELS:  # too many to name, so they are sorted into one row's room
            table, labels = table.sort_values("value"), [""] * 20
            y = np.linspace(0, len(labels) - 1, len(table))
        ax.hlines(y, table["lower"], table["upper"], color=ROWS, linewidth=0.8)
        sizes = 4 + 50 * table["weight"] / table["weight"].max() * len(labels) / len(table)
        ax.scatter(table["value"], y, sizes, ROWS, marker="s", label="study, sized by weight")
        if table["lower"].min() < 0 < table["upper"].max():
            ax.axvline(0, **GUIDE)
        if not self.of.has_moderators:
            self._diamonds(ax, len(labels))
            labels += ["MLE", "posterior"]
        style.label_rows(ax, labels, 0.18)
        return style.legend(ax)

    def _diamonds(self, ax: Axes, first: int) -> None:
        estimates: list[Any] = [LikelihoodEstimate(self.of.model), ModeEstimate(self.of.model)]
        rows = zip(estimates, self.of.new_study(self.level).values(), (MLE, MAP), strict=True)
        for y, (estimate, new, look) in enumerate(rows, start=first):
            centre, (lower, upper) = estimate.coef.item(), estimate.interval(self.level).iloc[0]
            ax.fill([lower, centre, upper, centre], [y, y - 0.35, y, y + 0.35], color=look["color"])
            label = "a new study" if look is MAP else None
            ax.plot(new, [y, y], "|:", color=look["color"], label=label)

    def sentences(self) -> str:
        return " ".join(self.of.sentences(self.level))
