"""Rows, named as a person would find them: by a file's row number, or a frame's index."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import pandas as pd

from priorfit.data.columns import Chunk, Origin, Place


@dataclass(frozen=True, slots=True, eq=False)
class RowName:
    origin: Origin
    number: int
    index: tuple[int, pd.Index] | None

    @classmethod
    def of(cls, chunk: Chunk, position: int) -> "RowName":
        return cls(chunk.place.origin, int(chunk.place.rows[position]), chunk.index)

    @property
    def label(self) -> Hashable:
        if self.index is None:
            return self.number
        first, labels = self.index
        return labels[self.number - first :][:1].tolist()[0]

    def __str__(self) -> str:
        if self.index is None:
            return Place(self.origin, range(self.number, self.number + 1)).describe(0)
        label = repr(self.label) if isinstance(self.label, str) else self.label
        within = "" if self.origin.name == Origin().name else f" of {self.origin.name}"
        return f"the row with index {label}{within}"


def listed_rows(names: Sequence[RowName], count: int) -> str:
    """Name the first of `count` rows."""
    rest = f" and {count - len(names):,} more" if count > len(names) else ""
    return "; ".join(map(str, names)) + rest
