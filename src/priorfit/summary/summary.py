"""All that a linear model with normal errors needs from its rows, and how two of them add."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from priorfit.numerics import Floats, Ints
from priorfit.numerics.double import Double, exact_sum
from priorfit.summary.rows import Cell


@dataclass(frozen=True, slots=True, eq=False)
class Summary:
    """Weighted cross-products of the columns [1, x - shift, y - shift, cells], for g groups."""

    count: Ints  # (g,)
    log_weight: Floats  # (g,) sum of log(weight), which the likelihood needs
    shift: Floats  # (g, d) rough centre of [1, x, y]; 0 for the constant
    cells: tuple[Cell, ...]
    cell_counts: Ints  # (g, len(cells))
    gram: Double  # (g, q, q) with q = d + len(cells)

    def __getitem__(self, groups: Any) -> "Summary":
        count, log_weight, shift = self.count[groups], self.log_weight[groups], self.shift[groups]
        return Summary(
            count, log_weight, shift, self.cells, self.cell_counts[groups], self.gram[groups]
        )

    def cells_used(self) -> dict[Cell, int]:
        """Return the cells that some row fell into, and the column of each."""
        used = np.flatnonzero(self.cell_counts.sum(axis=0))
        d = self.shift.shape[1]
        return {self.cells[i]: d + i for i in used.tolist()}


def gather(parts: list[tuple[Summary, Ints]], groups: int) -> Summary:
    """Add summaries up. Each comes with the distinct places that its groups take in the result."""
    cells = tuple(dict.fromkeys(cell for part, _ in parts for cell in part.cells))
    column = {cell: i for i, cell in enumerate(cells)}
    d = parts[0][0].shift.shape[1]
    count = np.zeros(groups, np.result_type(*{part.count.dtype for part, _ in parts}))
    log_weight = np.zeros(groups)
    shift = np.zeros((groups, d))
    cell_counts = np.zeros((groups, len(cells)), np.intp)
    gram = Double.of(np.zeros((groups, d + len(cells), d + len(cells))))
    for part, places in parts:
        own = np.array([column[cell] for cell in part.cells], np.intp)
        columns = np.concatenate([np.arange(d), d + own])
        fresh = count[places] == 0
        shift[places[fresh]] = part.shift[fresh]
        for chosen, adding in ((fresh, False), (~fresh, True)):
            if not chosen.any():
                continue
            at = places[chosen]
            whole = slice(None) if groups == 1 else at  # a slice copies nothing
            index = whole if part.cells == cells else np.ix_(at, columns, columns)
            piece = part.gram if chosen.all() else part.gram[chosen]
            if adding:
                piece = translated(piece, exact_sum(part.shift[chosen], -shift[at])) + gram[index]
            gram[index] = piece
        count[places] += part.count
        log_weight[places] += part.log_weight
        cell_counts[np.ix_(places, own)] += part.cell_counts
    return Summary(count, log_weight, shift, cells, cell_counts, gram)


def translated(gram: Double, amounts: Double) -> Double:
    """Return the cross-products after adding amounts[j] times column 0 to each leading column j."""
    d = amounts.shape[1]
    gram = gram.copy()
    gram[:, :d] = gram[:, :d] + amounts[:, :, None] * gram[:, :1]
    gram[:, :, :d] = gram[:, :, :d] + amounts[:, None, :] * gram[:, :, :1]
    return gram


def sheared(gram: Double, amounts: Floats) -> Double:
    """Return the cross-products after adding sum_j amounts[j] * column j to the next column."""
    y = amounts.shape[1]
    gram = gram.copy()
    row = gram[:, y] + (gram[:, :y] * amounts[:, :, None]).sum_rows()
    row[:, y : y + 1] = row[:, y : y + 1] + (row[:, :y] * amounts)[:, :, None].sum_rows()
    gram[:, y], gram[:, :, y] = row, row
    return gram
