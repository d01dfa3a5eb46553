"""Draws from the priors alone."""

import numpy as np

from priorfit.errors import EstimateError
from priorfit.numerics import Floats
from priorfit.priors.beliefs import Beliefs
from priorfit.priors.distributions import Horseshoe


def sample_prior(
    beliefs: Beliefs, count: int, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return coefficients (count, p) and sigma (count,). Every prior must be proper."""
    noise = beliefs.noise_prior
    sigma = noise.quantile(random.random(count)) if noise else np.full(count, beliefs.sigma)
    draws = np.zeros((count, len(beliefs.normal.sd)))
    rest = np.ones(draws.shape[1], dtype=bool)
    for prior, members in beliefs.sampled:
        shape, rest[members] = (count, len(members)), False
        if isinstance(prior, Horseshoe):
            draws[:, members] = _horseshoe(prior, shape, random)
        else:
            draws[:, members] = prior.quantile(random.random(shape))
    normal, conjugate = beliefs.normal, beliefs.conjugate
    rows = np.vstack([normal.rows, conjugate.rows])
    errors = random.standard_normal((count, len(rows)))
    errors[:, len(normal.rows) :] *= sigma[:, None]
    targets = np.append(normal.targets, conjugate.targets) + errors - draws @ rows.T
    draws[:, rest] = np.linalg.solve(rows[:, rest], targets.T).T
    return draws, sigma


def _horseshoe(prior: Horseshoe, shape: tuple[int, int], random: np.random.Generator) -> Floats:
    draws, wanted = np.empty(shape), np.ones(shape[0], dtype=bool)
    low, high = prior.bounds
    for _ in range(10_000):
        own = (np.count_nonzero(wanted), shape[1])
        scales = prior.scale * random.standard_cauchy((own[0], 1)) * random.standard_cauchy(own)
        values = scales * random.standard_normal(own)
        draws[wanted] = np.abs(values) if low >= 0 else -np.abs(values) if high <= 0 else values
        wanted[:] = ((draws < low) | (draws > high)).any(axis=1)
        if not wanted.any():
            return draws
    raise EstimateError(f"The bounds of {prior!r} hold too little of it to draw from. Widen them.")
