"""Weighted points that stand for the joint posterior of a few quantities. They never vary."""

from functools import cache
from itertools import combinations

import numpy as np
from scipy.special import ndtri

from priorfit.inference.posterior import Posterior
from priorfit.numerics import Floats
from priorfit.numerics.mixture import Marginals

_EVEN_POINTS = 16  # log2 of their number. Probabilities come out within about 0.0005.
_DRAWS = 600_000  # Probabilities have an sd of at most 0.0007.
_FEW = 12
_BATCH_VALUES = 4_000_000


def joint_points(
    posterior: Posterior, coefficients: list[int], parameters: list[int]
) -> tuple[Floats, Floats]:
    """Return values (n, coefficients + parameters), and the probability of each row."""
    if not coefficients and (len(posterior.names) or posterior.method == "sampled"):
        values, chances = posterior.parameters
        return values[:, parameters], chances
    if not parameters and len(coefficients) <= _FEW:
        rows = posterior.basis[0, coefficients]
        variances = posterior.marginals(rows[None]).by_node()[1]
        sizes = np.sqrt(np.median(variances, axis=1, keepdims=True))
        sizes[sizes == 0] = 1.0  # like sizes keep the digits of each covariance
        each = posterior.marginals((with_sums(len(rows)) @ (rows / sizes))[None])
        values, chances = even_points(each.weights[0], *each.by_node(), len(rows))
        return values * sizes.T, chances
    random, parts = np.random.default_rng(0), []
    step = max(_BATCH_VALUES // len(posterior.basis[0]), 1)
    for start in range(0, _DRAWS, step):
        draws = posterior.sample(min(step, _DRAWS - start), random)
        parts.append(
            np.hstack([draws.coefficients[:, coefficients], draws.parameters[:, parameters]])
        )
    return np.concatenate(parts), np.full(_DRAWS, 1 / _DRAWS)


def with_sums(count: int) -> Floats:
    """Return the combinations that `even_points` needs: each quantity, and then each two added."""
    unit = np.eye(count)
    return np.array([*unit, *(a + b for a, b in combinations(unit, 2))])


def even_points(
    weights: Floats, means: Floats, variances: Floats, count: int
) -> tuple[Floats, Floats]:
    """Spread points over a mixture of K normals, given the moments (r, K) of `with_sums`."""
    means, variances = (
        np.broadcast_to(own, (len(means), len(weights))) for own in (means, variances)
    )
    if not variances.any():
        return means[:count].T, weights
    cov = variances[:count].T[:, :, None] * np.eye(count)
    for row, (i, j) in enumerate(combinations(range(count), 2), start=count):
        # var(a + b) = var(a) + var(b) + 2 cov(a, b)
        cov[:, i, j] = cov[:, j, i] = (variances[row] - variances[i] - variances[j]) / 2
    sizes, axes = np.linalg.eigh(cov)
    roots = (axes * np.sqrt(sizes.clip(min=0))[:, None]) @ axes.mT
    levels, normals = _sobol(count)
    at = np.searchsorted(np.cumsum(weights)[:-1], levels)
    values = means[:count].T[at]
    for j in range(count):
        values += roots[at, :, j] * normals[:, j, None]
    return values, np.full(len(values), 1 / len(values))


@cache
def _sobol(count: int) -> tuple[Floats, Floats]:
    from scipy.stats import qmc  # noqa: PLC0415 (slow to import)

    points = qmc.Sobol(count + 1, seed=0).random_base2(_EVEN_POINTS) + 2.0**-31
    return points[:, 0], ndtri(points[:, 1:])


def as_marginals(values: Floats, chances: Floats, tail: float = np.inf) -> Marginals:
    """Return the distribution of one quantity, whose moments exist below the order `tail`."""
    return Marginals(
        np.zeros((1, 1)), chances[None] / chances.sum(), values[None, None], None, 1.0, tail
    )
