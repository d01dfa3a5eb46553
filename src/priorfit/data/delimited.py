"""CSV and its relatives, a block at a time, with every row accounted for."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from priorfit.data.columns import Origin, Piece, Place, Raw
from priorfit.data.lines import LONGEST_ROW, Header, LineReader, extent, find_header, split_row
from priorfit.data.names import locate
from priorfit.data.options import File, option
from priorfit.data.readings import MISSING_NUMBER, trimmed
from priorfit.data.spelling import decimal_mark, is_number, parse_numbers
from priorfit.errors import DataError
from priorfit.numerics import Flags, Ints

BLOCK_SIZE = 8 << 20  # bytes
_MARKER = "\x1e"
_CACHED = 1 << 20  # bytes that Arrow parses at a time


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    cells: pa.Table  # of text
    rows: Ints  # their numbers in the file


def blocks(
    lines: LineReader, data: bytearray, size: int, header: Header, file: File, stray_quotes: bool
) -> Iterator[Block]:
    """Yield the rows in `data`, which follows the header, and then the rest of the lines."""
    first_row = header.row + 1
    while True:
        lines.check(data, first_row, header.names, header.separator)
        quoted = b'"' in data
        for cut in dict.fromkeys([_likely_row_end(data) if quoted else len(data), len(data)]):
            if parsed := _parse(memoryview(data)[:cut], quoted, header):
                block = _repaired(*parsed, first_row, header, lines.source, file)
                suspect = stray_quotes and quoted and len(header.names) > 1
                if suspect and data.count(b"\n", 0, cut) != len(block.rows):
                    _check_no_rows_in_cells(block, header, lines.source)
                yield block
                first_row += len(block.rows)
                data = data[cut:]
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
    end = len(data)
    quotes = np.count_nonzero(np.frombuffer(data, np.uint8) == ord('"'))
    for _ in range(10):
        if quotes % 2 == 0:
            return end or len(data)
        start = data.rfind(b"\n", 0, data.rfind(b'"', 0, end)) + 1
        quotes -= data.count(b'"', start, end)
        end = start
    return len(data)


def _parse(
    data: memoryview | bytes, quoted: bool, header: Header
) -> tuple[pa.Table, list[csv.InvalidRow]] | None:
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
    return table[:-1] if marked else table, odd


def _read_csv(
    data: memoryview | bytes, header: Header, block_size: int
) -> tuple[pa.Table, list[csv.InvalidRow]]:
    names = list(map(str, range(len(header.names))))
    odd: list[csv.InvalidRow] = []

    def set_aside(row: csv.InvalidRow) -> str:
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
    table: pa.Table,
    odd: list[csv.InvalidRow],
    first_row: int,
    header: Header,
    source: str,
    file: File,
) -> Block:
    """Put back rows that differ only by empty cells at their end, and refuse other ragged rows."""
    width, named = len(header.names), extent(header.names)
    rows = np.arange(first_row, first_row + len(table) + len(odd))
    mended = []
    for row in odd:
        cells = split_row(row.text, header.separator)
        number = first_row + row.number - 1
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


def _check_no_rows_in_cells(block: Block, header: Header, source: str) -> None:
    """Refuse a cell that holds whole rows, as the text between two stray quotes does."""
    for j, column in enumerate(block.cells.columns):
        breaks = pc.count_substring_regex(column, "\r\n?|\n")
        separators = pc.count_substring(column, header.separator)
        shaped = pc.equal(separators, pc.multiply(breaks, len(header.names) - 1))
        for i in pc.indices_nonzero(pc.and_(shaped, pc.greater(breaks, 0))).to_pylist():
            cells = [each[i].as_py() or "" for each in block.cells.columns]
            if _reads_as_rows(cells, j, header.separator):
                raise DataError(
                    f"Column {header.names[j]!r} in row {block.rows[i]:,} of {source} has a quote "
                    f"that swallows the next rows: {cells[j][:80]!r}. Remove the quote, or close "
                    "it on its own row."
                )


def _reads_as_rows(cells: list[str], quoted: int, separator: str) -> bool:
    """Say whether a row, without the quotes of one cell, would be several rows like itself."""
    inner = [line.split(separator) for line in re.split("\r\n?|\n", cells[quoted])]
    rows = [cells[:quoted] + inner[0], *inner[1:-1], inner[-1] + cells[quoted + 1 :]]
    if any(len(row) != len(cells) for row in rows):
        return False
    padded = any(cell.startswith(" ") for cell in cells)
    if not padded and any(part.startswith(" ") for line in inner for part in line[1:]):
        return False  # the punctuation of prose
    numeric = [j for j, cell in enumerate(cells) if j != quoted and is_number(cell.strip())]
    beneath = (row[j].strip() for row in rows for j in numeric)
    fitting = all(is_number(cell) or cell.lower() in MISSING_NUMBER for cell in beneath)
    return fitting and any(is_number(part.strip()) for line in inner for part in line)


_TOTAL = r"(?i)^\W*(grand |sub-? ?)?totals?\W*$"
_CLOSING = re.compile(
    r"(?i)\W*((grand |sub-? ?)?totals?\b.*|.* total|sum|summe|gesamt|somme|totale|totaal|suma"
    r"|average|avg|mean|overall)\W*"
)
_LAST_ROWS = 6  # a few lines of notes may follow the totals


def total_rows(block: Block, wanted: Iterable[int], last: bool, earlier_rows: int) -> list[int]:
    """Return the positions in the block of rows that look like totals."""
    found: set[int] = set()
    # A search of the raw bytes for one letter rules out most columns far quicker than the pattern.
    texts = [chunk.buffers()[2].to_pybytes() for chunk in block.cells[0].chunks]
    if any(b"l" in text or b"L" in text for text in texts):
        named = pc.match_substring_regex(block.cells[0], _TOTAL)
        found.update(pc.indices_nonzero(named).to_pylist())
    if last and len(block.rows) > 2:
        start = max(len(block.rows) - _LAST_ROWS, 2)
        for i, row in enumerate(block.cells[start:].to_pylist(), start):
            for order, (name, cell) in enumerate(item for item in row.items() if item[1]):
                closing = re.match(_TOTAL, cell) or (not order and _CLOSING.fullmatch(cell))
                # A word that also labels other rows is an ordinary level.
                if closing and pc.sum(pc.equal(block.cells[name], cell)).as_py() == 1:
                    found.add(i)
        if not found:
            sums = [_ends_in_sum(block.cells[i], earlier_rows) for i in set(wanted)]
            if sums.count(True) >= max(min(len(sums) - sums.count(None), 2), 1):
                found.add(len(block.rows) - 1)
    return sorted(found)


def _ends_in_sum(column: Raw, earlier_rows: int) -> bool | None:
    """Say whether the last cell is the sum of the others, or None if it is not a number."""
    tail = trimmed(column[-20:])
    mark = decimal_mark(tail.drop_null().to_pylist()) or "."
    *recent, last = parse_numbers(tail, mark).to_numpy().tolist()
    if np.isnan(last) or len(recent) < 4:
        return None
    if not abs(last) > 1.5 * np.fmax.reduce(np.abs(recent)):
        return False
    values = parse_numbers(trimmed(column), mark).to_numpy()[:-1]
    with np.errstate(all="ignore"):
        # Earlier blocks are gone, so in a long file their sum is estimated from this one.
        total = np.nansum(values) * (1 + earlier_rows / len(values))
        return bool(abs(total / last - 1) < (0.25 if earlier_rows else 1e-3))


class Delimited:
    """An open stream of delimited text whose header has been found."""

    stray_quotes = True  # whether the text may have quotes that were not meant to enclose a cell

    def __init__(self, lines: LineReader, expected: Sequence[str], file: File) -> None:
        self.lines, self.file = lines, file
        source = lines.source
        data = lines.read(BLOCK_SIZE)
        if b"\0" in data[:4096]:
            raise DataError(
                f"{source} is not {file.encoding} text. Save it as CSV, Parquet or xlsx with that "
                f"file ending, or name its encoding, such as {option('encoding', 'utf-16')}."
            )
        self.header = find_header(data, expected, file, source)
        lines.check(data[: self.header.end], 1)
        del data[: self.header.end]
        self.data = data
        self.names = self.header.names
        self.origin = Origin(source, file, self.header.separator, self.header.decimal_hint)

    def pieces(self, wanted: Sequence[str], consumed: Callable[[], int]) -> Iterator[Piece]:
        positions = locate(wanted, self.names, self.origin.name)
        # Wide fits need several rows per column in each piece to be well conditioned.
        size = max(BLOCK_SIZE, min(6 * len(wanted) * self.data.find(b"\n"), 16 * BLOCK_SIZE))
        skipped = {"above the header": self.header.filled_above}
        read = blocks(self.lines, self.data, size, self.header, self.file, self.stray_quotes)
        del self.data
        held = next(read)
        held_blank = _blank_rows(held)
        for block in read:  # one block is held back, because only the last can end in totals
            blank = _blank_rows(block)
            if blank.all():
                skipped["empty"] = skipped.get("empty", 0) + len(blank)
                continue
            yield self._piece(held, held_blank, positions, skipped, False, consumed())
            held, held_blank, skipped = block, blank, {}
        yield self._piece(held, held_blank, positions, skipped, True, consumed())

    def _piece(
        self,
        block: Block,
        blank: Flags,
        positions: dict[str, int],
        skipped: dict[str, int],
        last: bool,
        progress: int,
    ) -> Piece:
        asked = np.isin(block.rows, self.file.skip_rows) & ~blank
        trailing = np.logical_and.accumulate((blank | asked)[::-1])[::-1] & blank & last
        skipped = {**skipped, "left out on request": int(asked.sum())}
        skipped["empty"] = skipped.get("empty", 0) + int(trailing.sum())
        block, blank = _without(block, blank, asked | trailing)
        if self.file.totals != "keep" and len(blank):
            earlier = int(block.rows[0]) - self.header.row - 1
            found = total_rows(block, positions.values(), last, earlier if earlier > 100 else 0)
            if found and self.file.totals is None:
                cells = [column[found[0]].as_py() or "" for column in block.cells.columns]
                raise DataError(
                    f"Row {block.rows[found[0]]:,} of {self.origin.name} looks like a row of "
                    f"totals: {self.header.separator.join(cells)[:80]!r}. Leave such rows out with "
                    f"{option('totals', 'drop')}, or use them with --totals keep."
                )
            skipped["totals"] = len(found)
            block, blank = _without(block, blank, np.isin(np.arange(len(blank)), found))
        columns = {name: block.cells[i] for name, i in positions.items()}
        place = Place(self.origin, block.rows)
        return Piece(columns, place, blank if blank.any() else None, skipped, progress=progress)


def _without(block: Block, blank: Flags, unwanted: Flags) -> tuple[Block, Flags]:
    if not unwanted.any():
        return block, blank
    keep = ~unwanted
    return Block(block.cells.filter(keep), block.rows[keep]), blank[keep]


def _blank_rows(block: Block) -> Flags:
    blank = np.ones(len(block.rows), dtype=bool)
    for column in block.cells.columns:
        if not blank.any():
            break
        if column.null_count < len(column):
            cells = column if blank.all() else column.filter(blank)
            blank[blank] = pc.equal(trimmed(cells), "").fill_null(True).to_numpy()
    return blank
