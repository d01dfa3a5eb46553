"""Unknowns read back from a calibration: their table, sentences and picture."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from priorfit.data.frames import Frame, is_frame
from priorfit.data.source import Source
from priorfit.data.sources import is_path, open_source, with_index
from priorfit.errors import DataError, EstimateError, PriorError, listing, plural
from priorfit.model.model import Model
from priorfit.numerics import Floats, Ints
from priorfit.numerics.digits import percent, typed, with_interval
from priorfit.priors.prior import Univariate
from priorfit.priors.text import read_if_text
from priorfit.questions.grid import Predictors
from priorfit.report import style
from priorfit.report.coefficients import CONFLICT_LEVEL
from priorfit.report.sheet import Sheet, number, wrapped
from priorfit.report.style import GUIDE, MAP, MLE, Axes
from priorfit.results.inverse import Inverse, Solutions
from priorfit.results.mle import LikelihoodEstimate
from priorfit.results.readings import ReadingRows
from priorfit.results.rows import with_kept
from priorfit.results.table import json_ready
from priorfit.studies.study import Study

COLUMNS = ["mle", "se", "mean", "sd", "lower", "upper"]
_AT_ONCE = 1_000
_MOST_SHOWN = 40
_ADVICE = {
    "no solution": "The fit never reaches the reading. Check its units.",
    "several solutions": "To choose one, give a prior such as Uniform(lower, upper).",
    "unbounded": "The slope is too uncertain, or levels off, to bound the value. Give a prior.",
    "outside the fitted range": "The interval assumes that the model still holds there.",
    "replicates scatter": "The fitted rows differ less, so the interval is too narrow.",
    "conflict with the prior": "Check both.",
    "missing": "A reading or another of its columns is empty.",
}


@dataclass(frozen=True, eq=False, repr=False)
class Inversion(Study):
    """`table` has the `mle` and its `se`, and the posterior's `mean`, `sd`, `lower` and `upper`.

    For rows of unknowns it also has a `note`, which names any trouble.
    """

    inverse: Inverse
    prior: Univariate | None
    given: ReadingRows
    index: pd.Index | None  # None for one unknown
    places: Ints  # each unknown's place in the index

    @classmethod
    def of(
        cls,
        model: Model,
        readings: Any,
        column: str | None,
        at: Mapping[str, Any] | None,
        prior: object,
        by: str | None,
        keep: Sequence[str],
        level: float,
    ) -> "Inversion":
        column, response = _unknown_column(model, column)
        prior = read_if_text(prior)
        if not (prior is None or (isinstance(prior, Univariate) and prior.has_density)):
            raise PriorError("The unknown takes a prior on one number, such as '25 +- 2'.")
        if not isinstance(at, Mapping | None):
            raise EstimateError("at maps columns to values, as in at={'batch': 'b'}.")
        many = _is_table(readings)
        if (by and keep) or not isinstance(by, str | None) or ((by or keep) and not many):
            raise DataError(
                "For a frame or file of readings, give one column as by, or some as keep."
            )
        source = open_source(readings) if many else Frame({response: np.atleast_1d(readings)})
        read = (ReadingRows.of(model, column, source, at or {}, by, keep) for _ in range(1))
        (given,), index = with_index(read, readings if many else None)
        which = np.zeros(len(given.rows), np.intp)
        places = np.flatnonzero(given.usable) if many else np.zeros(1, np.intp)
        if by:
            labels = given.rows.labels[by]
            which, codes = pd.factorize(labels.codes)
            index, places = pd.Index(np.array(labels.levels)[codes], name=by), np.arange(len(codes))
        elif many:
            which = np.arange(len(which))
            index = pd.RangeIndex(len(given.usable)) if index is None else index
        inverse = Inverse(model, column, given.of_unknowns(which), level)
        flat = prior is None or not (prior.proper or prior.bounded)
        found = cls(inverse, None if flat else prior, given, index, places)
        found.table  # noqa: B018 (errors belong to the call)
        return found

    @cached_property
    def _found(self) -> tuple[pd.DataFrame, Solutions]:
        count = len(self.inverse.readings.values)
        runs = np.split(np.arange(count), range(_AT_ONCE, count, _AT_ONCE))
        tables, solutions = zip(*map(self._solved, runs), strict=True)
        return pd.concat(tables), Solutions(*map(np.concatenate, zip(*solutions, strict=True)))

    def _solved(self, at: Ints) -> tuple[pd.DataFrame, Solutions]:
        inverse, found = self.inverse, self.inverse.solutions(at)
        counts = np.bincount(found.unknown[found.counts] - at[0], minlength=len(at))
        only = found.take(found.counts & (counts[found.unknown - at[0]] == 1))
        table = pd.DataFrame(np.nan, at, [*COLUMNS, "centre", "conflict"])
        if self.prior:
            each = [inverse.under(self.prior, i, found.take(found.unknown == i)) for i in at]
            table[["mean", "sd", "lower", "upper", "centre", "conflict"]] = each
        elif len(only.value):
            values = [*inverse.moments(only), only.lower, only.upper, only.value]
            table.loc[only.unknown, ["mean", "sd", "lower", "upper", "centre"]] = np.transpose(
                values
            )
        centres = table["centre"].dropna()
        estimates = inverse.maximum(centres.index.to_numpy(), centres.to_numpy())
        table.loc[centres.index, ["mle", "se"]] = np.transpose(estimates)
        if self.prior:  # it has chosen, unless its interval still spans several
            lower, upper = table.loc[found.unknown, ["lower", "upper"]].to_numpy().T
            held = found.unknown[(lower <= found.value) & (found.value <= upper)]
            counts = np.minimum(counts, np.bincount(held - at[0], minlength=len(at)).clip(min=1))
        troubles = {
            "no solution": counts == 0,
            "several solutions": counts > 1,
            "unbounded": (counts == 1) & ~np.isfinite(table["upper"] - table["lower"]),
            "outside the fitted range": np.isin(at, only.unknown[~only.inside]),
            "replicates scatter": self._scatter(at) < 0.01,
            "conflict with the prior": table["conflict"] < CONFLICT_LEVEL,
        }
        marks = pd.DataFrame(troubles, at)
        return table.assign(note=(marks @ (marks.columns + "; ")).str.rstrip("; ")), found

    @property
    def _sigma(self) -> float:
        return self.inverse.model.known_sigma or LikelihoodEstimate(self.inverse.model).sigma

    def _scatter(self, at: Ints) -> Floats:
        """Return the p of each unknown's replicates against the fit's sigma."""
        model, own = self.inverse.model, self.inverse.readings.take(at)
        sigma, df = self._sigma, own.counts - 1.0
        with np.errstate(all="ignore"):
            squares = np.where(df > 0, own.squares / sigma**2, np.nan)
            if model.known_sigma:
                return chdtrc(df, squares)
            return fdtrc(df, model.fit.df[0], squares / df)

    @cached_property
    def table(self) -> pd.DataFrame:
        found = self._found[0]
        if self.index is None:
            return found[COLUMNS].set_axis(pd.Index([self.inverse.column]))
        found = found[[*COLUMNS, "note"]].set_axis(self.places).reindex(range(len(self.index)))
        return with_kept(self.given.kept, found.fillna({"note": "missing"}).set_axis(self.index))

    @property
    def solutions(self) -> pd.DataFrame:
        """Each `value` that gives the reading, its interval, and if it is `inside` the range."""
        own = self._found[1]
        columns = {name: getattr(own, name) for name in ("value", "lower", "upper", "inside")}
        return pd.DataFrame(columns, self.table.index[self.places[own.unknown]])

    @property
    def notes(self) -> list[str]:
        """What a reader must be told, with the remedy."""
        marks = self._found[0]["note"] if self.index is None else self.table["note"]
        notes = []
        for trouble, advice in _ADVICE.items():
            if count := marks.str.contains(trouble).sum():
                where = "" if self.index is None else f" ({count:,} of {len(marks):,})"
                notes.append(f"! {trouble.capitalize()}{where}. {advice}")
        if (lost := int(np.sum(~self.given.usable))) and "missing" not in set(marks):
            notes.append(f"Dropped {plural(lost, 'reading')} with missing values.")
        if self.given.new_groups:
            notes.append(f"The interval is for a new {' and '.join(self.given.new_groups)}.")
        return notes

    def _said(self, lower: float, upper: float, value: float, *others: float) -> str:
        first, low, high, *rest = with_interval(value, lower, upper, *others)
        text = " or ".join([first, *rest])
        low, high = (
            "-infinity" if lower == -np.inf else low,
            "infinity" if upper == np.inf else high,
        )
        return f"{text} ({percent(self.inverse.level)} interval {low} to {high})"

    def _of_one(self) -> Iterator[str]:
        inverse, row, found = self.inverse, self.table.iloc[0], self._found[1]
        count, column = inverse.readings.counts[0], inverse.column
        reading = f"{inverse.model.design.formula.response.label} = "
        reading += typed(
            inverse.readings.values[0], 6, self._sigma * inverse.readings.noise[0] ** 0.5
        )
        reading = (
            "The " + (f"mean of {count} readings" if count > 1 else "reading") + f", {reading},"
        )
        each = zip(*found.take(np.flatnonzero(found.counts)[:5])[1:4], strict=True)
        by_ends: dict[tuple[float, float], list[float]] = {}  # solutions can share an interval
        for value, lower, upper in each:
            by_ends.setdefault((lower, upper), []).append(value)
        alone = " or ".join(self._said(*ends, *values) for ends, values in by_ends.items())
        if self.prior and np.isfinite(row["mean"]):
            both = self._said(*row[["lower", "upper", "mean"]])
            yield f"{reading} and the prior {self.prior} give {column} = {both}."
            if alone:
                yield f"Without the prior it is {alone}."
        elif alone:
            yield f"{reading} gives {column} = {alone}."
        else:
            yield f"{reading} gives no value of {column}."
        if len(others := found.value[~found.counts]) == 1:
            yield f"Another solution, {number(others[0], 4)}, lies outside the fitted range."

    def sentences(self) -> str:
        if self.index is None:
            return " ".join(self._of_one())
        prior = f", under the prior {self.prior}" if self.prior else ""
        count, level = plural(len(self.index), "unknown"), percent(self.inverse.level)
        return f"{self.inverse.column} for {count}{prior}, with {level} intervals."

    def __repr__(self) -> str:
        if self.index is None:
            return "\n".join(
                line for text in (self.sentences(), *self.notes) for line in wrapped(text)
            )
        table, rows, notes = self.table, [], self.notes
        names = table.iloc[:_MOST_SHOWN, : -len(COLUMNS) - 1]  # the carried columns
        for i, (label, row) in enumerate(table[:_MOST_SHOWN].iterrows()):
            mean, lower, upper, mle = with_interval(*row[["mean", "lower", "upper", "mle"]])
            name = ", ".join(map(str, names.iloc[i])) or str(label)
            rows.append([name, mle, number(row["se"], 3), mean, lower, upper, row["note"]])
        if len(table) > _MOST_SHOWN:
            notes.insert(0, f"{len(table) - _MOST_SHOWN:,} more rows are in the table.")
        header = ["", "MLE", "se", "mean", "lower", "upper", "note"]
        return Sheet([self.sentences()], header, rows, notes).text()

    def to_dict(self) -> dict[str, Any]:
        """Return the `column`, `level`, `table`, `solutions` and `notes` as plain data."""
        found = {
            "column": self.inverse.column,
            "level": self.inverse.level,
            "table": self.table.reset_index(drop=not self.table.index.name).to_dict("records"),
            "solutions": self.solutions.to_dict("records") if self.index is None else None,
            "notes": self.notes,
        }
        return json_ready(found)

    def plot(self, ax: "Axes | None" = None) -> Axes:
        """Draw one unknown on the fitted curve, or the intervals of several."""
        inverse, column = self.inverse, self.inverse.column
        if self.index is not None:
            ax, table = (
                style.axes(ax, column, str(self.index.name or "row")),
                self.table[:_MOST_SHOWN],
            )
            ends = table[["mean", "lower", "upper"]].replace([np.inf, -np.inf], np.nan)
            style.interval_rows(
                ax, ends.set_axis(["own", "own_lower", "own_upper"], axis=1), [("own", column, MAP)]
            )
            return ax
        ax = style.axes(ax, column, inverse.model.design.formula.response.label)
        found = self._found[1]
        ends = (
            np.ravel(self.table[["lower", "upper"]])
            if self.prior
            else np.append(found.lower[found.counts], found.upper[found.counts])
        )
        shown = np.r_[inverse.fitted_range(), found.value[found.counts], ends[np.isfinite(ends)]]
        x = np.linspace(shown.min(), shown.max(), 300)
        mean, _, lower, upper = inverse.at(inverse.posterior, np.zeros(1, np.intp), x)
        style.band(ax, x, lower, upper, MAP)
        ax.plot(x, mean, label="fit, with band for readings", **MAP)
        ax.axhline(inverse.readings.values[0], label="reading", **GUIDE)
        for i, (low, high) in enumerate(
            np.unique(np.clip(ends, x[0], x[-1]).reshape(2, -1).T, axis=0)
        ):
            ax.axvspan(low, high, color=MLE["color"], alpha=0.3, label=None if i else "interval")
        return style.legend(ax)


def _is_table(readings: Any) -> bool:
    """Numbers, alone or in a sequence, are the replicates of one unknown."""
    if isinstance(readings, list | tuple):
        return bool(readings) and _is_table(readings[0])
    return is_frame(readings) or is_path(readings) or isinstance(readings, Mapping | Source)


def _unknown_column(model: Model, name: str | None) -> tuple[str, str]:
    """Return the column to solve for, and the one that holds the readings."""
    model.require("studies")
    predictors = Predictors(model)
    numbers = [own for own in predictors.names if predictors.is_number(own)]
    if name is None and len(numbers) != 1:
        known = f"Name one of {listing(numbers)}." if numbers else "This fit has none."
        raise EstimateError(f"The unknown is a numeric predictor. {known}")
    column = numbers[0] if name is None else predictors.named(name)
    if column not in numbers or predictors.kind(column) == "date":
        raise EstimateError(
            f"{column} is no plain number, so it cannot be solved for. "
            "For a date, fit the days since a start."
        )
    read = list(dict.fromkeys(own for own, _ in model.design.formula.response.requests()))
    if len(read) != 1 or column in read:
        raise EstimateError("A reading is one column. Compute the response first, and fit that.")
    return column, read[0]
