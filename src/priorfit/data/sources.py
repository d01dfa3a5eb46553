"""From whatever was passed as `data` to a Source, which may be read here or on Dask workers."""

import io
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pandas as pd
import pyarrow as pa

from priorfit.data.columns import Chunk, Origin, Piece, Raw, Request
from priorfit.data.files import FileSource, expand, file_sources
from priorfit.data.frames import Frame, is_frame, pandas_roles, row_index
from priorfit.data.names import locate
from priorfit.data.options import File
from priorfit.data.readings import are_words, is_text, spread
from priorfit.data.source import Source
from priorfit.errors import DataError
from priorfit.numerics.parallel import fold, one_thread

if TYPE_CHECKING:
    from dask.delayed import Delayed

_ACCEPTED = "Pass a data frame, a dict of columns, a path, or a list or iterator of those."
T = TypeVar("T")
# Collects the index of each Dask partition that is fetched.
_fetched: ContextVar[list[pd.Index] | None] = ContextVar("fetched", default=None)


def is_path(data: object) -> bool:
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
        return Several([data])
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype"):
        return ArrowStream(data)
    if not isinstance(data, Iterable) or isinstance(data, io.IOBase) or hasattr(data, "dtype"):
        raise DataError(f"Cannot read rows from a {type(data).__name__}. {_ACCEPTED}")
    return Several(data)


def with_index(results: Iterable[T], rows: object) -> tuple[list[T], pd.Index | None]:
    """Run a lazy pass over `rows`, and return its results and the rows' index, if they have one.

    Dask's index must come from that pass: after a shuffle, another may find another order.
    """
    indexes: list[pd.Index] = []
    token = _fetched.set(indexes)
    try:
        found = list(results)
    finally:
        _fetched.reset(token)
    return found, indexes[0].append(indexes[1:]) if indexes else row_index(rows)


def _is_record(item: object) -> bool:
    return isinstance(item, dict) and all(map(pd.api.types.is_scalar, item.values()))


class Several(Source):
    """Files or frames, one after another."""

    def __init__(self, items: Iterable[object]) -> None:
        self.items = items
        self.listed = isinstance(items, Sequence | Set)
        self.parts: Iterable[Source] = list(self._sources()) if self.listed else self._sources()
        first = next(iter(self.parts), None)
        if first is None:
            raise DataError(f"The data is empty. {_ACCEPTED}")
        self.first = first
        if self.listed:
            self.repeatable = all(part.repeatable for part in self.parts)
            self.total = sum(part.size() for part in self.parts)
        else:
            self.repeatable = not isinstance(items, Iterator)
            self.total = 0
            self.parts = chain([first], self.parts)

    def _sources(self) -> Iterator[Source]:
        seen: dict[Hashable, str] = {}
        for are_paths, run in groupby(enumerate(self.items), lambda each: is_path(each[1])):
            if not are_paths:
                yield from (_frame(item, f"part {i} of the data") for i, item in run)
            elif self.listed:
                yield from _distinct_files([item for _, item in run], seen)
            else:  # an iterator may write or fetch each file only when it is asked for
                for _, item in run:
                    yield from _distinct_files([item], seen)

    def names(self, expected: Sequence[str]) -> list[str]:
        return self.first.names(expected)

    def row_labels(self, expected: Sequence[str]) -> list[str]:
        return self.first.row_labels(expected)

    def size(self) -> int:
        return self.total

    def pieces(self, wanted: Sequence[str]) -> Iterator[Piece]:
        for part in self._sources() if self.repeatable and not self.listed else self.parts:
            yield from part.pieces(wanted)


def _frame(item: object, name: str) -> Frame:
    if not is_frame(item):
        raise DataError(f"Cannot read rows from a {type(item).__name__}. {_ACCEPTED}")
    return Frame(item, Origin(name))


def _distinct_files(paths: Iterable[Any], seen: dict[Hashable, str]) -> list[FileSource]:
    """Return the files that the paths name, and refuse any that `seen` has or now gets twice."""
    named = (path if isinstance(path, File) else File(path) for path in paths)
    sources = file_sources([file for each in named for file in expand(each)])
    for source in sources:
        if (identity := source.identity()) in seen:
            other = "" if seen[identity] == source.name else f" (also as {seen[identity]})"
            raise DataError(
                f"{source.name} is named twice{other}, so its rows would count twice. "
                "Name each file once, and use patterns that do not overlap."
            )
        seen[identity] = source.name
    return sources


class ArrowStream(Source):
    """Whatever exports a stream of Arrow batches, such as a DuckDB relation."""

    repeatable = False

    def __init__(self, data: Any) -> None:
        self.data = data

    @cached_property
    def reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_stream(self.data)

    def names(self, expected: Sequence[str]) -> list[str]:
        return list(self.data.columns if self._is_query else self.reader.schema.names)

    def row_labels(self, expected: Sequence[str]) -> list[str]:
        return [] if self._is_query else pandas_roles(self.reader.schema, "the data").row_labels

    @property
    def _is_query(self) -> bool:
        """Opening its stream takes a query's connection, so only `pieces` may, which frees it."""
        return hasattr(self.data, "sql_query")

    def pieces(self, wanted: Sequence[str]) -> Iterator[Piece]:
        try:
            with self.reader as reader:
                batches = chain(reader, [reader.schema.empty_table()])  # there may be no other
                for i, batch in enumerate(batches):
                    if len(batch) or i == 0:
                        yield from Frame(batch, Origin(f"part {i} of the data")).pieces(wanted)
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"Cannot read the data: {error}. Correct its source.") from None


