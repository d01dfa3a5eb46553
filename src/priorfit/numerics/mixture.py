"""Mixtures of normal distributions, which is what every posterior here is made of."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from priorfit.numerics import Floats
from priorfit.numerics.quadrature import rising_root


def _quantile(weights: Floats, means: Floats, sds: Floats, level: float) -> Floats:
    """Return (g, r) quantiles, for weights (g, K) and means and sds (g, r, K)."""
    if level > 0.5:  # the lower tail is where the normal distribution function is accurate
        return -_quantile(weights, -means, sds, 1 - level)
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
    with np.errstate(all="ignore"):  # a node without spread is a step
        precision = 1 / sds

        def excess(x: Floats) -> tuple[Floats, Floats]:
            standard = (x[..., None] - means) * precision
            density = np.exp(-0.5 * standard * standard) * precision
            # On the probit scale a near-normal mixture is near-linear, so Newton needs few steps.
            probit = ndtri(average(ndtr(standard)))
            return probit - z, average(density) * np.exp(probit**2 / 2)

        tolerance = 1e-5 / average(precision)
        return rising_root(excess, average(each), each.min(axis=2), each.max(axis=2), tolerance)


def _density(weights: Floats, means: Floats, sds: Floats, values: Floats) -> Floats:
    """Return the density of one mixture."""
    standard = (values[:, None] - means) / sds
    return np.einsum("vk,k->v", np.exp(-0.5 * standard**2), weights / sds) / np.sqrt(2 * np.pi)


def weighted_quantiles(values: Floats, weights: Floats, levels: Sequence[float]) -> Floats:
    order = np.argsort(values)
    return np.interp(levels, np.cumsum(weights[order]) - weights[order] / 2, values[order])


@dataclass(frozen=True, eq=False)
class Marginals:
    """The distributions of r quantities in each of g groups. Every result has shape (g, r).

    Each is centre + scale * a mixture of K normals. A draw is a normal without variance.
    """

    centre: Floats  # (g, r)
    weights: Floats  # (g, K)
    shifts: Floats  # (g, r, K), where an axis may have length 1
    sds: Floats | None  # the same; None for draws
    scale: Floats | float = 1.0
    tail: Floats | float = np.inf  # moments exist below this order
    mean_shift: Floats | None = None  # if it is known better than the mixture tells

    def _average(self, values: Floats) -> Floats:
        if values.shape[2] == 1:
            return values[..., 0]
        return np.einsum("grk,gk->gr", values, self.weights)

    def mean(self) -> Floats:
        shift = self._average(self.shifts) if self.mean_shift is None else self.mean_shift
        return np.where(self.tail > 1, self.centre + self.scale * shift, np.nan)

    def sd(self) -> Floats:
        gaps = self.shifts - self._average(self.shifts)[..., None]  # a second pass removes rounding
        variance = self._average((gaps - self._average(gaps)[..., None]) ** 2)
        if self.sds is not None:
            variance = variance + self._average(self.sds**2)
        return np.where(self.tail > 2, self.scale * np.sqrt(variance), np.nan)

    def quantiles(self, levels: Sequence[float]) -> list[Floats]:
        if self.sds is not None:
            found = [_quantile(self.weights, self.shifts, self.sds, level) for level in levels]
        elif np.ptp(self.weights) == 0:
            found = list(np.quantile(self.shifts, levels, axis=2))
        else:
            each = [weighted_quantiles(own, self.weights[0], levels) for own in self.shifts[0]]
            found = list(np.reshape(each, (-1, 1, len(levels))).T)
        return [self.centre + self.scale * own for own in found]

    def by_node(self) -> tuple[Floats, Floats]:
        """Return the means (r, K) and variances of the first group's normals."""
        scale = np.ravel(self.scale)[:, None]
        sds = np.zeros((1, 1)) if self.sds is None else self.sds[0]
        return self.centre[0, :, None] + scale * self.shifts[0], (scale * sds) ** 2

    def below(self, value: float) -> Floats:
        scale = np.asarray(self.scale)[..., None]
        gaps = (value - self.centre)[..., None] - scale * self.shifts
        if self.sds is None:
            return self._average((gaps > 0).astype(float))
        with np.errstate(divide="ignore"):  # a perfect fit has no spread
            return self._average(ndtr(np.where(gaps == 0, -np.inf, gaps) / (scale * self.sds)))

    def density(self, values: Floats) -> Floats:
        """Return that of the first quantity of the first group."""
        scale = np.ravel(self.scale)[0]
        standard = (values - self.centre[0, 0]) / scale
        if self.sds is None:
            return _smoothed(self.shifts[0, 0], self.weights[0], standard) / scale
        return _density(self.weights[0], self.shifts[0, 0], self.sds[0, 0], standard) / scale


def _smoothed(draws: Floats, weights: Floats, values: Floats) -> Floats:
    """Smooth draws, counting only the part of each kernel that lies within their range."""
    even = weighted_quantiles(draws, weights, ((np.arange(2000) + 0.5) / 2000).tolist())
    spread = even[1500] - even[500] or np.ptp(draws) or 1e-15 * abs(draws[0]) + 1e-100
    width = spread * (weights @ weights) ** 0.2
    found = _density(np.full(len(even), 1 / len(even)), even, np.full(len(even), width), values)
    low, high = draws.min(), draws.max()
    inside = ndtr((high - values) / width) - ndtr((low - values) / width)
    return np.where((low <= values) & (values <= high), found / np.maximum(inside, 0.1), 0.0)
