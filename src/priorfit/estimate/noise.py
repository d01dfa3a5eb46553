"""The posterior of sigma, with the coefficients integrated out."""

from dataclasses import dataclass

import numpy as np

from priorfit.numerics import Floats, Ints
from priorfit.numerics.quadrature import density_grid
from priorfit.numerics.roots import rising_root

_LEGENDRE = np.polynomial.legendre.leggauss(6)


@dataclass(frozen=True, slots=True, eq=False)
class NoiseDensity:
    """The density of t = log(sigma) for g groups.

    Under p(sigma) = 1 / sigma, its logarithm is
        -df t - rss / (2 sigma^2) + sum_i log N(gap_i | 0, 1 + sigma^2 strength_i^2).
    An exponential prior with mean m adds t - sigma / m.
    """

    df: Ints
    rss: Floats
    strength: Floats
    gap: Floats
    exponential_mean: Floats | None = None

    def __call__(self, t: Floats) -> Floats:
        variance = np.exp(2 * t)
        if self.exponential_mean is None:
            # Measured from the peak of the first two terms, which cancel heavily for large df.
            x = 2 * t - np.log(self.rss / self.df)[:, None]
            total: Floats = -self.df[:, None] / 2 * (x + np.expm1(-x))
        else:
            total = t - np.exp(t) / self.exponential_mean[:, None]
        spread = 1 + variance[:, None, :] * self.strength[:, :, None] ** 2
        total -= (np.log(spread) + self.gap[:, :, None] ** 2 / spread).sum(axis=1) / 2
        return total

    @property
    def tail(self) -> Floats:
        """Moments of sigma exist below this order: the degrees of freedom of a t distribution."""
        proper = 0.0 if self.exponential_mean is None else np.inf
        return self.df + self.strength.shape[1] + proper

    def grid(self) -> tuple[Floats, Floats]:
        """Return nodes (g, K) of log(sigma), and their probabilities."""
        # Each peak lies between what the residuals alone say and what they say when the priors
        # are taken as exact.
        worst = self.rss + ((self.gap / self.strength) ** 2).sum(axis=1)
        if self.exponential_mean is not None:
            centre = np.log(self.exponential_mean)
            low, high = centre - 36, np.maximum(centre, np.log(worst + 1e-300) / 2) + 4
        else:
            width = 6.2 / np.sqrt(self.df)
            low = np.log(self.rss / self.tail) / 2 - np.minimum(width, 2.5)
            high = np.log(worst / self.df) / 2 + width + 16 / self.df
        return density_grid(self, low, high, np.minimum(self.tail - 1, 2.0))

    def quantile(self, nodes: Floats, level: float) -> Floats:
        """Return (g,) quantiles of sigma, integrating each cell of the grid by Gauss-Legendre."""
        peak = self(nodes).max(axis=1, keepdims=True)

        def mass(start: Floats, stop: Floats) -> Floats:
            half = (stop - start)[..., None] / 2
            points = start[..., None] + half * (_LEGENDRE[0] + 1)
            heights = np.exp(self(points.reshape(len(nodes), -1)) - peak).reshape(points.shape)
            return (half * heights) @ _LEGENDRE[1]

        below = np.cumsum(np.pad(mass(nodes[:, :-1], nodes[:, 1:]), ((0, 0), (1, 0))), axis=1)
        target = level * below[:, -1:]
        cell = np.maximum((below < target).sum(axis=1, keepdims=True) - 1, 0)
        low, high = (np.take_along_axis(nodes, cell + i, axis=1) for i in (0, 1))
        missing = target - np.take_along_axis(below, cell, axis=1)

        def excess(t: Floats) -> tuple[Floats, Floats]:
            return mass(low, t) - missing, np.exp(self(t) - peak)

        return np.exp(rising_root(excess, (low + high) / 2, low, high, 1e-7 * (high - low)))[:, 0]

    def sample(self, nodes: Floats, count: int, random: np.random.Generator) -> Floats:
        """Return (1, count) draws of sigma for one group, from a histogram 256 times as fine."""
        edges, step = np.linspace(nodes[0, 0], nodes[0, -1], 256 * nodes.size, retstep=True)
        heights = self(edges[None] + step / 2)[0]
        weights = np.exp(heights - heights.max())
        chosen = random.choice(edges, count, p=weights / weights.sum())
        return np.exp(chosen + step * random.random(count))[None]
