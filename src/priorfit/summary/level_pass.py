"""The pass over rows that also belong to levels of large factors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from priorfit.numerics import Floats, Ints
from priorfit.numerics.cholesky import LOOSE_CONDITION, inverse_root
from priorfit.numerics.double import Double, exact_sum, slices
from priorfit.numerics.parallel import in_threads
from priorfit.numerics.sparse import Entries, scattered, summed
from priorfit.summary.levels import ONE, Block, LevelSums, spans_of
from priorfit.summary.products import prepared
from priorfit.summary.rows import Cell, Rows
from priorfit.summary.summarise import summarise
from priorfit.summary.summary import Summary

_EXACT_ROWS = 65_536


@dataclass(frozen=True, slots=True, eq=False)
class Grouping:
    """The level of each row in one factor, and the values that the levels multiply."""

    label: str
    codes: Ints
    levels: tuple[str, ...]  # each occurs
    values: dict[Cell, Floats | None]  # None stands for 1


def summarise_levels(
    rows: Rows, groupings: Sequence[Grouping], absorbed: bool
) -> tuple[Summary, LevelSums]:
    """Summarise one group of rows. Factors that will be `absorbed` need more digits."""
    summary = summarise(rows)
    sums = _level_sums(rows, groupings, summary)
    if absorbed and any(_is_poor(summary, sums.dense.high[span]) for span in sums.spans.values()):
        summary = summarise(rows, precisely=True)
        sums = replace(sums, dense=_exact_sums(rows, groupings, summary.shift))
    return summary, sums


def _level_sums(rows: Rows, groupings: Sequence[Grouping], summary: Summary) -> LevelSums:
    slab = prepared(rows, summary.shift)
    dense, root = slab.dense[0][0], None if rows.weights is None else np.sqrt(rows.weights[0])
    levels = {g.label: g.levels for g in groupings}
    origins = {(g.label, v): origin for g in groupings for v, origin in _far_origins(g).items()}
    columns: dict[Block, tuple[Grouping, Floats | None]] = {}
    for g in groupings:
        for value, column in g.values.items():
            if column is not None and (g.label, value) in origins:
                column = column - origins[g.label, value]
            columns[g.label, value] = g, _product(column, root)
    spans = spans_of(list(columns), levels)

    def products(block: Block) -> tuple[Floats, list[Entries], list[Entries]]:
        (g, values), start, first = columns[block], spans[block].start, 0
        size, by_cells, own = len(g.levels), [], []
        for coded in slab.coded:
            both = _product(values, None if coded.values is None else coded.values[0])
            a, b, total = _pairs(g.codes, size, coded.codes[0], len(coded.cells), both)
            by_cells.append((a + start, b + first, total))
            first += len(coded.cells)
        for other, (h, others) in list(columns.items())[: list(columns).index(block) + 1]:
            a, b, total = _pairs(g.codes, size, h.codes, len(h.levels), _product(values, others))
            a, b = a + start, b + spans[other].start
            own += [(b, a, total), (a, b, total)][other == block :]
        scaled = dense if values is None else dense * values[:, None]
        return scattered(g.codes, size, scaled), by_cells, own

    sums, by_cells, own = zip(
        *(in_threads if dense.size > 1e6 else map)(products, columns), strict=True
    )
    counts = {g.label: np.bincount(g.codes, minlength=len(g.levels)) for g in groupings}
    total_sums = Double.of(np.concatenate(sums))
    m, cells = total_sums.shape[0], summary.cells
    sparse = summed([*chain(*by_cells)], (m, len(cells))), summed([*chain(*own)], (m, m))
    shift = summary.shift[0]
    return LevelSums(levels, counts, tuple(columns), shift, total_sums, cells, *sparse, origins)


def _far_origins(grouping: Grouping) -> dict[Cell, float]:
    """Return a typical value of each slope, such as a date, whose squares would lose digits."""
    found = {}
    for value, column in grouping.values.items():
        if column is not None and value[0] < 0 and ONE in grouping.values:
            some = column[:: len(column) // 256 + 1]
            if abs(some[0]) > 30 * np.ptp(some):
                found[value] = float(some[len(some) // 2])
    return found


def _product(a: Floats | None, b: Floats | None) -> Floats | None:
    return b if a is None else a if b is None else a * b


def _pairs(a: Ints, a_size: int, b: Ints, b_size: int, values: Floats | None) -> Entries:
    """Return the sums of the values for each pair of codes, or the values as they are."""
    if a is b:
        return np.arange(a_size), np.arange(a_size), np.bincount(a, values, a_size).astype(float)
    if a_size * b_size > 4 * len(a):
        return a, b, np.ones(len(a)) if values is None else values
    table = np.bincount(a * b_size + b, values)
    filled = np.flatnonzero(table)
    return filled // b_size, filled % b_size, table[filled].astype(float)


def _is_poor(summary: Summary, sums: Floats) -> bool:
    """Say whether taking out the levels' means cancels more digits than float64 can spare."""
    d = sums.shape[1]
    gram = summary.gram.high[0, 1:d, 1:d]
    root, _ = inverse_root(gram - (sums[:, 1:] / sums[:, :1]).T @ sums[:, 1:])
    return not np.all(np.einsum("ij,ij->i", root, root) * np.diag(gram) <= LOOSE_CONDITION)


def _exact_sums(rows: Rows, groupings: Sequence[Grouping], shift: Floats) -> Double:
    """Return Z' W A to about 32 digits, from slices whose sums have no rounding error."""
    total = Double.of(np.zeros((sum(len(g.levels) for g in groupings), shift.shape[1])))
    step = max(_EXACT_ROWS, total.shape[0])
    for start in range(0, rows.shape[1], step):
        run = slice(start, start + step)
        slab = rows[:, run]
        (widened,) = prepared(replace(slab, weights=None), np.zeros(shift.shape)).dense
        values = exact_sum(widened[0], -shift)
        if slab.weights is not None:  # the summary's weight is the square of this rounded root
            root = np.sqrt(slab.weights[0])[:, None]
            values = values * root * root
        parts, rests = slices(values.high, values.shape[0], axis=0)
        for part in (rests[2] + values.low, *reversed(parts)):
            each = [scattered(g.codes[run], len(g.levels), part) for g in groupings]
            total = total + np.concatenate(each)
    return total
