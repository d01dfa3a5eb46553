"""A density of a few variables as weighted points, by importance sampling that adapts.

The proposal is a mixture of multivariate t distributions, fitted anew to all the points so far.
Its points are evenly spread and not random, so results repeat, and converge faster.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, gammaln, ndtri

from priorfit.numerics import Floats, Ints
from priorfit.numerics.mixture import weighted_quantiles

LogDensity = Callable[[Floats], Floats]  # of points (K, d); minus infinity outside the support

_DF = 5.0
_MOST_PARTS = 10


class Peak(NamedTuple):
    """A bell: one part of a proposal, or a first guess at one."""

    log_mass: float
    centre: Floats
    cov: Floats


def wanted_points(d: int) -> float:
    """The effective points that place the ends of a 95% interval within about 0.3% of mass.

    Independent points would need 7,000. Even ones need fewer in few dimensions.
    """
    return min(1_500 * d, 7_000)


@dataclass(frozen=True, eq=False)
class Cloud:
    points: Floats  # (N, d)
    weights: Floats  # (N,) they add up to 1
    log_mass: float  # the log of the density's integral

    @property
    def effective(self) -> float:
        return float(1 / (self.weights @ self.weights))

    @cached_property
    def peak(self) -> Peak:
        return _bell(self.points, self.weights, self.log_mass)

    @cached_property
    def _ladders(self) -> list[tuple[Floats, Floats]]:
        """For each variable, some of its quantiles, and the normal scores that they stand at."""
        scores, found = np.linspace(-3.5, 3.5, 29), []
        for values in self.points.T:
            order = np.argsort(values)
            below = np.cumsum(self.weights[order]) - self.weights[order] / 2
            own = ndtri(np.clip(below, 1e-9, 1 - 1e-9))
            found.append((np.interp(scores, own, values[order]), scores))
        return found

    def _scores(self, points: Floats) -> Floats:
        """Return points in coordinates where the cloud is about standard normal."""
        each = [
            np.interp(own, *ladder) for own, ladder in zip(points.T, self._ladders, strict=True)
        ]
        return np.column_stack(each)

    @cached_property
    def _own_scores(self) -> Floats:
        return self._scores(self.points)

    @cached_property
    def _whitener(self) -> Floats:
        cov = (self._own_scores.T * self.weights) @ self._own_scores
        return np.linalg.inv(np.linalg.cholesky(cov + 1e-4 * np.eye(len(cov)))).T

    def spread(self, count: int) -> Floats:
        """Return up to `count` typical points, with more in the tails than their share."""
        white = self._own_scores @ self._whitener
        chances = self.weights * _favour(white)
        order = _curve_order(white, count)
        below = np.cumsum(chances[order]) / chances.sum()
        at = np.searchsorted(below[:-1], (np.arange(count) + 0.5) / count)
        if count > 40 * white.shape[1]:
            return self.points[np.unique(order[at])]
        # So few points fill each axis evenly only if they are moved along it a little.
        chosen, levels = white[order[at]], ((np.arange(count) + 0.5) / count).tolist()
        for own, values in zip(chosen.T, white.T, strict=True):
            ranks = np.argsort(own, kind="stable")
            own[ranks] = weighted_quantiles(values, chances / chances.sum(), levels)
        scores = chosen @ np.linalg.inv(self._whitener)
        pairs = zip(scores.T, self._ladders, strict=True)
        return np.column_stack([np.interp(own, steps, values) for own, (values, steps) in pairs])

    def order(self, nodes: Floats) -> Ints:
        """Order nodes so that neighbours in the order are near."""
        return _curve_order(self._scores(nodes) @ self._whitener, len(nodes))

    def nearest(self, nodes: Floats) -> Ints:
        """Return the node that is nearest to each point."""
        own, others = self._own_scores @ self._whitener, self._scores(nodes) @ self._whitener
        return ((others**2).sum(axis=1) / 2 - own @ others.T).argmin(axis=1)

    def weights_for(self, nodes: Floats) -> Floats:
        """Return weights with which these few nodes stand for the whole cloud.

        They must have been chosen as `spread` chooses. Their weights undo that, and are then tilted
        as little as will match the cloud's moments, which makes smooth functions' means right.
        """
        scores = self._scores(nodes)
        own = self._features(self.points, self._own_scores, len(nodes))
        means = self.weights @ own
        sds = np.sqrt(self.weights @ (own - means) ** 2) + 1e-12
        features = (self._features(nodes, scores, len(nodes)) - means) / sds
        return _tilted(1 / _favour(scores @ self._whitener), features)

    def _features(self, points: Floats, scores: Floats, nodes: int) -> Floats:
        """Return as many functions of the points as this many nodes can match."""
        d = points.shape[1]
        degree = int(np.clip(nodes // (4 * d), 2, 6))
        powers = np.polynomial.hermite_e.hermevander(scores, degree)[..., 1:]
        found = [powers.reshape(len(points), -1)]
        if nodes >= 10 * d:  # most variables are logs of scales, and variances hang on their tails
            found.append(np.exp(2 * np.minimum(points - self.peak.centre, 8.0)))
        if nodes >= 3 * d * (d + 1):
            white, (i, j) = scores @ self._whitener, np.triu_indices(d, 1)
            found.append(white[:, i] * white[:, j])
        return np.hstack(found)


def _favour(white: Floats) -> Floats:
    """Return factors that widen a standard normal by up to 40%."""
    d = white.shape[1]
    squares = np.minimum((white**2).sum(axis=1), d + 5 * d**0.5 + 6)
    return np.exp(min(0.25, 0.45 / d**0.5) * squares)


def _curve_order(points: Floats, count: int) -> Ints:
    """Order points so that neighbours in the order are near, by halving each axis in turn."""
    d, bits = points.shape[1], max(int(np.log2(count)), 1) + 2
    key = np.zeros(len(points), np.int64)
    cells = np.clip(0.5 + np.arctan(points) / 2.7, 0, 1 - 1e-9)
    for bit in range(bits):
        key = 2 * key + (cells[:, bit % d] * 2 ** (bit // d + 1)).astype(np.int64) % 2
    return np.lexsort((points[:, bits % d], key))


def _tilted(start: Floats, features: Floats) -> Floats:
    """Return weights start * exp(features @ a) under which the features average about zero."""
    ridge, a = 1 / len(start), np.zeros(features.shape[1])

    def cost(a: Floats) -> float:
        return log_sum(np.log(start) + features @ a) + ridge * float(a @ a) / 2

    for _ in range(30):
        weights = normalised(np.log(start) + features @ a)
        means = weights @ features
        hessian = (
            (features.T * weights) @ features - np.outer(means, means) + ridge * np.eye(len(a))
        )
        step = np.linalg.solve(hessian, means + ridge * a)
        if step @ (means + ridge * a) < 1e-14:
            break
        now = cost(a)
        while cost(a - step) > now + 1e-14:
            step /= 2
        a = a - step
    return weights


def log_sum(values: Floats) -> float:
    top = values.max()
    return float(top + np.log(np.exp(values - top).sum()))


def normalised(log_weights: Floats) -> Floats:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def sample_density(
    log_density: LogDensity, peaks: Sequence[Peak], wanted: float, most: int, spare: float = 0
) -> Cloud | None:
    """Add points until `wanted` are effective or `most` are spent. None if all have no density.

    A density that the proposal fits badly may hide mass in a funnel. Up to `spare` points then
    seek three times as many, and some follow a flatter copy of it, which leads along such funnels.
    """
    d = len(peaks[0].centre)
    proposal, count = list(peaks), int(min(128 * d + 128 * len(peaks), most // 4))
    points, heights, proposed = np.empty((0, d)), np.empty(0), np.empty(0)
    used, fringe = list[Peak](), list[Peak]()  # the first, with the log of its number of points
    while True:
        both = [*proposal, *(part._replace(log_mass=part.log_mass - 0.35) for part in fringe)]
        shares = normalised(np.array([part.log_mass for part in both]))
        counts = np.maximum((shares * count / 2).round(), 8).astype(int) * 2
        parts = [p._replace(log_mass=np.log(n)) for p, n in zip(both, counts, strict=True)]
        new = np.vstack([student_points(p, counts[i], len(used) + i) for i, p in enumerate(parts)])
        used += parts
        # Each point is weighed against all the proposals together, which bounds its weight.
        proposed = np.append(
            np.logaddexp(proposed, _log_mixture(parts, points)), _log_mixture(used, new)
        )
        points, heights = np.vstack([points, new]), np.append(heights, log_density(new))
        if not np.isfinite(heights).any():
            return None
        ratios = heights - proposed
        weights = normalised(ratios)
        effective = 1 / float(weights @ weights)
        efficiency = effective / len(points)
        awkward = efficiency < 0.3 and len(points) < spare
        goal = 3 * wanted if awkward and effective >= wanted / 3 else wanted
        if effective >= goal or len(points) >= most:
            kept = weights > 1e-15
            return Cloud(points[kept], weights[kept], log_sum(ratios))
        proposal = _refitted(points, ratios, proposal, efficiency)
        if awkward:
            fringe = _refitted(points, 0.4 * heights - proposed, fringe or proposal, efficiency)
        needed = 1.1 * (goal - effective) / max(efficiency, 0.5)
        count = int(np.clip(needed, len(points) / 3, min(3 * len(points), most - len(points) + 16)))


def _refitted(points: Floats, ratios: Floats, parts: list[Peak], efficiency: float) -> list[Peak]:
    """Fit a mixture to weighted points by EM, with one more part while the last was inefficient."""
    d, power = points.shape[1], 1.0
    weights = normalised(ratios)
    while weights @ weights > 1 / (4 * d + 8) and power > 1e-12:  # too few points would decide
        power /= 2
        weights = normalised(power * ratios)
    effective = 1 / float(weights @ weights)
    if len(points) > 6_000:
        at = np.searchsorted(np.cumsum(weights)[:-1], (np.arange(6_000) + 0.5) / 6_000)
        at, copies = np.unique(at, return_counts=True)
        points, weights = points[at], copies / 6_000
    for _ in range(2):
        room = min(effective / (10 * d + 20), _MOST_PARTS)
        if efficiency < 0.6 and len(parts) + 1 <= room:
            parts = _split(parts)
    earlier = [part.cov for part in parts]
    for _ in range(8 if len(parts) > 1 else 1):
        own = np.array([_log_mixture([part], points) for part in parts])
        own = np.exp(own - own.max(axis=0))
        fitted = []
        for belongs, cov in zip(own * (weights / own.sum(axis=0)), earlier, strict=True):
            mass = belongs.sum() + 1e-300
            bell = _bell(points, belongs / mass, np.log(mass))
            trust = mass * effective / (mass * effective + d + 2)  # few points move it little
            fitted.append(bell._replace(cov=trust * bell.cov + (1 - trust) * cov))
        kept = [i for i, part in enumerate(fitted) if part.log_mass > np.log(1e-4)]
        parts, earlier = [fitted[i] for i in kept], [earlier[i] for i in kept]
    return parts


def _split(parts: list[Peak]) -> list[Peak]:
    """Cut in two the part with the most mass times length, across its longest axis."""
    sizes = [part.log_mass + np.log(np.trace(part.cov)) / 2 for part in parts]
    i = int(np.argmax(sizes))
    log_mass, centre, cov = parts[i]
    values, vectors = np.linalg.eigh(cov)
    axis = vectors[:, -1] * np.sign(vectors[np.abs(vectors[:, -1]).argmax(), -1])
    step = 0.7 * np.sqrt(values[-1]) * axis
    halves = [Peak(log_mass - np.log(2), centre + s, cov - np.outer(s, s)) for s in (-step, step)]
    return [*parts[:i], *halves, *parts[i + 1 :]]


def _bell(points: Floats, weights: Floats, log_mass: float) -> Peak:
    gaps = points - weights @ points
    return Peak(log_mass, weights @ points, (gaps.T * weights) @ gaps)


def _root(cov: Floats) -> Floats:
    return np.linalg.cholesky(cov + np.diag(1e-10 * np.diag(cov) + 1e-40)).astype(float)


def _log_mixture(parts: Sequence[Peak], points: Floats) -> Floats:
    d, each = points.shape[1], []
    constant = gammaln((_DF + d) / 2) - gammaln(_DF / 2) - d / 2 * np.log(_DF * np.pi)
    for log_mass, centre, cov in parts:
        root = _root(cov)
        white = (points - centre) @ np.linalg.inv(root).T
        level = log_mass + constant - np.log(np.diag(root)).sum()
        each.append(level - (_DF + d) / 2 * np.log1p(np.einsum("ij,ij->i", white, white) / _DF))
    top = np.max(each, axis=0)
    return top + np.log(np.exp(each - top).sum(axis=0))


def student_points(part: Peak, count: int, turn: int) -> Floats:
    """Return points that follow a multivariate t, in mirrored pairs. Each turn has its own."""
    d, half = len(part.centre), count // 2
    random = np.random.default_rng(turn)
    if d <= 10:
        ratio = 2.0
        for _ in range(40):  # the root of x^(d + 1) = x + 1 generalises the golden ratio
            ratio = (1 + ratio) ** (1 / (d + 1))
        even = random.random(d) + np.arange(half)[:, None] * ratio ** -np.arange(1.0, d + 1)
    else:  # such sequences fill many dimensions too slowly
        even = random.random((half, d))
    radii = np.exp(np.interp(ndtri((np.arange(half) + 0.5) / half), *_log_radii()))
    white = ndtri(np.clip(even % 1, 1e-12, None)) * radii[:, None]
    return part.centre + np.vstack([white, -white]) @ _root(part.cov).T


@lru_cache(maxsize=1)
def _log_radii() -> tuple[Floats, Floats]:
    """A table of the t's scale by the normal score of its quantile. Each takes microseconds."""
    levels = 1 / (1 + np.exp(-np.linspace(-16, 16, 400)))
    return ndtri(levels), np.log(_DF / chdtri(_DF, levels)) / 2
