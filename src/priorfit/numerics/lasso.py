"""A quadratic with absolute-value penalties and bounds, minimised exactly by active sets."""

import numpy as np

from priorfit.numerics import Floats


def bounded_lasso(
    hessian: Floats,
    pull: Floats,
    penalty: Floats,
    kink: Floats,
    bounds: tuple[Floats, Floats],
    start: Floats,
) -> Floats:
    """Minimise x'Hx / 2 - pull'x + sum(penalty |x - kink|) within the bounds.

    Each variable is either held exactly at a bound or its kink, or free on one linear piece.
    Newton steps stop at the first piece that ends; then the held variable that gains most is freed.
    """
    low, high = bounds
    x = np.clip(start, low, high)
    scale = np.sqrt(np.maximum(np.diag(hessian), 1e-300))
    # The ridge only steadies the steps where H is singular. It does not move the minimum.
    steady = hessian / np.outer(scale, scale) + 1e-13 * np.eye(len(x))
    free = (x > low) & (x < high) & ((x != kink) | (penalty == 0))
    side = np.sign(x - kink)
    for _ in range(100 + 20 * len(x)):
        if free.any():
            slope = (hessian @ x - pull + penalty * side)[free] / scale[free]
            step = np.zeros(len(x))
            step[free] = -np.linalg.solve(steady[np.ix_(free, free)], slope) / scale[free]
            floor = np.where((penalty > 0) & (side > 0), np.maximum(low, kink), low)
            ceiling = np.where((penalty > 0) & (side < 0), np.minimum(high, kink), high)
            end = np.where(step > 0, ceiling, floor)
            reach = np.divide(end - x, step, out=np.full(len(x), np.inf), where=step != 0)
            first = reach.argmin()
            x = np.clip(x + min(reach[first], 1.0) * step, floor, ceiling)
            if reach[first] < 1:
                x[first], free[first] = end[first], False
                continue
        slope = hessian @ x - pull
        rise = np.where(x < high, -slope - penalty * np.where(x >= kink, 1, -1), -np.inf)
        fall = np.where(x > low, slope - penalty * np.where(x <= kink, 1, -1), -np.inf)
        rounding = 1e-13 * (np.abs(hessian) @ np.abs(x) + np.abs(pull))
        gain = np.where(free, -np.inf, (np.maximum(rise, fall) - rounding) / scale)
        if gain[best := gain.argmax()] <= 0:
            break
        free[best] = True
        side[best] = np.sign(x[best] - kink[best]) or (1 if rise[best] > fall[best] else -1)
    return x
