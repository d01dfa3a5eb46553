"""From whatever was passed as `data` to a Source."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import pandas as pd
import pyarrow as pa

from priorfit.data.columns import Piece
from priorfit.data.files import FileSource, expand
from priorfit.data.frames import Frame, is_frame
from priorfit.data.options import File
from priorfit.data.source import Source
from priorfit.errors import DataError

_ACCEPTED = "Pass a data frame, a dict of columns, a path, or a list or iterator of those."


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike | File)


def open_source(data: Any) -> Source:
    if isinstance(data, Source):
        return data
    if type(data).__module__.startswith("dask"):
        from priorfit.data.cluster import DaskFrame  # noqa: PLC0415 (Dask is an extra)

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
