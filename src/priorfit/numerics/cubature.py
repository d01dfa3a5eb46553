"""Integrating a smooth density of a few variables until the answer is accurate.

A cheap density is sampled directly. A costly one is evaluated at few points, and a surrogate of its
logarithm is sampled instead. The surrogate counts as accurate only once it has predicted the
density at fresh points.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, lapack

from priorfit.numerics import Floats
from priorfit.numerics.cloud import Cloud, LogDensity, Peak, sample_density, wanted_points
from priorfit.numerics.parallel import serial_blas

# Limits on work, in rough nanoseconds. They count operations, so results never depend on a clock.
_QUICK, _PATIENCE = 1e9, 2e10
_MOST_POINTS = 200_000
_MOST_FITTED = 800
# Errors of the surrogate's log density. One of 0.2 throughout both tails moves 1% of the mass.
_GOOD, _ACCEPTABLE = 0.12, 0.25


@dataclass(frozen=True, eq=False)
class Integral:
    cloud: Cloud
    converged: bool
    evaluations: int
    evaluated: Floats | None = None  # the spread points that a surrogate was checked at
    error: float | None = None  # of the surrogate, at its last fresh points


def integrate(
    log_density: LogDensity, peaks: Sequence[Peak], bounds: tuple[Floats, Floats], work: float
) -> Integral | None:
    """`log_density` ignores the bounds, and takes `work` a point. None if it is nowhere finite."""
    wanted = wanted_points(len(bounds[0]))
    affordable = min(int(_PATIENCE / work), _MOST_POINTS)
    found = None
    if 2.5 * wanted * work > _QUICK:
        can_sample = affordable > 4 * wanted
        most = min(affordable // 16 if can_sample else affordable, _MOST_FITTED)
        found = _by_surrogate(log_density, peaks, bounds, most)
        if (found and found.converged) or not can_sample:
            return found
    counted = _Counted(log_density, bounds)
    cloud = sample_density(counted, peaks, wanted, affordable, _QUICK / work)
    return Integral(cloud, cloud.effective >= wanted / 2, counted.count) if cloud else found


class _Counted:
    """A density within bounds."""

    def __init__(self, log_density: LogDensity, bounds: tuple[Floats, Floats]) -> None:
        self.log_density, self.bounds, self.count = log_density, bounds, 0

    def __call__(self, points: Floats) -> Floats:
        inside = ((self.bounds[0] <= points) & (points <= self.bounds[1])).all(axis=1)
        heights = np.full(len(points), -np.inf)
        if inside.any():
            heights[inside] = self.log_density(points[inside])
        self.count += int(inside.sum())
        return heights


def _by_surrogate(
    log_density: LogDensity, peaks: Sequence[Peak], bounds: tuple[Floats, Floats], most: int
) -> Integral | None:
    d, wanted = len(bounds[0]), wanted_points(len(bounds[0]))
    surrogate = _Surrogate([_Profiles(log_density, peak, bounds) for peak in peaks])
    within, count, checked = _Counted(surrogate, bounds), 6 * d + 6, list[Floats]()
    # A second set of points probes the fringe, where a bent ridge may lead to mass not yet seen.
    power = max(0.35, 1 - 1.15 / d**0.5)
    wide = [peak._replace(cov=peak.cov / power) for peak in peaks]
    while True:
        with serial_blas:
            core = sample_density(within, peaks, wanted / 4, int(5 * wanted))
            fringe = sample_density(lambda x: power * within(x), wide, wanted / 8, int(2 * wanted))
            if not (core and fringe):
                return None
            checked.append(core.spread(count))
            fresh = np.vstack([checked[-1], fringe.spread(count // 2)])
        heights = log_density(fresh)
        error = _error(surrogate(fresh), heights, d)
        evaluations = len(surrogate.points) + len(fresh)
        if error < _GOOD or (evaluations >= most and len(checked) >= 2):
            break
        with serial_blas:
            surrogate.add(fresh, heights)
        count = max(count, len(surrogate.points) // 4)
    with serial_blas:
        cloud = sample_density(within, peaks, wanted, int(10 * wanted))
    if cloud is None:
        return None
    converged = error < _ACCEPTABLE and cloud.effective >= wanted / 2
    return Integral(cloud, converged, evaluations, np.vstack(checked), error)


def _error(expected: Floats, found: Floats, d: int) -> float:
    """Return the rms error of a log density, out to where either says that the tails end."""
    higher = np.maximum(expected, found)
    matters = higher > higher.max() - (d / 2 + 2 * d**0.5 + 3)
    return float(np.sqrt(np.mean(np.clip(found - expected, -3, 3)[matters] ** 2)))


class _Profiles:
    """A log density as the sum of its profiles along the axes of one peak.

    The first axis follows the vaguest variable with the others in tow, and so on. That is exact for
    a normal density, and for independent variables of any shape.
    """

    def __init__(self, log_density: LogDensity, peak: Peak, bounds: tuple[Floats, Floats]) -> None:
        self.log_density, self.centre, self.bounds = log_density, peak.centre, bounds
        order = np.argsort(-np.diag(peak.cov), kind="stable")
        self.axes = np.linalg.cholesky(peak.cov[np.ix_(order, order)])[np.argsort(order)].T
        self.points, self.heights = [peak.centre], [log_density(peak.centre[None])[0]]
        self.profiles = [self._profile(axis) for axis in self.axes]

    def _side(self, axis: Floats) -> dict[float, float]:
        """Walk out until the density is negligible, and return its fall at each distance."""
        falls, reached, step = dict[float, float](), 0.0, 1.6
        for _ in range(12):
            point = self.centre + (reached + step) * axis
            height = self.log_density(point[None])[0]
            fall, before = self.heights[0] - height, falls.get(reached, 0.0)
            # In a normal density, sqrt(2 fall) is the distance in sds.
            gained = np.sqrt(2 * abs(fall)) - np.sqrt(2 * abs(before))
            if not gained < 3:
                step /= 2.5
                continue
            reached += step
            falls[reached] = fall
            self.points.append(point)
            self.heights.append(height)
            if fall > 8 or (point < self.bounds[0]).any() or (point > self.bounds[1]).any():
                break
            step *= min(1.5 / max(gained, 1e-9), 2.0)
        return falls or {step: 10.0}

    def _profile(self, axis: Floats) -> tuple[Floats, Floats]:
        """Return a table of the fall by distance: a spline, continued by straight lines."""
        from scipy.interpolate import CubicSpline  # noqa: PLC0415 (slow to import)

        behind = {-distance: fall for distance, fall in self._side(-axis).items()}
        at, falls = np.array(sorted((behind | {0.0: 0.0} | self._side(axis)).items())).T
        spline = CubicSpline(at, falls)
        fine = np.interp(np.arange(0, len(at) - 0.99, 1 / 32), np.arange(len(at)), at)
        secants = np.abs(np.diff(falls) / np.diff(at))[[0, -1]]
        slopes = np.maximum(np.maximum(spline(at[[0, -1]], 1) * [-1, 1], secants), 0.3)
        ends = falls[[0, -1]] + 1e6 * slopes
        return np.r_[at[0] - 1e6, fine, at[-1] + 1e6], np.r_[ends[0], spline(fine), ends[1]]

    def distances(self, points: Floats) -> Floats:
        return (points - self.centre) @ np.linalg.inv(self.axes)

    def __call__(self, points: Floats) -> Floats:
        pairs = zip(self.distances(points).T, self.profiles, strict=True)
        return self.heights[0] - sum(np.interp(own, *table) for own, table in pairs)


class _Surrogate:
    """The highest of some peaks' profiles, plus a kernel regression of what they miss."""

    def __init__(self, peaks: list[_Profiles]) -> None:
        self.peaks = peaks
        self.points = np.vstack([peak.points for peak in peaks])
        self.heights = np.concatenate([peak.heights for peak in peaks])
        self.length, self.coef = 1.0, np.zeros(len(self.points))
        self.inputs = self._inputs(self.points)

    def _inputs(self, points: Floats) -> Floats:
        return 3 * np.arcsinh(self.peaks[0].distances(points) / 3)  # long tails vary slowly

    def _base(self, points: Floats) -> Floats:
        return np.max([peak(points) for peak in self.peaks], axis=0)

    def _squares(self, inputs: Floats) -> Floats:
        sizes = (inputs**2).sum(axis=1)[:, None] + (self.inputs**2).sum(axis=1)
        return sizes - 2 * inputs @ self.inputs.T

    def add(self, points: Floats, heights: Floats) -> None:
        """Fit again, with the length and the smoothing that best predict each point left out."""
        self.points = np.vstack([self.points, points])
        self.heights = np.append(self.heights, heights)
        self.inputs, top = self._inputs(self.points), self.heights.max()
        base = np.minimum(self._base(self.points), top + 50)
        heights = np.maximum(self.heights, np.minimum(base, top - 16))  # the depths do not matter
        depth, missed = top - heights, heights - base
        matters = np.exp(-0.4 * (top - np.maximum(heights, base)))
        best, squares = np.inf, self._squares(self.inputs)
        for length in (1.0, 1.7, 3.0, 5.0, 9.0):
            kernel = np.exp(squares / (-2 * length**2))
            for noise in (1e-9, 1e-6, 1e-3):
                upper = cholesky(kernel + np.diag(noise * (1 + (depth / 2) ** 3)))
                root = lapack.dtrtri(upper, overwrite_c=True)[0]  # of the inverse
                coef = root @ (missed @ root)
                if (error := matters @ np.abs(coef / np.einsum("ij,ij->i", root, root))) < best:
                    best, self.length, self.coef = error, length, coef

    def __call__(self, points: Floats) -> Floats:
        found = self._base(points)
        for start in range(0, len(points), 500):
            run = slice(start, start + 500)
            squares = self._squares(self._inputs(points[run]))
            missed = np.exp(squares / (-2 * self.length**2)) @ self.coef
            # Away from the points a regression can invent a peak, so there it may add little.
            near = (self.heights + 3 - squares / 2).max(axis=1)
            found[run] = np.minimum(found[run] + missed, np.maximum(found[run] + 2, near))
        return found
