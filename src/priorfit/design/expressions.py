"""The tree of one variable in a formula, and its value on some rows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from priorfit.data.columns import Chunk, Labels, Request
from priorfit.data.conversion import labels_of_numbers
from priorfit.design.factors import FactorOptions
from priorfit.design.transforms import State, Transform
from priorfit.errors import DataError
from priorfit.numerics import Floats

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": np.positive,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
}


@dataclass(frozen=True)
class Expression:
    """A node. Two nodes are equal when they are spelt alike."""

    label: str

    def walk(self) -> Iterator["Expression"]:
        """Yield every node, inner ones first."""
        yield self

    def requests(self) -> Iterator[Request]:
        yield from ()

    def value(self, chunk: Chunk, states: Mapping[str, State]) -> Any:
        """Return float64 values, one per row, or a number that holds for every row."""
        raise NotImplementedError


@dataclass(frozen=True)
class Number(Expression):
    number: float

    def value(self, chunk: Chunk, states: Mapping[str, State]) -> np.float64:
        return np.float64(self.number)


@dataclass(frozen=True)
class Column(Expression):
    """A column, whose name is the label."""

    def requests(self) -> Iterator[Request]:
        yield self.label, "numbers"

    def value(self, chunk: Chunk, states: Mapping[str, State]) -> Floats:
        return chunk.numbers[self.label].astype(np.float64, copy=False)


@dataclass(frozen=True)
class HasLabel(Expression):
    """1 where a column has this label, and 0 elsewhere."""

    column: str
    level: str

    def requests(self) -> Iterator[Request]:
        yield self.column, "keys"

    def value(self, chunk: Chunk, states: Mapping[str, State]) -> Floats:
        labels = chunk.labels[self.column]
        return np.array([level == self.level for level in labels.levels], float)[labels.codes]


@dataclass(frozen=True)
class _Parent(Expression):
    arguments: tuple[Expression, ...] = field(compare=False)

    def walk(self) -> Iterator[Expression]:
        for argument in self.arguments:
            yield from argument.walk()
        yield self

    def requests(self) -> Iterator[Request]:
        for argument in self.arguments:
            yield from argument.requests()


@dataclass(frozen=True)
class Applied(_Parent):
    """A function or an operator, row by row."""

    function: Callable[..., Any] = field(compare=False)

    def value(self, chunk: Chunk, states: Mapping[str, State]) -> Any:
        inputs = [argument.value(chunk, states) for argument in self.arguments]
        result = self.function(*inputs)
        if result.dtype == bool:  # a comparison must not hide an undefined operand
            return np.where(np.isnan(inputs[0]) | np.isnan(inputs[1]), np.nan, result)
        return result


@dataclass(frozen=True)
class Transformed(_Parent):
    transform: Transform[Any] = field(compare=False)

    def input(self, chunk: Chunk, states: Mapping[str, State]) -> Floats:
        return finite_values(self.arguments[0], chunk, states)

    def value(self, chunk: Chunk, states: Mapping[str, State]) -> Floats:
        x = self.input(chunk, states)
        try:
            return self.transform.apply(x, states[self.label])
        except ValueError as error:
            raise DataError(f"Cannot compute {self.label}: {error}.") from None


@dataclass(frozen=True)
class Factor(_Parent):
    """C(): the distinct values of its argument."""

    options: FactorOptions = field(compare=False)

    def requests(self) -> Iterator[Request]:
        (argument,) = self.arguments
        if isinstance(argument, Column):
            yield argument.label, "labels"
        else:
            yield from argument.requests()

    def labels(self, chunk: Chunk, states: Mapping[str, State]) -> Labels:
        (argument,) = self.arguments
        if isinstance(argument, Column):
            return self.options.applied(chunk.labels[argument.label])
        logical = (
            isinstance(argument, HasLabel)
            or getattr(argument, "function", None) in LOGICAL.values()
        )
        values = finite_values(argument, chunk, states)
        return labels_of_numbers(self.label, values, "boolean" if logical else "number")


def as_factor(variable: Expression) -> Factor:
    if isinstance(variable, Factor):
        return variable
    return Factor(variable.label, (variable,), FactorOptions())


LOGICAL = {
    "Eq": np.equal,
    "NotEq": np.not_equal,
    "Lt": np.less,
    "LtE": np.less_equal,
    "Gt": np.greater,
    "GtE": np.greater_equal,
    "BitAnd": np.logical_and,
    "BitOr": np.logical_or,
}


def finite_values(node: Expression, chunk: Chunk, states: Mapping[str, State]) -> Floats:
    """Return the values of a node, one row per row, or name the row where it has none."""
    with np.errstate(all="ignore"):
        values: Floats = node.value(chunk, states)
    if not values.ndim:
        values = np.full(len(chunk), values)
    if not (finite := np.isfinite(values)).all():
        row = int(np.argmin(finite.reshape(len(chunk), -1).all(axis=1)))
        inputs = {
            name: chunk.numbers[name][row] for name, _ in node.requests() if name in chunk.numbers
        }
        given = " and ".join(f"{name} is {value:g}" for name, value in inputs.items())
        problem = "undefined" if np.isnan(values[row]).any() else "infinite"
        raise DataError(
            f"{node.label} is {problem} in {chunk.place.describe(row)}"
            f"{', where ' + given if given else ''}. Remove such rows, or use a function that "
            "is defined for them (log1p accepts zeros)."
        )
    return values
