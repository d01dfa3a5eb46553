"""The posterior of sigma, and the peaks that the coefficients have once it is integrated out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from priorfit.numerics import Floats, Ints
from priorfit.numerics.quadrature import adaptive_panels, density_grid, panel_rule, rising_root
from priorfit.priors.prior import Univariate
from priorfit.solvers.diagonal import Diagonalised
from priorfit.solvers.least_squares import LeastSquares

_STEPS = np.array([0, 1.5, 3, 5, 8, 16, 64, 256])  # first panel edges, in widths of a peak


@dataclass(frozen=True, eq=False)
class NoiseDensity:
    """The density of t = log(sigma) for g groups, or for one if there is a `prior`.

    Under p(sigma) = 1 / sigma, its logarithm is
        -df t - rss / (2 sigma^2) + sum_i log N(gap_i | 0, 1 + sigma^2 strength_i^2).
    Another prior adds t + log p(sigma).
    """

    df: Ints
    rss: Floats
    strength: Floats
    gap: Floats
    tail: Floats  # the order below which sigma has moments
    prior: Univariate | None = None
    exponential_mean: Floats | None = None  # of a prior that differs between groups

    @classmethod
    def of_residuals(cls, df: Ints, rss: Floats, prior: Univariate | None = None) -> "NoiseDensity":
        nothing = np.empty((len(df), 0))
        return cls(df, rss, nothing, nothing, np.ones(len(df)), prior)

    def __call__(self, t: Floats) -> Floats:
        """Return the log density at t (g, K), less `level`."""
        if self.df[0] and self.rss[0]:
            # Measured from the peak of the first two terms, which cancel heavily for large df.
            x = 2 * t - np.log(self.rss / self.df)[:, None]
            total = -self.df[:, None] / 2 * (x + np.expm1(-x))
        else:
            total = -self.df[:, None] * t
        if self.prior:
            total += t + self.prior.log_density(np.exp(t))
        elif self.exponential_mean is not None:
            ratio = np.exp(t) / self.exponential_mean[:, None]
            total += np.log(ratio) - ratio
        if self.strength.size:
            spread = 1 + np.exp(2 * t)[:, None, :] * self.strength[:, :, None] ** 2
            total -= (np.log(spread) + self.gap[:, :, None] ** 2 / spread).sum(axis=1) / 2
        return total

    @property
    def level(self) -> float:
        df, rss = self.df[0], self.rss[0]
        return float(-df / 2 * (np.log(rss / df) + 1)) if df and rss else 0.0

    @cached_property
    def _rule(self) -> tuple[Floats, Floats, Floats]:
        """Edges (g, E) of cells that cover the density, and nodes (g, K) with their masses."""
        tilt = np.clip(np.ceil(self.tail) - 1, 0, 2)
        if self.prior is None:
            nodes, weights = density_grid(self, *self._range(), tilt)
            return nodes, nodes, weights
        edges = adaptive_panels(self, self.first_edges(), tilt[0])[None]
        nodes, widths = (values.reshape(1, -1) for values in panel_rule(edges))
        heights = self(nodes)
        weights = np.exp(heights - heights.max()) * widths
        return edges, nodes, weights / weights.sum()

    @cached_property
    def grid(self) -> tuple[Floats, Floats]:
        """Values of sigma (g, K), and their probabilities."""
        return np.exp(self._rule[1]), self._rule[2]

    def _worst_rss(self) -> Floats:
        return self.rss + ((self.gap / self.strength) ** 2).sum(axis=1)

    def _range(self) -> tuple[Floats, Floats]:
        """Bracket the peaks by what the residuals say alone, and with the priors taken as exact."""
        worst = self._worst_rss()
        if self.exponential_mean is not None:
            centre = np.log(self.exponential_mean)
            return centre - 36, np.maximum(centre, np.log(worst + 1e-300) / 2) + 4
        width = 6.2 / np.sqrt(self.df)
        low = np.log(self.rss / (self.df + self.strength.shape[1])) / 2 - np.minimum(width, 2.5)
        return low, np.log(worst / self.df) / 2 + width + 16 / self.df

    def first_edges(self) -> Floats:
        """Return edges for one group that crowd around each place where a peak could be."""
        df = max(self.df[0], 1)
        centres = np.log([r / df for r in (self.rss[0], self._worst_rss()[0]) if r > 0]) / 2
        marks = np.add.outer(centres, np.append(-_STEPS, _STEPS) / np.sqrt(2 * df)).ravel()
        own = _landmarks(self.prior) if self.prior else np.empty(0)
        anchors = np.concatenate([centres, own]) if len(centres) + len(own) else np.zeros(1)
        with np.errstate(divide="ignore"):
            low, high = np.log(self.prior.bounds if self.prior else (0.0, np.inf))
        low, high = max(low, min(anchors.min(), high) - 40), min(high, max(anchors.max(), low) + 40)
        edges = np.concatenate([marks, own, np.linspace(low, high, 9)])
        return np.unique(np.clip(edges, low, high))

    def log_integral(self) -> float:
        """Return the log of the integral of the density, for one group."""
        return log_integral(self, self._rule[0][0]) + self.level

    def quantile(self, level: float) -> Floats:
        """Return (g,) quantiles of sigma."""
        edges = self._rule[0]
        peak = self(self._rule[1]).max(axis=1, keepdims=True)

        def masses(edges: Floats) -> Floats:
            nodes, weights = panel_rule(edges)
            heights = np.exp(self(nodes.reshape(len(edges), -1)) - peak)
            return (heights.reshape(nodes.shape) * weights).sum(axis=2)

        below = np.cumsum(np.pad(masses(edges), ((0, 0), (1, 0))), axis=1)
        target = level * below[:, -1:]
        cell = np.maximum((below < target).sum(axis=1, keepdims=True) - 1, 0)
        low, high = (np.take_along_axis(edges, cell + i, axis=1) for i in (0, 1))
        missing = target - np.take_along_axis(below, cell, axis=1)

        def excess(t: Floats) -> tuple[Floats, Floats]:
            return masses(np.hstack([low, t])) - missing, np.exp(self(t) - peak)

        return np.exp(rising_root(excess, (low + high) / 2, low, high, 1e-7 * (high - low)))[:, 0]

    def mode(self) -> float:
        """Return the sigma at which one group's density of log(sigma) is highest."""
        nodes = self._rule[1][0]
        low, high = self._rule[0][0, [0, -1]]
        for _ in range(5):
            best = int(self(nodes[None])[0].argmax())
            edges = np.r_[low, nodes, high]
            low, high = edges[best], edges[best + 2]
            nodes = np.linspace(low, high, 33)
        return float(np.exp(nodes[self(nodes[None])[0].argmax()]))

    def sample(self, count: int, random: np.random.Generator) -> Floats:
        """Return draws of sigma for one group, from a histogram with 256 bins to each cell."""
        cells = self._rule[0][0]
        edges = np.interp(np.arange(0, len(cells) - 0.999, 1 / 256), np.arange(len(cells)), cells)
        widths = np.diff(edges)
        heights = self(edges[None, :-1] + widths / 2)[0]
        weights = np.exp(heights - heights.max()) * widths
        chosen = random.choice(len(widths), count, p=weights / weights.sum())
        return np.exp(edges[chosen] + widths[chosen] * random.random(count))


