"""Finding rows of totals, which would otherwise enter the fit as observations."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow.compute as pc

from priorfit.data.blocks import Block
from priorfit.data.columns import Raw
from priorfit.data.number_text import decimal_mark, parse_numbers
from priorfit.data.readings import trimmed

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
