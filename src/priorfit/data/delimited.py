"""CSV and its relatives, as pieces."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow.compute as pc

from priorfit.data.blocks import Block, blocks
from priorfit.data.columns import Origin, Piece, Place
from priorfit.data.header import find_header
from priorfit.data.lines import Lines
from priorfit.data.names import locate
from priorfit.data.options import File, option
from priorfit.data.readings import trimmed
from priorfit.data.totals import total_rows
from priorfit.errors import DataError
from priorfit.numerics import Flags

BLOCK_SIZE = 8 << 20  # bytes


class Delimited:
    """An open stream of delimited text whose header has been found."""

    def __init__(self, lines: Lines, expected: Sequence[str], file: File) -> None:
        self.lines, self.file, source = lines, file, lines.source
        data = lines.read(BLOCK_SIZE)
        if b"\0" in data[:4096]:
            raise DataError(
                f"{source} is not {file.encoding} text. Save it as CSV, Parquet or xlsx with that "
                f"file ending, or name its encoding, such as {option('encoding', 'utf-16')}."
            )
        self.header = find_header(data, expected, file, source)
        lines.check(data[: self.header.end], 1)
        del data[: self.header.end]
        self.data, self.names = data, self.header.names
        self.origin = Origin(source, file, self.header.separator, self.header.decimal_hint)

    def pieces(self, wanted: Sequence[str], consumed: Callable[[], int]) -> Iterator[Piece]:
        positions = locate(wanted, self.names, self.origin.name)
        # Wide fits need several rows per column in each piece to be well conditioned.
        size = max(BLOCK_SIZE, min(6 * len(wanted) * self.data.find(b"\n"), 16 * BLOCK_SIZE))
        skipped = {"above the header": self.header.filled_above}
        read = blocks(self.lines, self.data, size, self.header, self.file)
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
