"""The MAP under bounded or non-normal priors."""

from collections.abc import Callable

import numpy as np

from priorfit.estimate.target import Target, solved
from priorfit.numerics import Floats
from priorfit.numerics.bounds import bounded_lasso
from priorfit.priors.distributions import HeavyTailed, Laplace, Normal

# From an RSS to the log likelihood with sigma integrated out, and the variance that it implies.
Collapse = Callable[[float], tuple[float, float]]

_MOST_FLIPS = 24
_MOST_STEPS = 2_000


def find_peaks(target: Target, collapse: Collapse) -> Floats:
    """Return theta at each peak that was found, highest first.

    Climbs start from the MLE and from the priors' centres. Heavy tails can give each coefficient a
    peak near either, so those furthest from their centres are then also tried the other way.
    """
    h, peaks = target.h, list[tuple[float, Floats]]()

    def height(theta: Floats) -> float:
        return collapse(float(target.rss(theta)))[0] + float(target.log_prior(theta))

    def climb_from(start: Floats) -> None:
        theta = _climb(target, collapse, start)
        own, steps = height(theta), (0.01, 0.1, 0.5, 0.9, 0.99)
        # A new peak has a dip between it and each earlier one. Two points on a ridge have none.
        if all(
            own > its + 1e-6 * (1 + 1e-7 * abs(own))
            or min(height(theta + step * (other - theta)) for step in steps)
            < min(own, its) - 1e-7 - 1e-13 * abs(own)
            for its, other in peaks
        ):
            peaks.append((own, theta))
            peaks.sort(key=lambda peak: -peak[0])

    climb_from(target.start)
    firm = np.full((1, h), 1e8) * np.diag(target.gram)[:h].clip(1e-300) + 1e8 * _precisions(
        target, target.loc
    )
    wide = np.array([1e6 * collapse(float(target.rss(target.start)))[1]])
    matrix, pull = target.system(wide, firm / wide)
    climb_from(solved(matrix, pull[..., None])[0, :, 0])
    heavy = [
        j for prior, span in target.blocks if isinstance(prior, HeavyTailed) for j in range(h)[span]
    ]
    distance = np.abs(target.start[:h] - target.loc) * np.sqrt(_precisions(target, target.loc))
    for j in sorted((j for j in heavy if distance[j] > 1), key=lambda j: -distance[j])[
        :_MOST_FLIPS
    ]:
        start = peaks[0][1].copy()
        variance = collapse(float(target.rss(start)))[1]
        ends = np.array([target.loc[j], target.start[j]])
        start[j] = ends[np.argmax(np.abs(ends - start[j]))]
        climb_from(_step(target, start, variance))
    return np.array([theta for _, theta in peaks])


def _climb(target: Target, collapse: Collapse, start: Floats) -> Floats:
    """Climb by EM: the mean precisions of sigma and of t priors make each step a convex problem."""
    theta = start.copy()
    theta[: target.h] = np.clip(theta[: target.h], *target.bounds)
    for _ in range(_MOST_STEPS):
        variance = collapse(float(target.rss(theta)))[1]
        previous, theta = theta, _step(target, theta, variance)
        moved = (theta - previous) ** 2 * np.diag(target.gram / variance + target.prior_precision)
        if np.all((moved < 1e-18) | np.isclose(theta, previous, rtol=1e-12, atol=0)):
            break
    return theta


def _step(target: Target, theta: Floats, variance: float) -> Floats:
    h, penalty = target.h, np.zeros(target.h)
    for prior, span in target.blocks:
        penalty[span] = 1 / prior.scale if isinstance(prior, Laplace) else 0.0
    precisions = _precisions(target, theta[:h])
    matrix, pull = (a[0] for a in target.system(np.array([variance]), precisions[None]))
    # The other entries of theta are linear in the first h, and are eliminated.
    rest = solved(matrix[None, h:, h:], np.column_stack([pull[h:], matrix[h:, :h]])[None])[0]
    hessian = matrix[:h, :h] - matrix[:h, h:] @ rest[:, 1:]
    own = bounded_lasso(
        hessian,
        pull[:h] - matrix[:h, h:] @ rest[:, 0],
        penalty,
        target.loc,
        target.bounds,
        theta[:h],
    )
    return np.concatenate([own, rest[:, 0] - rest[:, 1:] @ own])


def _precisions(target: Target, own: Floats) -> Floats:
    precisions = np.zeros(target.h)
    for prior, span in target.blocks:
        if isinstance(prior, HeavyTailed):
            precisions[span] = (prior.df + 1) / (
                prior.df * prior.scale**2 + (own[span] - prior.loc) ** 2
            )
        elif isinstance(prior, Normal):
            precisions[span] = prior.sd**-2
    return precisions
