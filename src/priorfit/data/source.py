"""What every source of rows offers, and the one loop that reads them all."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import TypeVar

import numpy as np

from priorfit.data.columns import AS_LABELS, Chunk, Kind, Labels, Numbers, Piece, Request
from priorfit.data.conversion import to_labels, to_numbers
from priorfit.data.readings import Reading, decide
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

    def map(self, requests: Sequence[Request], work: Callable[[Chunk], T]) -> Iterator[T]:
        """Yield work(chunk) in row order. Conversion and work run in threads."""
        return in_threads(lambda job: work(_converted(*job)), self._with_readings(requests))

    def reduce(
        self, requests: Sequence[Request], work: Callable[[Chunk], T], merge: Callable[[T, T], T]
    ) -> T:
        return fold(merge, self.map(requests, work))

    def _with_readings(
        self, requests: Sequence[Request]
    ) -> Iterator[tuple[Piece, dict[Request, Reading | None]]]:
        """Pair each piece with readings, each settled on the first values of its file."""
        readings: dict[Request, Reading | None] = {}
        labelled: dict[str, Reading] = {}
        origin, done, report = None, 0, on_progress.get()
        for piece in self.pieces(list(dict.fromkeys(name for name, _ in requests))):
            if piece.place.origin is not origin:
                origin, readings = piece.place.origin, {}
            for name, role in requests:
                if not readings.get((name, role)):
                    # A later file whose labels all happen to be digits still holds labels.
                    earlier = labelled.get(name) if role == "any" else None
                    found = decide(
                        name, piece.columns[name], "labels" if earlier else role, piece.place
                    )
                    if found and found.kind == "label" and role == "any":
                        found = replace(found, codes=labelled.setdefault(name, found).codes)
                    readings[name, role] = found
            yield piece, dict(readings)
            if report and piece.progress:
                report(done := done + piece.progress, self.size())


class Held(Source):
    """Rows that are already converted."""

    def __init__(self, chunks: list[Chunk]) -> None:
        self.chunks = chunks

    def names(self, expected: Sequence[str]) -> list[str]:
        return list(expected)

    def pieces(self, wanted: Sequence[str]) -> Iterator[Piece]:
        raise NotImplementedError("these rows are already converted")

    def map(self, requests: Sequence[Request], work: Callable[[Chunk], T]) -> Iterator[T]:
        return in_threads(work, self.chunks)


def _converted(piece: Piece, readings: dict[Request, Reading | None]) -> Chunk:
    numbers: dict[str, Numbers] = {}
    labels: dict[str, Labels] = {}
    kinds: dict[str, Kind] = {}
    notes, size = list(piece.notes), len(piece.place.rows)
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
            notes += [reading.note] if reading.note else []
    return Chunk(numbers, labels, kinds, piece.place, piece.blank, piece.skipped, tuple(notes))
