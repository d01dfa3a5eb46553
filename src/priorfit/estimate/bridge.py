"""The evidence from posterior draws, by bridge sampling (Meng and Wong, 1996)."""

import numpy as np
from scipy.special import logsumexp

from priorfit.estimate.sampling import ChainDraws
from priorfit.estimate.target import Target
from priorfit.numerics import Floats
from priorfit.priors.beliefs import Beliefs


def bridge_evidence(
    target: Target, beliefs: Beliefs, run: ChainDraws, random: np.random.Generator
) -> float:
    """Return log p(y). Half the chains shape a normal proposal, and the others meet it."""
    points = run.theta if beliefs.sigma else np.dstack([run.theta, np.log(run.sigma)])
    shaping, meeting = (
        half.reshape(-1, points.shape[2]) for half in np.split(points, [len(points) // 2])
    )
    centre, root = shaping.mean(axis=0), np.linalg.cholesky(np.atleast_2d(np.cov(shaping.T)))

    def log_ratio(values: Floats) -> Floats:
        z = np.linalg.solve(root, (values - centre).T)
        proposal = (
            -((z**2).sum(axis=0) + len(z) * np.log(2 * np.pi)) / 2 - np.log(np.diag(root)).sum()
        )
        return _log_joint(target, beliefs, values) - proposal

    posterior, proposed = map(
        log_ratio, (meeting, centre + random.standard_normal(meeting.shape) @ root.T)
    )
    estimate = np.median(posterior)
    for _ in range(100):
        estimate = logsumexp(proposed - np.logaddexp(proposed, estimate)) - logsumexp(
            -np.logaddexp(posterior, estimate)
        )
    return float(estimate)


def _log_joint(target: Target, beliefs: Beliefs, values: Floats) -> Floats:
    theta, prior = values[:, : len(target.gram)], beliefs.noise_prior
    sigma = np.exp(values[:, -1]) if prior else np.full(len(values), beliefs.sigma)
    total = (
        target.log_prior(theta) - target.count * np.log(sigma) - target.rss(theta) / (2 * sigma**2)
    )
    total += target.log_volume + beliefs.normal.log_det + beliefs.conjugate.log_det
    total -= (target.count + len(target.rows)) / 2 * np.log(2 * np.pi)
    total -= sum(own.log_mass() * len(members) for own, members in beliefs.sampled)
    inside = target.inside(theta)
    if prior:
        total += np.log(sigma) + prior.log_density(sigma) - prior.log_mass()
        inside &= (prior.bounds[0] <= sigma) & (sigma <= prior.bounds[1])
    return np.where(inside, total, -np.inf)
