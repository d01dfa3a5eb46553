"""Draws from normal distributions restricted to a box."""

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from priorfit.numerics import Floats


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
        step = (truncated_normal(now + back, now + forth, random) - now)[:, None]
        x, z = np.clip(x + step * in_x, *bounds), z + step * in_z
    return x
