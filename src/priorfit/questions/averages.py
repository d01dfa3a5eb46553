"""The mean response, or its slope, in each cell of a reference grid, as a line in the effects.

A model is a sum of terms, so each is averaged over just its own columns. The whole grid, which
grows as the product of all the factors, is never built.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress

import numpy as np

from priorfit.data.columns import Chunk
from priorfit.design.derivatives import depends_on, derivative
from priorfit.design.encoding import Encoder
from priorfit.design.expressions import Column, Expression, finite_values
from priorfit.design.formula import Grouped
from priorfit.errors import DataError, EstimateError, suggestion
from priorfit.model.model import Model
from priorfit.model.process import Process
from priorfit.numerics import Floats
from priorfit.priors.kernels import Matern
from priorfit.questions.grid import ReferenceGrid, columns_of, level_parts, with_setting
from priorfit.questions.lines import Lines
from priorfit.summary.levels import ONE

_MOST_POINTS = 5_000
_MOST_VALUES = 50_000_000
_STEP = 1e-3  # of a kernel's shortest scale: differences then keep about six digits


def averages(grid: ReferenceGrid, slope_in: str | None = None) -> Lines:
    """Return a line for each of the grid's `labels`: the mean, or its derivative in a column."""
    model, count = grid.predictors.model, len(grid.labels)
    chunks = grid.source_rows() if grid.source and grid.free else [None]
    design = offset = effects = np.zeros(())
    total = 0
    points: list[tuple[int, Floats, Floats]] = []
    for rows in chunks:
        own, size = _Averager(grid, rows, slope_in), len(rows) if rows else 1
        design, offset = design + size * own.design(), offset + size * own.offset()
        effects, total = effects + size * own.effects(), total + size
        points += [(cell, X, size * weights) for cell, X, weights in own.points()]
    sites, shares = _distinct(points, len(grid.cells))
    mix = np.tile(np.eye(count), len(grid.cells) // count) * count / len(grid.cells)
    cells = Lines.of(model, design / total, offset / total, effects / total, shares / total, sites)
    return replace(cells, mix=mix)


def _distinct(points: list[tuple[int, Floats, Floats]], cells: int) -> tuple[Floats, Floats]:
    """Return the distinct inputs of a process, and the weight of each in each cell."""
    if not points:
        return np.empty((0, 0)), np.empty((cells, 0))
    sites, which = np.unique(np.vstack([X for _, X, _ in points]), axis=0, return_inverse=True)
    if len(sites) > _MOST_POINTS:
        raise EstimateError(
            f"That averages the function over {len(sites):,} inputs, and the limit is "
            f"{_MOST_POINTS:,}. Pass a random sample of the rows as data."
        )
    owners = np.concatenate([np.full(len(X), cell) for cell, X, _ in points])
    shares = np.zeros((cells, len(sites)))
    np.add.at(shares, (owners, which.ravel()), np.concatenate([own for *_, own in points]))
    return sites, shares


@dataclass(frozen=True, eq=False)
class _Averager:
    """Averages over some rows, or over the typical values. Each result has a row per cell."""

    grid: ReferenceGrid
    rows: Chunk | None
    slope_in: str | None

    @property
    def model(self) -> Model:
        return self.grid.predictors.model

    def _by_cell(
        self, nodes: Sequence[Expression], work: Callable[[Chunk], Floats]
    ) -> list[Floats]:
        """Do the work once for each distinct setting of the columns that these nodes use."""
        columns = columns_of(nodes)
        rows, names = (
            self.rows or self.grid.typical_rows(columns),
            self.grid.values.keys() & columns,
        )
        keys = [tuple((name, cell[name]) for name in names) for cell in self.grid.cells]
        found = {key: work(with_setting(rows, dict(key))) for key in dict.fromkeys(keys)}
        return [found[key] for key in keys]

    def _moving(self, nodes: Iterable[Expression]) -> list[Expression]:
        return [node for node in nodes if self.slope_in and depends_on(node, self.slope_in)]

    def _derivative(self, node: Expression, rows: Chunk) -> Floats:
        assert self.slope_in
        finite_values(node, rows, self.model.design.states)
        found = derivative(node, self.slope_in, rows, self.model.design.states)
        if not np.isfinite(found).all():
            raise EstimateError(f"{node.label} has no slope there. Choose other values with at.")
        return found

    def design(self) -> Floats:
        """Return (cells, p + 1): the columns about the summary's origin, and then the constant."""
        coding, start = self.model.coding, 0
        found = np.zeros((len(self.grid.cells), len(coding.names) + 1))
        for term, shape in enumerate(coding.shapes):
            if term in coding.absorbed:
                continue
            if shape.factors:
                columns: slice | list[int] = coding.coded[term].coefficients
            else:
                columns, start = coding.dense[start : start + shape.width], start + shape.width
            if not self.slope_in or self._moving(shape.numbers):
                found[:, columns] = self._by_cell(shape.variables, partial(self._term, term))
        if not self.slope_in:
            found[:, -1] = 1.0
            if coding.intercept:
                found[:, coding.dense] -= self.model.regression.moments.origin[0, coding.dense]
        return found

    def _term(self, term: int, rows: Chunk) -> Floats:
        """Return the mean of a term's columns, or by the product rule that of their slopes."""
        design, numbers = self.model.design, self.model.coding.shapes[term].numbers
        if not self.slope_in:
            return self._mean_columns(term, Encoder(design, rows))
        parts = []
        for variable in self._moving(numbers):
            encoder = Encoder(design, rows)
            encoder.values[variable] = self._derivative(variable, rows)
            if numbers == (Column(self.slope_in),):  # a lone column is read straight from the rows
                ones = {**rows.numbers, self.slope_in: np.ones(len(rows))}
                encoder = Encoder(design, replace(rows, numbers=ones))
            parts.append(self._mean_columns(term, encoder))
        return np.sum(parts, axis=0)

    def _mean_columns(self, term: int, encoder: Encoder) -> Floats:
        coding = self.model.coding
        dense, coded = encoder.predictors([coding.shapes[term]])
        if dense:
            return dense[0][0].mean(axis=0, dtype=float)
        for factor, (labels, counts) in encoder.factors.items():
            _require_fitted(factor.label, compress(labels.levels, counts), coding.levels[factor])
        total = np.zeros(len(coding.names))
        for own in coded:
            values = None if own.values is None else own.values[0]
            sums = np.bincount(own.codes[0], values, len(own.cells))
            total += sums @ coding.of_cells([(term, j, levels) for _, j, levels in own.cells])
        return total[coding.coded[term].coefficients] / len(encoder.chunk)

    def offset(self) -> Floats:
        design, found = self.model.design, np.zeros(len(self.grid.cells))

        def mean(node: Expression, rows: Chunk) -> Floats:
            if self.slope_in:
                return self._derivative(node, rows).mean()
            return finite_values(node, rows, design.states).mean()

        for node in (
            self._moving(design.formula.offsets) if self.slope_in else design.formula.offsets
        ):
            found += self._by_cell([node], partial(mean, node))
        return found

    def effects(self) -> Floats:
        """Return (cells, levels): the weight of each absorbed effect."""
        sums, cells = self.model.regression.levels, len(self.grid.cells)
        if self.slope_in or not (sums and self.grid.predictors.absorbed):
            return np.empty((cells, 0))
        if cells * sums.dense.shape[0] > _MOST_VALUES:
            raise EstimateError("That is too many means for so many effects. Choose some with at.")
        found = np.zeros((cells, sums.dense.shape[0]))
        for each in self.grid.predictors.absorbed:
            if self.rows:
                shares = self._by_cell(each.factors, partial(self._shares_of_rows, each))
            else:
                shares = list(self._equal_shares(each))
            found[:, sums.spans[each.label, ONE]] = shares
        return found

    def _shares_of_rows(self, grouped: Grouped, rows: Chunk) -> Floats:
        sums = self.model.regression.levels
        assert sums
        (own,), levels = Encoder(self.model.design, rows).groupings([grouped], {}), sums.levels
        _require_fitted(own.label, own.levels, levels[own.label])
        places = sums.positions(own.label, own.levels)[own.codes]
        return np.bincount(places, minlength=len(levels[own.label])) / len(rows)

    def _equal_shares(self, grouped: Grouped) -> Iterator[Floats]:
        """Yield, for each cell, equal weights on the levels that agree with it.

        They are NaN if it lacks a level of a factor that is crossed with its own, and not nested.
        """
        sums, states = self.model.regression.levels, self.model.design.states
        assert sums
        parts = [np.array(own) for own in level_parts(grouped, sums.levels[grouped.label])]
        each, size = dict(zip(grouped.factors, parts, strict=True)), len(parts[0])
        fixed = [factor for factor in each if self.grid.values.keys() >= set(columns_of([factor]))]
        others = len(set(zip(*(each[f] for f in each if f not in fixed), strict=True)))
        needed = others if 0 < others < size else 1
        for cell in self.grid.cells:
            row, agrees = with_setting(self.grid.typical_rows(()), cell), np.ones(size, dtype=bool)
            for factor in fixed:
                agrees &= each[factor] == factor.labels(row, states).levels[0]
            yield agrees / (agrees.sum() if agrees.sum() >= needed else np.nan)

    def points(self) -> Iterator[tuple[int, Floats, Floats]]:
        """Yield each cell's number, the inputs at which it takes a process, and their weights."""
        inputs = self.model.design.formula.inputs
        if inputs and (not self.slope_in or self._moving(inputs)):
            for cell, own in enumerate(self._by_cell(inputs, self._weighted_inputs)):
                yield cell, own[:, :-1], own[:, -1]

    def _weighted_inputs(self, rows: Chunk) -> Floats:
        process, inputs = self.model.term, self.model.design.formula.inputs
        assert isinstance(process, Process)
        X = process.columns(rows, np.zeros((len(rows), len(process.cov.lines)))).X
        if not self.slope_in:
            return np.column_stack([X, np.full(len(X), 1 / len(X))])
        # A central difference, along the direction in which the column moves the inputs.
        moves = np.hstack([self._derivative(node, rows) for node in inputs])
        speeds = np.abs(moves / self._steps).max(axis=1, keepdims=True)
        shifts, weights = moves / np.where(speeds > 0, speeds, 1.0), speeds / (2 * len(X))
        return np.block([[X + shifts, weights], [X - shifts, -weights]])

    @cached_property
    def _steps(self) -> Floats:
        process = self.model.term
        assert isinstance(process, Process)
        cov, inputs = process.cov, self.model.design.formula.inputs
        moving = [j for j, node in enumerate(inputs) if self._moving([node])]
        for part in cov.parts:
            rough = isinstance(part.kernel, Matern) and part.kernel.nu < 1
            if rough and np.isin(part.columns, moving).any():
                raise EstimateError(
                    "Under matern12 the function is as rough as a random walk, and has no slope. "
                    "Use contrasts between two values, or a smoother kernel such as matern32."
                )
        scales = 10 * np.array(process.scales.span)
        for each, value in zip(cov.parameters, cov.values(process.modes[0][None])[0], strict=True):
            if each.column is not None and each.kind in ("length_scale", "period"):
                own = value / (2 * np.pi) if each.kind == "period" else value
                scales[each.column] = min(scales[each.column], own)
        return _STEP * scales


def _require_fitted(name: str, levels: Iterable[str], fitted: Sequence[str]) -> None:
    if unseen := set(levels).difference(fitted):
        raise DataError(
            f"{name} has the level {min(unseen)!r}, which was not in the fitted rows. "
            + suggestion(min(unseen), fitted[:10_000])
        )
