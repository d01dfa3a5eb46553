"""Writing files and tables, so that a reader sees the old file or the new one, never a part."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from priorfit.errors import DataError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a stream whose contents replace the file at `path` only if all goes well."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise DataError(f"Cannot write {path}: it is not an ordinary file. Give a file's name.")
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as stream:
            try:
                if target.exists():
                    shutil.copymode(target, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
                stream.close()
                draft.replace(target)
            finally:
                stream.close()
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(
            f"Cannot write {path}: {error.strerror}. Check that the folder exists and has room."
        ) from None


def write_tables(tables: Iterable[Any], path: str | os.PathLike[str] | None) -> None:
    """Stream Arrow tables to Parquet or CSV, as the path's ending says, or to standard output."""
    tables = iter(tables)
    first = next(tables)
    with replacing(path) if path else nullcontext(sys.stdout.buffer) as stream:
        if path and os.fspath(path).lower().endswith((".parquet", ".pq")):
            from pyarrow import parquet  # noqa: PLC0415

            with parquet.ParquetWriter(stream, first.schema, use_dictionary=False) as writer:
                for table in chain([first], tables):
                    writer.write_table(table)
        else:
            write_csv(first, tables, stream)


def write_csv(first: Any, others: Iterable[Any], stream: BinaryIO) -> None:
    with csv.CSVWriter(stream, _inert(first).schema) as writer:
        for table in chain([first], others):
            writer.write_table(_inert(table))


def _inert(table: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def guarded(text: Any) -> Any:
        if not (pa.types.is_dictionary(text.type) or text.type in (pa.string(), pa.large_string())):
            return text
        return pc.replace_substring_regex(text.cast(pa.string()), r"^([=+\-@\t\r])", r"'\1")

    return pa.table(
        list(map(guarded, table.columns)), guarded(pa.array(table.column_names)).to_pylist()
    )
