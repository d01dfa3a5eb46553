"""Rows that are already in memory: data frames of any library, and dicts of arrays."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from priorfit.data.columns import CHUNK_VALUES, Origin, Piece, Place, Raw, Request
from priorfit.data.names import locate
from priorfit.data.source import Source
from priorfit.errors import DataError
from priorfit.numerics.parallel import thread_count


def is_frame(data: object) -> bool:
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    known = isinstance(data, Mapping | pd.DataFrame | pa.Table | pa.RecordBatch)
    return known or hasattr(data, "collect_schema")  # Polars, eager or lazy


def row_index(rows: object) -> pd.Index | None:
    """Return the index that the rows have in pandas, if they have one."""
    if isinstance(rows, Mapping):
        indexes = [column.index for column in rows.values() if isinstance(column, pd.Series)]
        shared = len(indexes) == len(rows) > 0 and all(map(indexes[0].equals, indexes))
        return indexes[0] if shared else None
    return rows.index if isinstance(rows, pd.DataFrame) else None


def shared_index(named: Mapping[str, object]) -> pd.Index | None:
    """Return the index of the pandas objects among these, and refuse them if theirs differ."""
    indexes = {
        name: values.index
        for name, values in named.items()
        if isinstance(values, pd.Series | pd.DataFrame)
    }
    if not indexes:
        return None
    (first, index), *others = indexes.items()
    for name, other in others:
        if len(other) == len(index):  # other lengths have a plainer message of their own
            check_same_index(first, index, name, other)
    return index


def check_same_index(first: str, index: pd.Index, second: str, other: pd.Index) -> None:
    # To `equals`, nullable integers differ from plain ones.
    if not (index.equals(other) or index.astype(object).equals(other.astype(object))):
        raise DataError(
            f"The indexes of {first} and {second} differ, so their rows may not belong together. "
            "Give them one index and order with .reindex(), or pair them by position with "
            ".to_numpy()."
        )


class Frame(Source):
    """One frame, read without copying its numbers."""

    def __init__(
        self, data: Any, origin: Origin | None = None, index: pd.Index | None = None
    ) -> None:
        self.data = data
        self.origin = origin or Origin()
        self.index = data.index if isinstance(data, pd.DataFrame) else index
        self.long_runs = False
        if isinstance(data, pa.Table | pa.RecordBatch):
            self.keys = data.column_names
        elif isinstance(data, np.ndarray):
            self.keys = list(data.dtype.names or ())
        else:
            self.keys = list(data.collect_schema() if _is_polars(data) else data.keys())

    def names(self, expected: Sequence[str]) -> list[str]:
        return list(map(str, self.keys))

    def row_labels(self, expected: Sequence[str]) -> list[str]:
        if isinstance(self.data, pa.Table | pa.RecordBatch):
            return pandas_roles(self.data.schema, self.origin.name).row_labels
        return []

    def in_long_runs(self) -> Source:
        frame = copy(self)
        frame.long_runs = True
        return frame

    def for_two_passes(self, requests: Sequence[Request]) -> Source:
        return self.held(requests)  # labels are then coded once

    def columns(self, wanted: Sequence[str]) -> dict[str, Raw]:
        return self._read(wanted)[0]

    def _read(self, wanted: Sequence[str]) -> tuple[dict[str, Raw], pd.Index | None]:
        positions = locate(wanted, self.names(wanted), self.origin.name)
        keys = {name: self.keys[i] for name, i in positions.items()}
        read = list(dict.fromkeys(keys.values()))
        data, index = self.data, self.index
        if _is_polars(data) and hasattr(data, "collect"):
            data = data.select(read).collect()
        if isinstance(data, pa.Table | pa.RecordBatch):
            columns = _arrow_columns(data, read, self.origin.name)
        else:
            given = {key: data[key] for key in read}
            columns = {key: raw_column(str(key), values) for key, values in given.items()}
            if index is None:
                index = shared_index({repr(key): values for key, values in given.items()})
        return {name: columns[key] for name, key in keys.items()}, index

    def pieces(self, wanted: Sequence[str]) -> Iterator[Piece]:
        columns, index = self._read(wanted or self.names(wanted)[:1])  # any gives the length
        lengths = {len(column) for column in columns.values()} or {0}
        if len(lengths) > 1:
            by_length = {len(column): name for name, column in columns.items()}
            sizes = ", ".join(f"{name} has {length:,}" for length, name in by_length.items())
            raise DataError(f"The columns differ in length: {sizes}. Give one value per row.")
        for rows in _runs(lengths.pop(), len(columns), self.long_runs):
            at = slice(rows.start, rows.stop)
            run = {name: column[at] for name, column in columns.items()}
            yield Piece(run, Place(self.origin, rows), index=None if index is None else index[at])


def _runs(n: int, width: int, long: bool) -> list[range]:
    """Cut n rows into equal runs of at most about CHUNK_VALUES, shared evenly by threads."""
    threads = thread_count()
    if n * width < (8 * CHUNK_VALUES if long else CHUNK_VALUES // 8):
        return [range(n)]
    longest = max(CHUNK_VALUES // width, 16 * width)
    count = -(-n // (longest * threads)) * threads if n >= 16 * width * threads else 1
    return [range(n * i // count, n * (i + 1) // count) for i in range(count)]


def _arrow_columns(table: pa.Table, names: Sequence[str], source: str) -> dict[str, Raw]:
    """Return columns of an Arrow table, keeping the category order that pandas declared."""
    declared = pandas_roles(table.schema, source).categorical
    columns = {name: _plain(name, table[name]) for name in names}
    for name, column in columns.items():
        if name in declared and pa.types.is_dictionary(column.type):
            ordered = pa.dictionary(column.type.index_type, column.type.value_type, ordered=True)
            columns[name] = column.cast(ordered)
    return columns


class PandasRoles(NamedTuple):
    """What pandas noted about the columns when it wrote a table."""

    row_labels: list[str]
    categorical: list[str]


def pandas_roles(schema: pa.Schema, source: str) -> PandasRoles:
    try:
        noted = schema.pandas_metadata or {}
        # A range of row numbers is described by a dict, and has no column.
        return PandasRoles(
            [name for name in noted.get("index_columns", ()) if isinstance(name, str)],
            [c["name"] for c in noted.get("columns", ()) if c["pandas_type"] == "categorical"],
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        raise DataError(
            f"The pandas metadata of {source} is damaged, so its index and categories are "
            "unknown. Write it again, or drop the metadata with Arrow's replace_schema_metadata()."
        ) from None


def raw_column(name: str, values: Any) -> Raw:
    """Return any sequence of values as a NumPy array of numbers or as an Arrow array."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _plain(name, values)
    if isinstance(values, pd.Series | pd.Index):
        values = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    elif hasattr(values, "to_arrow") and not _is_polars(values):
        # Arrow has no type for Polars' widest integers, so they travel as text.
        wide = str(values.dtype).endswith("Int128")
        return _plain(name, (values.cast(str) if wide else values).to_arrow())
    if isinstance(values, pd.arrays.IntervalArray):
        values = pd.Categorical(values)
    if isinstance(values, pd.Categorical):
        levels = values.categories
        spelt = (
            levels.astype(str) if isinstance(levels, pd.IntervalIndex | pd.PeriodIndex) else levels
        )
        dictionary = pa.array(raw_column(name, spelt))
        codes = pa.array(values.codes, mask=values.codes < 0 if values.isna().any() else None)
        return pa.DictionaryArray.from_arrays(codes, dictionary, ordered=True, safe=False)
    if isinstance(values, pd.arrays.PeriodArray):
        values = values.to_timestamp()
    if isinstance(values, pd.arrays.SparseArray) or _is_array_like(values):
        values = np.asarray(values)
    if isinstance(values, str | bytes) or not hasattr(values, "__iter__") or _is_scalar(values):
        values = [values.item() if isinstance(values, np.ndarray) else values]
    if getattr(values, "ndim", 1) != 1 or isinstance(values, Mapping) or _is_polars(values):
        raise DataError(f"{name!r} is not one column. Give a flat sequence with one value per row.")
    if type(values) is np.ndarray and values.dtype.kind in "fiub":
        return values
    if isinstance(values, np.ndarray) and values.dtype.kind in "Mm":  # Arrow's coarsest unit is 1 s
        values = values.astype(np.promote_types(values.dtype, f"{values.dtype.kind}8[s]"))
    return _plain(name, _arrow(values if hasattr(values, "dtype") else list(values)))


