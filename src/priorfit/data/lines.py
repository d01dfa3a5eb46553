"""The lines of a text file, its separator and its header row."""

import codecs
import csv
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import BinaryIO

from priorfit.data.names import folded
from priorfit.data.options import File, option
from priorfit.data.spelling import decimal_mark, is_number
from priorfit.errors import DataError

LONGEST_ROW = 64 << 20  # bytes


class LineReader:
    def __init__(self, stream: BinaryIO, encoding: str, source: str) -> None:
        if codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig"):
            stream = codecs.EncodedFile(stream, "utf-8", encoding)
        self.stream, self.source = stream, source
        self.rest = bytearray(stream.read(3).removeprefix(codecs.BOM_UTF8))

    def read(self, size: int) -> bytearray:
        """Return about `size` bytes that end with a line, or nothing at the end of the stream."""
        data, self.rest = self.rest, bytearray()
        while more := self.stream.read(size):
            data += more
            if len(data) > LONGEST_ROW and all(
                data.find(end, 0, LONGEST_ROW) < 0 for end in b"\n\r"
            ):
                raise DataError(
                    f"{self.source} has a line of over 64 MB. Check that it is a table of text."
                )
            if len(data) < size:  # pipes give a little at a time, which lets Ctrl-C in between
                continue
            feed = data.rfind(b"\n")
            end = max(feed, data.rfind(b"\r", feed + 1, -1)) + 1  # a last CR may be half a CRLF
            if end:
                self.rest = data[end:]
                del data[end:]
                return data
        if data and data[-1] not in b"\r\n":
            data += b"\n"
        return data

    def check(
        self, data: bytearray, first_row: int, names: Sequence[str] = (), separator: str = ","
    ) -> None:
        """Refuse bytes that are not UTF-8, and point at the first."""
        try:
            if not data.isascii():
                data.decode()
        except UnicodeDecodeError as error:
            lines = data[: error.start + 1].splitlines()
            before = names[: len(split_row(lines[-1].decode(errors="replace"), separator))]
            column = f", column {before[-1]!r}," if before else ""
            raise DataError(
                f"Row {first_row + len(lines) - 1:,} of {self.source}{column} is not utf-8 text: "
                f"it has {bytes(lines[-1][-40:])!r}. Name the encoding, such as "
                f"{option('encoding', 'cp1252')} or --encoding utf-16."
            ) from None


_SEPARATORS = ",;\t| "
_DEEPEST = 100  # rows that may stand above a header without `header_row`


@dataclass(frozen=True, slots=True)
class Header:
    separator: str
    names: list[str]  # as many as the data rows have cells
    row: int  # counted from 1
    end: int  # where in the bytes the data begins
    filled_above: int  # rows above it that are not empty
    decimal_hint: str | None


def find_header(data: bytearray, expected: Sequence[str], file: File, source: str) -> Header:
    """Return the row that holds the most expected names and has the shape of the rows below."""
    wanted = set(map(folded, expected))
    found = list(
        islice(re.finditer(rb"[^\r\n]*(?:\r\n?|\n)", data), (file.header_row or _DEEPEST) + 50)
    )
    lines = [line[0].decode(errors="replace") for line in found]
    best = None
    for separator in file.separator or _SEPARATORS:
        if separator not in (file.separator or ",;") and not any(
            separator in line for line in lines
        ):
            continue
        rows, ends = _parsed(lines, separator)
        extents = list(map(extent, rows))
        places = [file.header_row - 1] if file.header_row else range(_DEEPEST)
        for i in (i for i in places if i < len(rows) and extents[i]):
            below = list(islice((j for j in range(i + 1, len(rows)) if extents[j]), 20))
            fitting = sum(extents[j] <= len(rows[i]) and len(rows[j]) >= extents[i] for j in below)
            words = [cell for cell in map(folded, rows[i]) if cell in wanted or _is_word(cell)]
            matches = len(wanted.intersection(words))
            fits = 2 * fitting > len(below)
            score = (matches, separator != " ", fits, len(words))
            if best is None or score > best[0]:
                best = score, separator, rows, ends[i], i, below
            if fits and matches == len(wanted) and len(words) > max(extents[i] // 2, 1):
                break  # no title is this much like a header
    if best is None:
        raise DataError(f"{source} has no header row. Its first row must name the columns.")
    _, separator, rows, line_count, i, below = best
    widths = [len(rows[j]) for j in below if len(rows[j]) >= extent(rows[i]) >= extent(rows[j])]
    width = max(set(widths), key=widths.count) if widths else len(rows[i])
    cells = islice(chain.from_iterable(rows[i + 1 :]), 2000)
    return Header(
        separator=separator,
        names=(rows[i] + [""] * width)[:width],
        row=i + 1,
        end=found[line_count - 1].end(),
        filled_above=sum(bool(extent(row)) for row in rows[:i]),
        decimal_hint=decimal_mark(cell.strip() for cell in cells),
    )


def extent(cells: Sequence[str]) -> int:
    """Return the number of cells up to the last one that is not blank."""
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1].strip()), 0)


def split_row(text: str, separator: str) -> list[str]:
    rows, _ = _parsed([text], separator)
    return rows[0] if rows else [text]


def _is_word(cell: str) -> bool:
    return bool(cell) and not is_number(cell)


def _parsed(lines: Iterable[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the rows, and the number of lines read at the end of each."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, ends = [], []
    with suppress(csv.Error):  # a cell too long for this module only shortens the sample
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    return rows, ends
