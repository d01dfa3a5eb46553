"""Numbers written as text: decimal marks, thousands marks, and telling which is which."""

import re
from collections.abc import Iterable
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from priorfit.data.columns import Raw

_GROUPING = " '\u00a0\u202f\u2009\u2019"
_OTHER_MARK = {".": ",", ",": "."}
_CURRENCY = "[$€£¥₹₩₽%]"
_DIGITS = r"[-+]?\d[\d., ]*"
# $5, 5%, an accountant's (5), and the '5 and ="5" that keep a spreadsheet from converting it.
DECORATED = re.compile(
    rf"\(?[-+]?({_CURRENCY}\s*{_DIGITS}|{_DIGITS}{_CURRENCY})\)?|\({_DIGITS}\)|('|=\"){_DIGITS}"
)
WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*\s*([^\d\s.,+-][^\d]{0,7})")
ZERO_PADDED = re.compile(r"0\d+")


@cache
def pattern(decimal: str) -> re.Pattern[str]:
    """Match a number with this decimal mark. Groups of two allow for lakhs: 12,34,567."""
    mark, digit = f"[{_GROUPING}{_OTHER_MARK[decimal]}]", "[0-9]"
    thousands = rf"[1-9]{digit}{{0,2}}({mark}{digit}{{3}})+"
    lakhs = rf"[1-9]{digit}?(,{digit}{{2}})+,{digit}{{3}}"
    whole = f"{digit}+|{thousands}" + f"|{lakhs}" * (decimal == ".")
    digits = rf"({whole})([{decimal}]{digit}*)?|[{decimal}]{digit}+"
    return re.compile(rf"(?i)^[-+−]?(({digits})(e[-+−]?{digit}+)?|inf|infinity)$")


def is_number(text: str) -> bool:
    return bool(pattern(".").match(text) or pattern(",").match(text))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the mark that most cells allow only as the decimal mark, if any cell does."""
    votes = {".": 0, ",": 0}
    for cell in cells:
        if "." in cell or "," in cell:
            marks = [mark for mark in votes if pattern(mark).match(cell)]
            if len(marks) == 1:
                votes[marks[0]] += 1
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def parse_numbers(cells: Raw, decimal: str) -> Raw:
    """Return float64 for trimmed cells, with null for those that are not numbers."""
    cells = pc.if_else(pc.match_substring_regex(cells, pattern(decimal).pattern), cells, None)
    cells = pc.replace_substring_regex(cells, f"[{_GROUPING}{_OTHER_MARK[decimal]}]", "")
    cells = pc.replace_substring(pc.replace_substring(cells, ",", "."), "−", "-")
    return cells.cast(pa.float64())


def number_label(text: str) -> str:
    """Give equal numbers one spelling as levels, so that 2, 2.0 and 2.00 are the level '2'."""
    if whole := re.fullmatch(r"[+]?(-?[1-9][0-9]*|0)(\.0*)?|-(0)(\.0*)?", text):
        return whole[1] or "0"
    if re.fullmatch(r"[-+]?(0|[1-9][0-9]*)?\.[0-9]+([eE][-+]?[0-9]+)?", text):
        value = float(text)
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else repr(value)
    return text
