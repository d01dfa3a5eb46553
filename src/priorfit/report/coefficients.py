"""The table of coefficients: MLE beside MAP, or the familiar least squares table."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from priorfit.report.sheet import ABSENT, Sheet, number, probability

CONFLICT_LEVEL = 0.05
_LABEL_ROOM = 24  # longer labels move to a line of their own, and cost the numbers no digits


Row = dict[Any, Any]

CLASSICAL = ["both", "se", "t", "p", "lower", "upper"]
COMPARED = ["prior", "mle", "se", "map", "lower", "upper", "share"]
TESTED = ["mle", "se", "df", "p", "map", "lower", "upper"]
COMPONENTS = ["prior", "mle", "map", "lower", "upper"]


def estimate_sheet(
    title: Sequence[str],
    table: pd.DataFrame,
    keys: Sequence[str],
    notes: Sequence[str],
    level: float,
) -> Sheet:
    """Lay out these columns with as many digits as fit the terminal. The index holds the labels."""
    headings = {
        "both": "MLE = MAP",
        "mle": "MLE",
        "map": "MAP",
        "lower": f"{50 * (1 - level):.4g}%",
        "upper": f"{50 * (1 + level):.4g}%",
    }
    header = ["", *(headings.get(key, key) for key in keys)]
    records = table.to_dict("records")
    needed = min(max(map(len, table.index), default=0), _LABEL_ROOM)
    for digits in (5, 4) if "se" in keys else (4,):
        rows = [
            [label, *(_cell(key, row, digits, "both" in keys) for key in keys)]
            for label, row in zip(table.index, records, strict=True)
        ]
        if (sheet := Sheet(title, header, rows, notes)).room_for_labels() >= needed:
            break
    return sheet


def _cell(key: str, row: Row, digits: int, classical: bool) -> str:
    spread = row["se"] if classical else (row["upper"] - row["lower"]) / 4
    match key:
        case "prior":
            return row["prior"]
        case "both" | "mle":
            return number(row["mle"], digits, float(row.get("se") or spread))
        case "se":
            return number(row["se"], digits - 1 if classical else 3)
        case "t" | "z":
            return f"{row['t']:.2f}" if abs(row["t"]) < 1e5 else number(row["t"], 3)
        case "df":
            return number(row["df"], 3)
        case "p":
            return probability(row["p"])
        case "share":
            return "" if row["prior"] == "flat" else _share(row)
    return number(row[key], digits, spread)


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
        whole = name.startswith("df")
        return probability(value) if name == "p" else f"{value:,.0f}" if whole else number(value)

    rows = [[str(label), *map(cell, table, row)] for label, row in table.iterrows()]
    return Sheet([title], ["", *table], rows, [])
