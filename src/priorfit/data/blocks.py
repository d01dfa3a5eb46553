"""Delimited text to tables of text cells, a block at a time, with every row accounted for."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from priorfit.data.columns import Origin
from priorfit.data.header import Header, extent, split_row
from priorfit.data.number_text import is_number
from priorfit.data.options import File, option
from priorfit.errors import DataError
from priorfit.numerics import Ints

LONGEST_ROW = 64 << 20  # characters
_MARKER = "\x1e"


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    cells: Any  # an Arrow table of text
    rows: Ints  # their numbers in the file
    mentions_total: bool


def read_lines(stream: TextIO, size: int, source: str) -> str:
    """Return about `size` characters that end with a line, or nothing at the end of the stream."""
    text, rest = stream.read(size), stream.readline(LONGEST_ROW)
    if len(rest) == LONGEST_ROW:
        raise DataError(f"{source} has a line of over 64 MB. Check that it is a table of text.")
    text += rest
    return text + "\n" if text and not text.endswith("\n") else text


def encoded(text: str, first_row: int, file: File, source: str, header: Header | None) -> bytes:
    """Return UTF-8, or point at the first byte that the file's encoding could not read."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        row = first_row + text.count("\n", 0, error.start)
        line = text[text.rfind("\n", 0, error.start) + 1 : error.start + 1]
        names = header.names[: len(split_row(line, header.separator))] if header else []
        column = f", column {names[-1]!r}," if names else ""
        raise DataError(
            f"Row {row:,} of {source}{column} is not {file.encoding} text: it begins "
            f"{line[-40:].encode(errors='surrogateescape')!r}. Name the encoding, such as "
            f"{option('encoding', 'cp1252')} or --encoding utf-16."
        ) from None


def blocks(
    stream: TextIO, text: str, size: int, header: Header, origin: Origin, file: File
) -> Iterator[Block]:
    """Yield the rows in `text`, which follows the header, and then those left in the stream."""
    first_row = header.row + 1
    while True:
        for cut in dict.fromkeys([_likely_row_end(text), len(text)]):
            if parsed := _parse(encoded(text[:cut], first_row, file, origin.name, header), header):
                block = _repaired(*parsed, text[:cut], first_row, header, origin.name, file)
                yield block
                first_row, text = first_row + len(block.rows), text[cut:]
                break
        more = read_lines(stream, max(size, len(text)), origin.name)
        if not (more or text):
            return
        if len(text) > LONGEST_ROW or not (more or parsed):
            row = first_row + text.count("\n", 0, text.rfind('"'))
            raise DataError(
                f"A quote near row {row:,} of {origin.name} is never closed, so the rows after it "
                "would be lost. Remove it, or close it."
            )
        text += more


def _likely_row_end(text: str) -> int:
    """Return the end of a late line that has an even number of quotes before it."""
    end = len(text)
    quotes = text.count('"') if '"' in text else 0
    for _ in range(10):
        if quotes % 2 == 0:
            return end or len(text)
        start = text.rfind("\n", 0, text.rfind('"', 0, end)) + 1
        quotes, end = quotes - text.count('"', start, end), start
    return len(text)


def _parse(data: bytes, header: Header) -> tuple[Any, list[Any]] | None:
    """Return the rows of the header's width and the others, or None if data ends inside quotes."""
    names = list(map(str, range(len(header.names))))
    odd: list[Any] = []

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip"

    # A marker row comes out as a row of its own only if every quote before it was closed.
    data += (_MARKER + header.separator * (len(names) - 1) + "\n").encode()
    table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(use_threads=False, column_names=names, block_size=len(data) + 1),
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
    closed = len(table) and table[0][-1].as_py() == _MARKER
    return (table[: len(table) - 1], odd) if closed else None


def _repaired(
    table: Any, odd: list[Any], text: str, first_row: int, header: Header, source: str, file: File
) -> Block:
    """Put back rows that differ only by empty cells at their end, and refuse other ragged rows."""
    width, named = len(header.names), extent(header.names)
    rows = np.arange(first_row, first_row + len(table) + len(odd))
    mended = []
    for row in odd:
        cells, number = split_row(row.text, header.separator), first_row + row.number - 1
        fits = len(cells) >= named and extent(cells) <= width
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
    if '"' in text and width > 1 and text.count("\n") > len(rows):
        _check_no_rows_in_cells(table, rows, header, source)
    return Block(table, rows, "otal" in text or "OTAL" in text)


def _check_no_rows_in_cells(table: Any, rows: Ints, header: Header, source: str) -> None:
    """Refuse a cell that holds whole rows, as the text between two stray quotes does."""
    for name, column in zip(header.names, table.columns, strict=True):
        breaks = pc.count_substring(column, "\n")
        separators = pc.count_substring(column, header.separator)
        shaped = pc.equal(separators, pc.multiply(breaks, len(header.names) - 1))
        for i in pc.indices_nonzero(pc.and_(shaped, pc.greater(breaks, 0))).to_pylist():
            text = column[i].as_py()
            if any(map(is_number, text.replace("\n", header.separator).split(header.separator))):
                raise DataError(
                    f"Column {name!r} in row {rows[i]:,} of {source} has a quote that swallows "
                    f"the next rows: {text[:80]!r}. Remove the quote, or close it on its own row."
                )
