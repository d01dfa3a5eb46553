"""Sums for factors with any number of levels, in memory that is linear in the levels.

Z has a column for each level of such a factor and each value that the level multiplies: 1 for a
fixed effect, and also x for a slope per group. Z'Z is sparse, and so is Z' times the cells.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, repeat
from typing import Any

import numpy as np

from priorfit.numerics import Floats, Ints
from priorfit.numerics.double import Double, exact_sum
from priorfit.numerics.sparse import Entries, Sparse, summed
from priorfit.summary.rows import Cell
from priorfit.summary.summary import Summary

ONE: Cell = (-1, 0, ())  # names the value 1
Block = tuple[str, Cell]  # a factor, and the value that its levels multiply


@dataclass(frozen=True, eq=False)
class LevelSums:
    levels: Mapping[str, tuple[str, ...]]  # by factor
    counts: Mapping[str, Ints]  # rows per level
    blocks: tuple[Block, ...]  # the runs of columns of Z, each with one column per level
    shift: Floats  # (d,)
    dense: Double  # (m, d) Z' W [1, x - shift, y - shift]
    cells: tuple[Cell, ...]
    by_cells: Sparse  # (m, cells)
    own: Sparse  # (m, m) Z' W Z
    origins: Mapping[Block, float] = field(default_factory=dict)  # what was taken from some values

    @cached_property
    def spans(self) -> dict[Block, slice]:
        return spans_of(self.blocks, self.levels)

    def positions(self, factor: str, levels: Sequence[str]) -> Ints:
        """Return the place of each of these levels, or -1 for one that was never seen."""
        if levels == self.levels[factor]:
            return np.arange(len(levels))
        place = self._places[factor]
        return np.fromiter(map(place.get, levels, repeat(-1)), np.intp, len(levels))

    @cached_property
    def _places(self) -> dict[str, dict[str, int]]:
        return {f: dict(zip(own, range(len(own)), strict=True)) for f, own in self.levels.items()}

    def aligned(self, summary: Summary) -> "LevelSums":
        """Return these sums with the shift and the cells of a summary of the same rows."""
        shift, dense = summary.shift[0], self.dense
        if (shift != self.shift).any():
            dense = dense + exact_sum(self.shift, -shift)[None] * dense[:, :1]
        by_cells = self.by_cells
        if summary.cells != self.cells:
            column = {cell: i for i, cell in enumerate(summary.cells)}
            places = np.array([column[cell] for cell in self.cells], np.intp)
            shape = (by_cells.shape[0], len(column))
            by_cells = summed([_placed(by_cells, np.arange(shape[0]), places)], shape)
        return replace(self, shift=shift, dense=dense, cells=summary.cells, by_cells=by_cells)

    def about(self, origins: Mapping[Block, float]) -> "LevelSums":
        """Return these sums with other origins taken from the values."""
        sums = replace(self, origins=origins)
        for block in self.blocks:
            if gap := self.origins.get(block, 0.0) - origins.get(block, 0.0):
                every = np.arange(self.dense.shape[0])
                rows, ones = every[self.spans[block]], every[self.spans[block[0], ONE]]
                entries = [
                    (every, every, np.ones(len(every))),
                    (rows, ones, np.full(len(rows), gap)),
                ]
                move, dense = summed(entries, self.own.shape), sums.dense.copy()
                dense[rows] = dense[rows] + dense[ones] * np.array(gap)
                by_cells, own = move @ sums.by_cells, move @ sums.own @ move.T
                sums = replace(sums, dense=dense, by_cells=by_cells, own=own)
        return sums


def spans_of(blocks: Sequence[Block], levels: Mapping[str, Sequence[str]]) -> dict[Block, slice]:
    edges = list(accumulate((len(levels[factor]) for factor, _ in blocks), initial=0))
    return {block: slice(edges[i], edges[i + 1]) for i, block in enumerate(blocks)}


def gather_levels(parts: Sequence[LevelSums], summary: Summary) -> LevelSums:
    """Add up sums of different rows. `summary` is that of all of them."""
    known: dict[str, dict[str, int]] = {}
    places = [
        {factor: _entered(known.setdefault(factor, {}), own) for factor, own in part.levels.items()}
        for part in parts
    ]
    levels = {factor: tuple(own) for factor, own in known.items()}
    counts = {factor: np.zeros(len(own), np.intp) for factor, own in levels.items()}
    blocks = tuple(dict.fromkeys(block for part in parts for block in part.blocks))
    spans = spans_of(blocks, levels)
    size, cells = spans[blocks[-1]].stop, np.arange(len(summary.cells))
    dense = Double.of(np.zeros((size, summary.shift.shape[1])))
    by_cells, own = list[Entries](), list[Entries]()
    origins = parts[0].origins
    aligned = (part.aligned(summary).about(origins) for part in parts)
    for part, place in zip(aligned, places, strict=True):
        at = np.concatenate([spans[block].start + place[block[0]] for block in part.blocks])
        dense[at] = dense[at] + part.dense if own else part.dense
        by_cells.append(_placed(part.by_cells, at, cells))
        own.append(_placed(part.own, at, at))
        for factor, count in part.counts.items():
            counts[factor][place[factor]] += count
    sums = summed(by_cells, (size, len(cells))), summed(own, (size, size))
    return LevelSums(levels, counts, blocks, summary.shift[0], dense, summary.cells, *sums, origins)


def moved_to_levels(
    summary: Summary, sums: LevelSums | None, term: int, factor: str
) -> tuple[Summary, LevelSums]:
    """Take the cells of a factor's main effect out of a summary, and hold them by level."""
    d, chosen = summary.shift.shape[1], np.array([cell[0] == term for cell in summary.cells])
    moved, kept = np.flatnonzero(chosen & (summary.cell_counts[0] > 0)), np.flatnonzero(~chosen)
    gram, columns = summary.gram[0], np.append(np.arange(d), d + kept)
    rest = replace(
        summary,
        cells=tuple(summary.cells[i] for i in kept),
        cell_counts=summary.cell_counts[:, kept],
        gram=gram[np.ix_(columns, columns)][None],
    )
    earlier = sums.aligned(summary) if sums else None
    start, new = earlier.dense.shape[0] if earlier else 0, np.arange(len(moved))
    size, every = start + len(moved), np.arange(len(kept))
    dense = Double.of(np.empty((size, d)))
    dense[start:] = gram[d + moved, :d]
    by_cells = [_placed(gram.high[np.ix_(d + moved, d + kept)], start + new, every)]
    own = [(start + new, start + new, gram.high[d + moved, d + moved])]
    if earlier:
        dense[:start], old = earlier.dense, np.arange(start)
        rows, others, values = _placed(earlier.by_cells[:, moved], old, start + new)
        by_cells.append(_placed(earlier.by_cells[:, kept], old, every))
        own += [_placed(earlier.own, old, old), (rows, others, values), (others, rows, values)]
    return rest, LevelSums(
        {**(sums.levels if sums else {}), factor: tuple(summary.cells[i][2][0] for i in moved)},
        {**(sums.counts if sums else {}), factor: summary.cell_counts[0, moved]},
        (*(sums.blocks if sums else ()), (factor, ONE)),
        summary.shift[0],
        dense,
        rest.cells,
        summed(by_cells, (size, len(kept))),
        summed(own, (size, size)),
    )


def _entered(known: dict[str, int], levels: Sequence[str]) -> Ints:
    """Return the numbers of these levels, giving the next ones to those that are new."""
    if not known:
        known.update(zip(levels, range(len(levels)), strict=True))
        return np.arange(len(levels))
    return np.array([known.setdefault(level, len(known)) for level in levels], np.intp)


def _placed(matrix: Any, rows: Ints, columns: Ints) -> Entries:
    """Return the entries of a matrix, with its rows and columns at these places."""
    if isinstance(matrix, np.ndarray):
        row, column = np.nonzero(matrix)
        return rows[row], columns[column], matrix[row, column]
    entries = matrix.tocoo()
    return rows[entries.row], columns[entries.col], entries.data
