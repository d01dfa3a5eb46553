"""Quadrature in one dimension: grids for peaked densities, and Gauss rules."""

from collections.abc import Callable

import numpy as np

from priorfit.numerics import Floats

_DEPTH = 34.0  # densities below e^-34 of the peak add nothing in float64
_LONGEST_STEP = 0.125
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
