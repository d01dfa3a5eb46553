"""`Answer`: some labelled quantities, each with its MLE and its posterior."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from priorfit.numerics.digits import percent, with_interval
from priorfit.questions.grid import spelt
from priorfit.report import style
from priorfit.report.sheet import Sheet, number, probability
from priorfit.report.style import MAP, MLE, Axes

COLUMNS = ("mle", "se", "p", "map", "mean", "sd", "lower", "upper")
_MOST_PRINTED = 60
_MOST_DRAWN = 60
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444")


@dataclass(frozen=True, eq=False, repr=False)
class Answer:
    """Print it for a sentence and the numbers. `table` holds them, and `plot` draws them."""

    title: str  # what the quantities are, as in "Mean of y by g"
    quantity: str  # what an axis calls them
    labels: pd.DataFrame
    numbers: pd.DataFrame  # `columns`, and `df`, `mle_lower`, `mle_upper` and `median`
    level: float
    notes: Sequence[str] = ()
    null: float | None = None  # the value that stands for no effect
    columns: Sequence[str] = COLUMNS

    @property
    def table(self) -> pd.DataFrame:
        """The labels, then the MLE's `mle`, `se` and `p`, the `map`, and the posterior's `mean`,
        `sd`, `lower` and `upper`. A label that has one of those names gets brackets.
        """
        return self._labelled(self.numbers[list(self.columns)])

    @property
    def mle(self) -> pd.DataFrame:
        """The labels, and the MLE's `estimate`, `se`, `df`, and own interval `lower` to `upper`."""
        own = self.numbers[["mle", "se", "df", "mle_lower", "mle_upper"]]
        return self._labelled(own.set_axis(["estimate", "se", "df", "lower", "upper"], axis=1))

    def _labelled(self, numbers: pd.DataFrame) -> pd.DataFrame:
        labels = self.labels.rename(columns={name: f"({name})" for name in numbers})
        return pd.concat([labels, numbers], axis=1)

    def to_dict(self) -> dict[str, Any]:
        """Return the `title`, `level`, `notes` and `table` as plain data, with None for NaN."""
        table = self.table.replace([np.inf, -np.inf], np.nan)
        rows = table.astype(object).where(table.notna(), None).to_dict("records")
        return {"title": self.title, "level": self.level, "table": rows, "notes": list(self.notes)}

    @property
    def _names(self) -> list[str]:
        """One text for each row. A bare number would not say what it is."""
        rows = self.labels.to_dict("records") or [{}] * len(self.numbers)
        return [", ".join(_label(name, value) for name, value in row.items()) for row in rows]

    @property
    def _centre(self) -> str:
        """The posterior's mean, or its median where the table has one."""
        return "median" if "median" in self.columns or self.numbers["mean"].isna().all() else "mean"

    def sentences(self) -> str:
        """Return the conclusion."""
        rows, names = self.numbers.dropna(subset=["lower"]), self._names
        if rows.empty:
            return f"{self.title}."
        centre, interval = rows[self._centre], f"{percent(self.level)} interval"

        def said(i: int) -> str:
            texts = _texts(rows.loc[i], self._centre)
            return f"{texts[self._centre]} ({interval} {texts['lower']} to {texts['upper']})"

        low, high = centre.idxmin(), centre.idxmax()
        if len(rows) == 1:
            return f"{self.title}{f', for {names[low]}' if names[low] else ''}: {said(low)}."
        if len(rows) == len(names) and np.ptp(centre) <= 1e-9 * np.abs(centre).max():
            return f"{self.title}: {said(low)}, the same throughout."
        if self.null is None:
            ends = f"highest for {names[high]}, {said(high)}; lowest for {names[low]}, {said(low)}"
            return f"{self.title}: {ends}."
        clear = (rows["lower"] > self.null) | (rows["upper"] < self.null)
        sizes = np.log(np.abs(centre) + 1e-300) if self.null else centre
        largest = sizes.abs().idxmax()
        return (
            f"{self.title}: the {interval} excludes {self.null:g} for {clear.sum()} of "
            f"{len(rows)}. Farthest from {self.null:g} is {names[largest]}: {said(largest)}."
        )

    def _sheet(self) -> Sheet:
        keys = ["mle", "se"] if self.null is None else ["mle", "se", "p"]
        keys += [key for key in ["map"] if key in self.columns] + [self._centre, "lower", "upper"]
        rows = [
            [name, *map(_texts(row, self._centre).__getitem__, keys)]
            for name, (_, row) in zip(
                self._names[:_MOST_PRINTED], self.numbers.iterrows(), strict=False
            )
        ]
        notes = list(self.notes)
        if len(self.numbers) > _MOST_PRINTED:
            notes.insert(0, f"{len(self.numbers) - _MOST_PRINTED:,} more rows are in the table.")
        header = [{"mle": "MLE", "map": "MAP"}.get(key, key) for key in keys]
        return Sheet([self.sentences()], ["", *header], rows, notes)

    def __repr__(self) -> str:
        return self._sheet().text()

    def _repr_html_(self) -> str:
        return self._sheet().html()

    def plot(self, ax: "Axes | None" = None) -> Axes:
        """Draw the intervals on these Matplotlib axes, or on new ones, and return them.

        Three or more values of a number are drawn as curves.
        """
        ends = {"posterior_lower": self.numbers["lower"], "posterior_upper": self.numbers["upper"]}
        table = self.numbers.assign(posterior=self.numbers[self._centre], **ends)
        along = [n for n, own in self.labels.items() if own.dtype.kind == "f" and own.nunique() > 2]
        if along and len(table) <= len(_COLOURS) * self.labels[along[0]].nunique():
            return self._curves(ax, table, along[0])
        cut = f" (first {_MOST_DRAWN} of {len(table):,})" if len(table) > _MOST_DRAWN else ""
        ax = style.axes(ax, self.quantity + cut, "")
        if self.null is not None:
            ax.axvline(self.null, **style.GUIDE)
        series = [("mle", "MLE", MLE), ("posterior", "posterior", MAP)]
        style.interval_rows(ax, table.set_axis(self._names)[:_MOST_DRAWN], series)
        ax.set_yticks(ax.get_yticks(), [style.text(name, 36) for name in self._names[:_MOST_DRAWN]])
        return style.legend(ax)

    def _curves(self, ax: "Axes | None", table: pd.DataFrame, x: str) -> Axes:
        ax = style.axes(ax, x, self.quantity)
        if self.null is not None:
            ax.axhline(self.null, **style.GUIDE)
        others = self.labels.drop(columns=x).to_dict("records") or [{}] * len(table)
        names = [", ".join(_label(*pair) for pair in row.items()) for row in others]
        groups = table.assign(x=self.labels[x]).groupby(np.array(names), sort=False)
        dashes = MLE.copy()
        dashes["color"] = style.ROWS if names[0] else MLE["color"]
        for colour, (name, rows) in zip(_COLOURS, groups, strict=False):
            own = rows.sort_values("x")
            look: dict[str, Any] = {**MAP, "color": colour}
            style.band(ax, own["x"], own["lower"], own["upper"], look)
            # Matplotlib leaves out of the legend any label that starts with an underscore.
            ax.plot(own["x"], own["posterior"], label=f" {style.text(name or 'posterior')}", **look)
            ax.plot(own["x"], own["mle"], zorder=1.9 if name else 3, **dashes)
        ax.plot([], [], label="MLE", **dashes)
        return style.legend(ax)


def _label(name: str, value: float | str) -> str:
    plain = isinstance(value, str) and value[:1].isalpha() and value not in ("True", "False")
    return spelt(value) if plain or name == "contrast" else f"{name} = {spelt(value)}"


def _texts(row: "pd.Series[float]", centre: str) -> dict[str, str]:
    """Write the estimates with the decimals of their interval."""
    keys = [centre, "lower", "upper", "mle", "map"]
    texts = dict(zip(keys, with_interval(*row[keys]), strict=True))
    return texts | {"se": number(row["se"], 4), "p": probability(row["p"])}
