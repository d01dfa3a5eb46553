"""Minimising a costly smooth function within bounds, by Newton steps in a trust region."""

import math
from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from priorfit.numerics import Floats

_MOST_STEPS = 200


class Point(Protocol):
    @property
    def value(self) -> float: ...
    def slopes(self) -> tuple[Floats, Floats]:
        """Return the gradient and the curvature. Only points that are accepted are asked."""


P = TypeVar("P", bound=Point)


class Minimum(NamedTuple, Generic[P]):
    x: Floats
    point: P
    converged: bool


def minimise(
    at: Callable[[Floats], P],
    start: Floats,
    bounds: tuple[Floats, Floats],
    tolerance: float,
    memory: int,
) -> Minimum[P]:
    """Stop when a step is expected to gain less than `tolerance`.

    A curvature that is only a guess is corrected by the last `memory` steps, as BFGS does.
    """
    x, radius, history = np.clip(start, *bounds), 2.0, list[tuple[Floats, Floats]]()
    point = at(x)
    if not (len(x) and np.isfinite(point.value)):
        return Minimum(x, point, not len(x))
    gradient, guess = point.slopes()
    for _ in range(_MOST_STEPS):
        curvature = _corrected(
            guess, history[len(history) - memory :] if len(history) > memory else history
        )
        free = np.flatnonzero(
            ~((x <= bounds[0]) & (gradient > 0) | (x >= bounds[1]) & (gradient < 0))
        )
        step = np.zeros(len(x))
        step[free], gain, hope = _step(gradient[free], curvature[free][:, free], radius)
        if hope < tolerance:
            return Minimum(x, point, True)
        trial = at(moved := np.clip(x + step, *bounds))
        # Gains near the rounding of the value are taken on the gradient's word.
        ratio = (point.value - trial.value + 1e-13 * abs(point.value)) / gain
        length = math.hypot(*step)
        radius = (
            max(radius, min(2 * length, 6.0)) if ratio > 0.5 else length / (1 if ratio > 0.1 else 3)
        )
        if ratio > 0:
            earlier, (gradient, guess) = gradient, trial.slopes()
            history.append((moved - x, gradient - earlier))
            x, point = moved, trial
        elif radius < 1e-6:  # rounding hides any further gain
            return Minimum(x, point, hope < 0.05)
    return Minimum(x, point, False)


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
