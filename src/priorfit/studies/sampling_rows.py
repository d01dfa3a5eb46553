"""The rows that pictures need, from one pass: a random sample, and the most extreme."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorfit.data.columns import Chunk, Kind
from priorfit.data.source import Source
from priorfit.design.design import Design
from priorfit.estimate.assumptions import ResidualSums
from priorfit.results.checks import residual_sums
from priorfit.results.influence import COLUMNS, influence
from priorfit.results.model import Model
from priorfit.results.runs import Projection, Run, least_squares_basis

SAMPLE = 20_000
EXTREME = 100  # rows kept at each end of the residuals, and for leverage and Cook's distance


@dataclass(frozen=True, slots=True, eq=False)
class Kept:
    """`found` has the diagnostics, `noise` and `random`. `inputs` has the rows' own columns."""

    found: dict[str, NDArray[Any]]
    inputs: dict[str, NDArray[Any]]
    sums: ResidualSums

    def merge(self, later: "Kept") -> "Kept":
        found, inputs = (
            {key: np.concatenate([a[key], b[key]]) for key in a}
            for a, b in ((self.found, later.found), (self.inputs, later.inputs))
        )
        at = _chosen(found)
        found, inputs = ({key: own[at] for key, own in each.items()} for each in (found, inputs))
        return Kept(found, inputs, self.sums.merge(later.sums))

    def frames(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return pd.DataFrame(self.found), pd.DataFrame(self.inputs, range(len(self.found["noise"])))


def keep_rows(model: Model, source: Source) -> Kept:
    projection = Projection(model, least_squares_basis(model), None)
    projection.step = max(projection.step, 8_000_000 // (40 + projection.width) // 4)
    return projection.reduce(source, _kept, Kept.merge)


def _kept(run: Run) -> Kept:
    model, chunk = run.model, run.chunk
    found: dict[str, NDArray[Any]] = dict(zip(COLUMNS, influence(run), strict=True))
    random = np.random.default_rng(chunk.place.rows[run.rows.start])
    found |= {"noise": run.noise, "random": random.random(len(run.noise)) < SAMPLE / model.n}
    at = _chosen(found)
    inputs = columns_of(model.design, chunk.take(at + run.rows.start), model.account.kinds)
    return Kept({key: own[at] for key, own in found.items()}, inputs, residual_sums(run))


def columns_of(design: Design, chunk: Chunk, kinds: Mapping[str, Kind]) -> dict[str, NDArray[Any]]:
    """Return the columns that a prediction needs, as floats or as text."""
    columns: dict[str, NDArray[Any]] = {}
    for name, _ in design.requests(kinds, fitting=False):
        if name in chunk.numbers:
            columns[name] = chunk.numbers[name].astype(float)
        else:
            levels, codes = chunk.labels[name].levels, chunk.labels[name].codes.tolist()
            columns[name] = np.array([levels[code] for code in codes], dtype=object)
    return columns


def _chosen(found: dict[str, NDArray[Any]]) -> NDArray[np.intp]:
    chosen = found["random"].copy()
    for values in (
        found["standardised"],
        -found["standardised"],
        found["leverage"],
        found["cooks_distance"],
    ):
        chosen[np.argpartition(-values, min(EXTREME, len(values) - 1))[:EXTREME]] = True
    return np.flatnonzero(chosen)
