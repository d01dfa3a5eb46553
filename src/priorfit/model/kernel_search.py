"""Finding a kernel's hyperparameters: many starts on a few rows, then Newton steps on all."""

import numpy as np

from priorfit.inference.density import Density
from priorfit.numerics import Floats
from priorfit.numerics.parallel import serial_blas
from priorfit.numerics.search import Minimum
from priorfit.priors.beliefs import Beliefs
from priorfit.solvers.covariance import Covariance, Hyperparameter
from priorfit.solvers.kernel import KernelSolver, Observations
from priorfit.solvers.least_squares import LeastSquares

_FEW_ROWS = 300


def density_of(solver: KernelSolver, fit: LeastSquares) -> Density:
    """Return the posterior of the hyperparameters, with the mean's coefficients flat."""
    return Density(solver, fit, Beliefs.flat(fit.aliased.shape[1]))


def search(solver: KernelSolver, fit: LeastSquares, start: Floats | None = None) -> list[Floats]:
    """Return the highest peak that was found, and then other basins that were seen."""
    whole, cov = density_of(solver, fit), solver.cov
    if start is not None or not len(cov.free):
        return [whole.minimum(np.empty(0) if start is None else start).x]
    few = density_of(solver.on(informative_rows(solver.data, _FEW_ROWS)), fit)
    with serial_blas:
        starts = np.clip(_starts(cov, solver.data), *whole.bounds)
        order = np.argsort(few.values(starts))
        sparse = _few_inputs(few, cov, starts[0])
    # The best-looking starts often share one basin, so the middling and a short scale always run.
    chosen = dict.fromkeys([*order[: 1 + len(cov.terms)].tolist(), 0, 1])
    found = few.minima([*starts[list(chosen)], *sparse], 0.01)
    while (other := _with_one_more(few, cov, found[0].x)) and other.value < found[0].value - 1:
        found.insert(0, other)
    apart = [
        each.x
        for i, each in enumerate(found)
        if all(abs(each.value - other.value) > 0.1 for other in found[:i])
    ][:3]
    if len(apart) > 1:
        apart = [apart[i] for i in np.argsort(whole.values(np.array(apart)))]
    return [whole.minimum(apart[0]).x, *apart[1:]]


def _free(cov: Covariance) -> list[Hyperparameter]:
    return [cov.parameters[i] for i in cov.free]


def _few_inputs(density: Density, cov: Covariance, typical: Floats) -> list[Floats]:
    """Return starts at which only some inputs matter, adding them one by one while that helps.

    Among many inputs, a start that heeds them all equally sees only noise in a quick wiggle.
    """
    free = _free(cov)
    columns = np.array([own.column if own.kind == "length_scale" else -1 for own in free])
    waiting, found = set(columns) - {-1}, list[Floats]()
    if len(waiting) < 2:
        return found
    noise = np.array([own.kind == "sigma" for own in free])
    x, value = typical + 1.5 * (columns >= 0) + 0.5 * noise, np.inf
    for _ in range(min(len(waiting), 3)):
        tried = [(c, depth) for c in sorted(waiting) for depth in (2.2, 3.6)]
        points = np.clip([x - depth * (columns == c) for c, depth in tried], *density.bounds)
        at = (values := density.values(points)).argmin()
        best, column, x = values[at], tried[at][0], points[at]
        if best > value:
            break
        value, waiting = best, waiting - {column}
        found.append(x)
    return found[-2:]


def _with_one_more(density: Density, cov: Covariance, x: Floats) -> Minimum | None:
    """Try again with less noise, and a short length scale for the input where that looks best."""
    free = _free(cov)
    calmer, starts = x - 0.7 * np.array([own.kind == "sigma" for own in free]), []
    for i, own in enumerate(free):
        for depth in (0.7, 2.0) if own.kind == "length_scale" else ():
            if (short := np.log(own.unit) - depth) < x[i] - 1:
                starts.append(
                    np.clip(np.where(np.arange(len(x)) == i, short, calmer), *density.bounds)
                )
    if not starts or len(cov.inputs) < 2:
        return None
    with serial_blas:
        return density.minimum(starts[density.values(np.array(starts)).argmin()], 0.01)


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


def _starts(cov: Covariance, data: Observations) -> Floats:
    """Return log values: the typical sizes, then ever shorter length scales, then mixtures."""
    free, random = _free(cov), np.random.default_rng(0)
    kinds, doubts = np.array([own.kind for own in free]), np.log([own.doubt for own in free])
    shortest = np.log(max(len(data.y) / 2, 20)) / len(cov.inputs)
    count = 8 * len(cov.parts) ** 2 if len(cov.parts) < 4 else 100
    count *= 2 if doubts.any() else 1
    steps = np.zeros((count, len(free)))
    depth = np.append([0, -0.6], random.permutation(np.linspace(-1, 0.3, count - 2))) * shortest
    for part in cov.parts:
        own = np.isin(cov.free, part.slots.get("length_scale", [])) & (kinds == "length_scale")
        steps[:, own] = depth[:, None]
        sizes = random.uniform(-3 if len(cov.terms) > 1 else 0, 0.5, (count - 2, 1))
        steps[2:, np.isin(cov.free, part.slots.get("amplitude", []))] = sizes
        depth = np.append([0, 0], random.permutation(depth[2:])) + 0.5
    steps[2:, kinds == "sigma"] = random.uniform(-2.5, 1, (count - 2, 1))
    # Where the rows lie in clusters, most starts suit what happens within them, and some between.
    steps += np.outer(np.where(np.arange(count) % 4 == 0, 1, -1), doubts)
    starts = np.log([own.unit for own in free]) + steps
    for i, (each, scale) in enumerate(zip(free, cov.scales_of_x, strict=True)):
        if each.kind == "period":
            peaks = _periods(data.nodes[:, each.column], data.y)
            starts[:, i] = np.log(np.resize(np.append(peaks[0], peaks), count))
        if not each.default and scale.prior and scale.prior.proper:
            starts[1::3, i] = np.log(scale.prior.quantile(np.array([0.5])))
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
