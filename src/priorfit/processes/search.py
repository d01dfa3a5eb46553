"""Finding the hyperparameters: many starts on a few rows, and then Newton steps on all."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from priorfit.numerics import Floats, Ints
from priorfit.numerics.parallel import serial_blas
from priorfit.numerics.search import Minimum, differenced, minimise
from priorfit.priors.distributions import Univariate
from priorfit.processes.covariance import Covariance
from priorfit.processes.evidence import Conditioned, Observations

_FEW_ROWS = 300
_CHEAP_ROWS = 500
_RIVAL = 15.0  # in log likelihood


@dataclass(frozen=True, eq=False)
class Objective:
    """Minus the log likelihood, or with `bayes` the log posterior, of the free log values."""

    data: Observations
    cov: Covariance
    bayes: bool

    @cached_property
    def priors(self) -> dict[int, Univariate]:
        each = enumerate(own.setting for own in self.cov.parameters)
        return {i: setting for i, setting in each if isinstance(setting, Univariate)}

    @cached_property
    def free(self) -> Ints:
        return np.array(list(self.priors), np.intp)

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        ends = np.array([self.cov.parameters[i].limits for i in self.priors]).reshape(-1, 2)
        for own, (i, prior) in zip(ends, self.priors.items(), strict=True):
            if self.bayes and not self.cov.parameters[i].default:
                wide = prior.quantile(np.array([0.01, 0.99])) if prior.proper else own
                own[:] = np.clip(
                    [min(own[0], wide[0]) or own[0], max(own[1], wide[1])], *prior.bounds
                )
        return np.log(ends[:, 0]), np.log(ends[:, 1])

    def values(self, x: Floats) -> Floats:
        values = np.array(
            [s if isinstance(s := p.setting, float) else 0.0 for p in self.cov.parameters]
        )
        values[self.free] = np.exp(x)
        return values

    def __call__(self, x: Floats) -> "Trial":
        return Trial(self, x)

    def minimum(self, start: Floats, tolerance: float | None = None) -> Minimum["Trial"]:
        rows = len(self.data.y)
        # A gain of g is sqrt(2 g) standard errors. Each further step costs rows**3.
        usual = 1e-7 if rows <= _CHEAP_ROWS else 1e-3
        with serial_blas if rows <= _CHEAP_ROWS else nullcontext():
            return minimise(self, start, self.bounds, tolerance or usual, memory=2)

    def curvature(self, x: Floats) -> Floats:
        """The observed curvature where that is quick, and otherwise the average information."""
        average = self(x).slopes()[1]
        if len(self.data.y) > _CHEAP_ROWS or not len(x):
            return average
        steps = 0.01 / np.sqrt(np.abs(np.diag(average)) + 1)
        with serial_blas:
            return differenced(lambda at: np.array([self(own).slopes()[0] for own in at]), x, steps)


class Trial:
    def __init__(self, objective: Objective, x: Floats) -> None:
        self.free, self.penalty = objective.free, np.zeros((len(x), 3))
        self.conditioned = Conditioned(
            objective.data, objective.cov, objective.values(x), not objective.bayes
        )
        for i, prior in enumerate(objective.priors.values() if objective.bayes else ()):
            near = x[i] + np.array([-1e-4, 0, 1e-4])  # modes are taken on the log scale
            self.penalty[i] = -prior.log_density(np.exp(near)) - near
        self.value = self.conditioned.value + float(self.penalty[:, 1].sum())

    def slopes(self) -> tuple[Floats, Floats]:
        gradient, curvature = self.conditioned.slopes()
        self.conditioned.forget()
        slope, bend = self.penalty @ [-5e3, 0, 5e3], self.penalty @ [1e8, -2e8, 1e8]
        return gradient[self.free] + slope, curvature[np.ix_(self.free, self.free)] + np.diag(bend)


def search(objective: Objective) -> tuple[Minimum[Trial], list[Floats]]:
    """Return the best minimum found for an exact process, and the other basins that were seen."""
    if not len(objective.free):
        return objective.minimum(np.empty(0)), []
    few = replace(objective, data=informative_rows(objective.data, _FEW_ROWS))
    with serial_blas:
        starts = np.clip(_starts(objective), *objective.bounds)
        order = np.argsort([few(start).value for start in starts])
        sparse = _few_inputs(few, starts[0])
    # The best-looking starts often share one basin, so the middling and a short scale always run.
    chosen = dict.fromkeys([*order[: 1 + len(objective.cov.terms)].tolist(), 0, 1])
    found = [few.minimum(start, 0.01) for start in (*starts[list(chosen)], *sparse)]
    found.sort(key=lambda each: each.point.value)
    while (other := _with_one_more(few, found[0].x)) and other.point.value < found[
        0
    ].point.value - 1:
        found.insert(0, other)
    distinct = [
        m.x
        for i, m in enumerate(found)
        if all(abs(m.point.value - other.point.value) > 0.1 for other in found[:i])
    ][:3]
    if len(distinct) > 1:
        distinct.sort(key=lambda x: objective(x).value)
    return objective.minimum(distinct[0]), distinct[1:]


def best_from(objective: Objective, starts: Sequence[Floats]) -> Minimum[Trial]:
    """Descend from the first start, and from any other that could rival it."""
    best = objective.minimum(starts[0])
    for start in starts[1:]:
        if objective(np.clip(start, *objective.bounds)).value < best.point.value + _RIVAL:
            best = min(best, objective.minimum(start), key=lambda each: each.point.value)
    return best


def _few_inputs(objective: Objective, typical: Floats) -> list[Floats]:
    """Return starts at which only some inputs matter, adding them one by one while that helps.

    Among many inputs, a start that heeds them all equally sees only noise in a quick wiggle.
    """
    free = [objective.cov.parameters[i] for i in objective.free]
    columns = np.array([own.column if own.kind == "length_scale" else -1 for own in free])
    waiting, found = set(columns) - {-1}, list[Floats]()
    if len(waiting) < 2:
        return found
    noise = np.array([own.kind == "sigma" for own in free])
    x, value = typical + 1.5 * (columns >= 0) + 0.5 * noise, np.inf
    for _ in range(min(len(waiting), 3)):
        trials = [
            (objective(own := np.clip(x - depth * (columns == c), *objective.bounds)).value, c, own)
            for c in sorted(waiting)
            for depth in (2.2, 3.6)
        ]
        best, column, x = min(trials, key=lambda trial: trial[0])
        if best > value:
            break
        value, waiting = best, waiting - {column}
        found.append(x)
    return found[-2:]


def _with_one_more(objective: Objective, x: Floats) -> Minimum[Trial] | None:
    """Try again with less noise, and a short length scale for the input where that looks best."""
    free = [objective.cov.parameters[i] for i in objective.free]
    calmer, starts = x - 0.7 * np.array([own.kind == "sigma" for own in free]), []
    for i, own in enumerate(free):
        for depth in (0.7, 2.0) if own.kind == "length_scale" else ():
            if (short := np.log(own.unit) - depth) < x[i] - 1:
                starts.append(
                    np.clip(np.where(np.arange(len(x)) == i, short, calmer), *objective.bounds)
                )
    if not starts or len(objective.cov.inputs) < 2:
        return None
    with serial_blas:
        return objective.minimum(min(starts, key=lambda start: objective(start).value), 0.01)


def informative_rows(data: Observations, count: int) -> Observations:
    """Choose rows at random, which show long scales, and in a few clumps, which show short ones."""
    X = data.nodes
    if len(X) <= count:
        return data
    # Ordering by value, ties included, makes the choice independent of the order of the rows.
    order = np.lexsort([data.y, *X.T])[np.random.default_rng(0).permutation(len(X))]
    scaled = X[order] / np.maximum(X[order].std(axis=0), 1e-300)
    clumps = [
        np.argsort(((scaled - centre) ** 2).sum(axis=1), kind="stable")[: count // 12]
        for centre in scaled[:4]
    ]
    chosen = dict.fromkeys([*np.concatenate(clumps).tolist(), *range(count)])
    return data.take(order[list(chosen)[:count]])


def _starts(objective: Objective) -> Floats:
    """Return log values: the typical sizes, then ever shorter length scales, then mixtures."""
    free, random = [objective.cov.parameters[i] for i in objective.free], np.random.default_rng(0)
    kinds, rows = np.array([own.kind for own in free]), len(objective.data.y)
    shortest = np.log(max(rows / 2, 20)) / len(objective.cov.inputs)
    count = 8 * max(len(objective.cov.parts), 1) ** 2 if len(objective.cov.parts) < 4 else 100
    steps = np.zeros((count, len(free)))
    depth = np.append([0, -0.6], random.permutation(np.linspace(-1, 0.3, count - 2))) * shortest
    for part in objective.cov.parts:
        own = np.isin(objective.free, part.slots.get("length_scale", [])) & (
            kinds == "length_scale"
        )
        steps[:, own] = depth[:, None]
        steps[2:, np.isin(objective.free, part.slots.get("amplitude", []))] = random.uniform(
            -3 * (len(objective.cov.terms) > 1), 0.5, (count - 2, 1)
        )
        depth = np.append([0, 0], random.permutation(depth[2:])) + 0.5
    steps[2:, kinds == "sigma"] = random.uniform(-2.5, 1, (count - 2, 1))
    starts = np.log([own.unit for own in free]) + steps
    for i, (each, prior) in enumerate(zip(free, objective.priors.values(), strict=True)):
        if each.kind == "period":
            peaks = _periods(objective.data.nodes[:, each.column], objective.data.y)
            starts[:, i] = np.log(np.resize(np.append(peaks[0], peaks), count))
        if not each.default and prior.proper:
            starts[1::3, i] = np.log(prior.quantile(np.array([0.5])))
    return starts


def _periods(x: Floats, y: Floats) -> Floats:
    """Return the strongest periods in what a smooth trend leaves, with twice the strongest."""
    span, distinct = np.ptp(x) or 1.0, np.unique(x)
    scaled = 2 * (x - x.min()) / span - 1
    trend = np.polynomial.chebyshev.chebvander(scaled, min(3, len(distinct) // 8))
    rest = y - trend @ np.linalg.lstsq(trend, y)[0]
    # Spreading the rows over a fine grid lets one FFT serve uneven inputs.
    cells = 1 << 16
    power = np.abs(
        np.fft.rfft(np.bincount(((scaled + 1) * (cells / 2)).round().astype(int), rest), 8 * cells)
    )
    gap = np.median(np.diff(distinct)) if len(distinct) > 1 else span
    at = np.arange(10, int(np.clip(4 * span / gap, 16, 2 * cells)))
    peaks = at[(power[at] >= power[at - 1]) & (power[at] >= power[at + 1])]
    best = 8 * span / peaks[np.argsort(-power[peaks])[:3]] if len(peaks) else np.array([span / 2])
    return np.append(best, 2 * best[0])
