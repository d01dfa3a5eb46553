"""Many scalar equations solved at once."""

from collections.abc import Callable

import numpy as np

from priorfit.numerics import EPSILON, Floats


def rising_root(
    function: Callable[[Floats], tuple[Floats, Floats]],
    start: Floats,
    low: Floats,
    high: Floats,
    tolerance: Floats | float,
) -> Floats:
    """Return where `function` crosses zero upwards between `low` and `high`, elementwise.

    `function` returns its value and its slope. Newton steps stop once they are below `tolerance`,
    so the error is about its square. Bisection replaces steps that leave the bracket or stall.
    """
    x, previous = start, np.full(start.shape, np.inf)
    for _ in range(200):
        value, slope = function(x)
        low, high = np.where(value < 0, x, low), np.where(value > 0, x, high)
        with np.errstate(all="ignore"):
            step = np.where(value == 0, 0.0, -value / slope)
        done = np.abs(step) <= tolerance + 4 * EPSILON * np.abs(x)
        useful = (low < x + step) & (x + step < high) & (np.abs(step) < previous / 2)
        step = np.where(done | useful, step, (low + high) / 2 - x)
        x, previous = x + step, np.abs(step)
        if np.all(done | ~(high - low > 4 * EPSILON * np.abs(x))):
            break
    return x


def crossing_between(
    function: Callable[[float], float], a: float, b: float, tolerance: float
) -> float:
    """Return where a costly function, whose signs differ at a and b, crosses zero.

    This is the Illinois method. SciPy's root finders take longer to import than a report to write.
    """
    at_a, at_b = function(a), function(b)
    for step in range(100):
        if not at_a or not abs(b - a) > tolerance:
            return b if at_a else a
        new = (a + b) / 2 if step % 3 == 2 else b - at_b * (b - a) / (at_b - at_a)  # it may jump
        if not (value := function(new)):
            return new
        a, at_a = (b, at_b) if value * at_b < 0 else (a, at_a / 2)
        b, at_b = new, value
    return b
