"""The second pass over the rows, for robust and clustered standard errors."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from numbers import Integral
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from priorfit.data.columns import Labels, combined, concatenated
from priorfit.data.source import Source
from priorfit.design.factors import lookalikes
from priorfit.errors import DataError, EstimateError, suggestion
from priorfit.inference.sandwich import Lagged, Robust, usual_lags
from priorfit.model.regression import Regression
from priorfit.model.runs import Projection, Run, least_squares_basis
from priorfit.numerics import Floats, Ints
from priorfit.numerics.sparse import scattered
from priorfit.solvers.least_squares import LeastSquares
from priorfit.summary.levels import ONE

_KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "HAC", "cluster")
_SPELLINGS = {kind.lower(): kind for kind in _KINDS} | {"newey-west": "HAC", "clustered": "cluster"}


@dataclass(frozen=True)
class Errors:
    """What was asked for."""

    kind: str
    lags: int | None

    @classmethod
    def of(cls, errors: Any, clustered: bool, lags: Any) -> "Errors":
        default = "cluster" if clustered else "classical" if lags is None else "HAC"
        name = default if errors is None else str(errors)
        if not (kind := _SPELLINGS.get(name.lower().replace("_", "-").replace(" ", "-"))):
            raise EstimateError(f"There are no errors called {name!r}. {suggestion(name, _KINDS)}")
        if clustered != (kind == "cluster"):
            raise EstimateError(
                "For clustered errors, give cluster (cluster='firm', or --cluster firm) and leave "
                "errors out. They allow for unequal variance too."
            )
        if lags is not None and not (
            kind == "HAC" and isinstance(lags, Integral) and int(lags) >= 0
        ):
            raise EstimateError("lags is a whole number, 0 or more, and goes with errors='HAC'.")
        return cls(kind, None if lags is None else int(lags))

    @property
    def robust(self) -> bool:
        return self.kind != "classical"

    def check(self, source: Source) -> None:
        if self.robust and not source.repeatable:
            raise EstimateError(
                "Robust errors need the rows twice, and this source can be read only once. "
                "Pass a file, a frame or a list of frames."
            )


def robust_errors(regression: Regression, source: Source, errors: Errors) -> Robust:
    n, df, p = regression.n, int(regression.fit.df[0]), regression.moments.width
    if df < 1:
        raise EstimateError("Robust errors need more rows than coefficients. Add rows.")
    projection, nothing = (
        Projection(regression, least_squares_basis(regression), None),
        np.zeros((p, p)),
    )
    if errors.kind == "cluster":
        return clustered(projection, source)
    if errors.kind == "HAC":
        lags = usual_lags(n) if errors.lags is None else errors.lags
        if lags >= n:
            raise EstimateError(f"lags must be below the number of rows, {n:,}. Use fewer.")
        projection.step = max(projection.step, 8 * lags)
        meat = projection.reduce(source, partial(_lagged, lags), Lagged.merge).meat
        return Robust("HAC", meat, df, nothing, lags=lags)
    projection.step = max(projection.step, 4 * p)
    power = {"HC2": 1, "HC3": 2}.get(errors.kind, 0)
    meat, blind = projection.reduce(source, partial(_squares, power), add)
    return Robust(errors.kind, meat * (n / df if errors.kind == "HC1" else 1.0), df, blind)


def _lagged(lags: int, run: Run) -> Lagged:
    return Lagged.of(run.scores(), lags)


def _squares(power: int, run: Run) -> Floats:
    """Return the sums of s s' / (1 - leverage)^power, and of u u' where the leverage is 1."""
    scores, unseen = run.scores(), run.combined[:0, 1:]
    if power:
        alone = run.leverage == 1
        scores *= (np.where(alone, np.inf, 1 - run.leverage) ** (-power / 2))[:, None]
        unseen = run.combined[alone, 1:] / np.sqrt(run.noise[alone, None])
    return np.stack([scores.T @ scores, unseen.T @ unseen])


_BATCH_VALUES = 2_000_000


@dataclass(frozen=True, slots=True, eq=False)
class _Sums:
    """Scores summed for each combination of clusters."""

    clusters: list[Labels]  # of each combination
    scores: Floats
    # For each clustering and fixed effect, the lowest and highest hash of its rows' clusters.
    # They are equal when the effect lies within one cluster.
    lowest: Floats
    highest: Floats

    def merge(self, other: "_Sums") -> "_Sums":
        pairs = zip(self.clusters, other.clusters, strict=True)
        codes, clusters = _combinations([concatenated(a, b) for a, b in pairs])
        first, second = np.split(codes, [len(self.scores)])
        scores = np.zeros((len(clusters[0].codes), self.scores.shape[1]))
        scores[first] = self.scores
        scores[second] += other.scores
        ends = np.minimum(self.lowest, other.lowest), np.maximum(self.highest, other.highest)
        return _Sums(clusters, scores, *ends)


def clustered(projection: Projection, source: Source) -> Robust:
    """Two-way errors are those of each clustering, less those of their intersections."""
    regression, names = projection.regression, projection.regression.design.clusters
    sums = projection.reduce_chunks(source, _summed, _Sums.merge)
    parts, counts = [], {}
    for name, labels in zip(names, sums.clusters, strict=True):
        _check(name.strip("()"), labels)
        codes, table = combined([labels])
        parts.append(scattered(codes, len(table), sums.scores))
        counts[name] = len(table)
    meats = [own.T @ own * len(own) / (len(own) - 1) for own in (*parts, sums.scores)]
    meat = meats[0] if len(names) == 1 else meats[0] + meats[1] - meats[2]
    # Effects after a | that lie within clusters cost no degrees of freedom, as in fixest and Stata.
    spare, nested = int(regression.fit.df[0]), sums.lowest == sums.highest
    if regression.levels and regression.design.formula.absorbed:
        sizes = {label: len(levels) for label, levels in regression.levels.levels.items()}
        inside = [
            each.label
            for each in regression.design.formula.absorbed
            if each.label in names
            or nested[:, regression.levels.spans[each.label, ONE]].all(axis=1).any()
        ]
        if inside:
            others = sum(size - 1 for label, size in sizes.items() if label not in inside)
            spare = max(spare, regression.n - int((~regression.fit.aliased).sum()) - others)
    meat, df = meat * (regression.n - 1) / spare, min(counts.values()) - 1
    unseen = _unseen(regression.fit, meat, df) if len(names) == 1 else 0 * meat
    return Robust("cluster", meat + unseen, df, 0 * meat, counts, filled=bool(unseen.any()))


def _unseen(fit: LeastSquares, meat: Floats, df: int) -> Floats:
    """Return the classical variance of what lies within one cluster, such as its own effect.

    The residuals of that cluster add to zero along it, so the meat has nothing there. With a rank
    of df, the meat lacks directions only for want of clusters, and they are left as they are.
    """
    own, variance = np.ix_(~fit.aliased[0], ~fit.aliased[0]), fit.rss[0] / fit.df[0]
    values, vectors = np.linalg.eigh(meat[own])
    empty, found = values < 1e-12 * values.max(initial=variance), np.zeros(meat.shape)
    if 0 < np.sum(~empty) < df:  # with a rank of 0 the clusters say nothing at all
        found[own] = variance * vectors[:, empty] @ vectors[:, empty].T
    return found


def _check(name: str, labels: Labels) -> None:
    if labels.codes.min() == labels.codes.max():
        raise EstimateError(f"Clustered errors need two or more clusters, and {name} has one.")
    if not labels.declared and (pair := lookalikes(labels.levels)):
        raise DataError(
            f"The clusters {pair[0]!r} and {pair[1]!r} of {name!r} differ only in letter case, "
            "spacing or a final period. Spell them alike, or make the column categorical to keep "
            "them apart."
        )


def _summed(runs: Iterator[Run]) -> _Sums:
    first = next(runs)
    regression, chunk, width = first.regression, first.chunk, first.combined.shape[1] - 1
    columns = [chunk.labels[name] for name in regression.design.clusters]
    codes, clusters = _combinations(columns)
    size, effects = (
        len(clusters[0].codes),
        regression.levels.dense.shape[0] if regression.levels else 0,
    )
    unsettled = {each.label for each in regression.design.formula.absorbed} - {
        *regression.design.clusters
    }
    hashes = [_hashes(column.levels) for column in columns] if unsettled else []
    lowest, highest = (np.full((len(columns), effects), end) for end in (np.inf, -np.inf))
    total, batch, start = np.zeros((size, width)), [], 0
    for run in chain([first], runs):
        batch.append(run.scores().T)
        # Each scatter costs time for every cluster, so it waits for enough rows.
        stop = run.rows.stop
        if stop - start > max(size, _BATCH_VALUES // width) or stop == len(chunk):
            total += scattered(codes[start:stop], size, np.concatenate(batch, axis=1).T)
            batch, start = [], stop
        for i, own in enumerate(hashes):
            values = own.take(columns[i].codes[run.rows])
            for factor in unsettled:
                np.minimum.at(lowest[i], run.places[factor], values)
                np.maximum.at(highest[i], run.places[factor], values)
    return _Sums(clusters, total, lowest, highest)


def _hashes(levels: tuple[str, ...]) -> Floats:
    return pd.util.hash_array(np.array(levels, dtype=object), categorize=False).astype(float)


def _combinations(columns: list[Labels]) -> tuple[Ints, list[Labels]]:
    codes, table = combined(columns)
    return codes, [
        Labels(own, c.levels, c.declared) for own, c in zip(table.T, columns, strict=True)
    ]
