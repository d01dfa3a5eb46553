"""Tukey's p-value: the chance that the largest difference between some means is as large."""

import numpy as np
from scipy.special import ndtr, softmax

from priorfit.numerics import Floats

_WIDEST = 45.0  # a range of this many sds has a probability of about 1e-220


def tukey_p(t: Floats, count: int, df: Floats) -> Floats:
    """Return P(range of `count` normals / s > sqrt(2) |t|), where df s^2 is chi-square."""
    from scipy.interpolate import CubicSpline  # noqa: PLC0415 (slow to import)

    widths = np.linspace(0, _WIDEST, 1_000)
    log_tail = CubicSpline(widths, np.log(_range_tail(widths, count)))
    # The density of u = log(s) is exp(df (u - exp(2 u) / 2)), for which even steps are best.
    degrees = np.minimum(df, 1e12)[:, None]
    reach = 9 / np.sqrt(2 * degrees)
    low, high = -reach - 36 / degrees, np.minimum(reach, 3.0)
    u = low + (high - low) * np.linspace(0, 1, 600)
    weights = softmax(degrees * (u - np.expm1(2 * u) / 2), axis=1)
    ranges = np.minimum(np.sqrt(2) * np.abs(t)[:, None] * np.exp(u), _WIDEST)
    return np.minimum((weights * np.exp(log_tail(ranges))).sum(axis=1), 1.0)


def _range_tail(widths: Floats, count: int) -> Floats:
    """Given the largest value z, the range exceeds w unless all the others lie above z - w."""
    step = 0.1
    z = np.arange(-8, _WIDEST / 2 + 8, step)
    below = ndtr(z)
    outside = np.minimum(ndtr(z - widths[:, None]) / below, 1 - 1e-16)
    density = count * np.exp(-z * z / 2) / np.sqrt(2 * np.pi) * below ** (count - 1)
    return -np.expm1((count - 1) * np.log1p(-outside)) @ density * step
