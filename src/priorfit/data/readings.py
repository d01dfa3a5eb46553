"""Deciding from a sample of cells what a column holds and how it is spelt."""

import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from priorfit.data.columns import Kind, Place, Raw, Role
from priorfit.data.names import tidy
from priorfit.data.options import option
from priorfit.data.spelling import (
    DECORATED,
    WITH_UNIT,
    ZERO_PADDED,
    date_formats,
    decimal_mark,
    is_date,
    is_number,
    parse_dates,
    years_of,
)
from priorfit.errors import DataError

MISSING = frozenset({"", "na", "n/a", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "\\n"})
# These can be real categories, so they are missing only among numbers and dates.
MISSING_NUMBER = MISSING | {"none", "missing", ".", "-", "--", "–", "—", "n.a."}
BOOLEANS = {"false": 0.0, "true": 1.0}
_SAMPLE = 1000
# Two-digit years need no option while all are in one of these. 40 to 68 are too often births.
_LAST_CENTURY, _THIS_CENTURY = range(1969, 2000), range(2000, 2040)


@dataclass(frozen=True, slots=True)
class Reading:
    """What a column holds and, if it is text, how to read it."""

    kind: Kind
    decimal: str | None = None  # None while no cell has shown which mark it is
    date_format: str = ""
    years: range | None = None  # what two-digit years may mean, if no option says
    missing: frozenset[str] = frozenset()  # in lower case
    codes: bool = False  # labels made of digits
    note: str = ""

    @property
    def keeps_na(self) -> bool:
        """Whether NA is a label here, although the other spellings of missing are missing."""
        return MISSING - self.missing == {"na"}


def is_text(raw: Raw) -> bool:
    return not isinstance(raw, np.ndarray) and raw.type in (pa.string(), pa.large_string())


def trimmed(raw: Raw) -> Raw:
    """Strip spaces, and the quotes that a space after the separator hides from a CSV parser."""
    return pc.utf8_trim(pc.utf8_trim_whitespace(raw.cast(pa.large_string())), '"')


def spread(raw: Raw, share: float = 1.0) -> Raw:
    """Return evenly spaced cells: enough to decide on, or this share of so many."""
    count = min(len(raw), math.ceil(share * _SAMPLE))
    return raw.take(np.linspace(0, len(raw) - 1, count).astype(int))


def are_words(raw: Raw) -> bool:
    """Say whether text is labels beyond doubt: nothing in it could be a number or a date."""
    cells = {cell.lower() for cell in trimmed(raw).to_pylist()} - MISSING_NUMBER
    return bool(cells) and all(cell[0].isalpha() and not is_date(cell) for cell in cells)


def duration_note(name: str) -> str:
    return f"{name} is a duration, counted in days."


