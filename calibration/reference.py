"""The reference posterior: importance sampling of theta, on scrambled Sobol points.

Theta is written as the normal scores of its priors, so its tails are no heavier than normal. A
proposal of Student t parts, mixed with the prior itself, then has bounded weights. Independent
scramblings give the error. Where that stays large, a long Markov chain takes over.
"""

import numpy as np
from scipy import special, stats

BATCH = 1024
_DF = 5
_FROM_PRIOR = BATCH // 16
_FARTHEST = 5.5  # the prior has 4e-8 of its mass beyond this score
_PARTS = 10


def mass(model, y, lower, upper, error=0.001, most_batches=250):
    """Return the posterior mass between the ends for each quantity, and its standard error."""
    sampler, log_totals, shares = Sampler(model, y), [], []
    while len(shares) < most_batches:
        _, log_weights, means, sds = sampler.batch()
        inside = _inside(lower, upper, means, sds)
        log_totals.append(special.logsumexp(log_weights))
        shares.append(special.softmax(log_weights) @ inside)
        weights = special.softmax(log_totals)
        found = weights @ shares
        errors = np.sqrt(weights**2 @ (shares - found) ** 2)
        if len(shares) >= 12 and not errors.max() > error:
            break
    return _by_chains(sampler, lower, upper) if errors.max() > 2 * error else (found, errors)


def _inside(lower, upper, means, sds):
    sds = np.maximum(sds, 1e-100)
    return special.ndtr((upper - means) / sds) - special.ndtr((lower - means) / sds)


def _by_chains(sampler, lower, upper, walkers=256, blocks=20, steps=400):
    """Differential evolution (ter Braak, 2006): each walker steps along the gap of two others."""
    random, (z, log_weights) = sampler.random, sampler.points(16)
    z = random.choice(z, walkers, replace=False, p=_flattened(log_weights, walkers)[0])

    def evaluated(points):
        log_density, means, sds = sampler.condition(points.clip(-_FARTHEST, _FARTHEST))
        log_density[np.abs(points).max(axis=1) > _FARTHEST] = -np.inf
        return log_density - (points**2).sum(axis=1) / 2, _inside(lower, upper, means, sds)

    (heights, inside), halves = evaluated(z), np.arange(walkers).reshape(2, -1)
    shares = np.zeros((blocks + 1, inside.shape[1]))  # the first block only warms up
    for step in range((blocks + 1) * steps):
        own, others = halves[step % 2], halves[1 - step % 2]
        gaps = z[random.permutation(others)] - z[random.permutation(others)]
        new = z[own] + gaps * 10 ** random.uniform(-1.2, 0, (len(own), 1))
        new_heights, new_inside = evaluated(new)
        taken = new_heights - heights[own] > -random.standard_exponential(len(own))
        for now, then in ((z, new), (heights, new_heights), (inside, new_inside)):
            now[own[taken]] = then[taken]
        shares[step // steps] += inside.mean(axis=0) / steps
    return shares[1:].mean(axis=0), shares[1:].std(axis=0, ddof=1) / blocks**0.5


def log_evidence(model, y, batches=8):
    _, log_weights = Sampler(model, y).points(batches)
    return special.logsumexp(log_weights) - np.log(batches * BATCH)


class Sampler:
    def __init__(self, model, y):
        self.random, self.condition = np.random.default_rng(0), model.conditioner(y)
        self.d = len(model.laws)
        effects = sum(term.columns.shape[1] for term in model.terms)
        self.step = max(1, 300_000 // effects**2)  # so many matrices fit in the cache
        self.shares, self.parts = np.ones(1), [_part(np.zeros(self.d), np.eye(self.d))]
        self._locate()
        self._refine()

    def batch(self):
        """Return points, their log weights, and the means and sds of the quantities at each."""
        z = self._draw()
        log_prior = stats.norm.logpdf(z).sum(axis=1)
        log_parts = special.logsumexp(self._log_parts(z), axis=0)
        share = _FROM_PRIOR / BATCH
        log_proposal = np.logaddexp(np.log(share) + log_prior, np.log(1 - share) + log_parts)
        pieces = [self.condition(z[i : i + self.step]) for i in range(0, len(z), self.step)]
        log_density, means, sds = map(np.concatenate, zip(*pieces, strict=True))
        return z, log_density + log_prior - log_proposal, means, sds

    def points(self, batches):
        return map(np.concatenate, zip(*(self.batch()[:2] for _ in range(batches)), strict=True))

    def _draw(self):
        uniform = stats.qmc.Sobol(self.d + 2, seed=self.random).random(BATCH).clip(1e-12)
        z = special.ndtri(uniform[:, 2:])
        chosen = np.searchsorted(np.cumsum(self.shares)[:-1], uniform[:, 0])
        chosen[:_FROM_PRIOR] = -1
        radii = np.sqrt(_DF / stats.chi2.ppf(uniform[:, 1:2], _DF))
        for k, part in enumerate(self.parts):
            own = chosen == k
            z[own] = part.loc + radii[own] * z[own] @ np.linalg.cholesky(part.shape).T
        return z[np.abs(z).max(axis=1) < _FARTHEST]

    def _log_parts(self, z):
        return np.log(self.shares)[:, None] + [part.logpdf(z) for part in self.parts]

    def _locate(self):
        """Move one part from the prior to the posterior."""
        settled = 0
        for _ in range(20):
            z, log_weights = self.points(1)
            weights, power = _flattened(log_weights, 10 * (self.d + 3))
            self.parts = [_part(*_moments(z, weights))]
            settled += power == 1
            if settled == 2:
                return

    def _refine(self):
        """While the weights are uneven, fit several parts to the posterior by EM."""
        z, log_weights = np.empty((0, self.d)), np.empty(0)
        for _ in range(8):
            more, more_weights = self.points(4)
            if _effective(special.softmax(more_weights)) > 0.2 * len(more):
                return
            # Earlier points stay, so that a remote region that was found once is not forgotten.
            z, log_weights = np.vstack([z, more]), np.append(log_weights, more_weights)
            weights, _ = _flattened(log_weights, 60 * _PARTS)
            middle, spread = _moments(z, weights)
            if len(self.parts) == 1:
                starts = self.random.choice(z, _PARTS, replace=False, p=weights)
                self.parts = [_part(start, spread) for start in starts]
                self.shares = np.full(_PARTS, 1 / _PARTS)
            self.parts, self.shares = self.parts[:_PARTS], self.shares[:_PARTS]
            for _ in range(6):
                claims = special.softmax(self._log_parts(z), axis=0) * weights
                self.shares = 0.9 * claims.sum(axis=1) + 0.1 / _PARTS
                each = (_moments(z, own / own.sum()) for own in claims)
                self.parts = [_part(centre, cov + 0.01 * spread) for centre, cov in each]
            self.parts.append(_part(middle, 3 * spread))
            self.shares = np.append(0.85 * self.shares, 0.15)


def _part(centre, cov):
    return stats.multivariate_t(centre, cov, _DF)


def _moments(z, weights):
    centre = weights @ z
    return centre, (z - centre).T * weights @ (z - centre)


def _effective(weights):
    return 1 / np.sum(weights**2)


def _flattened(log_weights, effective):
    """Return the weights to a power that leaves so many effective points, and that power."""
    power = 1.0
    while _effective(special.softmax(power * log_weights)) < effective:
        power *= 0.8
    return special.softmax(power * log_weights), power
