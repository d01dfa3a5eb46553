"""One Gibbs sampler for every bounded or non-normal prior. It runs many chains as one array.

Each prior is a normal with a latent precision. Given those and sigma, all the coefficients are
drawn together, so correlated columns do not slow the mixing.
"""

import numpy as np

from priorfit.estimate.target import Target, solved
from priorfit.numerics import Floats
from priorfit.numerics.bounds import box_step
from priorfit.priors.distributions import HeavyTailed, Horseshoe, Laplace, Normal, Univariate


class Chains:
    def __init__(
        self,
        target: Target,
        sigma: Floats,
        learn_sigma: bool,
        noise_prior: Univariate | None,
        random: np.random.Generator,
    ) -> None:
        self.target, self.sigma, self.random = target, sigma, random
        self.learn_sigma, self.noise_prior = learn_sigma, noise_prior
        count, h = len(sigma), target.h
        # Chains start all along the way from the MLE to the priors' centres, to expose two peaks.
        self.theta = np.tile(target.start, (count, 1))
        towards = np.clip(3 * random.random((count, 1)) - 1, 1e-3, 1 - 1e-3)
        self.theta[:, :h] += towards * (target.loc - target.start[:h])
        self.theta[:, :h] = np.clip(self.theta[:, :h], *target.bounds)
        self.local, self.overall = np.ones((count, h)), np.ones((count, h))  # horseshoe variances
        for prior, span in target.blocks:
            self.overall[:, span] = getattr(prior, "scale", 1.0) ** 2
        self.precisions = np.zeros((count, h))
        self.mean = self.theta  # of theta given the rest, or theta itself if there are bounds
        self.bounded = np.flatnonzero(np.isfinite(target.bounds).any(axis=0))
        self._order_bounds()
        few_spare_rows = target.count < len(target.root) + 3
        self.to_fit = np.linalg.pinv(target.root) if few_spare_rows else None

    def _order_bounds(self) -> None:
        """Put first the bounds that press hardest, so that they block no step of the others."""
        target, own = self.target, self.bounded
        low, high = (bound[own] for bound in target.bounds)
        beyond = np.maximum(low - target.start[own], target.start[own] - high)
        self.bounded = own[np.argsort(-beyond * np.sqrt(np.diag(target.gram))[own])]

    def step(self) -> None:
        for prior, span in self.target.blocks:
            self.precisions[:, span] = self._latent_precisions(prior, span)
        self._draw_theta()
        if self.learn_sigma:
            self._draw_sigma()
            if self.to_fit is not None:
                self._rescale_residuals(self.to_fit)

    def _latent_precisions(self, prior: Univariate, span: slice) -> Floats | float:
        random, gap = self.random, self.theta[:, span] - self.target.loc[span]
        if isinstance(prior, Normal):
            return prior.sd**-2
        if isinstance(prior, HeavyTailed):
            return random.chisquare(prior.df + 1, gap.shape) / (prior.df * prior.scale**2 + gap**2)
        if isinstance(prior, Laplace):
            return (
                random.wald(1 / np.maximum(np.abs(gap) / prior.scale, 1e-7), 1.0) / prior.scale**2
            )
        if isinstance(prior, Horseshoe):
            return self._horseshoe(prior, span)
        return 0.0

    def _horseshoe(self, prior: Horseshoe, span: slice) -> Floats:
        """A squared half-Cauchy is inverse gamma given one more such draw (Makalic and Schmidt)."""
        random, target, b = self.random, self.target, self.theta[:, span]
        local, overall = self.local[:, span], self.overall[:, span][:, :1]
        rate = random.standard_exponential(b.shape) / (1 + 1 / local) + b**2 / (2 * overall)
        local[:] = rate / random.standard_exponential(b.shape)
        rate = random.standard_exponential(overall.shape) / (prior.scale**-2 + 1 / overall)
        rate += (b**2 / local).sum(axis=1, keepdims=True) / 2
        overall = rate / random.standard_gamma((b.shape[1] + 1) / 2, overall.shape)
        # Small coefficients and a small global scale hold each other down, so move both at once.
        factor = np.exp(random.standard_normal(overall.shape) * random.choice([0.1, 1.0]))
        moved = self.theta.copy()
        moved[:, span] *= factor
        gain = (target.rss(self.theta) - target.rss(moved)) / (2 * self.sigma**2)
        gain += (target.normal_misfit(self.theta) - target.normal_misfit(moved)) / 2
        gain += np.log(
            factor * (prior.scale**2 + overall) / (prior.scale**2 + overall * factor**2)
        )[:, 0]
        accepted = (target.inside(moved) & (-random.standard_exponential(len(b)) < gain))[:, None]
        self.theta = np.where(accepted, moved, self.theta)
        self.overall[:, span] = overall = np.where(accepted, overall * factor**2, overall)
        return 1 / np.maximum(local * overall, 1e-200)

    def _draw_theta(self) -> None:
        target, normal, own = self.target, self.random.standard_normal, self.bounded
        count, m = self.theta.shape
        matrix, pull = target.system(self.sigma**2, self.precisions)
        # Noise whose covariance is the precision matrix comes out of the solve with its inverse.
        right = np.zeros((count, m, 2 + len(own)))
        right[:, :, 0], right[:, own, 2 + np.arange(len(own))] = pull, 1.0
        right[:, :, 1] = normal((count, len(target.root))) @ target.root / self.sigma[:, None]
        right[:, :, 1] += normal((count, len(target.rows))) @ target.rows
        right[:, : target.h, 1] += normal(self.precisions.shape) * np.sqrt(self.precisions)
        found = solved(matrix, right)
        self.mean, theta = found[:, :, 0], found[:, :, 0] + found[:, :, 1]
        if len(own):  # move the bounded entries within their marginal, and condition on them
            cov, bounds = found[:, own, 2:], (target.bounds[0][own], target.bounds[1][own])
            cov = (cov + cov.mT) / 2 * (1 + 1e-13 * np.eye(len(own)))
            try:
                root: Floats = np.linalg.cholesky(cov).astype(float)
            except np.linalg.LinAlgError:
                # A sigma near 0 can flatten the marginal. Staying put for long shows in R-hat.
                self.mean = self.theta
                return
            inside = box_step(self.theta[:, own], self.mean[:, own], root, bounds, self.random)
            theta += (found[:, :, 2:] @ solved(cov, (inside - theta[:, own])[..., None]))[..., 0]
            theta[:, own] = inside
            self.mean = theta
        self.theta = theta

    def _draw_sigma(self) -> None:
        random, n, rss = self.random, self.target.count, self.target.rss(self.theta)
        exact = np.sqrt(rss / random.chisquare(n, len(rss)))  # the draw under 1 / sigma
        if self.noise_prior is None:
            self.sigma = exact
            return
        # That draw is the first proposal. Random walks of mixed sizes follow, for tight priors.
        sigma, now = self.sigma, self._log_prior(self.sigma)
        for size in (None, *(10.0 ** random.uniform([-1, -3], [0.5, -1]) / np.sqrt(n))):
            new = exact if size is None else sigma * np.exp(size * random.standard_normal(len(rss)))
            gain = (then := self._log_prior(new)) - now
            if size is not None:
                gain += n * np.log(sigma / new) + rss / 2 * (sigma**-2 - new**-2)
            accepted = -random.standard_exponential(len(rss)) < gain
            sigma, now = np.where(accepted, new, sigma), np.where(accepted, then, now)
        self.sigma = sigma

    def _rescale_residuals(self, to_fit: Floats) -> None:
        """Scale sigma and the misfit together. Near an exact fit, each holds the other down."""
        target, random = self.target, self.random
        factor = np.exp(random.standard_normal(len(self.sigma)) * random.choice([0.3, 1.0]))
        moved = self.theta + (factor[:, None] - 1) * (target.misfit(self.theta) @ to_fit.T)

        def height(theta: Floats, sigma: Floats) -> Floats:
            special = (self.precisions * (theta[:, : target.h] - target.loc) ** 2).sum(axis=1)
            misfit = special + target.normal_misfit(theta) + target.least_rss / sigma**2
            # The volume of the move cancels one power of sigma for each fitted direction.
            spare = target.count - len(target.root)
            return self._log_prior(sigma) - spare * np.log(sigma) - misfit / 2

        gain = height(moved, self.sigma * factor) - height(self.theta, self.sigma)
        accepted = target.inside(moved) & (-random.standard_exponential(len(gain)) < gain)
        self.theta = np.where(accepted[:, None], moved, self.theta)
        self.sigma = np.where(accepted, self.sigma * factor, self.sigma)

    def _log_prior(self, sigma: Floats) -> Floats:
        """Return the log prior density of log(sigma)."""
        if (prior := self.noise_prior) is None:
            return np.zeros(len(sigma))
        inside = (prior.bounds[0] <= sigma) & (sigma <= prior.bounds[1])
        return np.where(inside, np.log(sigma) + prior.log_density(sigma), -np.inf)
