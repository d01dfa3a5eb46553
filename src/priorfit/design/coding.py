"""Contrasts, applied to the summary: from one column per level to named coefficients."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod

import numpy as np

from priorfit.data.columns import Kind, Numbers
from priorfit.design.design import Design, Entry
from priorfit.design.expressions import Factor
from priorfit.design.formula import Formula, term_label
from priorfit.design.limits import check_columns
from priorfit.design.structure import Shape, column_names, shapes
from priorfit.errors import FormulaError
from priorfit.numerics import Floats
from priorfit.numerics.double import Double
from priorfit.summary.rows import Cell, Coded
from priorfit.summary.summary import Summary


@dataclass(frozen=True, slots=True, eq=False)
class _CodedTerm:
    shape: Shape
    coefficients: slice
    # For each part, a matrix per variable, from its levels or columns to the part's columns.
    parts: list[list[Floats | None]]


class Coding:
    """The coefficients of a design, given the cells that its rows fell into."""

    def __init__(
        self,
        design: Design,
        kinds: Mapping[str, Kind],
        cells: Iterable[Cell],
        declared: Mapping[str, Sequence[str]],
        absorbed: Collection[int] = (),
    ) -> None:
        self.absorbed = absorbed
        self.intercept = design.formula.intercept or bool(absorbed)
        self.shapes = shapes(design.formula, kinds, self.intercept)
        present: dict[Factor, set[str]] = {}
        for term, _, levels in cells:
            for factor, level in zip(self.shapes[term].factors, levels, strict=True):
                present.setdefault(factor, set()).add(level)
        self.levels = {
            factor: factor.options.ordered(factor.label, levels, declared.get(factor.label))
            for factor, levels in present.items()
        }
        self.names: list[str] = []
        self.terms: list[str] = []  # the term of each coefficient
        if self.intercept:
            self.names.append("mean" if design.entry == "mean" else "Intercept")
            self.terms.append("Intercept")
        self.dense: list[int] = []  # the coefficient of each numeric column
        self.coded: dict[int, _CodedTerm] = {}
        for term, shape in enumerate(self.shapes):
            if term in absorbed:
                continue
            start = len(self.names)
            parts = self._add_names(shape)
            self.terms += [term_label(shape.variables)] * (len(self.names) - start)
            if shape.factors:
                self.coded[term] = _CodedTerm(shape, slice(start, len(self.names)), parts)
            else:
                self.dense += range(start, len(self.names))
        if len(set(self.names)) < len(self.names):
            twice = next(name for name in self.names if self.names.count(name) > 1)
            raise FormulaError(f"Two coefficients would be called {twice!r}. Rename a column.")

    def prior_names(self) -> list[str]:
        """Return what a prior can be given for, including terms that have no coefficient yet."""
        shown = (shape for term, shape in enumerate(self.shapes) if term not in self.absorbed)
        return [*self.names, *self.terms, *(term_label(shape.variables) for shape in shown)]

    def _add_names(self, shape: Shape) -> list[list[Floats | None]]:
        """Name the term's coefficients, and return the matrices of its parts."""
        parts = []
        for part in shape.parts():
            matrices: list[Floats | None] = []
            names = []
            for variable in shape.variables:
                if not isinstance(variable, Factor):
                    names.append(column_names(variable))
                    matrices.append(np.eye(len(names[-1])) if shape.factors else None)
                elif variable in part:
                    levels = self.levels[variable]
                    matrix, own = variable.options.coding(variable.label, levels, part[variable])
                    names.append(own)
                    matrices.append(matrix)
                else:
                    matrices.append(None)
            check_columns(len(self.names) - self.intercept + prod(map(len, names)), "The formula")
            self.names += [":".join(reversed(each)) for each in product(*reversed(names))]
            parts.append(matrices)
        return parts

    def _matrix(self, term: int, cells: Sequence[Cell]) -> Floats:
        """Return (cells, coefficients of the term): how each cell's column enters each of them."""
        shape = self.coded[term].shape
        rows = {}
        for i, factor in enumerate(shape.factors):
            place = {level: row for row, level in enumerate(self.levels[factor])}
            rows[factor.label] = np.array([place[levels[i]] for _, _, levels in cells], np.intp)
        remaining = np.array([value for _, value, _ in cells], np.intp)
        for number in shape.numbers:
            remaining, rows[number.label] = np.divmod(remaining, len(column_names(number)))
        blocks = [np.empty((len(cells), 0))]
        for matrices in self.coded[term].parts:
            block = np.ones((len(cells), 1))
            for variable, matrix in zip(shape.variables, matrices, strict=True):
                if matrix is not None:
                    crossed = matrix[rows[variable.label], :, None] * block[:, None]
                    block = crossed.reshape(len(cells), -1)
            blocks.append(block)
        return np.concatenate(blocks, axis=1)

    def cross_products(self, summary: Summary) -> tuple[Double, Floats]:
        """Return the cross-products of [1, x - origin, y - origin] and the origin.

        x holds the columns of the coefficients other than the intercept.
        """
        if not self.coded:
            return summary.gram, summary.shift
        groups, d = summary.shift.shape
        first = 0 if self.intercept else 1  # where coefficient 0 stands
        source = np.zeros(first + len(self.names) + 1, np.intp)  # a summary column for each
        dense = np.array([-first, *self.dense, len(self.names)]) + first
        source[dense] = np.arange(d)
        origin = np.zeros((groups, len(source)))
        origin[:, dense] = summary.shift
        used = summary.cells_used()
        mixed = []  # terms whose coefficients are not simply some of their cells
        for term, coded in self.coded.items():
            cells = [cell for cell in used if cell[0] == term]
            own = np.array([used[cell] for cell in cells])
            matrix = self._matrix(term, cells)
            columns = slice(coded.coefficients.start + first, coded.coefficients.stop + first)
            source[columns] = own[matrix.argmax(axis=0)]
            if not (
                np.count_nonzero(matrix) == matrix.shape[1] and (matrix.max(axis=0) == 1).all()
            ):
                mixed.append((columns, own, Double.of(matrix.T)))

        def coded_rows(gram: Double) -> Double:
            result = gram[:, source]  # all that treatment contrasts need
            for columns, own, matrix in mixed:
                result[:, columns] = matrix @ gram[:, own]
            return result

        return coded_rows(coded_rows(summary.gram).mT), origin

    def on_summary(self, summary: Summary, matrix: Floats) -> Floats:
        """Rewrite combinations (p, k) of the slopes' columns as those of a summary's columns."""
        result = np.zeros((summary.gram.shape[1], matrix.shape[1]))
        result[1 : 1 + len(self.dense)] = matrix[self.dense]
        if used := summary.cells_used():
            result[list(used.values())] = self.of_cells(list(used)) @ matrix
        return result

    def of_cells(self, cells: Sequence[Cell]) -> Floats:
        """Return (cells, p): how each cell's column enters each coefficient's."""
        result = np.zeros((len(cells), len(self.names)))
        for term, coded in self.coded.items():
            if own := [i for i, cell in enumerate(cells) if cell[0] == term]:
                result[own, coded.coefficients] = self._matrix(term, [cells[i] for i in own])
        return result

    def projector(
        self, dense: list[Numbers], coded: list[Coded], origin: Floats, matrix: Floats
    ) -> Callable[[slice], Floats]:
        """Return a function that gives [x - origin, 1] @ matrix for a run of these rows.

        `matrix` has a row for each coefficient and one for the fitted value at the origin.
        """
        centre = origin[self.dense] if self.intercept else np.zeros(len(self.dense))
        slopes = matrix[[*self.dense, -1]]
        tables = []
        for column in coded:
            term = column.cells[0][0]
            tables.append(self._matrix(term, column.cells) @ matrix[self.coded[term].coefficients])

        def project(run: slice) -> Floats:
            x = np.ones((len(slopes), run.stop - run.start))
            if dense:
                np.concatenate([block[0, run].T for block in dense], out=x[:-1])
                x[:-1] -= centre[:, None]
            # Long columns suit what follows, but looking up effects is quick only row by row.
            result = x.T @ slopes if coded else (slopes.T @ x).T
            for column, table in zip(coded, tables, strict=True):
                effect = table.take(column.codes[0, run], axis=0)
                result += effect if column.values is None else effect * column.values[0, run, None]
            return result

        return project


def coding_of(
    design: Design,
    kinds: Mapping[str, Kind],
    cells: Collection[Cell],
    declared: Mapping[str, Sequence[str]],
    absorbed: Collection[int],
) -> Coding:
    """Return the Coding. Small ones are kept, since loops fit one formula again and again."""
    if len(cells) > 100:
        return Coding(design, kinds, cells, declared, absorbed)
    settings = tuple(kinds.items()), tuple(cells), tuple(declared.items()), tuple(absorbed)
    return _kept(design.formula, design.entry, *settings)


@lru_cache(maxsize=16)
def _kept(
    formula: Formula,
    entry: Entry,
    kinds: tuple[tuple[str, Kind], ...],
    cells: tuple[Cell, ...],
    declared: tuple[tuple[str, Sequence[str]], ...],
    absorbed: tuple[int, ...],
) -> Coding:
    return Coding(Design(formula, entry=entry), dict(kinds), cells, dict(declared), absorbed)
