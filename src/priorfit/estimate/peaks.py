"""The peaks of the coefficients' posterior when sigma is integrated out under 1 / sigma."""

import numpy as np

from priorfit.estimate.components import Components
from priorfit.numerics import Floats, Ints
from priorfit.numerics.roots import rising_root

_STEP = 0.05  # in log(sigma^2); two peaks closer than this have all but merged


def peak_sigmas(components: Components, count: Ints, rss: Floats) -> tuple[Ints, Floats]:
    """Return the group of every peak and the sigma whose conditional mean it is, highest first.

    p(b | y) is prior(b) RSS(b)^(-n/2). Its gradient vanishes exactly where b is the posterior
    mean for sigma^2 = RSS(b) / n, so the search is along one line, v = log(sigma^2).
    """

    def at(groups: Ints | slice, v: Floats) -> tuple[Floats, Floats, Floats]:
        """Return RSS(b(v)), its derivative in v, and minus twice the log prior."""
        strength, gap = components.strength[groups, :, None], components.gap[groups, :, None]
        ratio = strength**2 * np.exp(v)[:, None, :]
        unmet = 1 / (1 + ratio)
        moved = (gap / strength * ratio * unmet) ** 2
        total = rss[groups, None] + moved.sum(axis=1)
        return total, 2 * (moved * unmet).sum(axis=1), ((gap * unmet) ** 2).sum(axis=1)

    worst = rss + ((components.gap / components.strength) ** 2).sum(axis=1)
    low, high = np.log(rss / count) - 1e-6, np.log(worst / count) + 1e-6
    size = int(np.max(high - low) / _STEP) + 2
    nodes = np.linspace(low, high, size, axis=1)
    above = count[:, None] * np.exp(nodes) > at(slice(None), nodes)[0]
    groups, cells = np.nonzero(~above[:, :-1] & above[:, 1:])

    def excess(v: Floats) -> tuple[Floats, Floats]:
        total, slope, _ = at(groups, v)
        return v - np.log(total / count[groups, None]), 1 - slope / total

    left, right = nodes[groups, cells, None], nodes[groups, cells + 1, None]
    v = rising_root(excess, (left + right) / 2, left, right, 1e-8)
    total, _, penalty = at(groups, v)
    order = np.lexsort((count[groups] * np.log(total[:, 0]) + penalty[:, 0], groups))
    return groups[order], np.exp(v[order, 0] / 2)
