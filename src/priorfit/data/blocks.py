"""Delimited text to tables of text cells, a block at a time, with every row accounted for."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from priorfit.data.header import Header, extent, split_row
from priorfit.data.lines import LONGEST_ROW, Lines
from priorfit.data.number_text import is_number
from priorfit.data.options import File, option
from priorfit.errors import DataError
from priorfit.numerics import Ints

_MARKER = "\x1e"
_CACHED = 1 << 20  # bytes that Arrow parses at a time


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    cells: Any  # an Arrow table of text
    rows: Ints  # their numbers in the file


def blocks(lines: Lines, data: bytearray, size: int, header: Header, file: File) -> Iterator[Block]:
    """Yield the rows in `data`, which follows the header, and then the rest of the lines."""
    first_row = header.row + 1
    while True:
        lines.check(data, first_row, header.names, header.separator)
        quoted = b'"' in data
        for cut in dict.fromkeys([_likely_row_end(data) if quoted else len(data), len(data)]):
            if parsed := _parse(memoryview(data)[:cut], quoted, header):
                block = _repaired(*parsed, first_row, header, lines.source, file)
                if (
                    quoted
                    and len(header.names) > 1
                    and data.count(b"\n", 0, cut) != len(block.rows)
                ):
                    _check_no_rows_in_cells(block.cells, block.rows, header, lines.source)
                yield block
                first_row, data = first_row + len(block.rows), data[cut:]
                break
        more = lines.read(max(size, len(data)))
        if not (more or data):
            return
        if len(data) > LONGEST_ROW or not (more or parsed):
            row = first_row - 1 + len(data[: data.rfind(b'"') + 1].splitlines())
            raise DataError(
                f"A quote near row {row:,} of {lines.source} is never closed, so the rows after "
                "it would be lost. Remove it, or close it."
            )
        data = data + more if data else more


def _likely_row_end(data: bytearray) -> int:
    """Return the end of a late line that has an even number of quotes before it."""
    end, quotes = len(data), np.count_nonzero(np.frombuffer(data, np.uint8) == ord('"'))
    for _ in range(10):
        if quotes % 2 == 0:
            return end or len(data)
        start = data.rfind(b"\n", 0, data.rfind(b'"', 0, end)) + 1
        quotes, end = quotes - data.count(b'"', start, end), start
    return len(data)


def _parse(data: memoryview | bytes, quoted: bool, header: Header) -> tuple[Any, list[Any]] | None:
    """Return the rows of the header's width and the others, or None if data ends inside quotes."""
    width = len(header.names)
    # A marker row comes out as a row of its own only if every quote before it was closed.
    if marked := quoted or not data:
        data = b"".join([data, (_MARKER + header.separator * (width - 1) + "\n").encode()])
    try:
        table, odd = _read_csv(data, header, max(_CACHED, 10_000 * width))
    except pa.ArrowInvalid:  # a row, or an open quote, is longer than Arrow's block
        table, odd = _read_csv(data, header, len(data) + 1)
    if marked and not (len(table) and table[0][-1].as_py() == _MARKER):
        return None
    return table[: len(table) - marked], odd


def _read_csv(data: memoryview | bytes, header: Header, block_size: int) -> tuple[Any, list[Any]]:
    names = list(map(str, range(len(header.names))))
    odd: list[Any] = []

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip"

    table = csv.read_csv(
        pa.BufferReader(pa.py_buffer(data)),
        csv.ReadOptions(use_threads=False, column_names=names, block_size=block_size),
        csv.ParseOptions(
            delimiter=header.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    return table, odd


def _repaired(
    table: Any, odd: list[Any], first_row: int, header: Header, source: str, file: File
) -> Block:
    """Put back rows that differ only by empty cells at their end, and refuse other ragged rows."""
    width, named = len(header.names), extent(header.names)
    rows = np.arange(first_row, first_row + len(table) + len(odd))
    mended = []
    for row in odd:
        cells, number = split_row(row.text, header.separator), first_row + row.number - 1
        fits = len(cells) >= named and extent(cells) <= named
        if extent(cells) and not fits and number not in file.skip_rows:
            raise DataError(
                f"Row {number:,} of {source} has {len(cells)} cells where the header has {named}: "
                f"{row.text[:80]!r}. Correct it, or leave it out with "
                f"{option('skip_rows', [number])}. --separator and --header-row set those."
            )
        mended.append([cell or None for cell in (cells + [""] * width)[:width]])
    if odd:
        moved = np.zeros(len(rows), dtype=bool)
        moved[[row.number - 1 for row in odd]] = True
        both = pa.concat_tables([table, pa.table(list(zip(*mended, strict=True)), table.schema)])
        table = both.take(np.argsort(np.argsort(moved, kind="stable")))
    return Block(table, rows)


def _check_no_rows_in_cells(table: Any, rows: Ints, header: Header, source: str) -> None:
    """Refuse a cell that holds whole rows, as the text between two stray quotes does."""
    for name, column in zip(header.names, table.columns, strict=True):
        breaks = pc.count_substring_regex(column, "\r\n?|\n")
        separators = pc.count_substring(column, header.separator)
        shaped = pc.equal(separators, pc.multiply(breaks, len(header.names) - 1))
        for i in pc.indices_nonzero(pc.and_(shaped, pc.greater(breaks, 0))).to_pylist():
            text = column[i].as_py()
            if any(
                map(is_number, header.separator.join(text.splitlines()).split(header.separator))
            ):
                raise DataError(
                    f"Column {name!r} in row {rows[i]:,} of {source} has a quote that swallows "
                    f"the next rows: {text[:80]!r}. Remove the quote, or close it on its own row."
                )