class DaskFrame(Source):
    """Partitions that are summarised where they are. Only the summaries travel."""

    def __init__(self, frame: Any) -> None:
        if not hasattr(frame, "columns"):
            raise DataError(
                f"Cannot read rows from a Dask {type(frame).__name__}. Pass a DataFrame."
            )
        self.frame = frame
        self.samples: dict[tuple[str, ...], dict[str, Raw]] = {}  # by the columns of text

    def names(self, expected: Sequence[str]) -> list[str]:
        return list(map(str, self.frame.columns))

    def pieces(self, wanted: Sequence[str]) -> Iterator[Piece]:
        """Fetch the partitions one by one, for work that gives a result per row."""
        for part in self._parts(wanted, self._samples(wanted)):
            frame = part.compute()
            if (indexes := _fetched.get()) is not None:
                indexes.append(frame.index)
            yield from frame.pieces(wanted)

    def reduce(
        self, requests: Sequence[Request], work: Callable[[Chunk], T], merge: Callable[[T, T], T]
    ) -> T:
        wanted = [name for name, _ in requests]
        parts = self._parts(wanted, self._samples(wanted))
        result, rows = _Reduction(requests, work, merge).on_workers(parts)
        self._check_count(requests, rows)
        return result

    def _parts(self, wanted: Sequence[str], samples: Mapping[str, Raw]) -> list["Delayed"]:
        from dask import delayed  # noqa: PLC0415 (Dask is an extra)

        used = sorted(set(locate(wanted, self.names(wanted), "the data").values())) or [0]
        partitions = self.frame[list(self.frame.columns[used])].to_delayed()
        return [
            delayed(partial(Frame, origin=Origin(f"partition {i}", samples=samples)), pure=False)(
                part
            )
            for i, part in enumerate(partitions)
        ]

    def _samples(self, wanted: Sequence[str]) -> dict[str, Raw]:
        """Return cells of each text column that tell how to read it in every partition."""
        positions = locate(wanted, self.names(wanted), "the data")
        types = self.frame.dtypes.tolist()
        text = tuple(n for n, i in positions.items() if pd.api.types.is_string_dtype(types[i]))
        if text and text not in self.samples:
            parts = self._parts(text, {})
            samples = _sampled(parts[:1], text)
            # Words in the first partition settle it. Anything else may turn out to be a label.
            if len(parts) > 1 and not all(n in samples and are_words(samples[n]) for n in text):
                samples = _sampled(parts, text)
            self.samples[text] = samples
        return self.samples.get(text, {})


def _sampled(parts: Sequence["Delayed"], names: Sequence[str]) -> dict[str, Raw]:
    """Return text of these columns, from each partition in proportion to how much it has."""
    from dask import compute, delayed  # noqa: PLC0415

    found = compute(*(delayed(_text_of)(part, names) for part in parts))
    samples = {}
    for name in names:
        own = [each[name] for each in found if name in each]
        if total := sum(count for count, _ in own):
            cells = [pa.array(cells, pa.string()) for _, cells in own]
            shares = (count / total for count, _ in own)
            samples[name] = pa.concat_arrays(list(map(spread, cells, shares)))
    return samples


def _text_of(part: Frame, names: Sequence[str]) -> dict[str, tuple[int, list[str]]]:
    """Return, by column, the number of cells with text and some of them."""
    text = {name: raw.drop_null() for name, raw in part.columns(names).items() if is_text(raw)}
    return {name: (len(raw), spread(raw).to_pylist()) for name, raw in text.items()}


class RemoteFiles(Source):
    """Files that Dask workers read for themselves, at the same paths as here."""

    def __init__(self, files: Sequence[File]) -> None:
        absolute = [replace(file, path=os.path.abspath(file.path)) for file in files]
        self.files = _distinct_files(absolute, {})

    def names(self, expected: Sequence[str]) -> list[str]:
        return self.files[0].names(expected)

    def row_labels(self, expected: Sequence[str]) -> list[str]:
        return self.files[0].row_labels(expected)

    def pieces(self, wanted: Sequence[str]) -> Iterator[Piece]:
        for file in self.files:
            yield from file.pieces(wanted)

    def reduce(
        self, requests: Sequence[Request], work: Callable[[Chunk], T], merge: Callable[[T, T], T]
    ) -> T:
        for file in self.files:
            file.check_unchanged()
        # A worker's copy of a file may have another date, so these start without one.
        fresh = [FileSource(file.file, file.partitions) for file in self.files]
        result, rows = _Reduction(requests, work, merge).on_workers(fresh)
        self._check_count(requests, rows)
        return result


class _Reduction(Generic[T]):
    """Work on each part, with its rows counted. Dask looks for no tasks inside such an object."""

    def __init__(
        self, requests: Sequence[Request], work: Callable[[Chunk], T], merge: Callable[[T, T], T]
    ) -> None:
        self.requests, self.work, self.merge = requests, work, merge

    def on_workers(self, parts: Sequence["Source | Delayed"]) -> tuple[T, int]:
        from dask import delayed  # noqa: PLC0415

        task = delayed(self._summarise, pure=False)
        return fold(delayed(self._merged, pure=False), map(task, parts)).compute()

    def _summarise(self, part: Source) -> tuple[T, int]:
        with one_thread():  # the worker decides how many tasks run at once
            return part.reduce(self.requests, lambda c: (self.work(c), len(c)), self._merged)

    def _merged(self, first: tuple[T, int], second: tuple[T, int]) -> tuple[T, int]:
        return self.merge(first[0], second[0]), first[1] + second[1]
