"""Integrals and roots in one dimension, many at once."""

from collections.abc import Callable

import numpy as np

from priorfit.numerics import EPSILON, Floats

_DEPTH = 34.0  # densities below e^-34 of the peak add nothing in float64
_LONGEST_STEP = 0.125
_LEGENDRE = np.polynomial.legendre.leggauss(8)
_SHARPEST_BEND = 0.3  # second difference of the log density at a peak: about 2 nodes per sd


def density_grid(
    log_density: Callable[[Floats], Floats], low: Floats, high: Floats, tilt: Floats
) -> tuple[Floats, Floats]:
    """Return evenly spaced nodes (g, K) and weights that integrate g smooth densities of t.

    The trapezoid rule converges exponentially for such densities. `low` and `high` must enclose
    every peak. The range then grows or shrinks to where the density matters, also when it is
    multiplied by exp(tilt * t), and the nodes multiply until each peak is resolved.
    """
    count = 49
    while True:
        step = (high - low) / (count - 1)
        nodes = low[:, None] + step[:, None] * np.arange(count)
        heights = log_density(nodes)
        heights -= heights.max(axis=1, keepdims=True)
        tilted = heights + tilt[:, None] * (nodes - nodes[:, :1])
        matters = (heights > -_DEPTH) | (tilted > tilted.max(axis=1, keepdims=True) - _DEPTH)
        if matters[:, 0].any() or matters[:, -1].any():
            low, high = low - 16 * step * matters[:, 0], high + 16 * step * matters[:, -1]
            continue
        before, middle, after = heights[:, :-2], heights[:, 1:-1], heights[:, 2:]
        bend = np.where((middle >= before) & (middle >= after), 2 * middle - before - after, 0.0)
        # A peak between two nodes can be higher than either, by less than the bend.
        matters[:, 1:-1] |= middle + bend > -_DEPTH
        sharpest = np.where(matters[:, 1:-1], bend, 0.0).max(axis=1)
        coarseness = np.maximum(np.sqrt(sharpest / _SHARPEST_BEND), step / _LONGEST_STEP)
        if not np.any(coarseness > 1):
            weights = np.exp(heights)
            return nodes, weights / weights.sum(axis=1, keepdims=True)
        first, last = matters.argmax(axis=1) - 1, count - matters[:, ::-1].argmax(axis=1)
        low, high = low + first * step, low + last * step
        wanted = 1.1 * np.max(coarseness * (last - first))
        if np.max(np.where(coarseness > 1, last - first, 0)) > count / 2:
            count = int(np.clip(wanted, count + 2, 4 * count))


def recurrence(points: Floats, weights: Floats, size: int) -> tuple[Floats, Floats]:
    """Return a and b of the orthonormal polynomials: b[k] q[k+1] = (x - a[k]) q[k] - b[k-1] q[k-1].

    `a` has `size` entries and `b` one fewer, unless there are fewer distinct points (Lanczos).
    """
    basis = np.empty((size, len(points)))
    basis[0] = np.sqrt(weights / weights.sum())
    centres, spreads = [], []
    for k in range(size):
        following = points * basis[k]
        centres.append(np.einsum("i,i", following, basis[k]))
        if k + 1 == size:
            break
        before = np.sqrt(np.einsum("i,i", following, following))
        for _ in range(2):  # twice is enough to keep the basis orthogonal
            overlap = np.einsum("ki,i->k", basis[: k + 1], following)
            following -= np.einsum("k,ki->i", overlap, basis[: k + 1])
        spread = np.sqrt(np.einsum("i,i", following, following))
        if spread <= 1e-13 * before:
            break
        spreads.append(spread)
        basis[k + 1] = following / spread
    return np.array(centres), np.array(spreads)


def gauss_rule(points: Floats, weights: Floats, size: int) -> tuple[Floats, Floats]:
    """Return `size` weighted points with the same moments as these, up to order 2 size - 1."""
    centres, spreads = recurrence(points, weights, size)
    nodes, vectors = np.linalg.eigh(np.diag(centres) + np.diag(spreads, -1))
    return nodes, weights.sum() * vectors[0] ** 2


def panel_rule(edges: Floats) -> tuple[Floats, Floats]:
    """Return Gauss-Legendre nodes and weights (..., panels, 8) between successive edges."""
    half = np.diff(edges)[..., None] / 2
    return edges[..., :-1, None] + half * (_LEGENDRE[0] + 1), half * _LEGENDRE[1]


def adaptive_panels(log_density: Callable[[Floats], Floats], edges: Floats, tilt: float) -> Floats:
    """Return edges on which `panel_rule` integrates one density, which may have kinks at `edges`.

    Panels are halved until halving changes nothing, also for the density times exp(tilt * t).
    Those at the ends that hold no mass are left out.
    """
    while True:
        halved = np.sort(np.concatenate([edges, (edges[:-1] + edges[1:]) / 2]))
        (coarse, coarse_weights), (fine, fine_weights) = panel_rule(edges), panel_rule(halved)
        nodes = np.concatenate([coarse, fine.reshape(-1, 16)], axis=1)
        heights = log_density(nodes.reshape(1, -1)).reshape(nodes.shape)
        both = np.stack([heights, heights + tilt * nodes])
        masses = np.exp(both - both.max(axis=(1, 2), keepdims=True))
        masses *= np.concatenate([coarse_weights, fine_weights.reshape(-1, 16)], axis=1)
        rough, exact = masses[..., :8].sum(axis=2), masses[..., 8:].sum(axis=2)
        total = np.maximum(rough, exact).sum(axis=1, keepdims=True)
        unsettled = (np.abs(rough - exact) > 1e-10 * total).any(axis=0) & (np.diff(edges) > 1e-12)
        if not unsettled.any() or len(edges) > 400:
            filled = np.flatnonzero((exact > 1e-16 * total).any(axis=0))
            return edges[filled[0] : filled[-1] + 2]
        quarters = edges[:-1][unsettled, None] + np.diff(edges)[unsettled, None] * [0.25, 0.5, 0.75]
        edges = np.union1d(edges, quarters)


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
