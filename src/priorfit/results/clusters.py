"""Clustered errors: scores are added within clusters before they are squared."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from priorfit.data.columns import Labels, combined, concatenated
from priorfit.data.source import Source
from priorfit.design.factors import lookalikes
from priorfit.errors import DataError, EstimateError
from priorfit.estimate.sandwich import Robust
from priorfit.numerics import Floats, Ints
from priorfit.numerics.sparse import scattered
from priorfit.results.runs import Projection, Run
from priorfit.summary.levels import ONE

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
    model, names = projection.model, projection.model.design.clusters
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
    spare, nested = int(model.fit.df[0]), sums.lowest == sums.highest
    if model.levels and model.design.formula.absorbed:
        sizes = {label: len(levels) for label, levels in model.levels.levels.items()}
        inside = [
            each.label
            for each in model.design.formula.absorbed
            if each.label in names
            or nested[:, model.levels.spans[each.label, ONE]].all(axis=1).any()
        ]
        if inside:
            others = sum(size - 1 for label, size in sizes.items() if label not in inside)
            spare = max(spare, model.n - int((~model.fit.aliased).sum()) - others)
    return Robust(
        "cluster", meat * (model.n - 1) / spare, min(counts.values()) - 1, 0 * meat, counts
    )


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
    model, chunk, width = first.model, first.chunk, first.combined.shape[1] - 1
    columns = [chunk.labels[name] for name in model.design.clusters]
    codes, clusters = _combinations(columns)
    size, effects = len(clusters[0].codes), model.levels.dense.shape[0] if model.levels else 0
    unsettled = {each.label for each in model.design.formula.absorbed} - {*model.design.clusters}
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
