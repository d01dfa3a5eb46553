"""Writing files and tables, so that a reader sees the old file or the new one, never a part."""

import bz2
import gzip
import io
import json
import lzma
import math
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from priorfit.errors import DataError

Tables = Iterable[pa.Table]
_Writer = Callable[[pa.Table, Tables, BinaryIO], None]  # takes the first table, and the others

_MOST_IN_SHEET = 1_048_575  # rows below the header


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a stream whose contents replace the file at `path` only if all goes well."""
    target = _target(path)
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        raise _unwritable(path, error) from None
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def locked(path: str | os.PathLike[str], on_wait: Callable[[], None]) -> Iterator[None]:
    """Take turns with other processes that may read the file at `path` and then replace it."""
    from filelock import FileLock, Timeout  # noqa: PLC0415 (only saving needs it)

    target = _target(path)
    name = target.with_name(f".{target.name[:50]}.lock")
    lock = FileLock(name)
    try:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            on_wait()
            lock.acquire()
    except OSError as error:
        raise _unwritable(path, error) from None
    try:
        yield
    finally:
        # Removed while it is held: a waiting process sees that, and locks a new file. Windows
        # refuses to remove an open file, and there the release does it.
        with suppress(OSError):
            name.unlink()
        lock.release()


def _target(path: str | os.PathLike[str]) -> Path:
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if os.path.exists(target) and not os.path.isfile(target):
        raise DataError(f"Cannot write {path}: it is not an ordinary file. Give a file's name.")
    if not os.path.isdir(target.parent):
        raise DataError(f"Cannot write {path}: its folder does not exist. Create it first.")
    return target


def _unwritable(path: str | os.PathLike[str], error: OSError) -> DataError:
    return DataError(
        f"Cannot write {path}: {error.strerror or error}. "
        "Check that the folder can be written to and has room."
    )


def write_tables(tables: Tables, path: str | os.PathLike[str] | None) -> None:
    """Stream tables in the format that the path's ending names, or as CSV to standard output."""
    others = _alike(tables)
    if not path:
        write_csv(next(others), others, sys.stdout.buffer)
        return
    write, compressed = table_format(path)
    first = next(others)
    with replacing(path) as stream, compressed(stream) as inner:
        write(first, others, inner)


def _alike(tables: Tables) -> Iterator[pa.Table]:
    """Give all the types of the first, since columns that came from several files can differ."""
    schema = None
    for table in tables:
        schema = schema or table.schema
        try:
            yield table if table.schema == schema else table.cast(schema)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise DataError(f"A column changes its type: {error}. Give it one type.") from None


def table_format(path: str | os.PathLike[str]) -> tuple[_Writer, Callable[[BinaryIO], Any]]:
    """Return the writer and the compression that a file's name asks for."""
    name = Path(Path(path).name.lower())
    compression = _COMPRESSORS.get(name.suffix)
    ending = Path(name.stem).suffix if compression else name.suffix
    if ending in _TEXT_WRITERS:
        return _TEXT_WRITERS[ending], compression or nullcontext
    if ending in _BINARY_WRITERS and not compression:
        return _BINARY_WRITERS[ending], nullcontext
    raise DataError(
        f"Cannot write a table in the format of {path}. End its name in .parquet or .xlsx, or in "
        ".csv, .tsv, .jsonl or .json, which .gz, .bz2 or .xz may follow."
    )


def write_csv(first: pa.Table, others: Tables, stream: BinaryIO, separator: str = ",") -> None:
    options = csv.WriteOptions(delimiter=separator)
    with csv.CSVWriter(stream, _inert(first).schema, write_options=options) as writer:
        for table in chain([first], others):
            writer.write_table(_inert(table))


def _write_parquet(first: pa.Table, others: Tables, stream: BinaryIO) -> None:
    from pyarrow import parquet  # noqa: PLC0415 (each format's library loads on use)

    with parquet.ParquetWriter(stream, first.schema, use_dictionary=False) as writer:
        for table in chain([first], others):
            writer.write_table(table)


def _write_json_lines(first: pa.Table, others: Tables, stream: BinaryIO) -> None:
    stream.writelines(record + b"\n" for record in _json_records(first, others))


def _write_json(first: pa.Table, others: Tables, stream: BinaryIO) -> None:
    stream.write(b"[")
    for i, record in enumerate(_json_records(first, others)):
        stream.write((b",\n" if i else b"\n") + record)
    stream.write(b"\n]\n")


def _json_records(first: pa.Table, others: Tables) -> Iterator[bytes]:
    names = first.column_names
    for row in _rows(first, others):
        values = (None if _is_not_finite(value) else value for value in row)
        yield json.dumps(dict(zip(names, values, strict=True)), default=str).encode()


def _write_workbook(first: pa.Table, others: Tables, stream: BinaryIO) -> None:
    from xlsxwriter import Workbook  # noqa: PLC0415

    options = {"in_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
    book = Workbook(content := io.BytesIO(), options)
    sheet = book.add_worksheet()
    sheet.write_row(0, 0, first.column_names)
    for i, row in enumerate(_rows(first, others), start=1):
        if i > _MOST_IN_SHEET:
            raise DataError(f"A worksheet holds {_MOST_IN_SHEET:,} rows. Write .csv or .parquet.")
        for j, value in enumerate(row):
            if isinstance(value, str) or _is_not_finite(value):
                sheet.write_string(i, j, str(value))
            else:
                sheet.write(i, j, value)
    book.close()
    stream.write(content.getbuffer())


def _rows(first: pa.Table, others: Tables) -> Iterator[tuple[object, ...]]:
    for table in chain([first], others):
        for batch in table.to_batches(max_chunksize=10_000):
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _is_not_finite(value: object) -> bool:
    return isinstance(value, float) and not math.isfinite(value)


def _inert(table: pa.Table) -> pa.Table:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def guarded(text: pa.ChunkedArray) -> pa.ChunkedArray:
        if not (pa.types.is_dictionary(text.type) or text.type in (pa.string(), pa.large_string())):
            return text
        text = text.cast(pa.string())
        number = pc.match_substring_regex(text, r"^-[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?$")
        return pc.if_else(number, text, pc.replace_substring_regex(text, r"^([=+\-@\t\r])", r"'\1"))

    return pa.table(
        list(map(guarded, table.columns)), guarded(pa.array(table.column_names)).to_pylist()
    )


_TEXT_WRITERS: dict[str, _Writer] = {
    **dict.fromkeys([".csv", ".txt", ".dat", ".out", ""], write_csv),
    **dict.fromkeys([".tsv", ".tab"], partial(write_csv, separator="\t")),
    **dict.fromkeys([".jsonl", ".ndjson"], _write_json_lines),
    ".json": _write_json,
}
_BINARY_WRITERS: dict[str, _Writer] = {
    ".parquet": _write_parquet,
    ".pq": _write_parquet,
    ".xlsx": _write_workbook,
}
_COMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    # With no name and no date inside, equal tables give equal files.
    ".gz": lambda stream: gzip.GzipFile("", "wb", 6, stream, mtime=0),
    ".bz2": partial(bz2.BZ2File, mode="wb"),
    ".xz": partial(lzma.LZMAFile, mode="wb"),
}
