"""Writing tables as CSV or Parquet."""

import os
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from priorfit.data.output import replacing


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