def decide(name: str, raw: Raw, role: Role, place: Place) -> Reading | None:
    """Return how to read a column, or None if these rows have no values to go by."""
    if isinstance(raw, np.ndarray):
        if raw.dtype.kind == "f" and np.isnan(raw[:1]).all() and np.isnan(raw).all():
            return None
        return Reading("boolean" if raw.dtype == bool else "number")
    if raw.null_count == len(raw):
        return None
    if pa.types.is_dictionary(raw.type):
        if role == "numbers":
            return decide(name, raw.cast(raw.type.value_type), role, place)
        return Reading("label", missing=frozenset({""}), codes=True)
    if is_text(raw):
        return _Sample(name, raw, place).reading("labels" if role == "keys" else role)
    if pa.types.is_boolean(raw.type):
        return Reading("boolean")
    if pa.types.is_date(raw.type) or pa.types.is_timestamp(raw.type):
        return Reading("date")
    if pa.types.is_duration(raw.type):
        return Reading("number", note=duration_note(name))
    if any(
        test(raw.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    ):
        return Reading("number")
    raise DataError(
        f"Column {name!r} of {place.origin.name} holds {raw.type}, which cannot enter a model. "
        "Convert it to numbers, dates or text."
    )


class _Sample:
    """Cells from all over a column of text."""

    def __init__(self, name: str, raw: Raw, place: Place) -> None:
        self.name, self.own, self.place = name, raw, place
        self.raw = raw = place.origin.samples.get(name, raw)
        file = place.origin.file
        self.extra = frozenset(tidy(text).lower() for text in file.missing) if file else frozenset()
        self.missing = MISSING_NUMBER | self.extra
        self.seen = Counter(trimmed(spread(raw).drop_null()).to_pylist())
        if len(raw) > _SAMPLE and all(cell.lower() in self.missing for cell in self.seen):
            self.seen = Counter(pc.unique(trimmed(raw.drop_null()))[:_SAMPLE].to_pylist())
        self.cells = {c: n for c, n in self.seen.items() if c.lower() not in self.missing}

    def reading(self, role: Role) -> Reading | None:
        file = self.place.origin.file
        if not self.cells:
            only_words = any(cell.lower() not in MISSING | self.extra for cell in self.seen)
            return self._labels() if role == "labels" and only_words else None
        if file and file.date_format and self._fits(file.date_format):
            return self._dates(file.date_format)
        if self._mostly(is_date) and (role != "labels" or self._plainly_dates()):
            return self._dates(self._date_format())
        if self._mostly(lambda cell: cell.lower() in BOOLEANS) and role != "labels":
            return Reading("boolean", missing=self.missing)
        if role == "labels":
            if all(map(is_number, self.cells)):
                comma = ((file and file.decimal) or decimal_mark(self.cells)) == ","
                return Reading("label", "," if comma else ".", missing=self.missing, codes=True)
            return self._labels(codes=True)
        digits = all(cell.isdecimal() for cell in self.cells)
        if role == "any" and digits and any(map(ZERO_PADDED.fullmatch, self.cells)):
            note = f"{self.name} has leading zeros, so it is a factor; I({self.name}) is a number."
            return Reading("label", missing=self.missing, codes=True, note=note)
        if role == "numbers" or self._mostly(self._is_quantity):
            return Reading("number", self._decimal(), missing=self.missing)
        return self._labels()

    def _mostly(self, test: Callable[[str], bool]) -> bool:
        passed = [count for cell, count in self.cells.items() if test(cell)]
        return 2 * len(passed) > len(self.cells) or 2 * sum(passed) >= sum(self.cells.values())

    def _is_quantity(self, cell: str) -> bool:
        """Count '$5' and '61.5 kg' as numbers: they must be refused, and not become levels."""
        if is_number(cell) or DECORATED.fullmatch(cell):
            return True
        return bool(WITH_UNIT.fullmatch(cell)) and (len(self.cells) > 20 or self._all_differ)

    @property
    def _all_differ(self) -> bool:
        return len(self.cells) > 4 and 4 * len(self.cells) > 3 * sum(self.cells.values())

    def _fits(self, form: str) -> bool:
        def fits(cell: str) -> bool:
            try:
                return bool(datetime.strptime(cell, form))
            except (ValueError, re.error):
                return False

        return self._mostly(fits)

    def _dates(self, form: str) -> Reading:
        file = self.place.origin.file
        years = None
        if "%y" in form and not (file and file.first_year):
            early = years_of(parse_dates(list(self.cells), form)) < 2000
            years = _LAST_CENTURY if early.any() else _THIS_CENTURY
        return Reading("date", date_format=form, years=years, missing=self.missing)

    def _labels(self, codes: bool = False) -> Reading:
        # Among two-letter codes NA is Namibia or North America.
        if self.cells and all(re.fullmatch("[A-Z]{2}", cell) for cell in self.cells):
            return Reading("label", missing=(MISSING - {"na"}) | self.extra, codes=codes)
        return Reading("label", missing=MISSING | self.extra, codes=codes)

    def _decimal(self) -> str | None:
        origin = self.place.origin
        cells = list(Counter(self.cells).elements())
        if mark := (origin.file and origin.file.decimal) or decimal_mark(cells):
            return mark
        if len(self.raw) > _SAMPLE:  # the few cells with a mark may have missed the sample
            marked = self.raw.filter(pc.match_substring_regex(self.raw, "[.,]"))
            cells += trimmed(marked[:_SAMPLE]).to_pylist()
            if mark := decimal_mark(cells):
                return mark
        numbers = [cell for cell in cells if is_number(cell)]
        comma = next((cell for cell in numbers if "," in cell), None)
        point = next((cell for cell in numbers if "." in cell), None)
        mixed = any(len(cell) == 3 and cell.isdecimal() for cell in numbers)  # 950 beside 1.200
        european = origin.decimal_hint == "," or (origin.separator == ";" and mixed)
        doubt = point if european else None
        if comma and (point or not origin.decimal_hint):
            doubt = comma
        if doubt:
            self._refuse(
                doubt,
                "which could have a decimal mark or a thousands mark",
                f"Name the decimal mark with {option('decimal', ',')} or --decimal '.'.",
            )
        return origin.decimal_hint

    def _plainly_dates(self) -> bool:
        """Codes such as 1-2-10 can look like dates, and as levels they need no conversion."""
        cells = list(self.cells)
        form, *others = date_formats(cells)
        return not others and not np.isnan(parse_dates(cells, form)).any()

    def _date_format(self) -> str:
        dates = [cell for cell in self.cells if is_date(cell)]
        forms = date_formats(dates)
        if len(forms) > 1:  # a day above 12 may be among the cells that the sample missed
            forms = date_formats(dates[:1] + pc.unique(trimmed(self.raw.drop_null())).to_pylist())
        if len(forms) > 1:
            self._refuse(
                dates[0],
                "which could have the day or the month first",
                f"Choose with {option('date_format', forms[0])} or --date-format {forms[1]!r}.",
            )
        return forms[0]

    def _refuse(self, cell: str, problem: str, remedy: str) -> NoReturn:
        position = pc.index(trimmed(self.own), cell).as_py()
        where = self.place.describe(position) if position >= 0 else "a later part of the data"
        if not self.place.origin.file:
            remedy = "Convert the column before fitting."
        raise DataError(f"Column {self.name!r} has {cell!r} in {where}, {problem}. {remedy}")
