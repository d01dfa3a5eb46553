"""The readings of some unknowns, with the other columns that a fit needs of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from priorfit.data.columns import Chunk, Labels, Origin, Request, stacked
from priorfit.data.frames import Frame
from priorfit.data.names import folded
from priorfit.data.source import Source
from priorfit.design.cleaning import precisions, usable
from priorfit.design.design import WEIGHTS, merged_kinds
from priorfit.design.expressions import finite_values
from priorfit.errors import DataError, EstimateError, listing, suggestion
from priorfit.model.model import Model
from priorfit.numerics import Flags, Floats, Ints
from priorfit.results.rows import kept_columns, kept_requests

NEW_GROUP = "(a new group)"


@dataclass(frozen=True, eq=False)
class Readings:
    rows: Chunk  # one for each unknown, with its other columns
    values: Floats  # the mean of its readings, on the scale of the formula's response
    noise: Floats  # the multiple of sigma^2 that is that mean's variance
    counts: Ints
    squares: Floats  # of its readings about their mean

    def take(self, at: Ints) -> "Readings":
        own = self.values[at], self.noise[at], self.counts[at], self.squares[at]
        return Readings(self.rows.take(at), *own)


@dataclass(frozen=True, eq=False)
class ReadingRows:
    """Rows that each hold one reading. `usable` marks those that `rows` has."""

    model: Model
    rows: Chunk
    usable: Flags
    kept: list[dict[str, Any]]  # the carried columns of each piece
    new_groups: list[str]  # the group columns that nothing gave

    @classmethod
    def of(
        cls,
        model: Model,
        column: str,
        source: Source,
        at: Mapping[str, Any],
        by: str | None,
        keep: Sequence[str],
    ) -> "ReadingRows":
        design, kinds = model.design, model.regression.account.kinds
        others = [each for each in design.requests(kinds, fitting=False) if each[0] != column]
        others += [(name, "numbers") for name in design.noise_columns]
        own = [*design.formula.response.requests(), *([(by, "keys")] if by else [])]
        fixed, new_groups = _settings(model, others, at, source.names([name for name, _ in own]))
        own += [each for each in others if each[0] not in fixed]
        carried = kept_requests(model.regression, keep)
        chunks = list(source.map([*own, *carried], lambda chunk: chunk))  # type: ignore[list-item]
        settings = Frame({name: [value] for name, value in fixed.items()}, Origin("at"))
        wanted = [each for each in others if each[0] in fixed]
        one = list(settings.map(wanted, lambda chunk: chunk)) if fixed else []
        for chunk in (*chunks, *one):
            merged_kinds(kinds, chunk.kinds)
        whole = [_completed(chunk, {name for name, _ in own}, one) for chunk in chunks]
        flags = [usable(design, chunk)[0] for chunk in whole]
        if not any(each.any() for each in flags):
            raise DataError("There is no usable reading. Give numbers, as in invert([0.61, 0.63]).")
        rows = reduce(stacked, (c.take(f) for c, f in zip(whole, flags, strict=True) if f.any()))
        kept = [kept_columns(chunk, carried) for chunk in chunks]
        return cls(model, rows, np.concatenate(flags), kept, new_groups)

    def of_unknowns(self, which: Ints) -> Readings:
        """Join the replicates. `which` numbers the unknown of each usable row from 0."""
        design, rows = self.model.design, self.rows
        y = finite_values(design.formula.response, rows, design.states).ravel()
        weights = precisions(design, rows)
        weights = np.ones(len(y)) if weights is None else weights
        first = np.unique(which, return_index=True)[1]
        varying = {name for name, _ in design.formula.response.requests()} | {*design.noise_columns}
        numbers = {name: own for name, own in rows.numbers.items() if name not in varying}
        for name, own in (numbers | {k: v.codes for k, v in rows.labels.items()}).items():
            if (own != own[first][which]).any():
                raise DataError(f"Replicates of one unknown differ in {name}. Invert them apart.")
        total = np.bincount(which, weights)
        means = np.bincount(which, weights * y) / total
        squares = np.bincount(which, weights * (y - means[which]) ** 2).astype(float)
        unknowns = replace(rows, numbers=numbers).take(first)
        return Readings(unknowns, means, 1 / total, np.bincount(which), squares)


def _settings(
    model: Model, needed: list[Request], at: Mapping[str, Any], present: list[str]
) -> tuple[dict[str, Any], list[str]]:
    """Return the value of each column that the rows need not have, and the groups that are new."""
    names = {folded(name.strip("()")): name for name, _ in needed}
    fixed, present = {}, list(map(folded, present))
    for name, value in at.items():
        if folded(str(name)) not in names:
            advice = suggestion(str(name), names.values()) if names else "Leave at out."
            raise EstimateError(f"at gives {name!r}, which the reading does not need. {advice}")
        values = list(value) if pd.api.types.is_list_like(value) else [value]
        if len(values) != 1 or pd.isna(values[0]):
            raise EstimateError(f"at needs one value for {name}.")
        fixed[names[folded(str(name))]] = values[0]
    lacking = [name for name in names.values() if name not in fixed and folded(name) not in present]
    population = dict(model.design.population.requests(model.regression.account.kinds))
    new_groups = [name for name in lacking if name not in population]
    if lacking := [name.strip("()") for name in lacking if name not in (*new_groups, WEIGHTS)]:
        raise EstimateError(
            f"A reading also depends on {listing(lacking)}. Give what it was taken at, as in "
            f"at={{{lacking[0]!r}: VALUE}} (--at)."
        )
    defaults = {WEIGHTS: 1.0} if WEIGHTS in names.values() else {}
    return defaults | dict.fromkeys(new_groups, NEW_GROUP) | fixed, new_groups


def _completed(chunk: Chunk, names: set[str], settings: list[Chunk]) -> Chunk:
    """Return just these columns, and those of a row of settings in every row."""
    numbers = {name: own.astype(float) for name, own in chunk.numbers.items() if name in names}
    labels, first = dict(chunk.labels), np.zeros(len(chunk), np.intp)
    for one in settings:
        numbers |= {name: own[first].astype(float) for name, own in one.numbers.items()}
        labels |= {name: Labels(own.codes[first], own.levels) for name, own in one.labels.items()}
    return replace(chunk, numbers=numbers, labels=labels)
