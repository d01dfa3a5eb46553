"""The raw and the typed form of a run of rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorfit.data.options import File
from priorfit.numerics import Flags, Ints

Kind = Literal["number", "boolean", "date", "label"]
# What a formula needs of a column: whatever it holds, numbers, its distinct values as levels,
# its distinct values as keys, of which there may be any number, or its cells as they are.
Role = Literal["any", "numbers", "labels", "keys", "raw"]
Request = tuple[str, Role]
Raw = Any  # a NumPy array of numbers, or an Arrow array of any type
Numbers = NDArray[Any]  # any real type, widened only when used; NaN is missing

CHUNK_VALUES = 4_000_000
AS_LABELS = ("labels", "keys")


@dataclass(frozen=True, slots=True, eq=False)
class Origin:
    """Where rows come from: what messages call it, and the clues to how its text is spelt."""

    name: str = "the data"
    file: File | None = None
    separator: str | None = None
    decimal_hint: str | None = None  # the decimal mark that the file's other cells point to
    # By column, text from all the parts of a source, so that each part is read in the same way.
    samples: Mapping[str, Raw] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, eq=False)
class Place:
    """The numbers of some rows within their origin."""

    origin: Origin
    rows: range | Ints

    def describe(self, position: int) -> str:
        base = "" if self.origin.file else " (counting from 0)"
        return f"row {self.rows[position]:,} of {self.origin.name}{base}"


@dataclass(frozen=True, slots=True, eq=False)
class Piece:
    """Columns as their source holds them."""

    columns: Mapping[str, Raw]
    place: Place
    blank: Flags | None = None  # rows of a file with nothing in any cell
    skipped: Mapping[str, int] = field(default_factory=dict)  # rows left out, by reason
    notes: tuple[str, ...] = ()
    progress: int = 0  # bytes of the file that this piece used up
    index: pd.Index | None = None  # what pandas calls these rows


@dataclass(frozen=True, slots=True, eq=False)
class Labels:
    """A column of categories: row i has the level levels[codes[i]], or none if the code is -1."""

    codes: Ints
    levels: tuple[str, ...]
    declared: bool = False  # whether the source chose the order of the levels

    def renamed(self, names: list[str | None]) -> "Labels":
        """Give each level a new name. Levels with one name merge, and None becomes missing."""
        distinct: dict[Any, None] = dict.fromkeys(names)
        distinct.pop(None, None)
        if len(levels := tuple(distinct)) == len(names):
            return Labels(self.codes, levels, self.declared)
        code = {name: i for i, name in enumerate(levels)}
        recode = np.array([-1 if name is None else code[name] for name in names] + [-1])
        return Labels(recode[self.codes], levels, self.declared)


def combined(columns: Sequence[Labels]) -> tuple[Ints, Ints]:
    """Return each row's combination of levels, or -1, and the codes of those that occur."""
    first, *others = columns
    codes, present = _compacted(first.codes, len(first.levels))
    table = present[:, None]
    for labels in others:
        size = max(len(labels.levels), 1)
        known = (codes >= 0) & (labels.codes >= 0)
        codes = np.where(known, codes * size + labels.codes, -1)
        if len(table) * size <= 4 * len(codes):
            codes, pairs = _compacted(codes, len(table) * size)
        else:
            codes[known], pairs = pd.factorize(codes[known])
        table = np.column_stack([table[pairs // size], pairs % size])
    return codes, table


def _compacted(codes: Ints, size: int) -> tuple[Ints, Ints]:
    """Number the codes that occur from 0, in order, and return those too. -1 stays -1."""
    occurs = np.zeros(size + 1, dtype=bool)
    occurs[codes] = True
    occurs = occurs[:-1]  # the last place took the missing ones
    renumbered = codes if occurs.all() else np.append(np.cumsum(occurs) - 1, -1)[codes]
    return renumbered, np.flatnonzero(occurs)


def concatenated(first: Labels, second: Labels) -> Labels:
    """Return the rows of both, none of which is missing, with one set of levels."""
    codes, levels = second.codes, first.levels
    if second.levels != levels:
        known = dict(zip(levels, range(len(levels)), strict=True))
        codes = np.array([known.setdefault(level, len(known)) for level in second.levels])[codes]
        levels = tuple(known)
    return Labels(np.concatenate([first.codes, codes]), levels, first.declared)


def joined_labels(columns: Sequence[Labels]) -> Labels:
    """Return the combinations that occur as the levels of one column, written as a:b."""
    codes, table = combined(columns)
    if len(columns) == 1 and len(table) == len(columns[0].levels):
        return columns[0]
    parts = [np.array(c.levels, dtype=object)[own] for c, own in zip(columns, table.T, strict=True)]
    if len(parts) > 1:  # so that ("a:b", "c") and ("a", "b:c") stay apart
        parts = [[repr(v) if ":" in v else v for v in part] for part in parts]
    return Labels(codes, tuple(map(":".join, zip(*parts, strict=True))))


@dataclass(frozen=True, slots=True, eq=False)
class Chunk:
    """Typed columns. A column is in `numbers`, in `labels`, or in both if it is used both ways."""

    numbers: Mapping[str, Numbers]
    labels: Mapping[str, Labels]
    kinds: Mapping[str, Kind]  # of the columns that were not asked for only as labels
    place: Place
    blank: Flags | None = None
    skipped: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    index: tuple[int, pd.Index] | None = None  # what pandas calls the rows from this number on
    raw: Mapping[str, Raw] = field(default_factory=dict)  # only of a whole chunk

    def __len__(self) -> int:
        return len(self.place.rows)

    def take(self, keep: Flags | Ints) -> "Chunk":
        at: Any = np.flatnonzero(keep) if keep.dtype == bool else keep
        rows = self.place.rows
        return self._selected(at, at + rows.start if isinstance(rows, range) else rows[at])

    def run(self, start: int, stop: int) -> "Chunk":
        return self._selected(slice(start, stop), self.place.rows[start:stop])

    def _selected(self, at: Ints | slice, numbered: range | Ints) -> "Chunk":
        def selected(values: Numbers) -> Numbers:
            # take first copies a column of a row-major matrix, which pays if most rows stay.
            if isinstance(at, slice) or 2 * len(at) < len(values):
                return values[at]
            return values.take(at)

        return replace(
            self,
            numbers={name: selected(values) for name, values in self.numbers.items()},
            labels={name: replace(c, codes=c.codes[at]) for name, c in self.labels.items()},
            place=Place(self.place.origin, numbered),
            blank=None,
        )


def stacked(first: Chunk, second: Chunk) -> Chunk:
    """Return the rows of both, all of which are usable, numbered afresh."""
    numbers = {
        n: np.concatenate([v, second.numbers[n]], dtype=float) for n, v in first.numbers.items()
    }
    labels = {name: concatenated(own, second.labels[name]) for name, own in first.labels.items()}
    return Chunk(numbers, labels, first.kinds, Place(Origin(), range(len(first) + len(second))))
