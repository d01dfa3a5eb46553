"""The table of coefficients: MLE beside MAP, or the familiar least squares table."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from priorfit.report.sheet import ABSENT, Sheet, number, probability

CONFLICT_LEVEL = 0.05
_LABEL_ROOM = 24  # longer labels move to a line of their own, and cost the numbers no digits


def coefficient_sheet(
    title: Sequence[str],
    table: pd.DataFrame,
    notes: Sequence[str],
    level: float,
    with_priors: bool,
    known_sigma: bool,
) -> Sheet:
    """Return the fullest layout that fits the terminal. The table's index holds the labels."""
    tails = [f"{50 * (1 - level):.4g}%", f"{50 * (1 + level):.4g}%"]
    records = table.to_dict("records")
    if with_priors:
        header = ["prior", "MLE", "se", "mean" if "mean" in table else "MAP", *tails, "share"]
    else:
        header = ["MLE = MAP", "se", *(["z" if known_sigma else "t", "p"] * ("p" in table)), *tails]
    needed = min(max(map(len, table.index)), _LABEL_ROOM)
    for digits in (5, 4):
        cells = [(_compared if with_priors else _classical)(row, digits) for row in records]
        rows = [[label, *row] for label, row in zip(table.index, cells, strict=True)]
        if (sheet := Sheet(title, ["", *header], rows, notes)).room_for_labels() >= needed:
            break
    return sheet


def paired_sheet(
    title: Sequence[str], table: pd.DataFrame, notes: Sequence[str], level: float
) -> Sheet:
    """Lay out MLE and MAP, each with its own interval. The priors go in the notes."""
    tails, rows = [f"{50 * (1 - level):.4g}%", f"{50 * (1 + level):.4g}%"], []
    for label, row in table.iterrows():
        cells = []
        for keys in (("mle", "mle_lower", "mle_upper"), ("map", "lower", "upper")):
            spread = (row[keys[2]] - row[keys[1]]) / 4
            own = [number(row[key], 4, spread) for key in keys]
            cells += [own[0], "fixed", ""] if row["prior"] == "fixed" else own
        rows.append([label, *cells])
    priors = "; ".join(f"{k} {own}" for k, own in table["prior"].items() if own != "fixed")
    return Sheet(
        title,
        ["", "MLE", *tails, "MAP", *tails],
        rows,
        [f"Priors: {priors}."] * bool(priors) + [*notes],
    )


def frame_sheet(title: str, table: pd.DataFrame) -> Sheet:
    """Lay out any frame of numbers, with blanks where they do not apply."""

    def cell(name: str, value: float) -> str:
        if not math.isfinite(value):
            return "" if math.isnan(value) else "inf"
        whole = name.startswith("df")
        return probability(value) if name == "p" else f"{value:,.0f}" if whole else number(value)

    rows = [[str(label), *map(cell, table, row)] for label, row in table.iterrows()]
    return Sheet([title], ["", *table], rows, [])


def _classical(row: dict[Any, Any], digits: int) -> list[str]:
    mle, lower, upper = (number(row[key], digits, row["se"]) for key in ("mle", "lower", "upper"))
    test = []
    if "p" in row:
        test = [
            f"{row['t']:.2f}" if abs(row["t"]) < 1e5 else number(row["t"], 3),
            probability(row["p"]),
        ]
    return [mle, number(row["se"], digits - 1), *test, lower, upper]


def _compared(row: dict[Any, Any], digits: int) -> list[str]:
    spread = (row["upper"] - row["lower"]) / 4
    share = ABSENT if math.isnan(row["share"]) else f"{row['share']:.0%}"
    if 0 < row["share"] < 0.005:
        share = "<1%"
    return [
        row["prior"],
        number(row["mle"], digits, row["se"]),
        number(row["se"], min(digits - 1, 3)),
        *(
            number(row[key], digits, spread)
            for key in ("mean" if "mean" in row else "map", "lower", "upper")
        ),
        ""
        if row["prior"] == "flat"
        else share + ("!" if row["conflict"] < CONFLICT_LEVEL else " "),
    ]