def _arrow(values: Any) -> Raw:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        # Mixed types become text, which is then read as a file's cells are.
        return pa.array([None if pd.isna(v) is True else str(v) for v in values], pa.string())


def _plain(name: str, raw: Raw) -> Raw:
    """Return the same values in one of the few types that readings and conversion know."""
    if isinstance(raw, np.ndarray):
        return raw
    kind = raw.type
    values = kind.value_type if pa.types.is_dictionary(kind) else kind
    if isinstance(values, pa.BaseExtensionType):
        return _from_extension(name, pa.chunked_array([raw]) if isinstance(raw, pa.Array) else raw)
    if pa.types.is_run_end_encoded(kind):
        return _plain(name, pc.run_end_decode(raw))
    if pa.types.is_time(kind):  # the time since midnight
        return raw.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
    if values != pa.string_view():  # few of Arrow's functions accept views
        return raw
    if pa.types.is_dictionary(kind):
        return raw.cast(pa.dictionary(kind.index_type, pa.large_string(), kind.ordered))
    return raw.cast(pa.large_string())


def _from_extension(name: str, raw: pa.ChunkedArray) -> Raw:
    if pa.types.is_dictionary(raw.type):
        whole = raw.combine_chunks()
        codes = whole.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        levels = pd.Index(whole.dictionary.to_pandas())
        return raw_column(name, pd.Categorical.from_codes(codes, levels))
    if raw.type.extension_name.startswith("pandas."):  # intervals and periods
        return raw_column(name, raw.to_pandas())
    stored = pa.chunked_array([chunk.storage for chunk in raw.chunks], raw.type.storage_type)
    if raw.type.extension_name != "arrow.uuid":
        return _plain(name, stored)
    encoded = stored.combine_chunks().dictionary_encode()
    spelt = [str(UUID(bytes=value)) for value in encoded.dictionary.to_pylist()]
    return pa.array(spelt, pa.string()).take(encoded.indices)


def _is_polars(data: object) -> bool:
    return hasattr(type(data), "collect_schema")


def _is_array_like(values: object) -> bool:
    own = isinstance(values, np.ma.MaskedArray | pd.api.extensions.ExtensionArray)
    return hasattr(values, "__array__") and not own


def _is_scalar(values: object) -> bool:
    return isinstance(values, np.ndarray) and not values.ndim
