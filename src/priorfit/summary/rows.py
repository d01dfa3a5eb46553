"""What the pass reads."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from priorfit.numerics import Flags, Floats, Ints

# Names a coded column of the summary: (term, which of the term's values, the factors' levels).
Cell = tuple[int, int, tuple[str, ...]]


@dataclass(frozen=True, slots=True, eq=False)
class Coded:
    """One column per cell: row i holds values[i] (or 1) in column codes[i], and 0 in the rest."""

    codes: Ints  # (g, n)
    values: Floats | None  # (g, n)
    cells: tuple[Cell, ...]
    independent: Flags  # per cell: False where coding by contrasts makes the column redundant


@dataclass(frozen=True, slots=True, eq=False)
class Rows:
    """Design columns for g groups of n rows. A row of weight zero is absent."""

    dense: list[NDArray[Any]]  # each (g, n, k), of any numeric type; side by side they are [x, y]
    coded: list[Coded]
    weights: Floats | None  # (g, n)
    # Without an intercept, a factor's cells stand in for the constant only up to rounding, which
    # undoing a large shift would magnify. Such rows are summed as they are.
    shiftable: bool = True

    @property
    def shape(self) -> tuple[int, int, int]:
        """Return the groups, the rows per group, and the width of [1, x, y]."""
        groups, n, _ = self.dense[0].shape
        return groups, n, 1 + sum(block.shape[2] for block in self.dense)

    def __getitem__(self, index: Any) -> "Rows":
        """Select by the first two axes."""
        return self._selected(lambda array: array[index])

    def take(self, positions: Ints) -> "Rows":
        """Arrange the rows of a single group as the groups that `positions` (g, n) lists."""
        return self._selected(lambda array: array[0].take(positions, axis=0, mode="clip"))

    def _selected(self, select: Callable[[NDArray[Any]], NDArray[Any]]) -> "Rows":
        coded = [
            replace(c, codes=select(c.codes), values=None if c.values is None else select(c.values))
            for c in self.coded
        ]
        weights = None if self.weights is None else select(self.weights)
        return Rows(list(map(select, self.dense)), coded, weights, self.shiftable)