def log_integral(log_density: Callable[[Floats], Floats], edges: Floats) -> float:
    nodes, weights = panel_rule(edges)
    heights = log_density(nodes.reshape(1, -1))[0]
    return float(heights.max() + np.log(np.exp(heights - heights.max()) @ weights.ravel()))


def collapsed(count: Ints, rss: Floats, prior: Univariate | None) -> tuple[Floats, Floats, Floats]:
    """Integrate sigma out of the likelihood of coefficients whose squared errors are rss (g, K).

    Returns the log of the integral; v = -log E[1 / sigma^2], the log variance at which a known
    sigma would pull on the coefficients just as hard; and the derivative of v in log(rss).
    """
    if prior is None:
        return -count[:, None] / 2 * np.log(rss), np.log(rss / count[:, None]), np.ones(rss.shape)
    found: list[Any] = [np.empty((3, 0))]
    each = rss.ravel()
    # These priors are log-concave in log(sigma), so one even grid finds the only peak for any rss.
    simple = prior.one_peak_in_log
    together = simple and prior.proper and prior.bounds == (0, np.inf) and each.size and each.all()
    for own in [each] if together else each[:, None]:
        density = NoiseDensity.of_residuals(np.full(len(own), count[0]), own, prior)
        if together:
            centres, middle = np.log(own / count[0]) / 2, np.median(_landmarks(prior))
            t, weights = density_grid(
                density,
                np.minimum(centres, middle) - 1,
                np.maximum(centres, middle) + 1,
                np.zeros(len(own)),
            )
            peak = np.take_along_axis(t, weights.argmax(axis=1)[:, None], axis=1)
            volume = np.log((t[:, 1] - t[:, 0]) / weights.max(axis=1))
            sigma, height = np.exp(t), density(peak)[:, 0] + volume - count[0] * (centres + 0.5)
        else:
            (sigma, weights), height = density.grid, np.array([density.log_integral()])
        mean = (weights * sigma**-2).sum(axis=1)
        spread = (weights * (sigma**-2 / mean[:, None] - 1) ** 2).sum(axis=1)
        found.append([height, -np.log(mean), own * mean * spread / 2])
    height, v, slope = np.concatenate(found, axis=1).reshape(3, *rss.shape)
    return height, v, slope


