"""The peaks of the exact posterior of the coefficients, with sigma integrated out."""

import numpy as np

from priorfit.estimate.components import Components
from priorfit.estimate.least_squares import LeastSquares
from priorfit.estimate.noise import collapsed
from priorfit.numerics import Floats, Ints
from priorfit.numerics.roots import rising_root
from priorfit.priors.distributions import Univariate

_STEP = 0.05  # in log(sigma^2); two peaks closer than this have all but merged


def has_mode(fit: LeastSquares, prior: Univariate | None) -> bool:
    """Say whether p(b | y) is finite everywhere. An exact fit is a pole unless sigma avoids 0."""
    return bool(fit.rss[0] or (prior and (prior.bounds[0] > 0 or prior.rise > fit.count[0] + 2)))


def peak_sigmas(
    components: Components, count: Ints, rss: Floats, prior: Univariate | None
) -> tuple[Ints, Floats]:
    """Return the group of every peak and the sigma whose conditional mean it is, highest first.

    The gradient of p(b | y) vanishes exactly where b is the posterior mean for the sigma with
    1 / sigma^2 = E[1 / sigma^2 | b], so the search is along one line, v = log(sigma^2).
    """

    def at(groups: Ints | slice, v: Floats) -> tuple[Floats, Floats, Floats]:
        """Return log p(b(v) | y), the v that b(v) implies, and the derivative of that."""
        strength, gap = components.strength[groups, :, None], components.gap[groups, :, None]
        unmet = 1 / (1 + strength**2 * np.exp(v)[:, None, :])
        moved = (gap * strength * np.exp(v)[:, None, :] * unmet) ** 2
        total = rss[groups, None] + moved.sum(axis=1)
        height, implied, slope = collapsed(count[groups], total, prior)
        height -= ((gap * unmet) ** 2).sum(axis=1) / 2
        return height, implied, slope * 2 * (moved * unmet).sum(axis=1) / np.maximum(total, 1e-300)

    worst = rss + ((components.gap / components.strength) ** 2).sum(axis=1)
    ends = collapsed(count, np.column_stack([rss, worst]), prior)[1]
    for _ in range(2):  # the implied v rises with v, so this closes in on the outermost peaks
        ends = at(slice(None), ends)[1]
    low, high = ends[:, 0] - 1e-6, ends[:, 1] + 1e-6
    nodes = np.linspace(low, high, int(np.max(high - low) / _STEP) + 2, axis=1)
    above = np.pad(
        nodes[:, 1:-1] > at(slice(None), nodes[:, 1:-1])[1],
        ((0, 0), (1, 1)),
        constant_values=(False, True),
    )
    groups, cells = np.nonzero(~above[:, :-1] & above[:, 1:])

    def excess(v: Floats) -> tuple[Floats, Floats]:
        _, implied, slope = at(groups, v)
        return v - implied, 1 - slope

    left, right = nodes[groups, cells, None], nodes[groups, cells + 1, None]
    v = rising_root(excess, (left + right) / 2, left, right, 1e-7)
    order = np.lexsort((-at(groups, v)[0][:, 0], groups)) if len(groups) > len(count) else groups
    return groups[order], np.exp(v[order, 0] / 2)
