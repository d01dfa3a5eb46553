"""The part of a normal distribution's variance that bounds leave."""

import numpy as np

from priorfit.numerics import Floats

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
