"""The table of coefficients: MLE beside MAP, or the familiar least squares table."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import pandas as pd

from priorfit.numerics.digits import ABSENT, tail_percents, together, typed, with_interval
from priorfit.report.sheet import Sheet, number, probability

CONFLICT_LEVEL = 0.05
_LABEL_ROOM = 24  # longer labels move to a line of their own, and cost the numbers no digits
_LEAST_LABEL_ROOM = 9
# From the best down: the estimates' digits, the gap, and the longest prior that stays in its row.
_ECONOMIES = (
    *((5, 2, 80), (4, 2, 80), (4, 1, 80), (3, 1, 80)),
    *((4, 2, 18), (4, 1, 18), (3, 1, 18)),
    *((4, 2, 5), (4, 1, 5), (3, 1, 5)),
)

Row = dict[Any, Any]
Cells = dict[str, str]

CLASSICAL = ["both", "se", "t", "p", "lower", "upper"]
COMPARED = ["prior", "mle", "se", "map", "sd", "lower", "upper", "share"]
TESTED = ["mle", "se", "df", "p", "map", "sd", "lower", "upper"]
COMPONENTS = ["prior", "mle", "map", "sd", "lower", "upper"]


def estimate_sheet(
    title: Sequence[str],
    table: pd.DataFrame,
    keys: Sequence[str],
    notes: Sequence[str],
    level: float,
    marks: str = "[{}]",
) -> Sheet:
    """Lay out these columns so that each row fits one line. The index holds the labels.

    Spare digits and spaces go first. Then long priors move to the notes, under numbered `marks`,
    and long labels to lines of their own. Last, the interval goes beneath the estimate.
    """
    for sheet, room in _layouts(table, keys, level, marks):
        if sheet.room_for_labels() >= min(sheet.widths()[0], room):
            break
    return replace(sheet, title=title, notes=[*sheet.notes, *notes])


def _layouts(
    table: pd.DataFrame, keys: Sequence[str], level: float, marks: str
) -> Iterator[tuple[Sheet, int]]:
    """Yield each layout with the room that it must leave for labels."""
    lower, upper = tail_percents(level)
    headings = {"both": "MLE = MAP", "mle": "MLE", "map": "MAP", "lower": lower, "upper": upper}
    records, written = table.to_dict("records"), dict[int, list[Cells]]()
    centre = next(key for key in ("both", "map", "mean", "median") if key in keys)
    for beneath, room, (digits, gap, prior_room) in product(
        ((), ("lower", "upper")), (_LABEL_ROOM, _LEAST_LABEL_ROOM), _ECONOMIES
    ):
        if digits == 5 and not ("se" in keys and room == _LABEL_ROOM):
            continue
        if digits not in written:
            written[digits] = [_cells(row, keys, centre, digits) for row in records]
        moved, notes = _moved_priors(written[digits], prior_room, marks)
        shown, rows = [key for key in keys if key not in beneath], []
        for label, cells in zip(table.index, moved, strict=True):
            rows.append([label, *(cells[key] for key in shown)])
            for end in beneath:
                own = (cells[end] if key == centre else "" for key in shown)
                rows.append([f"  {headings[end]}", *own])
        header = ["", *(headings.get(key, key) for key in shown)]
        yield Sheet((), header, rows, notes, gap=gap), room


def _moved_priors(rows: list[Cells], room: int, marks: str) -> tuple[list[Cells], list[str]]:
    """Return the rows with a mark for each prior that is too long, and the notes that give them."""
    long = dict.fromkeys(row["prior"] for row in rows if len(row.get("prior", "")) > room)
    marked = {prior: marks.format(i) for i, prior in enumerate(long, start=1)}
    notes = [f"Prior {mark} is {prior}." for prior, mark in marked.items()]
    rows = [r | {"prior": marked[r["prior"]]} if r.get("prior") in marked else r for r in rows]
    return rows, notes if len(notes) <= 8 else [" ".join(notes)]


def _cells(row: Row, keys: Sequence[str], centre: str, digits: int) -> Cells:
    if row.get("prior") == "fixed":
        value = typed(row["mle"])
        return dict.fromkeys(keys, "") | {"prior": "fixed", "mle": value, centre: value}
    estimate = row["mle" if centre == "both" else centre]
    values = estimate, row["lower"], row["upper"], row["mle"]
    written = with_interval(*values, digits=digits)
    if "se" not in keys and row["upper"] - row["lower"] < 1e-9 * abs(estimate):
        written = together(values, digits)  # a correlation that is 1 but for rounding
    cells = dict(zip((centre, "lower", "upper", "mle"), written, strict=True))
    # An MLE far from the posterior, or much sharper than it, needs digits of its own.
    se = row.get("se", math.nan)
    if math.isfinite(row["mle"]) and abs(float(cells["mle"]) - row["mle"]) > se / 10 > 0:
        cells["mle"] = number(row["mle"], digits, se)
    error_digits = max(digits - 1, 3) if centre == "both" else 3
    return cells | {key: _cell(key, row, error_digits) for key in keys if key not in cells}


def _cell(key: str, row: Row, digits: int) -> str:
    match key:
        case "prior":
            return row["prior"]
        case "t" | "z":
            return f"{row['t']:.2f}" if abs(row["t"]) < 1e5 else number(row["t"], 3)
        case "p":
            return probability(row["p"])
        case "share":
            return "" if row["prior"] == "flat" else _share(row)
    return number(row[key], digits)


def _share(row: Row) -> str:
    share = ABSENT if math.isnan(row["share"]) else f"{row['share']:.0%}"
    if 0 < row["share"] < 0.005:
        share = "<1%"
    return share + ("!" if row["conflict"] < CONFLICT_LEVEL else " ")


def frame_sheet(title: str, table: pd.DataFrame) -> Sheet:
    """Lay out any frame of numbers, with blanks where they do not apply."""

    def cell(name: str, value: float) -> str:
        if not math.isfinite(value):
            return "" if math.isnan(value) else "inf"
        if name.startswith("df"):  # Satterthwaite's are not whole
            return f"{value:,.1f}".removesuffix(".0")
        return probability(value) if name == "p" else number(value)

    rows = [[str(label), *map(cell, table, row)] for label, row in table.iterrows()]
    return Sheet([title], ["", *table], rows, [])
