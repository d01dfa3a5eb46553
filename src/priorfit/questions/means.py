"""Adjusted means and slopes, and their contrasts with Tukey's p."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, compress
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, softmax

from priorfit.data.source import Source
from priorfit.design.expressions import Applied
from priorfit.errors import EstimateError, listing
from priorfit.inference.conflict import conflict
from priorfit.inference.wald import check_level
from priorfit.model.model import Model
from priorfit.numerics import Floats
from priorfit.questions import lines as estimates
from priorfit.questions.answer import COLUMNS, Answer
from priorfit.questions.averages import averages
from priorfit.questions.grid import MOST_CELLS, Predictors, ReferenceGrid, spelt
from priorfit.questions.lines import Lines
from priorfit.report.coefficients import CONFLICT_LEVEL

_WIDEST = 45.0  # a range of this many sds has a probability of about 1e-220


def tukey_p(t: Floats, count: int, df: Floats) -> Floats:
    """Return P(range of `count` normals / s > sqrt(2) |t|), where df s^2 is chi-square."""
    from scipy.interpolate import CubicSpline  # noqa: PLC0415 (slow to import)

    widths = np.linspace(0, _WIDEST, 1_000)
    log_tail = CubicSpline(widths, np.log(_range_tail(widths, count)))
    # The density of u = log(s) is exp(df (u - exp(2 u) / 2)), for which even steps are best.
    degrees = np.minimum(df, 1e12)[:, None]
    reach = 9 / np.sqrt(2 * degrees)
    low, high = -reach - 36 / degrees, np.minimum(reach, 3.0)
    u = low + (high - low) * np.linspace(0, 1, 600)
    weights = softmax(degrees * (u - np.expm1(2 * u) / 2), axis=1)
    ranges = np.minimum(np.sqrt(2) * np.abs(t)[:, None] * np.exp(u), _WIDEST)
    return np.minimum((weights * np.exp(log_tail(ranges))).sum(axis=1), 1.0)


def _range_tail(widths: Floats, count: int) -> Floats:
    """Given the largest value z, the range exceeds w unless all the others lie above z - w."""
    step = 0.1
    z = np.arange(-8, _WIDEST / 2 + 8, step)
    below = ndtr(z)
    outside = np.minimum(ndtr(z - widths[:, None]) / below, 1 - 1e-16)
    density = count * np.exp(-z * z / 2) / np.sqrt(2 * np.pi) * below ** (count - 1)
    return -np.expm1((count - 1) * np.log1p(-outside)) @ density * step


By = str | Sequence[str] | None
At = Mapping[str, Any] | None

_LOG_BASES: dict[Any, float] = {np.log: np.e, np.log2: 2.0, np.log10: 10.0}


@dataclass(frozen=True, eq=False)
class Cells:
    """The means or the slopes in the cells of a grid, which can be listed or compared."""

    grid: ReferenceGrid
    lines: Lines
    quantity: str  # such as "mean of y"
    slope_in: str | None = None

    @classmethod
    def of_means(
        cls, model: Model, column: str | None, by: By, at: At, source: Source | None
    ) -> "Cells":
        focus = [*([] if column is None else [column]), *_listed(by)]
        grid = ReferenceGrid.of(model, focus, at, source)
        return cls(grid, averages(grid), f"mean of {model.design.formula.response.label}")

    @classmethod
    def of_slopes(cls, model: Model, column: str, by: By, at: At, source: Source | None) -> "Cells":
        predictors = Predictors(model)
        name, focus = predictors.named(column), [predictors.named(each) for each in _listed(by)]
        if not predictors.is_number(name):
            raise EstimateError(f"{name} is a factor, and has no slope. Ask for its contrasts.")
        if isinstance(at, Mapping) and name in map(predictors.named, at) and name not in focus:
            focus.append(name)
        grid = ReferenceGrid.of(model, focus, at, source)
        unit = " (per day)" if predictors.kind(name) == "date" else ""
        quantity = f"slope of {model.design.formula.response.label} in {name}{unit}"
        return cls(grid, averages(grid, name), quantity, name)

    def listed(self, level: float) -> "Adjusted":
        check_level(level)
        numbers = estimates.of_lines(self.lines, level)
        focus = [name for name in self.grid.focus if name != self.slope_in]
        title = _capital(self.quantity) + (f" by {' and '.join(focus)}" if focus else "")
        notes, null = self._notes(numbers), 0.0 if self.slope_in else None
        labels = self.grid.labels
        return Adjusted(title, self.quantity, labels, numbers, level, notes, null, cells=self)

    def compared(self, against: object, ratio: bool, level: float) -> Answer:
        """Compare the values of the first column, within each combination of the others."""
        check_level(level)
        pairs, labels = self._pairs(against), self.grid.labels
        name, *by = self.grid.focus
        count = len(self.grid.values[name])
        if (total := len(pairs) * len(labels) // count) > MOST_CELLS:
            raise EstimateError(
                f"That makes {total:,} contrasts, and the limit is {MOST_CELLS:,}. Choose some "
                "levels with at, or compare each with one by against."
            )
        starts = range(0, len(labels), count)
        first, second = np.array([(s + i, s + j) for s in starts for i, j in pairs]).T
        shown, sign = [spelt(value) for value in labels[name]], "/" if ratio else "-"
        texts = [f"{shown[i]} {sign} {shown[j]}" for i, j in zip(first, second, strict=True)]
        labels = (
            labels.loc[first, by].reset_index(drop=True).rename(columns={"contrast": "(contrast)"})
        )
        labels.insert(0, "contrast", texts)
        unit = np.eye(len(self.lines))
        numbers, quantity = self._comparisons(unit[first], unit[second], ratio, level)
        notes = self._notes(numbers)
        if len(pairs) > 1 and against is None:
            t, se, df = self.lines.combined(unit[first] - unit[second]).mle()
            numbers["p"] = tukey_p(t / np.where(se > 0, se, np.nan), count, df)
            notes.append(f"p is Tukey's, for all pairs of {count}. Each interval is for one pair.")
        elif len(pairs) > 1:
            notes.append(
                f"Each p and each interval is for one comparison, not for all {len(pairs)}."
            )
        if ratio and numbers["mean"].isna().all():
            notes.append(
                "A ratio can have tails too heavy for a mean or sd, so the median is given."
            )
        title = f"{_capital(quantity)} between values of {name}" + (
            f", by {' and '.join(by)}" if by else ""
        )
        columns = (*COLUMNS, "median") if ratio else COLUMNS
        return Answer(title, quantity, labels, numbers, level, notes, float(ratio), columns)

    def _pairs(self, against: object) -> list[tuple[int, int]]:
        if not self.grid.focus:
            raise EstimateError("There is nothing to compare. Name a column, or give by.")
        name = self.grid.focus[0]
        values = self.grid.values[name]
        if len(values) < 2:
            raise EstimateError(
                f"A contrast needs two values of {name}. Give them, as in at={{{name!r}: [A, B]}} "
                "(--at). For a number, you may want its slopes."
            )
        if against is None:
            return list(combinations(range(len(values)), 2))
        own = self.grid.predictors.given(name, against)
        if len(own) > 1 or own[0] not in values:
            known = listing(value.shown for value in values)
            raise EstimateError(f"against must be one of the values of {name}: {known}.")
        base = values.index(own[0])
        return [(i, base) for i in range(len(values)) if i != base]

    def _comparisons(
        self, first: Floats, second: Floats, ratio: bool, level: float
    ) -> tuple[pd.DataFrame, str]:
        """Return the numbers, and what to call them."""
        differences, response = (
            self.lines.combined(first - second),
            self.lines.model.design.formula.response,
        )
        if not ratio:
            return estimates.of_lines(differences, level), f"difference in the {self.quantity}"
        if isinstance(response, Applied) and response.function in _LOG_BASES and not self.slope_in:
            numbers = estimates.of_powers(differences, _LOG_BASES[response.function], level)
            return numbers, f"ratio of the geometric mean of {response.arguments[0].label}"
        return estimates.of_ratios(
            self.lines, first, second, level
        ), f"ratio of the {self.quantity}"

    def _notes(self, numbers: pd.DataFrame) -> list[str]:
        model, notes = self.lines.model, [self.grid.description()]
        if numbers["mle"].isna().any():
            rescued = (numbers["mle"].isna() & numbers["lower"].notna()).any()
            notes.append(
                f"! The rows cannot estimate {numbers['mle'].isna().sum()} of these: they need a "
                "combination of levels that no row has, or columns that are collinear. "
                + (
                    "Their posterior rests on the priors."
                    if rescued
                    else "Choose other values with at or by, or use a smaller model."
                )
            )
        if (numbers["mle"].notna() & numbers["se"].isna()).any():
            notes.append("The rows leave too little to estimate some of the standard errors.")
        if model.robust and self.lines.effects.size:
            notes.append("The part of each error that comes from absorbed effects is not robust.")
        if model.obstacle:
            notes.append(f"! {model.obstacle}")
        elif not model.posterior.converged:
            notes.append("! The posterior has NOT converged. Print the fit for the reason.")
        if model.beliefs.on_coefficients and not model.obstacle:
            chances = conflict(model.fit, model.wald, model.posterior)[0]
            if names := list(compress(model.coding.names, chances < CONFLICT_LEVEL)):
                notes.append(f"! Prior and data conflict: {listing(names)}. Check both.")
        if far := self.grid.far_columns():
            notes.append(
                f"! at is far outside the fitted range of {listing(far)}. Check the units."
            )
        return [note for note in notes if note]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Adjusted(Answer):
    """Means or slopes, whose `contrasts` can be asked for in turn."""

    cells: Cells

    def contrasts(self, against: object = None, ratio: bool = False) -> Answer:
        """Compare them between the values of the first label, as `Fit.contrasts` compares means."""
        return self.cells.compared(against, ratio, self.level)


def _listed(by: By) -> list[str]:
    if by is None:
        return []
    return list(by) if pd.api.types.is_list_like(by) else [str(by)]


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
