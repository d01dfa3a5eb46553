"""The posterior density of one group under bounded or non-normal priors, in good coordinates."""

import numpy as np

from priorfit.estimate.beliefs import Beliefs
from priorfit.estimate.least_squares import LeastSquares
from priorfit.numerics import Flags, Floats
from priorfit.priors.distributions import Horseshoe


class Target:
    """b = centre + basis theta.

    The first h entries of theta are the coefficients that have such priors. The others are
    whitened, so a distant origin or collinearity among the rest costs no accuracy.
    """

    def __init__(self, fit: LeastSquares, beliefs: Beliefs, kept: Flags) -> None:
        self.special = np.array([j for _, members in beliefs.sampled for j in members])
        sizes = [len(members) for _, members in beliefs.sampled]
        self.blocks = [
            (prior, slice(stop - size, stop))
            for (prior, _), size, stop in zip(beliefs.sampled, sizes, np.cumsum(sizes), strict=True)
        ]
        self.h, self.count, self.least_rss = len(self.special), int(fit.count[0]), float(fit.rss[0])
        self.loc = np.repeat([getattr(prior, "loc", 0.0) for prior, _ in self.blocks], sizes)
        low, high = np.repeat([prior.bounds for prior, _ in self.blocks], sizes, axis=0).T
        self.bounds = low, high
        seen = fit.directions[0][:, ~fit.aliased[0]]
        directions = np.concatenate([seen, fit.directions[0][:, kept]], axis=1)
        q, r = np.linalg.qr(directions[self.special].T, mode="complete")
        mix = np.concatenate(
            [np.linalg.solve(r[: self.h], q[:, : self.h].T).T, q[:, self.h :]], axis=1
        )
        self.basis = directions @ mix
        self.basis[self.special] = np.eye(self.h, len(mix))
        self.fitted = np.pad(fit.coef[0, self.special], (0, len(mix) - self.h))  # theta at the MLE
        self.centre = fit.coef[0] - self.basis @ self.fitted
        self.log_volume = fit.log_volume()[0] - np.log(np.abs(np.diag(r))).sum()
        # RSS = least_rss + |root (theta - fitted)|^2. The normal priors say rows theta ~ targets.
        self.root = mix[: seen.shape[1]]
        self.rows = beliefs.normal.rows @ self.basis[:-1]
        self.targets = beliefs.normal.targets - beliefs.normal.rows @ self.centre[:-1]
        self.gram, self.prior_precision = self.root.T @ self.root, self.rows.T @ self.rows
        self.data_pull, self.prior_pull = self.gram @ self.fitted, self.rows.T @ self.targets

    @property
    def has_pole(self) -> bool:
        return any(isinstance(prior, Horseshoe) for prior, _ in self.blocks)

    def rss(self, theta: Floats) -> Floats:
        return self.least_rss + (((theta - self.fitted) @ self.root.T) ** 2).sum(axis=-1)

    def normal_misfit(self, theta: Floats) -> Floats:
        return ((theta @ self.rows.T - self.targets) ** 2).sum(axis=-1)

    def inside(self, theta: Floats) -> Flags:
        own = theta[..., : self.h]
        return ((self.bounds[0] <= own) & (own <= self.bounds[1])).all(axis=-1)

    def log_prior(self, theta: Floats) -> Floats:
        """Return the log prior within the bounds, less the constants of bounds and of `rows`."""
        own = sum(prior.log_density(theta[..., span]).sum(axis=-1) for prior, span in self.blocks)
        return own - self.normal_misfit(theta) / 2

    def system(self, variance: Floats, precisions: Floats) -> tuple[Floats, Floats]:
        """Return the precision (c, m, m) of theta, and that times its mean, if all is normal.

        `variance` (c,) is sigma^2, and `precisions` (c, h) are those of the special priors.
        """
        matrix = self.gram / variance[:, None, None] + self.prior_precision
        pull = self.data_pull / variance[:, None] + self.prior_pull
        np.einsum("cii->ci", matrix)[:, : self.h] += precisions
        pull[:, : self.h] += precisions * self.loc
        return matrix, pull

    def coefficients(self, theta: Floats) -> Floats:
        return self.centre + theta @ self.basis.T


def solved(matrix: Floats, right: Floats) -> Floats:
    """Solve symmetric systems (c, m, m) at unit diagonal, since precisions span many magnitudes."""
    scale = np.einsum("cii->ci", matrix)[:, :, None] ** -0.5
    balanced = matrix * scale * scale.mT
    np.einsum("cii->ci", balanced)[:] = 1 + 1e-15
    return scale * np.linalg.solve(balanced, scale * right)
