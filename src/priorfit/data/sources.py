"""From whatever was passed as `data` to a Source, which may be read here or on Dask workers."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa

from priorfit.data.columns import Chunk, Piece, Request
from priorfit.data.files import FileSource, expand
from priorfit.data.frames import Frame, is_frame
from priorfit.data.names import locate
from priorfit.data.options import File
from priorfit.data.source import Source
from priorfit.errors import DataError
from priorfit.numerics.parallel import fold, one_thread

_ACCEPTED = "Pass a data frame, a dict of columns, a path, or a list or iterator of those."


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike | File)


def open_source(data: Any) -> Source:
    if isinstance(data, Source):
        return data
    if type(data).__module__.startswith("dask"):
        return DaskFrame(data)
    if is_frame(data):
        return Frame(data)
    if isinstance(data, list) and data and all(map(_is_record, data)):
        return Frame({key: [row.get(key) for row in data] for key in dict.fromkeys(chain(*data))})
    if is_path(data):
        data = [data]
    elif hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype"):
        data = iter(pa.RecordBatchReader.from_stream(data))
    if not isinstance(data, Iterable) or isinstance(data, io.IOBase) or hasattr(data, "dtype"):
        raise DataError(f"Cannot read rows from a {type(data).__name__}. {_ACCEPTED}")
    return Several(data)


def _is_record(item: Any) -> bool:
    return isinstance(item, dict) and all(map(pd.api.types.is_scalar, item.values()))


class Several(Source):
    """Files or frames, one after another."""

    def __init__(self, items: Iterable[Any]) -> None:
        self.items = items
        self.listed = isinstance(items, Sequence)
        self.parts: Iterable[Source] = list(self._sources()) if self.listed else self._sources()
        first = next(iter(self.parts), None)
        if first is None:
            raise DataError(f"The data is empty. {_ACCEPTED}")
        self.first = first
        if self.listed:
            self.repeatable = all(part.repeatable for part in self.parts)
            self.total = sum(part.size() for part in self.parts)
        else:
            self.repeatable, self.total = not isinstance(items, Iterator), 0
            self.parts = chain([first], self.parts)

    def _sources(self) -> Iterator[Source]:
        for i, item in enumerate(self.items):
            if is_path(item):
                yield from map(FileSource, expand(item if isinstance(item, File) else File(item)))
            elif is_frame(item):
                yield Frame(item, f"part {i} of the data")
            else:
                raise DataError(f"Cannot read rows from a {type(item).__name__}. {_ACCEPTED}")

    def names(self, expected: Sequence[str]) -> list[str]:
        return self.first.names(expected)

    def size(self) -> int:
        return self.total

    def pieces(self, wanted: Sequence[str]) -> Iterator[Piece]:
        for part in self._sources() if self.repeatable and not self.listed else self.parts:
            yield from part.pieces(wanted)


T = TypeVar("T")


class DaskFrame(Source):
    def __init__(self, frame: Any) -> None:
        if not hasattr(frame, "columns"):
            raise DataError(
                f"Cannot read rows from a Dask {type(frame).__name__}. Pass a DataFrame."
            )
        self.frame = frame

    def names(self, expected: Sequence[str]) -> list[str]:
        return list(map(str, self.frame.columns))

    def pieces(self, wanted: Sequence[str]) -> Iterator[Piece]:
        """Fetch the partitions one by one, for work that gives a result per row."""
        for part in self._parts(wanted):
            yield from part.compute().pieces(wanted)

    def reduce(
        self, requests: Sequence[Request], work: Callable[[Chunk], T], merge: Callable[[T, T], T]
    ) -> T:
        return _reduce_on_workers(
            self._parts([name for name, _ in requests]), requests, work, merge
        )

    def _parts(self, wanted: Sequence[str]) -> list[Any]:
        from dask import delayed  # noqa: PLC0415 (Dask is an extra)

        used = sorted(set(locate(wanted, self.names(wanted), "the data").values())) or [0]
        partitions = self.frame[list(self.frame.columns[used])].to_delayed()
        return [delayed(Frame)(part, f"partition {i}") for i, part in enumerate(partitions)]


class RemoteFiles(Source):
    """Files that the workers read for themselves, at the same paths as here."""

    def __init__(self, files: Sequence[Source]) -> None:
        self.files = files

    def names(self, expected: Sequence[str]) -> list[str]:
        return self.files[0].names(expected)

    def pieces(self, wanted: Sequence[str]) -> Iterator[Piece]:
        for file in self.files:
            yield from file.pieces(wanted)

    def reduce(
        self, requests: Sequence[Request], work: Callable[[Chunk], T], merge: Callable[[T, T], T]
    ) -> T:
        return _reduce_on_workers(self.files, requests, work, merge)


def _reduce_on_workers(
    parts: Sequence[Any],
    requests: Sequence[Request],
    work: Callable[[Chunk], T],
    merge: Callable[[T, T], T],
) -> T:
    from dask import delayed  # noqa: PLC0415

    task = delayed(_Reduction(requests, work, merge), name="summarise", pure=False)
    return fold(delayed(merge), map(task, parts)).compute()


class _Reduction:
    """One task. It is an object so that Dask does not look for more tasks inside it."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __call__(self, part: Source) -> Any:
        with one_thread():  # the worker decides how many tasks run at once
            return part.reduce(*self.arguments)
