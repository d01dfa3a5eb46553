"""The exact posterior under flat and normal priors: a mixture of normals over sigma."""

from functools import cached_property

import numpy as np

from priorfit.inference.noise import NoiseDensity, has_mode, peak_sigmas
from priorfit.inference.posterior import Draws, Posterior
from priorfit.inference.regimes import Regime, noise_tail, regimes, stand_in_means
from priorfit.numerics import Floats, Ints
from priorfit.numerics.mixture import Marginals
from priorfit.numerics.quadrature import gauss_rule
from priorfit.priors.beliefs import Beliefs
from priorfit.priors.prior import Unit
from priorfit.solvers.diagonal import diagonalise
from priorfit.solvers.least_squares import LeastSquares


class Exact(Posterior):
    """Of groups that share their regime and their aliased columns. Each sigma costs O(p).

    `fit` includes any conjugate prior, as rows.
    """

    method = "exact"

    def __init__(self, fit: LeastSquares, beliefs: Beliefs) -> None:
        self.regime = Regime(regimes(fit, beliefs)[0])
        tail = noise_tail(fit, beliefs) + (np.inf if self.regime is Regime.PERFECT else 0.0)
        super().__init__(fit, beliefs, beliefs.pinned, tail)
        self.parts = parts = diagonalise(fit, self.kept, beliefs.normal)
        self.noise = None
        if self.regime in (Regime.ESTIMATED, Regime.SATURATED):
            means = stand_in_means(fit) if self.regime is Regime.SATURATED else None
            self.noise = NoiseDensity(
                fit.df, fit.rss, parts.strength, parts.gap, tail, beliefs.noise_prior, means
            )

    @cached_property
    def basis(self) -> Floats:
        return np.concatenate([self.parts.centre[..., None], self.parts.loadings], axis=2)

    @cached_property
    def grid(self) -> tuple[Floats, Floats]:
        ones = np.ones((len(self.fit.count), 1))
        return self.noise.grid if self.noise else (ones * (self.beliefs.sigma or 0.0), ones)

    def marginals(self, combined: Floats, noise: Floats | None = None) -> Marginals:
        return self.at(combined, self.grid if noise is None else self._short_grid, noise)

    def at(self, combined: Floats, grid: tuple[Floats, Floats], noise: Floats | None) -> Marginals:
        """Return `marginals` as a mixture over these values of sigma."""
        parts, centre, (sigma, weights) = self.parts, combined[..., 0], grid
        ends = [parts.informed, parts.informed + parts.flat]
        informed, flat, prior_only = np.split(combined[..., 1:], ends, axis=2)
        scaled = np.einsum("grm,grm->gr", flat, flat) + (0.0 if noise is None else noise)
        tail = np.where(scaled == 0, np.inf, self.tail[:, None])
        if not (parts.informed or prior_only.shape[2]):  # one shape, so one quantile, serves all
            shifts = np.zeros((1, 1, 1))
            return Marginals(centre, weights, shifts, sigma[:, None], np.sqrt(scaled), tail)
        means, variances = parts.given(sigma)
        variances = informed**2 @ variances + scaled[..., None] * sigma[:, None] ** 2
        variances += np.einsum("grm,grm->gr", prior_only, prior_only)[..., None]
        return Marginals(centre, weights, informed @ means, np.sqrt(variances), 1.0, tail)

    @property
    def mode(self) -> Floats:
        return np.array([self.noise.mode() if self.noise else self.grid[0][0, 0]])

    def sigma_quantile(self, level: float) -> Floats:
        return self.noise.quantile(level) if self.noise else self.grid[0][:, 0]

    @cached_property
    def modes(self) -> tuple[Ints, Floats]:
        fit, parts, prior = self.fit, self.parts, self.beliefs.noise_prior
        groups = np.arange(len(fit.count))
        if not parts.informed:
            return groups, parts.centre  # the peak is the same at every sigma
        if self.regime is Regime.ESTIMATED and has_mode(fit, prior):
            groups, sigma = peak_sigmas(parts, fit.count, fit.rss, prior)
        else:
            sigma = self.sigma_quantile(0.5)
        own = parts[groups]
        return groups, own.combine(own.given(sigma[:, None])[0])[..., 0]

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

    def mean_variances(self, rows: Floats | None, unit: Unit) -> Floats:
        loadings = self.parts.loadings[:, :-1]
        loadings = loadings if rows is None else rows @ loadings
        return (loadings**2 * self._mean_variances(-2 if unit == "sigma" else 0)).sum(axis=2)

    def covariance(self) -> Floats:
        parts, (sigma, weights) = self.parts, self.grid
        means, _ = parts.given(sigma)
        spread = (means - means @ weights[:, :, None]) * np.sqrt(weights)[:, None]
        between = (parts.loadings[:, :, : parts.informed] @ spread)[0]
        within = (parts.loadings * np.sqrt(self._mean_variances(0)))[0]
        return within @ within.T + between @ between.T

    def sample(self, count: int, random: np.random.Generator) -> Draws:
        parts = self.parts
        sigma = self.noise.sample(count, random) if self.noise else np.repeat(self.grid[0], count)
        means, variances = parts.given(sigma[None])
        draws = random.standard_normal((1, parts.loadings.shape[2], count))
        draws[:, : parts.informed] = means + np.sqrt(variances) * draws[:, : parts.informed]
        draws[:, parts.informed : parts.informed + parts.flat] *= sigma
        return Draws((parts.centre[:, :, None] + parts.loadings @ draws)[0].T, sigma[:, None])

    @cached_property
    def evidence(self) -> float:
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
