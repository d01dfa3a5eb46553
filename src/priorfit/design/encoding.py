"""From typed columns to the numeric and coded columns that the pass reads."""

from collections.abc import Container, Iterable, Mapping

import numpy as np

from priorfit.data.columns import Chunk, Kind, Labels, Numbers, combined, joined_labels
from priorfit.design.design import Design
from priorfit.design.expressions import Column, Expression, Factor, finite_values
from priorfit.design.formula import Grouped, term_label
from priorfit.design.limits import check_columns, check_slopes
from priorfit.design.structure import Shape
from priorfit.design.structure import shapes as shapes_of
from priorfit.numerics import Flags, Floats, Ints
from priorfit.summary.level_pass import Grouping
from priorfit.summary.levels import ONE
from priorfit.summary.rows import Cell, Coded


class Encoder:
    """Evaluates the variables of one chunk, each at most once."""

    def __init__(self, design: Design, chunk: Chunk) -> None:
        self.design, self.chunk = design, chunk
        self.values: dict[Expression, Floats] = {}
        self.factors: dict[Factor, tuple[Labels, Ints]] = {}  # with the count of each level

    def predictors(
        self, shapes: list[Shape], absorbed: Container[int] = ()
    ) -> tuple[list[Numbers], list[Coded]]:
        """Return blocks of shape (1, n, k) for the numeric terms, and the coded columns."""
        widths = [shape.width for shape in shapes]
        total = sum(widths)
        check_columns(total, "The formula")
        dense, coded = [], []
        for term, (shape, width) in enumerate(zip(shapes, widths, strict=True)):
            if term in absorbed:
                continue
            if not shape.factors:
                dense.append(self._product(shape.numbers)[None])
                continue
            codes, cells, independent = self._cells(shape)
            total += width * (len(cells) - 1)
            check_columns(total, "The formula")
            values = (
                self._product(shape.numbers).astype(np.float64, copy=False)
                if shape.numbers
                else None
            )
            for j in range(width):
                own = tuple((term, j, cell) for cell in cells)
                coded.append(
                    Coded(codes, None if values is None else values[None, :, j], own, independent)
                )
        return dense, coded

    def factor(self, factor: Factor) -> tuple[Labels, Ints]:
        if factor not in self.factors:
            labels = factor.labels(self.chunk, self.design.states)
            self.factors[factor] = labels, np.bincount(labels.codes, minlength=len(labels.levels))
        return self.factors[factor]

    def groupings(self, terms: Iterable[Grouped], kinds: Mapping[str, Kind]) -> list[Grouping]:
        """Return one for each factor, with the values that any of these terms lets vary by it."""
        found: dict[str, Grouping] = {}
        for each in terms:
            if each.label not in found:
                joined = joined_labels(
                    [f.labels(self.chunk, self.design.states) for f in each.factors]
                )
                found[each.label] = Grouping(each.label, joined.codes, joined.levels, {})
            found[each.label].values.update(self._varying(each, kinds))
            check_slopes(len(found[each.label].values), each.label)
        return list(found.values())

    def _varying(self, grouped: Grouped, kinds: Mapping[str, Kind]) -> dict[Cell, Floats | None]:
        """Name each value as a cell, whose levels follow the formula that it belongs to."""
        values: dict[Cell, Floats | None] = {ONE: None} if grouped.intercept else {}
        if not grouped.slopes:
            return values
        within = grouped.within
        shapes = shapes_of(within, kinds, True)
        check_slopes(len(values) + sum(shape.width for shape in shapes), grouped.label)
        dense, coded = self.predictors(shapes)
        for j, column in enumerate(column for block in dense for column in block[0].T):
            values[-1, j, (within.text,)] = column.astype(np.float64, copy=False)
        for own in coded:
            check_slopes(len(values) + len(own.cells), grouped.label)
            scale = 1.0 if own.values is None else own.values[0]
            for code, (term, j, levels) in enumerate(own.cells):
                values[term, j, (within.text, *levels)] = (own.codes[0] == code) * scale
        return values

    def offset(self) -> Floats | float:
        return sum((self._value(node)[:, 0] for node in self.design.formula.offsets), 0.0)

    def response(self) -> Numbers:
        values = self._product((self.design.formula.response,))[:, 0]
        if self.design.formula.offsets:
            values = values.astype(np.float64) - self.offset()
        return values[None, :, None]

    def _value(self, variable: Expression) -> Floats:
        if variable not in self.values:
            values = finite_values(variable, self.chunk, self.design.states)
            self.values[variable] = values.reshape(len(self.chunk), -1)
        return self.values[variable]

    def _product(self, variables: tuple[Expression, ...]) -> Numbers:
        """Return (n, k): all products of the variables' columns, the first varying fastest."""
        if len(variables) == 1 and isinstance(variables[0], Column):
            return self.chunk.numbers[variables[0].label][:, None]  # no copy, and no scan
        result = self._value(variables[0])
        for variable in variables[1:]:
            with np.errstate(over="ignore"):
                result = (self._value(variable).T[:, None] * result.T).reshape(-1, len(result)).T
        return result

    def _cells(self, shape: Shape) -> tuple[Ints, list[tuple[str, ...]], Flags]:
        """Return a code per row for the combination of levels, and the combinations that occur."""
        columns, counts = zip(*map(self.factor, shape.factors), strict=True)
        if len(columns) == 1 and counts[0].all():
            codes, table = columns[0].codes, np.arange(len(counts[0]))[:, None]
        else:
            codes, table = combined(columns)
        check_columns(len(table), f"As a factor, {term_label(shape.factors)}")
        cells = [
            tuple(c.levels[i] for c, i in zip(columns, row, strict=True)) for row in table.tolist()
        ]
        # With the commonest levels as references, a cell stands for the factors it differs in.
        differs = table != [count.argmax() for count in counts]
        owned = np.array([[factor in subset for factor in shape.factors] for subset in shape.owned])
        independent = (differs[:, None] == owned.reshape(-1, len(columns))).all(axis=2).any(axis=1)
        return codes[None], cells, independent
