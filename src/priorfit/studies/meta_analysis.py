"""The forest plot of a meta-analysis."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from priorfit.design.factors import natural_order
from priorfit.inference.wald import tail_levels
from priorfit.report import style
from priorfit.report.style import GUIDE, MAP, MLE, ROWS, Axes
from priorfit.results.heterogeneity import Heterogeneity
from priorfit.results.mle import LikelihoodEstimate
from priorfit.results.posterior import ModeEstimate
from priorfit.studies.study import Study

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
