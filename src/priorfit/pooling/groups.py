"""Each group's own estimate beside its pooled one, as a table and as a picture."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from priorfit.design.factors import natural_order
from priorfit.errors import EstimateError, suggestion
from priorfit.inference.wald import tail_levels
from priorfit.numerics.cholesky import inverse_root
from priorfit.numerics.mixture import Mixtures
from priorfit.pooling.model import PooledModel
from priorfit.pooling.queries import Queries, shares
from priorfit.pooling.system import times
from priorfit.report import style
from priorfit.report.style import GUIDE, MAP, MLE, PRIOR, Axes, scatter
from priorfit.studies.study import Study

_MOST_ROWS = 30


def group_table(model: PooledModel, i: int, level: float) -> pd.DataFrame:
    """A group's estimate is its effect plus the fixed coefficient of that name, if there is one."""
    assert model.levels
    factor, own, names = model.factors[i], model.system.own[i], model.coding.names
    size, k = own.shape[:2]
    fixed = np.array(
        [
            model.whitening[names.index(n)] if n in names else 0 * model.whitening[0]
            for n in factor.names
        ]
    )
    start, each = np.tile(fixed[:, 0], size), np.arange(size).repeat(k)
    queries = Queries(
        model.system,
        np.tile(fixed[:, 1:], (size, 1)),
        {i: each},
        {i: np.tile(np.eye(k), (size, 1))},
    )
    states, weights = model.solution.states()
    found, share = [], np.zeros((size, k))
    for state, weight in zip(states(), weights, strict=True):
        found.append(queries.given(state))
        share += weight * shares(state, i)
    means, variances = np.transpose(found, (1, 2, 0))
    pooled = Mixtures(weights, means + start[:, None], np.sqrt(variances))
    # On its own rows, a group's effects are (Z'Z)^-1 Z'e, where e is what the fixed effects leave.
    centre = model.solution.whitened_mean
    residuals = model.system.with_rest(i) @ np.append(-centre, 1.0)
    root, inflation = inverse_root(own)
    alone = np.where(
        inflation[:, None] < 1e12, times(root, times(root.mT, residuals[..., None]))[..., 0], np.nan
    )
    lower, upper = pooled.quantiles(tail_levels(level))
    labels = model.levels.levels[factor.label]
    columns = {
        "factor": factor.label,
        "level": np.array(labels, dtype=object)[each],
        "term": np.tile(np.array(factor.names, dtype=object), size),
        "n": model.levels.counts[factor.label][each],
        "unpooled": (fixed @ np.append(1.0, centre) + alone).ravel(),
        "mle": start + queries.given(model.maximum.state)[0],
        "pooled": pooled.mean()[0],
        "sd": pooled.sd()[0],
        "lower": lower[0],
        "upper": upper[0],
        "share": share.ravel(),
    }
    order = model.levels.positions(factor.label, natural_order(labels))
    return pd.DataFrame(columns).iloc[(order[:, None] * k + np.arange(k)).ravel()]


@dataclass(frozen=True, eq=False, repr=False)
class Shrinkage(Study):
    """`table` holds the rows of `Fit.effects` for one factor and one term."""

    model: PooledModel
    factor: int
    term: str
    level: float

    @classmethod
    def of(
        cls, model: PooledModel, factor: str | None, term: str | None, level: float
    ) -> "Shrinkage":
        labels = [each.label for each in model.factors]
        if factor is not None and factor not in labels:
            raise EstimateError(f"Nothing is pooled by {factor!r}. {suggestion(factor, labels)}")
        i = labels.index(factor or labels[0])
        names = model.factors[i].names
        if term is not None and term not in names:
            raise EstimateError(f"{term!r} does not vary by {labels[i]}. {suggestion(term, names)}")
        return cls(model, i, term or names[0], level)

    @cached_property
    def table(self) -> pd.DataFrame:
        table = group_table(self.model, self.factor, self.level)
        return table[table["term"] == self.term].reset_index(drop=True)

    def plot(self, ax: "Axes | None" = None) -> Axes:
        table, label = self.table.sort_values("pooled"), self.model.factors[self.factor].label
        names = self.model.coding.names
        centre = (
            np.nan_to_num(self.model.solution.map()[0, names.index(self.term)])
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
        table, label = self.table, self.model.factors[self.factor].label
        low, high = (f"{share:.0%}" for share in table["share"].quantile([0, 1]))
        shares = low if low == high else f"{low} to {high}"
        return (
            f"Each {label}'s {self.term} is pulled from its own estimate toward that of all "
            f"{len(table):,} groups. The others carry {shares} of the weight."
        )