@lru_cache(maxsize=32)
def _landmarks(prior: Univariate) -> Floats:
    """Return log(sigma) at some quantiles of a prior, and at its kink if it has one."""
    with np.errstate(all="ignore"):
        levels = np.array([1e-9, 1e-3, 0.1, 0.5, 0.9, 1 - 1e-3, 1 - 1e-9])
        points = prior.bounds if prior.tail < 0 else prior.quantile(levels)
        marks = np.log(np.append(points, getattr(prior, "loc", 0.0)))
    return marks[np.abs(marks) < 250]


_STEP = 0.05  # in log(sigma^2); two peaks closer than this have all but merged


def has_mode(fit: LeastSquares, prior: Univariate | None) -> bool:
    """Say whether p(b | y) is finite everywhere. An exact fit is a pole unless sigma avoids 0."""
    return bool(fit.rss[0] or (prior and (prior.bounds[0] > 0 or prior.rise > fit.count[0] + 2)))


def peak_sigmas(
    components: Diagonalised, count: Ints, rss: Floats, prior: Univariate | None
) -> tuple[Ints, Floats]:
    """Return the group of every peak and the sigma whose conditional mean it is, highest first.

    The gradient of p(b | y) vanishes exactly where b is the posterior mean for the sigma with
    1 / sigma^2 = E[1 / sigma^2 | b], so the search is along one line, v = log(sigma^2).
    """

    def at(groups: Ints | slice, v: Floats) -> tuple[Floats, Floats, Floats]:
        """Return log p(b(v) | y), the v that b(v) implies, and the derivative of that."""
        strength, gap = components.strength[groups, :, None], components.gap[groups, :, None]
        unmet = 1 / (1 + strength**2 * np.exp(v)[:, None, :])
        moved = (gap * strength * np.exp(v)[:, None, :] * unmet) ** 2
        total = rss[groups, None] + moved.sum(axis=1)
        height, implied, slope = collapsed(count[groups], total, prior)
        height -= ((gap * unmet) ** 2).sum(axis=1) / 2
        return height, implied, slope * 2 * (moved * unmet).sum(axis=1) / np.maximum(total, 1e-300)

    worst = rss + ((components.gap / components.strength) ** 2).sum(axis=1)
    ends = collapsed(count, np.column_stack([rss, worst]), prior)[1]
    for _ in range(2):  # the implied v rises with v, so this closes in on the outermost peaks
        ends = at(slice(None), ends)[1]
    low, high = ends[:, 0] - 1e-6, ends[:, 1] + 1e-6
    nodes = np.linspace(low, high, int(np.max(high - low) / _STEP) + 2, axis=1)
    above = np.pad(
        nodes[:, 1:-1] > at(slice(None), nodes[:, 1:-1])[1],
        ((0, 0), (1, 1)),
        constant_values=(False, True),
    )
    groups, cells = np.nonzero(~above[:, :-1] & above[:, 1:])

    def excess(v: Floats) -> tuple[Floats, Floats]:
        _, implied, slope = at(groups, v)
        return v - implied, 1 - slope

    left, right = nodes[groups, cells, None], nodes[groups, cells + 1, None]
    v = rising_root(excess, (left + right) / 2, left, right, 1e-7)
    order = np.lexsort((-at(groups, v)[0][:, 0], groups)) if len(groups) > len(count) else groups
    return groups[order], np.exp(v[order, 0] / 2)
