"""Integrating a smooth density of a few variables by importance sampling on even points."""

from collections.abc import Callable

import numpy as np
from scipy.special import chdtri, ndtri

from priorfit.numerics import Floats, Ints


def student_points(count: int, centre: Floats, cov: Floats, df: float) -> tuple[Floats, Floats]:
    """Return points that follow a multivariate t, in mirrored pairs, and their log densities."""
    d, ratio = len(centre), 2.0
    for _ in range(40):  # the root of x^(d + 2) = x + 1 generalises the golden ratio
        ratio = (1 + ratio) ** (1 / (d + 2))
    steps = np.arange(1, count // 2 + 1)[:, None]
    even = (0.5 + steps * ratio ** -np.arange(1.0, d + 1)) % 1
    points = ndtri(even) * np.sqrt(df / chdtri(df, (steps - 0.5) / len(steps)))
    points = np.vstack([points, -points])
    return centre + points @ np.linalg.cholesky(cov).T, -(df + d) / 2 * np.log1p(
        (points**2).sum(axis=1) / df
    )


def normalised(log_weights: Floats) -> Floats:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def adapted(
    log_density: Callable[[Floats], Floats], count: int, centre: Floats, cov: Floats
) -> tuple[Floats, Floats]:
    """Return the density's mean and covariance, from a first guess at them."""
    for _ in range(2):
        points, own = student_points(count, centre, 1.2 * cov, 4)
        weights = normalised(log_density(points) - own)
        trust = 1 / (1 + 3 * len(centre) * weights @ weights)  # few effective points move it little
        gaps = points - weights @ points
        centre, cov = (
            centre + trust * (weights @ points - centre),
            cov + trust * ((gaps.T * weights) @ gaps - cov),
        )
    return centre, cov


def weighted_quantile(values: Floats, weights: Floats, level: float) -> float:
    order = np.argsort(values)
    return float(np.interp(level, np.cumsum(weights[order]) - weights[order] / 2, values[order]))


def thinned(points: Floats, weights: Floats, count: int) -> tuple[Ints, Floats]:
    """Choose at most `count` points, spread along the direction in which they vary most."""
    gaps = points - weights @ points
    order = np.argsort(gaps @ np.linalg.eigh((gaps.T * weights) @ gaps)[1][:, -1])
    at = np.searchsorted(np.cumsum(weights[order])[:-1], (np.arange(count) + 0.5) / count)
    chosen, copies = np.unique(order[at], return_counts=True)
    return chosen, copies / count
