"""The search for the lowest point of a costly smooth surface: Newton steps from several starts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np

from priorfit.numerics import Floats
from priorfit.numerics.parallel import serial_blas

_MOST_STEPS = 200


class Point(Protocol):
    @property
    def value(self) -> float: ...
    def slopes(self) -> tuple[Floats, Floats]:
        """Return the gradient and the curvature. Only points that are accepted are asked."""


class Minimum(NamedTuple):
    x: Floats
    value: float
    curvature: Floats  # or a guess at it
    converged: bool
    point: Any


class Surface(ABC):
    """Minus the log of a likelihood or a posterior, over a few unconstrained parameters."""

    tolerance = 1e-9  # a gain of g is sqrt(2 g) standard errors
    memory = 0  # steps by which a curvature that is only a guess is corrected, as BFGS does
    serial = False  # whether its matrices are too small for BLAS's threads to pay

    @property
    @abstractmethod
    def bounds(self) -> tuple[Floats, Floats]: ...

    @abstractmethod
    def point(self, x: Floats) -> Point: ...

    @abstractmethod
    def values(self, points: Floats) -> Floats:
        """Return the surface at points (K, d), and infinity where it cannot be computed."""

    def minimum(self, start: Floats, tolerance: float | None = None) -> Minimum:
        with serial_blas if self.serial else nullcontext():
            return _descend(
                self.point, start, self.bounds, tolerance or self.tolerance, self.memory
            )

    def minima(self, starts: Iterable[Floats], tolerance: float | None = None) -> list[Minimum]:
        """Descend from each start, and return the distinct ends, lowest first."""
        return distinct([self.minimum(start, tolerance) for start in starts])

    def other_dips(self, best: Minimum, lines: dict[int, Floats]) -> list[Floats]:
        """Move each of some parameters through its values, and return the dips that this shows."""
        points = []
        for i, values in lines.items():
            own = np.clip(np.append(values, best.x[i]), self.bounds[0][i], self.bounds[1][i])
            own = np.unique(own)
            points.append(np.tile(best.x, (len(own), 1)))
            points[-1][:, i] = own
        if not points:
            return []
        ends = np.cumsum([len(line) for line in points])[:-1]
        found = []
        for line, values in zip(
            points, np.split(self.values(np.vstack(points)), ends), strict=True
        ):
            padded = np.pad(values, 1, constant_values=np.inf)
            dips = (values < padded[:-2] - 1e-6) & (values < padded[2:] - 1e-6)
            found += list(line[dips & (line != best.x).any(axis=1)])
        return found


def distinct(minima: list[Minimum]) -> list[Minimum]:
    """Sort minima, and keep one of those that lie within half a standard error of each other."""
    kept: list[Minimum] = []
    for each in sorted(minima, key=lambda each: each.value):
        gaps = [(each.x - other.x, other.curvature) for other in kept]
        if not kept or (np.isfinite(each.value) and all(abs(g @ H @ g) > 0.25 for g, H in gaps)):
            kept.append(each)
    return kept


def _descend(
    at: Callable[[Floats], Point],
    start: Floats,
    bounds: tuple[Floats, Floats],
    tolerance: float,
    memory: int,
) -> Minimum:
    """Take Newton steps in a trust region, until one is expected to gain less than `tolerance`."""
    x, radius, history = np.clip(start, *bounds), 2.0, list[tuple[Floats, Floats]]()
    point = at(x)
    if not (len(x) and np.isfinite(point.value)):
        return Minimum(x, point.value, np.eye(len(x)), not len(x), point)
    gradient, guess = point.slopes()
    for _ in range(_MOST_STEPS):
        if not (np.isfinite(gradient).all() and np.isfinite(guess).all()):
            return Minimum(x, point.value, np.eye(len(x)), False, point)
        curvature = _corrected(guess, history[max(len(history) - memory, 0) :])
        held = (x <= bounds[0]) & (gradient > 0) | (x >= bounds[1]) & (gradient < 0)
        free = np.flatnonzero(~held)
        step = np.zeros(len(x))
        step[free], gain, hope = _step(gradient[free], curvature[free][:, free], radius)
        if hope < tolerance:
            return Minimum(x, point.value, guess, True, point)
        trial = at(moved := np.clip(x + step, *bounds))
        # Gains near the rounding of the value are taken on the gradient's word.
        ratio = (point.value - trial.value + 1e-13 * abs(point.value)) / gain
        length = math.hypot(*step)
        if ratio > 0.5:
            radius = max(radius, min(2 * length, 6.0))
        else:
            radius = length if ratio > 0.1 else length / 3
        if ratio > 0:
            earlier, (gradient, guess) = gradient, trial.slopes()
            history.append((moved - x, gradient - earlier))
            x, point = moved, trial
        elif radius < 1e-6:  # rounding hides any further gain
            return Minimum(x, point.value, guess, hope < 0.05, point)
    return Minimum(x, point.value, guess, False, point)


def _corrected(curvature: Floats, history: list[tuple[Floats, Floats]]) -> Floats:
    for step, change in history:
        expected = curvature @ step
        if step @ change > 0 and step @ expected > 0:
            gained = np.outer(change, change) / (step @ change)
            curvature = curvature + gained - np.outer(expected, expected) / (step @ expected)
    return curvature


def _step(gradient: Floats, curvature: Floats, radius: float) -> tuple[Floats, float, float]:
    """Return the best step within the radius, its expected gain, and that of a step of up to 1."""
    values, vectors = np.linalg.eigh(curvature)
    values, along = np.abs(values) + 1e-300, gradient @ vectors  # leave a saddle, never seek it

    def within(length: float) -> tuple[Floats, float]:
        damping = (np.abs(along) / length - values).max(initial=0.0)
        while (size := math.hypot(*(own := along / (values + damping)))) > 1.05 * length:
            damping += (size / length - 1) * size**2 / (own**2 / (values + damping)).sum()
        return own, float(own @ (along - values * own / 2))

    own, gain = within(radius)
    return -vectors @ own, gain, gain if radius >= 1 else within(1.0)[1]


def differenced(gradients: Callable[[Floats], Floats], x: Floats, steps: Floats | float) -> Floats:
    """Return the Hessian by central differences of a function from points (k, d) to gradients."""
    moves = np.eye(len(x)) * steps
    ahead, behind = np.split(gradients(np.concatenate([x + moves, x - moves])), 2)
    hessian = (ahead - behind) / (2 * np.diag(moves))[:, None]
    return (hessian + hessian.T) / 2
