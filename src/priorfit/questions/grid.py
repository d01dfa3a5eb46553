"""The reference grid: the values at which a question sets each column, and those it averages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from priorfit.data.columns import Chunk, Labels, Origin, Place, Request
from priorfit.data.frames import Frame
from priorfit.data.source import Source
from priorfit.data.spelling import date_label
from priorfit.design.cleaning import usable
from priorfit.design.design import merged_kinds
from priorfit.design.expressions import Column, Expression, Factor
from priorfit.design.formula import Grouped
from priorfit.errors import DataError, EstimateError, listing, suggestion
from priorfit.model.model import Model
from priorfit.questions.expression import bare
from priorfit.report.sheet import number

MOST_CELLS = 5_000
_PLACE = Origin("the reference grid")


class Value(NamedTuple):
    """One value of a column, which a formula may use as a number, as a level, or as both."""

    shown: float | str
    number: float | None = None
    level: str | None = None


Setting = Mapping[str, Value]


def columns_of(nodes: Iterable[Expression]) -> list[str]:
    return list(dict.fromkeys(name for node in nodes for name, _ in node.requests()))


def level_parts(grouping: Grouped, levels: Sequence[str]) -> list[Sequence[str]]:
    """Return, for each factor of a grouping such as a:b, its own level in each of the levels."""
    if len(grouping.factors) == 1:
        return [levels]
    each = pd.Series(levels).str.findall(r"""'[^']*:[^']*'|"[^"]*:[^"]*"|[^:]+""")
    return [[v[1:-1] if ":" in v else v for v in own] for own in zip(*each, strict=True)]


@dataclass(frozen=True, eq=False)
class Predictors:
    """The columns that a model's mean depends on, for the population."""

    model: Model

    @cached_property
    def absorbed(self) -> list[Grouped]:
        regression = self.model.regression
        return regression.groupings if regression.effects else []

    @cached_property
    def requests(self) -> list[Request]:
        kinds = self.model.regression.account.kinds
        return self.model.design.population.requests(kinds, fitting=False)

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.requests))

    @cached_property
    def factors(self) -> dict[str, tuple[Factor, list[str]]]:
        """The columns that are factors, with their levels in order."""
        regression = self.model.regression
        found = list(regression.coding.levels.items())
        for each in self.absorbed:
            assert regression.levels
            parts = level_parts(each, regression.levels.levels[each.label])
            for factor, own in zip(each.factors, parts, strict=True):
                declared = regression.account.declared.get(factor.label)
                found.append((factor, factor.options.ordered(factor.label, set(own), declared)))
        return {
            factor.arguments[0].label: (factor, levels)
            for factor, levels in reversed(found)
            if isinstance(factor.arguments[0], Column)
        }

    def kind(self, name: str) -> str | None:
        return self.model.regression.account.kinds.get(name)

    def is_number(self, name: str) -> bool:
        """Say whether the column is used only as a number, which may then take any value."""
        return name not in self.factors and self.kind(name) in ("number", "date")

    def named(self, name: object) -> str:
        """Return the column that a name stands for. That of its term, as in C(dose), serves too."""
        known = {bare(factor.label): own for own, (factor, _) in self.factors.items()}
        known |= {bare(own): own for own in self.names}
        if isinstance(name, str) and bare(name) in known:
            return known[bare(name)]
        if name in columns_of(f for each in self.model.design.formula.pooled for f in each.factors):
            raise EstimateError(
                f"{name} is pooled, and these answers are for the population. For each of its "
                "levels, use effects() or predict."
            )
        advice = suggestion(str(name), self.names) if self.names else "It has none."
        raise EstimateError(f"The model has no predictor {name!r}. {advice}")

    def typical(self, name: str) -> list[Value]:
        """Return all the levels of a factor, or the mean of a number."""
        if name in self.factors:
            return self.given(name, self.factors[name][1])
        if self.kind(name) == "boolean":
            return self.given(name, [False, True])
        if not self.is_number(name) or (mean := self.mean(name)) is None:
            raise EstimateError(
                f"The fit does not know the values of {name}, which enters it only through a "
                f"function. Give one, as in at={{{name!r}: VALUE}} (--at), or rows as data."
            )
        return [Value(date_label(mean) if self.kind(name) == "date" else mean, mean)]

    def mean_is_weighted(self, name: str) -> bool:
        design = self.model.design
        return bool(design.noise_columns) and name not in self.model.regression.account.totals

    def mean(self, name: str) -> float | None:
        regression, coding = self.model.regression, self.model.coding
        count, total = regression.account.totals.get(name, (0, 0.0))
        if count == regression.n:
            return total / count
        if (Column(name),) in regression.design.formula.terms:
            return float(regression.overall.means_and_sds()[0][coding.names.index(name)])
        held = self.model.term.held if self.model.term and self.model.holds_its_rows else None
        return float(held.numbers[name].mean()) if held else None

    def given(self, name: str, values: Any) -> list[Value]:
        """Read one value or several, as the column's own cells would be read."""
        values = list(values) if pd.api.types.is_list_like(values) else [values]
        if not values or not all(pd.api.types.is_scalar(v) and pd.notna(v) for v in values):
            raise EstimateError(f"at needs a value or a list of values for {name}, none missing.")
        numeric = (name, "numbers") in self.requests
        levels: Sequence[str | None] = [None] * len(values)
        if not numeric or name in self.factors:
            levels = self._levels(name, values)
        numbers = self._numbers(name, values) if numeric else [None] * len(values)
        found = (
            Value(self._shown(name, own) if level is None else level, own, level)
            for own, level in zip(numbers, levels, strict=True)
        )
        return list(dict.fromkeys(found))

    def _shown(self, name: str, value: Any) -> float | str:
        if self.kind(name) == "boolean":
            return str(bool(value))
        return date_label(value) if self.kind(name) == "date" else value

    def _levels(self, name: str, values: list[Any]) -> list[str]:
        if name not in self.factors:
            return list(map(str, values))
        factor, levels = self.factors[name]
        known = set(levels)
        found = [v if v in known else factor.options.level(_as_text(v)) for v in values]
        if unseen := [level for level in found if level not in known]:
            advice = suggestion(unseen[0], levels[:10_000])
            raise EstimateError(f"{name} has no level {unseen[0]!r} in the fitted rows. {advice}")
        return found

    def _numbers(self, name: str, values: list[Any]) -> list[Any]:
        source = Frame(pd.DataFrame({name: values}), Origin("at"))
        (chunk,) = source.map([(name, "numbers")], lambda chunk: chunk)
        if self.kind(name) == "date" and chunk.kinds.get(name) != "date":
            raise EstimateError(f"{name} holds dates. Give one such as '2024-03-01' in at.")
        if not np.isfinite(chunk.numbers[name]).all():
            raise EstimateError(f"at needs finite numbers for {name}, not {listing(values)}.")
        return chunk.numbers[name].astype(float).tolist()


