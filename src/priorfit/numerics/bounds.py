"""A normal distribution within bounds: its mode under absolute-value penalties, and its draws."""

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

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


def truncated_normal(low: Floats, high: Floats, random: np.random.Generator) -> Floats:
    """Draw standard normals between the limits, by inversion in the tail that is accurate."""
    mirrored = low > -high
    low, high = np.where(mirrored, -high, low), np.where(mirrored, -low, high)
    top, u = log_ndtr(high), 1 - random.random(low.shape)
    draws = ndtri_exp(top + np.log(u + (1 - u) * np.exp(np.minimum(log_ndtr(low) - top, 0))))
    return np.where(mirrored, -1, 1) * np.clip(draws, low, high)


def box_step(
    x: Floats,
    mean: Floats,
    root: Floats,
    bounds: tuple[Floats, Floats],
    random: np.random.Generator,
) -> Floats:
    """Move chains x (c, q) by Gibbs steps that keep N(mean, root root') within the bounds.

    Steps along the columns of `root` undo correlation, and are independent draws where no bound
    is near. Steps along the axes are nearly independent draws where bounds press hard.
    """
    whiten = np.linalg.inv(root)
    size = x.shape[1]
    z = (whiten @ (x - mean)[..., None])[..., 0]
    axes = np.eye(size)
    moves = [(root[:, :, j], axes[j]) for j in range(size)]
    for j in range(size if size > 1 else 0):
        length = np.linalg.norm(whiten[:, :, j], axis=1, keepdims=True)
        moves.append((axes[j] / length, whiten[:, :, j] / length))
    for in_x, in_z in moves:
        with np.errstate(divide="ignore", invalid="ignore"):
            a, b = ((bound - x) / in_x for bound in bounds)
        still = in_x == 0
        back = np.where(still, -np.inf, np.minimum(a, b)).max(axis=1)
        forth = np.where(still, np.inf, np.maximum(a, b)).min(axis=1)
        now = (z * in_z).sum(axis=1)
        step = truncated_normal(now + back, now + forth, random) - now
        # So far into a tail that difference is rounding, and the tail is exponential.
        if (far := np.abs(rates := np.clip(0, now + back, now + forth)) > 1e5).any():
            beyond = random.standard_exponential(far.sum()) / rates[far]
            step[far] = np.where(rates > 0, back, forth)[far] + beyond
        step = step[:, None]
        x, z = np.clip(x + step * in_x, *bounds), z + step * in_z
    return x


_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)


def variance_left(means: Floats, variances: Floats, low: Floats, high: Floats) -> Floats:
    """Return the variance of each truncated normal, over that of the whole one.

    The closed form cancels far in a tail, so this integrates from the nearest allowed point.
    """
    sds, nearest = np.sqrt(variances), np.clip(means, low, high)
    gap = (nearest - means) / sds
    reach = 24 / np.maximum(np.abs(gap), 24 / 7)  # where the density has fallen by exp(-24)
    start, stop = (
        np.maximum((low - nearest) / sds, -reach),
        np.minimum((high - nearest) / sds, reach),
    )
    steps = start[..., None] + (stop - start)[..., None] * (_NODES + 1) / 2
    weights = _WEIGHTS * np.exp(-steps * (steps + 2 * gap[..., None]) / 2)
    weights /= weights.sum(axis=-1, keepdims=True)
    steps -= (weights * steps).sum(axis=-1, keepdims=True)
    return np.minimum((weights * steps**2).sum(axis=-1), 1.0)
