"""Raw columns to numbers or labels, following their readings."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from priorfit.data.columns import Kind, Labels, Numbers, Place, Raw
from priorfit.data.names import tidy
from priorfit.data.options import option
from priorfit.data.readings import BOOLEANS, Reading, is_text, trimmed
from priorfit.data.spelling import (
    ISO,
    as_days,
    date_label,
    is_number,
    number_label,
    parse_dates,
    parse_numbers,
    years_of,
)
from priorfit.errors import DataError

_HOPELESS = 50_000  # distinct fractions; so many are measurements, and slow to name as levels
# Labels that need no tidying and are no decimals. Telling them apart at once saves a call for each.
_PLAIN = r"^([0-9]+|[0-9]*[A-Za-z_][ -+\--~]*[!-+\--~])$"


def to_numbers(name: str, raw: Raw, reading: Reading, place: Place) -> Numbers:
    if isinstance(raw, np.ndarray):
        return raw
    if pa.types.is_dictionary(raw.type):
        raw = raw.cast(raw.type.value_type)
    if is_text(raw):
        return _from_text(name, raw, reading, place)
    if pa.types.is_temporal(raw.type):
        return as_days(_numpy(raw))
    if pa.types.is_decimal(raw.type):
        raw = raw.cast(pa.string())  # Arrow's direct cast does not round to the nearest float
    if raw.null_count or not (pa.types.is_integer(raw.type) or pa.types.is_floating(raw.type)):
        raw = raw.cast(pa.float64(), safe=False)
    return _numpy(raw)


def to_labels(name: str, raw: Raw, reading: Reading, place: Place, any_number: bool) -> Labels:
    if isinstance(raw, np.ndarray):
        return labels_of_numbers(name, raw, reading.kind, any_number)
    if reading.kind == "date" and not pa.types.is_dictionary(raw.type):
        return labels_of_numbers(name, to_numbers(name, raw, reading, place), "date", any_number)
    declared = pa.types.is_dictionary(raw.type) and raw.type.ordered
    encoded = raw.dictionary_encode()
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.chunk(0) if encoded.num_chunks == 1 else encoded.combine_chunks()
    indices, values = encoded.indices, encoded.dictionary
    codes = _numpy(indices.cast(pa.int64()).fill_null(-1) if indices.null_count else indices)
    if is_text(values):
        if reading.decimal and len(values) > _HOPELESS and not any_number:
            _check_not_measurements(name, _numpy(parse_numbers(trimmed(values), reading.decimal)))
        names = _text_labels(values, reading)
        _check_not_numbers(name, names, reading, place)
    elif _is_whole(values.type):  # long identifiers would merge as floats
        names = _numpy(values.cast(pa.string())).tolist()
    else:
        dated = pa.types.is_date(values.type) or pa.types.is_timestamp(values.type)
        kind: Kind = "date" if dated else "boolean" if values.type == pa.bool_() else "number"
        names = _number_labels(name, to_numbers(name, values, reading, place), kind, any_number)
    if is_text(values) and declared and len(set(names)) < len(names):
        names = [tidy(text or "") or None for text in values.to_pylist()]  # 1.1 is not 1.10 here
    return _named(codes, names, declared)


def _is_whole(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0)


def labels_of_numbers(name: str, values: Numbers, kind: Kind, any_number: bool = False) -> Labels:
    codes, distinct = pd.factorize(values.astype(values.dtype.newbyteorder("="), copy=False))
    return _named(codes, _number_labels(name, distinct, kind, any_number), declared=False)


def _named(codes: Numbers, names: list[str | None], declared: bool) -> Labels:
    return Labels(codes.astype(np.intp, copy=False), (), declared).renamed(names)


def _number_labels(name: str, values: Numbers, kind: Kind, any_number: bool) -> list[str | None]:
    if values.dtype.kind == "f" and np.all((np.abs(values) < 1e15) & (values == values.round())):
        values = values.astype(np.int64) if kind == "number" and values.itemsize == 8 else values
    if values.dtype.kind in "iu" and kind == "number":
        return list(map(str, values.tolist()))
    if len(values) > _HOPELESS and not any_number:
        _check_not_measurements(name, values)
    if kind == "number":  # str gives float32 its own shortest spelling: 0.1, not 0.10000000149
        return [None if np.isnan(value) else number_label(str(value)) for value in values]
    spell = date_label if kind == "date" else lambda value: str(bool(value))
    return [None if np.isnan(value) else spell(value) for value in values.tolist()]


def _check_not_measurements(name: str, values: Numbers) -> None:
    if np.any(np.abs(values - values.round()) > 0):
        raise DataError(
            f"{name!r} has {len(values):,} distinct fractions or more, far past the limit for a "
            "factor. Use numbers as numbers."
        )


def _text_labels(values: Raw, reading: Reading) -> list[str | None]:
    names = _numpy(values).tolist()
    odd: Iterable[int] = range(len(names))
    if len(names) > 200:
        special = pa.array([*reading.missing, *BOOLEANS], values.type)
        plain = pc.and_not(
            pc.match_substring_regex(values, _PLAIN), pc.is_in(pc.utf8_lower(values), special)
        )
        odd = np.flatnonzero(~_numpy(plain.fill_null(False))).tolist()
    for i in odd:
        names[i] = _text_label(names[i], reading)
    return names


def _text_label(text: str | None, reading: Reading) -> str | None:
    label = tidy(text or "")
    if label[:1] == '"' == label[-1:]:
        label = tidy(label[1:-1])
    lower = label.lower()
    if lower in reading.missing and (lower != "na" or label in ("NA", "na")):  # Na is sodium
        return None
    if lower in BOOLEANS:
        return label.capitalize()
    return number_label(label.replace(",", ".") if reading.decimal == "," else label)


def _check_not_numbers(name: str, levels: list[str | None], reading: Reading, place: Place) -> None:
    """Catch numbers that follow so much stray text that the first rows looked like labels."""
    if reading.codes or len(levels) <= 20:
        return
    sample = levels[:: len(levels) // 1000 + 1]
    if 2 * sum(is_number(level or "") for level in sample) > len(sample):
        raise DataError(
            f"Column {name!r} of {place.origin.name} begins with text but holds mostly numbers. "
            f"Write I({name}) to use it as a number and find the text, or C({name}) for a factor."
        )


def _from_text(name: str, raw: Raw, reading: Reading, place: Place) -> Numbers:
    file = place.origin.file
    plain = reading.kind == "number" and reading.decimal != "," and not (file and file.missing)
    if plain and (quick := _cast(raw)) is not None:
        return quick
    cells = trimmed(raw)
    lower = pc.utf8_lower(cells)
    absent = pc.is_in(lower, pa.array([*reading.missing, None], lower.type))
    cells = pc.if_else(absent, None, cells)
    if reading.kind == "boolean":
        values = _numpy(pc.index_in(lower, pa.array(BOOLEANS, lower.type)).cast(pa.float64()))
    elif reading.kind == "date":
        values = _dates(name, cells, reading, place)
    elif reading.decimal != "," and (quick := _cast(cells)) is not None:
        return quick
    else:
        if reading.decimal is None:  # a comma this late could be either mark
            cells = pc.if_else(pc.match_substring(cells, ","), None, cells)
        values = _numpy(parse_numbers(cells, reading.decimal or "."))
    stray = np.isnan(values) & ~_numpy(absent)
    if stray.any():
        first = int(stray.argmax())
        _refuse(name, trimmed(raw)[first].as_py(), reading, place, first)
    return values


def _dates(name: str, cells: Raw, reading: Reading, place: Place) -> Numbers:
    file = place.origin.file
    codes, distinct = pd.factorize(cells.to_pandas())
    days = parse_dates(distinct.tolist(), reading.date_format, file.first_year if file else None)
    if reading.years:
        years = years_of(days)
        if (doubtful := (years < reading.years.start) | (years >= reading.years.stop)).any():
            first = doubtful.argmax()
            remedy = f"Give the earliest possible year, such as {option('first_year', 1930)}."
            raise DataError(
                f"Column {name!r} has {distinct[first]!r} in "
                f"{place.describe(int(np.argmax(codes == first)))}, and two digits do not tell "
                f"its century. {remedy if file else 'Convert the column before fitting.'}"
            )
    return np.append(days, np.nan)[codes]


def _cast(cells: Raw) -> Numbers | None:
    with suppress(pa.ArrowInvalid):
        cells[:64].cast(pa.float64())  # a failing cast is slow, so fail on few cells if possible
        return _numpy(cells.cast(pa.float64()))
    return None


def _refuse(name: str, text: str, reading: Reading, place: Place, position: int) -> NoReturn:
    expected = {"number": "a number", "boolean": "true or false"}.get(reading.kind, "a date")
    if reading.kind == "date":
        expected += f" like {'2024-01-31' if reading.date_format == ISO else reading.date_format}"
    if not place.origin.file:
        remedy = "Correct it, or replace it by a missing value."
    elif reading.kind == "number" and is_number(text):
        expected += " spelt like the earlier ones"
        remedy = f"Correct it, or name the decimal mark: {option('decimal', ',')} or --decimal '.'."
    else:
        remedy = (
            f"Correct it, count it as missing with {option('missing', [text[:40]])}, "
            f"or leave the row out with {option('skip_rows', [int(place.rows[position])])}."
        )
        if reading.kind == "date":
            remedy += " --date-format gives another format."
    raise DataError(
        f"Column {name!r} has {text[:80]!r} in {place.describe(position)}, which is not "
        f"{expected}. {remedy} For categories, write C({name}) or I({name} == {text[:20]!r})."
    )


def _numpy(raw: Raw) -> Numbers:
    return raw.to_numpy(zero_copy_only=False)
