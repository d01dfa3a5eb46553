"""What every source of rows offers, and the one loop that reads them all."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from priorfit.data.columns import AS_LABELS, Chunk, Kind, Labels, Numbers, Piece, Request
from priorfit.data.conversion import to_labels, to_numbers
from priorfit.data.readings import Reading, decide, is_text
from priorfit.errors import DataError
from priorfit.numerics.parallel import fold, in_threads

T = TypeVar("T")

# Told the bytes read so far and the total (0 if unknown) as files are read.
on_progress: ContextVar[Callable[[int, int], None] | None] = ContextVar("progress", default=None)


class Source(ABC):
    repeatable = True  # whether the rows can be read more than once

    @abstractmethod
    def names(self, expected: Sequence[str]) -> list[str]:
        """Return the names of all columns. `expected` helps to find the header of a file."""

    @abstractmethod
    def pieces(self, wanted: Sequence[str]) -> Iterator[Piece]:
        """Yield at least one piece, with the wanted columns under the names they are wanted by."""

    def row_labels(self, expected: Sequence[str]) -> list[str]:
        """Return the columns that only say which rows these are, such as a stored index."""
        return []

    def size(self) -> int:
        """Return the bytes to be read, or 0 if there is no telling."""
        return 0

    def in_long_runs(self) -> "Source":
        """Return these rows in few pieces, for work that brings its own threads."""
        return self

    def for_two_passes(self, requests: Sequence[Request]) -> "Source":
        """Return these rows for repeated work on the same columns."""
        return self

    def held(self, requests: Sequence[Request]) -> "Source":
        return Held(list(self.map(requests, lambda chunk: chunk)))

    def map(
        self, requests: Sequence[Request], work: Callable[[Chunk], T]
    ) -> Generator[T, None, None]:
        """Yield work(chunk) in row order. Conversion and work run in threads."""
        # A traceback keeps generators alive, and with them open files and database cursors.
        with closing(self._with_readings(requests)) as jobs:
            yield from in_threads(lambda job: work(_converted(requests, *job)), jobs)

    def reduce(
        self, requests: Sequence[Request], work: Callable[[Chunk], T], merge: Callable[[T, T], T]
    ) -> T:
        with closing(self.map(requests, work)) as results:
            return fold(merge, results)

    def _with_readings(
        self, requests: Sequence[Request]
    ) -> Generator[tuple[Piece, dict[Request, Reading | None]], None, None]:
        """Pair each piece with readings, each settled on the first values of its file."""
        readings: dict[Request, Reading | None] = {}
        first: dict[Request, Reading] = {}  # of any file
        origin, report = None, on_progress.get()
        done = rows = 0
        for piece in self.pieces(list(dict.fromkeys(name for name, _ in requests))):
            if piece.place.origin is not origin:
                origin, readings = piece.place.origin, {}
            for request in requests:
                if request[1] != "raw" and not readings.get(request):
                    readings[request] = found = _reading(request, piece, first.get(request))
                    if found:
                        first.setdefault(request, found)
            yield piece, dict(readings)
            rows += len(piece.place.rows)
            done += piece.progress
            if report and piece.progress:
                report(done, self.size())
        self._check_count(requests, rows)

    @cached_property
    def _counts(self) -> dict[frozenset[str], int]:
        return {}

    def _check_count(self, requests: Sequence[Request], rows: int) -> None:
        """Refuse a pass that finds other rows than an earlier pass over the same columns."""
        earlier = self._counts.setdefault(frozenset(name for name, _ in requests), rows)
        if rows != earlier:
            raise DataError(
                f"The data changed while it was read: one pass found {earlier:,} rows, and the "
                f"next {rows:,}. Use a copy that stays as it is."
            )


def _reading(request: Request, piece: Piece, earlier: Reading | None) -> Reading | None:
    """Decide how to read a column of a file, keeping the meaning that it had in earlier files."""
    name, role = request
    raw = piece.columns[name]
    if earlier is None or earlier.kind != "label":
        found = decide(name, raw, role, piece.place)
        if found and found.years and earlier and earlier.years:
            return replace(found, years=earlier.years)
        return found
    # A later file whose labels all happen to be digits, or the code NA, still holds labels.
    found = decide(name, raw, "labels" if role == "any" else role, piece.place)
    if found is None:
        return earlier if earlier.keeps_na and is_text(raw) else None
    return replace(found, codes=earlier.codes) if role == "any" else found


class Held(Source):
    """Rows that are already converted."""

    def __init__(self, chunks: list[Chunk]) -> None:
        self.chunks = chunks

    def names(self, expected: Sequence[str]) -> list[str]:
        return list(expected)

    def pieces(self, wanted: Sequence[str]) -> Iterator[Piece]:
        raise NotImplementedError("these rows are already converted")

    def map(
        self, requests: Sequence[Request], work: Callable[[Chunk], T]
    ) -> Generator[T, None, None]:
        yield from in_threads(work, self.chunks)


def _converted(
    requests: Sequence[Request], piece: Piece, readings: dict[Request, Reading | None]
) -> Chunk:
    raw = {name: piece.columns[name] for name, role in requests if role == "raw"}
    numbers: dict[str, Numbers] = {}
    labels: dict[str, Labels] = {}
    kinds: dict[str, Kind] = {}
    notes = list(piece.notes)
    size = len(piece.place.rows)
    for (name, role), reading in readings.items():
        if reading is None:
            if role in AS_LABELS:
                labels[name] = Labels(np.full(size, -1), ())
            else:
                numbers[name] = np.full(size, np.nan)
            continue
        if role in AS_LABELS and name in labels:
            continue
        if role in AS_LABELS or reading.kind == "label":
            labels[name] = to_labels(
                name, piece.columns[name], reading, piece.place, role == "keys"
            )
            if "NA" in labels[name].levels and not labels[name].declared:
                notes.append(f"NA in {name} is kept as a label; --missing NA makes it missing.")
        else:
            numbers[name] = to_numbers(name, piece.columns[name], reading, piece.place)
        if role not in AS_LABELS:
            kinds[name] = reading.kind
            if reading.note:
                notes.append(reading.note)
    index = (int(piece.place.rows[0]), piece.index) if size and piece.index is not None else None
    rest = piece.blank, piece.skipped, tuple(notes), index, raw
    return Chunk(numbers, labels, kinds, piece.place, *rest)
