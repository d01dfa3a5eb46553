"""Numbers and dates written as text, and dates as days since 1970-01-01."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from priorfit.data.columns import Raw
from priorfit.numerics import Floats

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
    mark = f"[{_GROUPING}{_OTHER_MARK[decimal]}]"
    digit = "[0-9]"
    thousands = rf"[1-9]{digit}{{0,2}}({mark}{digit}{{3}})+"
    lakhs = rf"[1-9]{digit}?(,{digit}{{2}})+,{digit}{{3}}"
    whole = f"{digit}+|{thousands}|{lakhs}" if decimal == "." else f"{digit}+|{thousands}"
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


_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_ORDINAL = "(?:st|nd|rd|th)"
# More than the formats below can read: what looks like a date must not become a factor.
_SHAPES = (
    r"\d{4}([-/.])\d\d?\1\d\d?",
    r"\d\d?([-/])\d\d?\2\d\d(?:\d\d)?",
    r"\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d",
    rf"\d\d?{_ORDINAL}?[-/ ]?{_MONTH}[-/ ,]*\d\d(?:\d\d)?",
    rf"{_MONTH}[- ]\d\d?{_ORDINAL}?[-, ]+\d{{4}}|\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?",
    r"\d\d?\.? (?:de )?[^\W\d]{3,}\.? (?:de )?(?:19|20)\d\d|\d{4}[年년] ?\d\d?[月월] ?\d\d?[日일]",
)
_DATE = re.compile(rf"(?i)(?:{_WEEKDAY})?(?:{'|'.join(_SHAPES)})(?:[T, ]+\d\d?:\d\d.*)?")
_DAYS = (
    *(f"%Y{s}%m{s}%d" for s in "-/."),
    *(f"%{a}{s}%{b}{s}%{y}" for s in "/.-" for y in "Yy" for a, b in ("dm", "md")),
    *(f"%d{s}%{m}{s}%{y}" for s in (" ", "-", "/", "") for m in "bB" for y in "Yy"),
    *(f"%{m} %d{comma} %Y" for m in "bB" for comma in (",", "")),
)
_TIMES = (" %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
ISO = "ISO8601"


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text))


def date_formats(cells: Sequence[str]) -> list[str]:
    """Return the formats that read the most cells, one for each different reading."""
    if re.match(r"\d{4}-", cells[0]):
        return [ISO]
    times = _TIMES if ":" in cells[0] else ("",)
    candidates = [day + time for day in _DAYS for time in times]
    readings = {
        form: parse_dates(cells, form)
        for form in candidates
        if not np.isnan(parse_dates(cells[:1], form)[0])
    }
    fewest = min((np.isnan(days).sum() for days in readings.values()), default=0)
    best = {
        days.tobytes(): form for form, days in readings.items() if np.isnan(days).sum() == fewest
    }
    return list(best.values()) or [ISO]


def parse_dates(cells: Sequence[str], form: str, first_year: int | None = None) -> Floats:
    """Return days since 1970-01-01 UTC, with NaN for cells that do not have this format."""
    text = pd.Series(cells, dtype=object)
    if form == ISO:  # pandas would also take a bare year, and the words "now" and "today"
        text = text.where(text.str.match(r"\d{4}-\d\d?-\d", na=False))
    elif "%a" not in form.lower() and re.search("(?i)%b", form):
        text = text.str.replace(rf"(?i)^{_WEEKDAY}|(?<=\d){_ORDINAL}\b", "", regex=True)
    moments = pd.to_datetime(text, format=form, errors="coerce", utc=True)
    moments = moments.dt.tz_localize(None).to_numpy()
    if first_year and "%y" in form:
        months = moments.astype("datetime64[M]")
        years = months.astype("datetime64[Y]").astype(np.int64) + 1970
        shift = first_year + (years - first_year) % 100 - years
        moments = months + 12 * shift + (moments - months).astype("timedelta64[us]")
    return as_days(moments)


def years_of(days: Floats) -> Floats:
    """Return the year of each date, or NaN."""
    years = np.floor(days).astype("datetime64[D]").astype("datetime64[Y]").astype(np.int64)
    return np.where(np.isnan(days), np.nan, years + 1970)


def as_days(moments: np.ndarray) -> Floats:
    """Convert datetime64 or timedelta64. The result does not depend on their resolution."""
    elapsed = moments - np.datetime64(0, "D") if moments.dtype.kind == "M" else moments
    day = np.timedelta64(1, "D")
    with np.errstate(invalid="ignore"):
        days: Floats = elapsed // day + (elapsed % day) / day
    return days


def date_label(days: float) -> str:
    moment = np.datetime64(round(days * 86_400_000), "ms")
    return str(np.datetime_as_string(moment, unit="auto"))
