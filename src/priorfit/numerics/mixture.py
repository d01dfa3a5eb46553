"""Mixtures of normal distributions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from priorfit.numerics import Floats
from priorfit.numerics.quadrature import rising_root


def mixture_quantile(weights: Floats, means: Floats, sds: Floats, level: float) -> Floats:
    """Return (g, r) quantiles, for weights (g, K) and means and sds (g, r, K)."""
    if level > 0.5:  # the lower tail is where the normal distribution function is accurate
        return -mixture_quantile(weights, -means, sds, 1 - level)
    z = ndtri(level)
    if means.size > 10_000 and means.shape == sds.shape:  # far nodes matter only to moments
        used = np.flatnonzero(weights.max(axis=0) > 1e-12 * level)
        own = slice(used[0], used[-1] + 1)
        weights, means, sds = weights[:, own], means[..., own], sds[..., own]
    if weights.shape[1] == 1:
        return (means + z * sds)[..., 0]

    def average(values: Floats) -> Floats:
        return np.einsum("grk,gk->gr", values, weights)

    each = means + z * sds
    with np.errstate(divide="ignore", invalid="ignore"):
        precision = 1 / sds

        def excess(x: Floats) -> tuple[Floats, Floats]:
            standard = (x[..., None] - means) * precision
            density = np.exp(-0.5 * standard * standard) * precision
            # On the probit scale a near-normal mixture is near-linear, so Newton needs few steps.
            probit = ndtri(average(ndtr(standard)))
            return probit - z, average(density) * np.exp(probit**2 / 2)

        tolerance = 1e-5 / average(precision)
        return rising_root(excess, average(each), each.min(axis=2), each.max(axis=2), tolerance)


def mixture_density(weights: Floats, means: Floats, sds: Floats, values: Floats) -> Floats:
    """Return the density of one mixture."""
    standard = (values[:, None] - means) / sds
    return np.einsum("vk,k->v", np.exp(-0.5 * standard**2), weights / sds) / np.sqrt(2 * np.pi)


@dataclass(frozen=True, eq=False)
class Mixtures:
    """r mixtures with the same weights (K,), and means and sds (r, K). Results are (1, r)."""

    weights: Floats
    means: Floats
    sds: Floats

    def mean(self) -> Floats:
        return (self.means @ self.weights)[None]

    def sd(self) -> Floats:
        return np.sqrt((self.sds**2 + (self.means - self.mean().T) ** 2) @ self.weights)[None]

    def quantiles(self, levels: Sequence[float]) -> list[Floats]:
        return [
            mixture_quantile(self.weights[None], self.means[None], self.sds[None], q)
            for q in levels
        ]

    def below(self, value: float) -> Floats:
        return (ndtr((value - self.means) / self.sds) @ self.weights)[None]

    def density(self, values: Floats) -> Floats:
        return mixture_density(self.weights, self.means[0], self.sds[0], values)