def _as_text(value: object) -> str:
    if isinstance(value, pd.Timestamp | np.datetime64):
        return date_label(pd.Timestamp(value).timestamp() / 86_400)
    return str(value)


@dataclass(frozen=True, eq=False)
class ReferenceGrid:
    """Each of the `cells` sets some columns, and averages over the others.

    Those are the rows of `source`, or without one all levels alike and each number's mean.
    """

    predictors: Predictors
    focus: list[str]  # the columns that label the answer, the first varying fastest
    values: dict[str, list[Value]]  # of those, and then of the other columns in `at`
    source: Source | None

    @classmethod
    def of(
        cls,
        model: Model,
        focus: Sequence[object],
        at: Mapping[str, Any] | None,
        source: Source | None,
    ) -> "ReferenceGrid":
        predictors = Predictors(model)
        if not isinstance(at, Mapping | None):
            raise EstimateError("at maps columns to values, as in at={'dose': [1, 2]}.")
        given = {predictors.named(name): own for name, own in (at or {}).items()}
        names = [predictors.named(name) for name in focus]
        if len(set(names)) < len(names):
            raise EstimateError(f"{listing(names)} names one column twice. Leave it out of by.")
        values = {
            name: predictors.given(name, given[name]) if name in given else predictors.typical(name)
            for name in (*names, *given)
        }
        if (count := prod(map(len, values.values()))) > MOST_CELLS:
            raise EstimateError(
                f"That makes {count:,} combinations, and the limit is {MOST_CELLS:,}. "
                "Choose some levels with at."
            )
        return cls(predictors, names, values, source)

    @cached_property
    def cells(self) -> list[Setting]:
        names = list(reversed(self.values))
        each = product(*(self.values[name] for name in names))
        return [dict(zip(names, own, strict=True)) for own in each]

    @property
    def labels(self) -> pd.DataFrame:
        """A row for each combination of the `focus`. The cells repeat them for the rest of `at`."""
        cells = self.cells[: prod(len(self.values[name]) for name in self.focus)]
        columns = {name: [cell[name].shown for cell in cells] for name in self.focus}
        return pd.DataFrame(columns, range(len(cells)))

    @cached_property
    def free(self) -> list[str]:
        return [name for name in self.predictors.names if name not in self.values]

    def typical_rows(self, columns: Iterable[str]) -> Chunk:
        """Return every combination of the typical values of those of these that no cell sets."""
        values = {name: self._typical[name] for name in columns if name not in self.values}
        sizes = [len(own) for own in values.values()]
        places = np.indices(sizes).reshape(len(sizes), prod(sizes))
        numbers, labels = {}, {}
        for (name, own), at in zip(values.items(), places, strict=True):
            if own[0].number is not None:
                numbers[name] = np.array([value.number for value in own])[at]
            if own[0].level is not None:
                labels[name] = Labels(at, tuple(str(value.level) for value in own))
        return Chunk(numbers, labels, {}, Place(_PLACE, range(prod(sizes))))

    @cached_property
    def _typical(self) -> dict[str, list[Value]]:
        return {name: self.predictors.typical(name) for name in self.free}

    def source_rows(self) -> Iterator[Chunk]:
        """Yield the rows of the source that have every column that is needed."""
        assert self.source
        model, requests = self.predictors.model, self.predictors.requests
        design, count = replace(model.design, weights=None), 0
        for chunk in self.source.map([r for r in requests if r[0] in self.free], lambda own: own):
            merged_kinds(model.regression.account.kinds, chunk.kinds)
            keep = usable(design, chunk)[0]
            count += int(keep.sum())
            if keep.any():
                yield chunk if keep.all() else chunk.take(keep)
        if not count:
            raise DataError(f"No row of data has all of {listing(self.free)}. Pass some that do.")

    def far_columns(self) -> list[str]:
        """Return those with a value that is over half their fitted range outside it."""
        regression, found = self.predictors.model.regression, []
        for name, values in self.values.items():
            low, high = regression.account.range_of(name, regression.n) or (-np.inf, np.inf)
            numbers = (value.number for value in values if value.number is not None)
            if any(max(low - x, x - high) > (high - low) / 2 for x in numbers):
                found.append(name)
        return found

    def description(self) -> str:
        """Return a sentence on the columns that the labels do not show, or nothing."""
        others = {name: own for name, own in self.values.items() if name not in self.focus}
        held = [f"{name} = {spelt(own[0].shown)}" for name, own in others.items() if len(own) == 1]
        averaged = [
            f"{name} = {', '.join(spelt(value.shown) for value in own)}"
            for name, own in others.items()
            if len(own) > 1
        ]
        if self.source and self.free:
            averaged.append(f"{_joined(self.free)} as in the rows given")
        elif self.free:
            numbers = [name for name in self.free if self.predictors.is_number(name)]
            for name in numbers:
                mean = "weighted mean" if self.predictors.mean_is_weighted(name) else "mean"
                held.append(f"{name} = {spelt(self._typical[name][0].shown, 5)} (its {mean})")
            if factors := [name for name in self.free if name not in numbers]:
                averaged.append(f"the levels of {_joined(factors)}, weighted equally")
        parts = [f"at {_joined(held)}"] if held else []
        parts += [f"averaged over {_joined(averaged)}"] if averaged else []
        if self.predictors.model.design.formula.pooled:
            parts.append("for the population of groups")
        text = "; ".join(parts)
        return f"{text[0].upper()}{text[1:]}." if text else ""


def with_setting(rows: Chunk, setting: Setting) -> Chunk:
    """Return the rows with these columns the same in all of them."""
    numbers, labels = dict(rows.numbers), dict(rows.labels)
    for name, value in setting.items():
        if value.number is not None:
            numbers[name] = np.full(len(rows), value.number)
        if value.level is not None:
            labels[name] = Labels(np.zeros(len(rows), np.intp), (value.level,))
    return replace(rows, numbers=numbers, labels=labels)


def spelt(value: float | str, digits: int | None = None) -> str:
    """Write a value as it was typed, or to some digits."""
    if isinstance(value, str):
        return value
    if digits is not None:
        return number(value, digits)
    typed = f"{value:.14g}"
    return typed if float(typed) == value else f"{value:.7g}"


def _joined(words: list[str], most: int = 6) -> str:
    words = words if len(words) <= most else [*words[: most - 1], f"{len(words) - most + 1} more"]
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]
