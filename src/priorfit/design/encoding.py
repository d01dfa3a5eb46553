"""From typed columns to the numeric and coded columns that the pass reads."""

from collections.abc import Container
from math import prod

import numpy as np

from priorfit.data.columns import Chunk, Labels, Numbers, combined, joined_labels
from priorfit.design.design import Design
from priorfit.design.expressions import Column, Expression, Factor, finite_values
from priorfit.design.formula import Grouped, term_label
from priorfit.design.limits import check_columns
from priorfit.design.structure import Shape, column_names
from priorfit.numerics import Flags, Floats, Ints
from priorfit.summary.level_pass import Grouping
from priorfit.summary.levels import ONE
from priorfit.summary.rows import Coded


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
        widths = [prod(len(column_names(v)) for v in shape.numbers) for shape in shapes]
        check_columns(total := sum(widths), "The formula")
        dense, coded = [], []
        for term, (shape, width) in enumerate(zip(shapes, widths, strict=True)):
            if term in absorbed:
                continue
            if not shape.factors:
                dense.append(self._product(shape.numbers)[None])
                continue
            codes, cells, independent = self._cells(shape)
            check_columns(total := total + width * (len(cells) - 1), "The formula")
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

    def grouping(self, grouped: Grouped) -> Grouping:
        columns = [factor.labels(self.chunk, self.design.states) for factor in grouped.factors]
        joined = joined_labels(columns)
        return Grouping(grouped.label, joined.codes, joined.levels, {ONE: None})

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
