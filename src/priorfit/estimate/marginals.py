"""Means, standard deviations and quantiles of coefficients and predictions."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from priorfit.numerics import Floats
from priorfit.numerics.mixture import mixture_density, mixture_quantile
from priorfit.solvers.diagonal import Components


class Marginals:
    """The posterior of r linear combinations of the coefficients, each with optional noise.

    `centre` (g, r) and `loadings` (g, r, m) are the combinations of those of the Components.
    Sigma has moments below the order `tail` (g,).
    `noise` (g, r) is the multiple of sigma^2 that a new observation adds to each variance.
    """

    def __init__(
        self,
        parts: Components,
        tail: Floats,
        centre: Floats,
        loadings: Floats,
        grid: tuple[Floats, Floats],
        noise: Floats | float = 0.0,
    ) -> None:
        self.tail, self.centre, (self.sigma, self.weights) = tail, centre, grid
        self.informed, flat, prior_only = np.split(
            loadings, [parts.informed, parts.informed + parts.flat], axis=2
        )
        self.scaled = np.einsum("grm,grm->gr", flat, flat) + noise
        self.fixed = np.einsum("grm,grm->gr", prior_only, prior_only)
        self.scale_only = not parts.informed and not prior_only.shape[2]
        self._means, self._variances = parts.given(self.sigma)

    @cached_property
    def shifts(self) -> Floats:
        """(g, r, K): the mean at each sigma, less the centre."""
        return self.informed @ self._means

    @cached_property
    def variances(self) -> Floats:
        """(g, r, K): the variance at each sigma."""
        own = self.scaled[..., None] * self.sigma[:, None] ** 2 + self.fixed[..., None]
        return self.informed**2 @ self._variances + own

    def average(self, values: Floats) -> Floats:
        return np.einsum("grk,gk->gr", values, self.weights)

    def _if_exists(self, order: int, values: Floats) -> Floats:
        return np.where((self.tail[:, None] > order) | (self.scaled == 0), values, np.nan)

    def mean(self) -> Floats:
        shift = np.einsum("grm,gm->gr", self.informed, self.average(self._means))
        return self._if_exists(1, self.centre + shift)

    def sd(self) -> Floats:
        if self.scale_only:
            variance = self.scaled * self.average(self.sigma[:, None] ** 2)
        else:
            between = (self.shifts - self.average(self.shifts)[..., None]) ** 2
            variance = self.average(self.variances + between)
        return self._if_exists(2, np.sqrt(variance))

    def quantiles(self, levels: Sequence[float]) -> list[Floats]:
        if self.scale_only:  # every combination has one shape, so one quantile serves them all
            sds, shifts, scale = self.sigma[:, None], np.zeros((1, 1, 1)), np.sqrt(self.scaled)
        else:
            sds, shifts, scale = np.sqrt(self.variances), self.shifts, np.ones(1)
        return [
            self.centre + scale * mixture_quantile(self.weights, shifts, sds, level)
            for level in levels
        ]

    def below(self, value: float) -> Floats:
        gaps = (value - self.centre)[..., None] - self.shifts
        with np.errstate(divide="ignore"):  # a perfect fit has no spread
            return self.average(ndtr(np.where(gaps == 0, -np.inf, gaps) / np.sqrt(self.variances)))

    def density(self, values: Floats) -> Floats:
        means = self.centre[0, 0] + self.shifts[0, 0]
        return mixture_density(self.weights[0], means, np.sqrt(self.variances[0, 0]), values)
