"""The exact posterior under flat and normal priors: a mixture of normals over sigma."""

import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from priorfit.estimate.marginals import Marginals
from priorfit.estimate.regimes import Regime
from priorfit.estimate.solution import Solution
from priorfit.inference.noise import NoiseDensity, has_mode, peak_sigmas
from priorfit.numerics import Floats, Ints
from priorfit.numerics.quadrature import gauss_rule
from priorfit.priors.beliefs import Beliefs
from priorfit.solvers.diagonal import diagonalise
from priorfit.solvers.least_squares import LeastSquares


class Posterior(Solution):
    def __init__(self, fit: LeastSquares, beliefs: Beliefs) -> None:
        super().__init__(fit, beliefs)
        self.parts = diagonalise(fit, self.kept, beliefs.normal)
        self.noise = self._noise()

    def _noise(self) -> NoiseDensity | None:
        if self.regime not in (Regime.ESTIMATED, Regime.SATURATED):
            return None
        fit, parts, prior = self.fit, self.parts, self.beliefs.noise_prior
        return NoiseDensity(
            fit.df, fit.rss, parts.strength, parts.gap, self.tail, prior, self.stand_in_mean
        )

    def widened(self, factor: float) -> "Posterior":
        """Return enough of the posterior under priors this much wider to give its evidence."""
        other, parts = copy.copy(self), self.parts
        volume = parts.log_volume - parts.informed * np.log(factor)
        other.parts = replace(
            parts, strength=parts.strength / factor, gap=parts.gap / factor, log_volume=volume
        )
        other.noise = other._noise()
        return other

    @cached_property
    def basis(self) -> Floats:
        return np.concatenate([self.parts.centre[..., None], self.parts.loadings], axis=2)

    @cached_property
    def grid(self) -> tuple[Floats, Floats]:
        ones = np.ones((len(self.fit.count), 1))
        return self.noise.grid if self.noise else (ones * (self.beliefs.sigma or 0.0), ones)

    def distributions(self, combined: Floats, noise: Floats | None = None) -> Marginals:
        grid, extra = (self.grid, 0.0) if noise is None else (self._short_grid, noise)
        return Marginals(self.parts, self.tail, combined[..., 0], combined[..., 1:], grid, extra)

    def sigma_quantile(self, level: float) -> Floats:
        return self.noise.quantile(level) if self.noise else self.grid[0][:, 0]

    @cached_property
    def peaks(self) -> tuple[Ints, Floats]:
        fit, parts, prior = self.fit, self.parts, self.beliefs.noise_prior
        groups = np.arange(len(fit.count))
        if not parts.informed:
            return groups, self.blanked(parts.centre)  # the peak is the same at every sigma
        if self.regime is Regime.ESTIMATED and has_mode(fit, prior):
            groups, sigma = peak_sigmas(parts, fit.count, fit.rss, prior)
        else:
            sigma = self.sigma_quantile(0.5)
        own = parts[groups]
        return groups, self.blanked(own.combine(own.given(sigma[:, None])[0])[..., 0])

    def _mean_variances(self, power: int) -> Floats:
        """Return (g, 1, m): the variance of each component times sigma^power, averaged."""
        parts, (sigma, weights) = self.parts, self.grid
        weights = weights * sigma**power
        result = (
            np.ones((len(sigma), 1, parts.loadings.shape[2])) * weights.sum(axis=1)[:, None, None]
        )
        result[:, :, : parts.informed] = weights[:, None] @ parts.given(sigma)[1].mT
        flat = slice(parts.informed, parts.informed + parts.flat)
        result[:, 0, flat] = (weights * sigma**2).sum(axis=1, keepdims=True)
        return result

    def share(self) -> Floats:
        loadings, total = self.parts.loadings, np.zeros(self.parts.centre.shape)
        for rows, power in ((self.beliefs.normal.rows, 0), (self.beliefs.conjugate.rows, -2)):
            if len(rows):
                pulled = rows.T @ (rows @ loadings[:, :-1])
                total[:, :-1] += (loadings[:, :-1] * self._mean_variances(power) * pulled).sum(
                    axis=2
                )
        return self.blanked(total)

    def covariance(self) -> Floats:
        parts, (sigma, weights) = self.parts, self.grid
        means, _ = parts.given(sigma)
        spread = (means - means @ weights[:, :, None]) * np.sqrt(weights)[:, None]
        between = (parts.loadings[:, :, : parts.informed] @ spread)[0]
        within = (parts.loadings * np.sqrt(self._mean_variances(0)))[0]
        return within @ within.T + between @ between.T

    def sample(self, count: int, random: np.random.Generator) -> tuple[Floats, Floats]:
        parts = self.parts
        sigma = self.noise.sample(count, random) if self.noise else np.repeat(self.grid[0], count)
        means, variances = parts.given(sigma[None])
        draws = random.standard_normal((1, parts.loadings.shape[2], count))
        draws[:, : parts.informed] = means + np.sqrt(variances) * draws[:, : parts.informed]
        draws[:, parts.informed : parts.informed + parts.flat] *= sigma
        return (parts.centre[:, :, None] + parts.loadings @ draws)[0].T, sigma

    def log_evidence(self) -> float:
        fit, parts, beliefs = self.fit, self.parts, self.beliefs
        if self.noise:
            prior = beliefs.noise_prior
            value = self.noise.log_integral() - (
                prior.log_mass() if prior and prior.proper else 0.0
            )
        else:
            known = NoiseDensity(fit.df, fit.rss, parts.strength, parts.gap, self.tail)
            value = known(np.log(self.grid[0]))[0, 0] + known.level
        # Each component that no normal prior covers integrates to sigma sqrt(2 pi).
        constant = (parts.flat - fit.count[0]) / 2 * np.log(2 * np.pi) + parts.log_volume[0]
        return float(value + constant + beliefs.normal.log_det + beliefs.conjugate.log_det)

    @cached_property
    def _short_grid(self) -> tuple[Floats, Floats]:
        """A grid for one group with as few nodes as its accuracy allows, for many predictions."""
        sigma, weights = self.grid
        if not (self.noise and self.parts.informed):
            return self.grid
        means, variances = self.parts.given(sigma)
        t, w = np.log(sigma[0]), weights[0]
        drift = (means - means @ weights[:, :, None]) ** 2 / variances
        # How far the conditional distributions move, in their own sds, as sigma varies. The error
        # of an m-point rule falls as that distance to the power 2 m.
        movement = np.sqrt(drift.sum(axis=1)[0] @ w + 16 * (t - t @ w) ** 2 @ w)
        if movement > 0.3:
            return self.grid
        nodes, w = gauss_rule(t - t @ w, w, int(6 / -np.log10(movement)) + 1)
        return np.exp(nodes + t @ weights[0])[None], w[None]
