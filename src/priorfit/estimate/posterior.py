"""The exact posterior under flat and normal priors: a mixture of normals over sigma."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from priorfit.estimate.components import Components, diagonalise, rescued
from priorfit.estimate.least_squares import LeastSquares
from priorfit.estimate.marginals import Marginals
from priorfit.estimate.noise import NoiseDensity
from priorfit.estimate.peaks import peak_sigmas
from priorfit.numerics import Flags, Floats, Ints
from priorfit.numerics.quadrature import gauss_rule


class Regime(IntEnum):
    """What the rows can say about sigma."""

    KNOWN = 0
    ESTIMATED = 1
    PERFECT = 2  # spare rows, all on the fit: 1 / sigma puts all its mass at sigma = 0
    SATURATED = 3  # no spare rows: 1 / sigma gives no posterior, so a proper prior stands in
    UNKNOWABLE = 4  # no spare rows, and no spread in y to scale such a prior by


@dataclass(frozen=True, slots=True, eq=False)
class Beliefs:
    """Independent normal priors (p,), where an infinite sd is flat, and sigma if it is known."""

    mean: Floats
    sd: Floats
    sigma: float | None

    @property
    def informative(self) -> bool:
        return bool(np.isfinite(self.sd).any())


def regimes(fit: LeastSquares, sigma: float | None) -> Ints:
    """Return the Regime of each group."""
    if sigma is not None:
        return np.full(len(fit.count), Regime.KNOWN)
    exact = np.where(fit.centred_ss > 0, Regime.SATURATED, Regime.UNKNOWABLE)
    return np.where(fit.df > 0, np.where(fit.rss > 0, Regime.ESTIMATED, Regime.PERFECT), exact)


def alike(fit: LeastSquares, beliefs: Beliefs) -> Iterator[Ints]:
    """Yield sets of groups that one Posterior can hold."""
    traits = np.column_stack(
        [regimes(fit, beliefs.sigma), fit.aliased + rescued(fit, beliefs.sd) * 2]
    )
    order = np.lexsort((fit.df, *traits.T))
    yield from np.split(order, np.flatnonzero(np.diff(traits[order], axis=0).any(axis=1)) + 1)


class Posterior:
    """The posterior of groups that share their regime and their aliased and rescued columns."""

    def __init__(self, fit: LeastSquares, beliefs: Beliefs) -> None:
        self.fit, self.beliefs = fit, beliefs
        self.regime = Regime(regimes(fit, beliefs.sigma)[0])
        self.kept = rescued(fit[:1], beliefs.sd)[0]
        self.undetermined: Flags = fit.aliased[0] & ~self.kept
        self.parts: Components = diagonalise(fit, self.kept, beliefs.mean, beliefs.sd)
        self.noise: NoiseDensity | None = None
        if self.regime in (Regime.ESTIMATED, Regime.SATURATED):
            saturated = self.regime is Regime.SATURATED
            spread = np.sqrt(fit.centred_ss / (fit.count - 1)) if saturated else None
            self.noise = NoiseDensity(fit.df, fit.rss, self.parts.strength, self.parts.gap, spread)

    @cached_property
    def grid(self) -> tuple[Floats, Floats]:
        """Values of sigma (g, K), and their posterior probabilities."""
        return self._grid(self.noise)

    def _grid(self, noise: NoiseDensity | None) -> tuple[Floats, Floats]:
        if noise is None:
            ones = np.ones((len(self.fit.count), 1))
            return ones * (self.beliefs.sigma or 0.0), ones
        nodes, weights = noise.grid()
        return np.exp(nodes), weights

    @property
    def tail(self) -> Floats:
        """For each group, the order below which sigma has finite moments."""
        return self.noise.tail if self.noise else np.full(len(self.fit.count), np.inf)

    def sigma_quantile(self, level: float) -> Floats:
        sigma, _ = self.grid
        return self.noise.quantile(np.log(sigma), level) if self.noise else sigma[:, 0]

    @cached_property
    def peaks(self) -> tuple[Ints, Floats]:
        """The group of each peak of p(b | y) and its sigma, with each group's highest first."""
        groups = np.arange(len(self.fit.count))
        if not self.parts.informed:
            return groups, np.zeros(len(groups))  # the peak is the same at every sigma
        if self.regime is Regime.ESTIMATED:
            return peak_sigmas(self.parts, self.fit.count, self.fit.rss)
        return groups, self.sigma_quantile(0.5)

    def mode_at(self, sigma: Floats) -> Floats:
        """Return (g, p, K): the most probable coefficients at each sigma (g, K)."""
        return self.blanked(self.parts.combine(self.parts.given(sigma)[0]))

    def map(self) -> Floats:
        groups, sigma = self.peaks
        return self.mode_at(sigma[np.diff(groups, prepend=-1) > 0, None])[..., 0]

    def blanked(self, values: Floats) -> Floats:
        """Keep the p coefficients of (g, p + 1, ...), with NaN for those nothing determines."""
        values = values[:, :-1].copy()
        values[:, self.undetermined] = np.nan
        return values

    @cached_property
    def coefficients(self) -> Marginals:
        return Marginals(self.parts, self.tail, self.parts.centre, self.parts.loadings, self.grid)

    def share(self) -> Floats:
        """Return (g, p): the diagonal of (P + X'X / sigma^2)^-1 P, averaged over sigma."""
        marginals = self.coefficients
        return self.blanked(marginals.average(marginals.variances)) / self.beliefs.sd**2

    def conflict(self) -> Floats:
        """Return (g, p): how often the prior expects an MLE as far from its mean as this one.

        Sigma is averaged over what the residuals alone say. Its posterior would hide a conflict,
        because a conflict makes it larger.
        """
        fit, beliefs = self.fit, self.beliefs
        tails = np.full(fit.aliased.shape, np.nan)
        proper = np.flatnonzero(np.isfinite(beliefs.sd))
        if self.regime is Regime.SATURATED or not len(proper):
            return tails
        nothing = np.empty((len(fit.count), 0))
        sigma, weights = self._grid(self.noise and NoiseDensity(fit.df, fit.rss, nothing, nothing))
        spread = np.hypot(beliefs.sd[proper, None], fit.unit_se()[:, proper, None] * sigma[:, None])
        distance = np.abs(fit.coef[:, proper] - beliefs.mean[proper])[..., None]
        tails[:, proper] = 2 * np.einsum("grk,gk->gr", ndtr(-distance / spread), weights)
        # The MLE of a column that has a collinear twin holds the twin's effect too.
        tails[fit.directions[:, :-1][:, :, self.kept].any(axis=2)] = np.nan
        return tails

    def covariance(self) -> Floats:
        """Return (g, p + 1, p + 1), as if every variance existed."""
        parts, (sigma, weights) = self.parts, self.grid
        means, variances = parts.given(sigma)
        spread = (means - means @ weights[:, :, None]) * np.sqrt(weights)[:, None]
        between = parts.loadings[:, :, : parts.informed] @ spread
        within = np.ones((len(sigma), 1, parts.loadings.shape[2]))
        within[:, :, : parts.informed] = weights[:, None] @ variances.mT
        flat = slice(parts.informed, parts.informed + parts.flat)
        within[:, 0, flat] = (weights * sigma**2).sum(axis=1, keepdims=True)
        root = parts.loadings * np.sqrt(within)
        return root @ root.mT + between @ between.mT

    def sample(self, count: int, random: np.random.Generator) -> tuple[Floats, Floats]:
        """Return independent draws for one group: coefficients (count, p) and sigma (count,)."""
        parts, (sigma, _) = self.parts, self.grid
        if self.noise:
            sigma = self.noise.sample(np.log(sigma), count, random)
        else:
            sigma = np.repeat(sigma, count, axis=1)
        means, variances = parts.given(sigma)
        draws = random.standard_normal((1, parts.loadings.shape[2], count))
        draws[:, : parts.informed] = means + np.sqrt(variances) * draws[:, : parts.informed]
        draws[:, parts.informed : parts.informed + parts.flat] *= sigma
        return self.blanked(parts.centre[:, :, None] + parts.loadings @ draws)[0].T, sigma[0]

    @cached_property
    def short_grid(self) -> tuple[Floats, Floats]:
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
