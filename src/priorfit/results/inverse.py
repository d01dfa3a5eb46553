"""The values of one column at which a fit gives some readings.

A value is in the interval if the reading lies in the prediction interval there. For a straight
line under flat priors that is Fieller's interval.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtr

from priorfit.data.columns import Chunk
from priorfit.design.derivatives import depends_on
from priorfit.design.expressions import Applied, Transformed
from priorfit.errors import EstimateError
from priorfit.inference.wald import tail_levels
from priorfit.model.model import Model
from priorfit.model.process import Process, inputs_of
from priorfit.model.runs import Run, least_squares_basis
from priorfit.numerics import Flags, Floats, Ints
from priorfit.numerics.quadrature import rising_root
from priorfit.priors.prior import Univariate
from priorfit.questions.grid import Predictors
from priorfit.results import prediction
from priorfit.results.readings import Readings
from priorfit.results.rows import RowMap

_READING = "(reading)"
_MEAN, _LOWER, _UPPER = 0, 2, 3  # of a predictor's columns
_REACH = 4.0  # without a proper prior, moments count this many half-widths of the interval
_PROBITS = ndtr(np.linspace(-6, 6, 301))


class Solutions(NamedTuple):
    """Each belongs to one unknown. One `counts` if it is in the fitted range, or else nearest."""

    unknown: Ints
    value: Floats
    lower: Floats
    upper: Floats
    inside: Flags
    counts: Flags

    def take(self, at: Flags | Ints) -> "Solutions":
        return Solutions._make(own[at] for own in self)


@dataclass(frozen=True, eq=False)
class Inverse:
    model: Model
    column: str
    readings: Readings
    level: float

    def at(self, rows: RowMap, which: Ints, x: Floats) -> Floats:
        """Return work (width, *x.shape) for unknowns at values x. It is NaN where undefined."""
        which, readings = np.broadcast_to(which, x.shape).ravel(), self.readings
        chunk = readings.rows.take(which)
        more = {self.column: x.ravel(), _READING: readings.values[which]}
        chunk = replace(chunk, numbers={**chunk.numbers, **more})
        with np.errstate(all="ignore"):  # the grid reaches where a basis overflows
            found = rows.answers(chunk, self._defined(chunk), readings.noise[which])
        return found.reshape(len(found), *x.shape)

    def _defined(self, chunk: Chunk) -> Flags:
        design, keep = self.model.design, np.abs(chunk.numbers[self.column]) < 1e100
        for node in (node for root in design.roots for node in root.walk()):  # inner ones first
            if isinstance(node, Applied | Transformed) and depends_on(node, self.column):
                if isinstance(node, Transformed) and keep.any():
                    inputs = node.input(chunk.take(keep), design.states)
                    keep[keep] = node.transform.covers(inputs, design.states[node.label])
                if keep.any():
                    values = np.abs(node.value(chunk.take(keep), design.states))
                    keep[keep] = (values.reshape(len(values), -1) < 1e60).all(axis=1)
        return keep

    @cached_property
    def posterior(self) -> RowMap:
        return prediction.posterior_predictor(self.model, self.level)

    @cached_property
    def mle(self) -> RowMap:
        return prediction.likelihood_predictor(self.model, self.level)

    def _distances(self, which: Ints, x: Floats) -> Floats:
        """Return (unknowns, values) how far out each value is, where 1 is the fitted range's end.

        A large fit does not know its range. No row had a leverage over 1, and few over 10 p / n.
        """
        model, term, readings = self.model, self.model.term, self.readings
        if known := model.regression.account.range_of(self.column, model.n):
            with np.errstate(all="ignore"):  # close above zero is far for a positive column
                gaps = np.fmax(_beyond(x, np.array(known)), _beyond(np.log(x), np.log(known)))
            gaps = np.minimum(gaps, 1e100)
            return np.tile(1 + gaps, (len(which), 1))

        def work(run: Run) -> list[Floats]:
            beyond = np.zeros(len(run.noise))
            if isinstance(term, Process):
                moving = [depends_on(each, self.column) for each in model.design.formula.inputs]
                gaps = np.abs(inputs_of(model.design, run.own) - term.scales.middle)
                beyond = (gaps / term.scales.span)[:, moving].max(axis=1, initial=0.0) / 0.52
            return [(run.combined[:, 1:] ** 2).sum(axis=1), beyond]

        rows = RowMap(model.regression, least_squares_basis(model.regression), None, work, 2)
        leverage, beyond = self.at(rows, which[:, None], np.tile(x, (len(which), 1)))
        most = (readings.noise * readings.counts)[which] * min(
            1, 10 * (model.n - model.fit.df[0]) / model.n
        )
        most = np.maximum(most, 4 * np.fmin.reduce(leverage, axis=1))
        return np.maximum(leverage / most[:, None], beyond)

    @cached_property
    def grid(self) -> Floats:
        """Values that are close within the fitted range and near zero, and reach far beyond."""
        centre, states = Predictors(self.model).mean(self.column) or 0.0, self.model.design.states
        known = self.model.regression.account.range_of(self.column, self.model.n) or ()
        knots = [*known, *(knot for state in states.values() for knot in state.get("knots", ()))]
        steps = np.outer([-1, 1], 2.0 ** np.arange(-300, 300)).ravel()
        x = np.unique([*steps, *(centre + steps), *knots])
        inside = np.flatnonzero(self._distances(np.zeros(1, np.intp), x)[0] <= 1)
        if not len(inside):
            raise EstimateError(f"The fitted range of {self.column} is not known. Fit it again.")
        low, high = x[max(inside[0] - 1, 0)], x[min(inside[-1] + 1, len(x) - 1)]
        if high - low > 1e30 * (size := abs(centre) or 1.0):  # as for 1 / x, which levels off
            low, high = max(low, centre - 8 * size), min(high, centre + 8 * size)
        small = max(abs(low), abs(high)) * 2.0 ** (-np.arange(120) / 3)
        far = (high - low) * 2.0 ** (np.arange(-12, 44) / 2)
        parts = np.linspace(low, high, 400), small, -small, low - far, high + far, [0.0, *knots]
        return np.unique(np.concatenate(parts))

    def fitted_range(self) -> Floats:
        """Return roughly the least and the most that was fitted, for the first unknown."""
        return self.grid[self._distances(np.zeros(1, np.intp), self.grid)[0] <= 1][[0, -1]]

    def _scan(self, at: Ints) -> tuple[Ints, Ints]:
        """Return those of these unknowns whose other columns differ, and each one's among them."""
        rows = self.readings.rows
        columns = [*rows.numbers.values(), *(own.codes for own in rows.labels.values())]
        table = np.column_stack([own[at] for own in (self.readings.noise, *columns)])
        _, first, which = np.unique(table, axis=0, return_index=True, return_inverse=True)
        return at[first], which.ravel()

    def _on_grid(self, rows: RowMap, at: Ints) -> tuple[Floats, Ints]:
        distinct, which = self._scan(at)
        return self.at(rows, distinct[:, None], np.tile(self.grid, (len(distinct), 1))), which

    def _crossings(self, rows: RowMap, which: Ints, kind: Ints, cell: Ints, ends: Floats) -> Floats:
        """Find where a column of a predictor meets the reading, given both ends (4, n, 2)."""
        y, each = self.readings.values[which], np.arange(len(which))
        low, high, (before, after) = self.grid[cell], self.grid[cell + 1], ends[kind, each].T
        slope = (after - before) / (high - low)

        def excess(x: Floats) -> tuple[Floats, Floats]:
            return np.sign(slope) * (self.at(rows, which, x)[kind, each] - y), np.abs(slope)

        if not len(which):
            return low
        spread = np.nan_to_num((ends[_UPPER] - ends[_LOWER]).min(axis=1) / np.abs(slope))
        tolerance = np.minimum(1e-8 * spread + 1e-14 * (high - low), 1e-4 * (high - low))
        return rising_root(excess, low + (y - before) / slope, low, high, tolerance)

    def _roots(
        self, rows: RowMap, at: Ints, curves: Floats, which: Ints
    ) -> tuple[Ints, Ints, Floats]:
        """Return each root's place among the unknowns, its cell of the grid, and its value."""
        y = self.readings.values[at]
        gaps = curves[_MEAN, which] - y[:, None]
        before, after = gaps[:, :-1], gaps[:, 1:]
        i, cell = np.nonzero(((before < 0) & (after >= 0)) | ((before > 0) & (after <= 0)))
        ends = curves[:, which[i, None], cell[:, None] + np.arange(2)]
        value, y = self._crossings(rows, at[i], np.full(len(i), _MEAN), cell, ends), y[i]
        left = np.abs(self.at(rows, at[i], value)[_MEAN] - y)
        real = left <= 1e-3 * np.abs(ends[_MEAN] - y[:, None]).max(axis=1)  # not a pole or a jump
        return i[real], cell[real], value[real]

    def solutions(self, at: Ints) -> Solutions:
        curves, which = self._on_grid(self.posterior, at)
        i, cell, value = self._roots(self.posterior, at, curves, which)
        distances = self._distances(self._scan(at)[0], self.grid)
        part = (value - self.grid[cell]) / np.diff(self.grid)[cell]
        distances = (1 - part) * distances[which[i], cell] + part * distances[which[i], cell + 1]
        inside, nearest = distances <= 1 + 1e-9, np.full(len(at), np.inf)
        np.minimum.at(nearest, i, distances)
        y = self.readings.values[at[i], None]
        # -1 where the reading is below the band, and 1 where it is above.
        side = np.sign(y - curves[_MEAN, which[i]])
        side *= (y < curves[_LOWER, which[i]]) | (y > curves[_UPPER, which[i]])
        lower, upper = (self._end(at[i], cell, side, curves, which[i], way) for way in (-1, 1))
        # A slope that may be zero allows far values on both sides.
        either = (np.isinf(lower) | np.isinf(upper)) & (side[:, [0, -1]] == 0).all(axis=1)
        either &= (y - curves[_MEAN][which[i, None], [0, -1]]).prod(axis=1) < 0
        lower[either], upper[either] = -np.inf, np.inf
        return Solutions(at[i], value, lower, upper, inside, inside | (distances == nearest[i]))

    def _end(
        self, unknown: Ints, cell: Ints, side: Floats, curves: Floats, which: Ints, way: int
    ) -> Floats:
        """Walk from each root until the reading leaves the band, or the fit is undefined."""
        places, last = np.arange(len(self.grid)), len(self.grid) - 1
        stops = (side != 0) & ((places > cell[:, None]) == (way > 0))
        stop = stops.argmax(axis=1) if way > 0 else last - stops[:, ::-1].argmax(axis=1)
        there = side[np.arange(len(stop)), stop]
        found = np.where(stops.any(axis=1), self.grid[np.clip(stop - way, 0, last)], way * np.inf)
        met = stops.any(axis=1) & ~np.isnan(there)
        cells = stop[met] - (way > 0)
        ends = curves[:, which[met, None], cells[:, None] + np.arange(2)]
        kind = np.where(there[met] > 0, _UPPER, _LOWER)
        found[met] = self._crossings(self.posterior, unknown[met], kind, cells, ends)
        return found

    def maximum(self, at: Ints, near: Floats) -> tuple[Floats, Floats]:
        """Return the MLE's root that is nearest for each unknown, and its delta-method error."""
        found = np.full((2, len(at)), np.nan)
        if not len(at):
            return found[0], found[1]
        i, cell, value = self._roots(self.mle, at, *self._on_grid(self.mle, at))
        if len(i):
            around = self.grid[np.clip(cell + np.array([[-1], [2]]), 0, len(self.grid) - 1)]
            x = value + np.outer([-1e-3, 0, 1e-3], around[1] - around[0])
            means, sds = self.at(self.mle, at[i], x)[:2]
            with np.errstate(all="ignore"):  # at the end of a spline, one side is undefined
                slopes = np.diff(means, axis=0) / np.diff(x, axis=0)
                errors = sds[1] / np.abs(
                    np.nansum(slopes, axis=0) / np.isfinite(slopes).sum(axis=0)
                )
            order = np.argsort(-np.abs(value - near[i]))  # the last to be assigned stays
            found[:, i[order]] = value[order], errors[order]
        return found[0], found[1]

    def _of_reading(self, work: Callable[[Floats, Floats, Floats], Floats]) -> RowMap:
        """Return work(weights, z, sds) on each node's normal, where the reading is z sds out."""

        def of_run(run: Run) -> Floats:
            each = prediction.predictive(self.model, run)
            (means, variances), y = each.by_node(), run.own.numbers[_READING] - run.offset
            sds = np.sqrt(variances)
            return work(each.weights[0], (y[:, None] - means) / sds, sds)

        return prediction.posterior_rows(self.model, of_run, 1)

    @cached_property
    def _below(self) -> RowMap:
        return self._of_reading(lambda weights, z, _: ndtr(z) @ weights)

    @cached_property
    def _log_density(self) -> RowMap:
        return self._of_reading(lambda w, z, sds: logsumexp(-(z**2) / 2, axis=1, b=w / sds))

    def moments(self, of: Solutions) -> tuple[Floats, Floats]:
        """Return the mean and the sd of the distribution whose quantiles are the intervals' ends.

        With G its tail beyond a step s from the root, E|s|^k is the integral of k s^(k - 1) G.
        """
        points, weights = np.polynomial.legendre.leggauss(10)
        with np.errstate(invalid="ignore"):  # an unbounded interval has no moments
            halves = _REACH * (np.column_stack([of.lower, of.upper]) - of.value[:, None])[..., None]
            steps, widths = halves * (points + 1) / 2, halves * weights / 2
            (below,) = self.at(
                self._below, of.unknown[:, None, None], of.value[:, None, None] + steps
            )
            tails = np.minimum.accumulate(np.nan_to_num(np.minimum(below, 1 - below)), axis=2)
            shift, squares = ((own * widths * tails).sum(axis=(1, 2)) for own in (1, 2 * steps))
            bounded = np.where(np.isfinite(of.upper - of.lower), 1.0, np.nan)
            return bounded * (of.value + shift), bounded * np.sqrt(squares - shift**2)

    def under(self, prior: Univariate, unknown: int, of: Solutions) -> Floats:
        """Return the posterior's mean, sd, lower, upper and median, and the p of a conflict."""
        (low, high), parts = prior.bounds, [self.grid, np.array(prior.bounds)]
        widths = np.where(np.isfinite(of.upper - of.lower), of.upper - of.lower, 0.0)
        parts += list(of.value[:, None] + np.outer(widths, np.sinh(np.linspace(-4, 4, 101)) / 4))
        if prior.proper:
            parts.append(prior.quantile(_PROBITS))
        elif of.counts.any() and widths[of.counts].all():
            span = _REACH * widths[of.counts].max() / 2
            first, last = of.value[of.counts].min() - span, of.value[of.counts].max() + span
            low, high = max(low, min(first, high - span)), min(high, max(last, low + span))
            parts.append(np.linspace(low, high, 101))
        else:
            return np.full(6, np.nan)
        x = np.unique(np.concatenate(parts))
        for _ in range(2):  # the second round adds points where the first found the mass
            x = x[np.isfinite(x) & (low <= x) & (x <= high)]
            with np.errstate(all="ignore"):  # a positive prior may have no density at 0
                x = x[np.isfinite(prior.log_density(x))]
            (heights,) = self.at(self._log_density, np.array(unknown), x)
            x, heights = x[np.isfinite(heights)], heights[np.isfinite(heights)]
            if len(x) < 2:
                return np.full(6, np.nan)
            middles, masses = (x[1:] + x[:-1]) / 2, _masses(x, heights + prior.log_density(x))
            totals, known = np.append(0.0, np.cumsum(masses)), x
            x = np.union1d(x, np.interp(_PROBITS, totals, x))
        mean, (below,) = masses @ middles, self.at(self._below, np.array(unknown), known)
        chance = _masses(known, prior.log_density(known)) @ (below[1:] + below[:-1]) / 2
        ends = np.interp([*tail_levels(self.level), 0.5], totals, known)
        conflict = 2 * min(chance, 1 - chance) if prior.proper else np.nan
        return np.array([mean, np.sqrt(masses @ (middles - mean) ** 2), *ends, conflict])


def _beyond(x: Floats, ends: Floats) -> Floats:
    return np.maximum(ends[0] - x, x - ends[1]) / (ends[1] - ends[0])


def _masses(x: Floats, heights: Floats) -> Floats:
    """Return the share between each two points, taking the log density there as a line."""
    falls = np.abs(np.diff(heights)) + 1e-12
    tops = np.exp(np.maximum(heights[1:], heights[:-1]) - heights.max())
    masses = np.diff(x) * tops * -np.expm1(-falls) / falls
    return masses / masses.sum()
