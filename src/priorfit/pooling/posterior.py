"""The posterior of a mixed model.

Given the variances it is normal, so only they are integrated numerically.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from priorfit.errors import EstimateError
from priorfit.estimate.solution import Solution
from priorfit.numerics import Floats, Ints, importance
from priorfit.numerics.mixture import Mixtures
from priorfit.pooling.deviance import Deviance
from priorfit.pooling.likelihood import Maximum
from priorfit.pooling.objective import Objective
from priorfit.pooling.system import System
from priorfit.priors.beliefs import Beliefs
from priorfit.priors.distributions import Univariate
from priorfit.solvers.least_squares import LeastSquares

FEWEST_EFFECTIVE = 40
_LOST = (
    "The posterior cannot be computed, because the priors and the rows are on very different "
    "scales. Check the units of the priors."
)
_BUDGET = 1e9  # nanoseconds


@dataclass(frozen=True, eq=False)
class Density(Objective):
    """-2 log posterior of each factor's log sds and atanh partial correlations, then log(sigma)."""

    system: System
    pivots: Sequence[Floats]
    sd_priors: Sequence[Univariate]
    beliefs: Beliefs
    prior: Floats | None
    restricted: bool = True

    @cached_property
    def _places(self) -> list[slice]:
        ends = np.cumsum([0, *(len(each.component_names) for each in self.system.factors)])
        return [slice(start, stop) for start, stop in pairwise(ends)]

    def unpacked(self, x: Floats) -> tuple[list[Floats], Floats]:
        sigma = np.full(len(x), self.beliefs.sigma) if self.beliefs.sigma else np.exp(x[:, -1])
        roots = []
        for each, place, pivot in zip(self.system.factors, self._places, self.pivots, strict=True):
            k, own = len(each.names), x[:, place]
            root, left = np.zeros((len(x), k, k), x.dtype), np.exp(own[:, :k]) / sigma[:, None]
            for column, (j, i) in enumerate(each.pairs, start=k):
                root[:, i, j] = left[:, i] * np.tanh(own[:, column])
                left[:, i] /= np.cosh(own[:, column])
            root[:, range(k), range(k)] = left
            roots.append(pivot @ root)
        return roots, sigma

    @cached_property
    def scales(self) -> dict[int, Univariate | None]:
        """The prior of each parameter that is a logarithm. None stands for 1 / sigma."""
        pairs = zip(self.system.factors, self._places, strict=True)
        at = [place.start + i for each, place in pairs for i in range(len(each.names))]
        noise = {} if self.beliefs.sigma else {self._places[-1].stop: self.beliefs.noise_prior}
        return {**dict(zip(at, self.sd_priors, strict=True)), **noise}

    def penalty(self, x: Floats) -> Floats:
        total = np.zeros(len(x))
        for i, prior in self.scales.items():
            total += prior.log_density(np.exp(x[:, i])) + x[:, i] if prior else 0.0
        for each, place in zip(self.system.factors, self._places, strict=True):
            # Under the uniform prior on a correlation matrix, partial correlations are beta.
            for column, (j, _) in enumerate(each.pairs, start=place.start + len(each.names)):
                later = next(block.stop for block in each.blocks if block.stop > j) - j
                total -= later * np.log(np.cosh(x[:, column]))
        return -2 * total

    def gradient(self, x: Floats, deviance: Deviance) -> Floats:
        steps = 1e-5 * np.eye(d := x.shape[1])
        ahead, behind = (self.penalty((x[:, None] + h).reshape(-1, d)) for h in (steps, -steps))
        return super().gradient(x, deviance) + (ahead - behind).reshape(-1, d) / 2e-5

    def bounds(self, start: Floats) -> tuple[Floats, Floats]:
        low, high = start - 25, start + 15
        with np.errstate(divide="ignore"):
            for i, prior in self.scales.items():
                low[i], high[i] = np.clip(
                    [low[i], high[i]], *np.log(prior.bounds if prior else (0, np.inf))
                )
        return low, high

    def rough_curvature(self, x: Floats) -> Floats:
        if "_first" not in self.__dict__:  # later steps correct it
            self.__dict__["_first"] = self.curvature(x)
        return self.__dict__["_first"]

    def start(self, maximum: Maximum) -> Floats:
        """Begin at the MLE, moved away from any collapse."""
        found = []
        for i, each in enumerate(self.system.factors):
            floor = maximum.likelihood.whiteners[i] * (4 * each.size) ** -0.25
            root = np.linalg.solve(self.pivots[i], np.hstack([maximum.deviance.roots[i][0], floor]))
            lower = np.linalg.cholesky(cov := root @ root.T)
            found += list(np.log(np.diag(cov)) / 2 + np.log(maximum.sigma))
            found += [
                np.arcsinh(lower[i, j] / np.linalg.norm(lower[i, j + 1 :])) for j, i in each.pairs
            ]
        return np.array(found + [np.log(maximum.sigma)] * (not self.beliefs.sigma))


class Pooled(Solution):
    """A mixture of normals over weighted `points`. `columns` (p + 1, 1 + k) unwhitens them."""

    def __init__(
        self, fit: LeastSquares, density: Density, maximum: Maximum, columns: Floats
    ) -> None:
        self.fit, self.beliefs, self.density, self.columns = fit, density.beliefs, density, columns
        self.undetermined, self.tail = fit.aliased[0], np.full(1, np.inf)
        start = density.start(maximum)
        self.limits = density.bounds(start)
        self.mode, self.at_mode, self.converged = density.minimum(start, self.limits)

    def _log_density(self, x: Floats) -> Floats:
        return self._evaluated(x)[0]

    def _evaluated(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        inside = np.clip(x, *self.limits)
        each = [
            (d.value + self.density.penalty(own), *d.fixed)
            for own, d in self.density.batches(inside)
        ]
        value, means, roots = map(np.concatenate, zip(*each, strict=True))
        if not np.isfinite(value[(inside == x).all(axis=1)]).any():
            raise EstimateError(_LOST)
        return np.where((inside == x).all(axis=1), -value / 2, -np.inf), means, roots

    @cached_property
    def _nodes(self) -> tuple[Floats, Floats, Floats, Floats]:
        count = int(np.clip(_BUDGET / self.density.system.work / 2, 128, 4096))
        if not np.isfinite(curvature := self.density.curvature(self.mode)).all():
            raise EstimateError(_LOST)
        values, vectors = np.linalg.eigh(curvature)
        centre, cov = self.mode, vectors * (2 / np.maximum(np.abs(values), 0.5)) @ vectors.T
        if count >= 512:
            centre, cov = importance.adapted(self._log_density, count // 4, centre, cov)
        points, own = importance.student_points(count, centre, cov, 5)
        heights, means, roots = self._evaluated(points)
        weights = importance.normalised(heights - own)
        kept = weights > 1e-14
        return points[kept], weights[kept], means[kept], roots[kept]

    @property
    def points(self) -> Floats:
        return self._nodes[0]

    @property
    def weights(self) -> Floats:
        return self._nodes[1]

    @property
    def whitened_mean(self) -> Floats:
        return self.weights @ self._nodes[2]

    @property
    def effective(self) -> float:
        return float(1 / (self.weights @ self.weights))

    def components(self, x: Floats) -> Floats:
        """Return the sds and correlations at points (K, d)."""
        roots, sigma = self.density.unpacked(x)
        return components_of(self.density.system, roots, sigma)

    def states(self) -> tuple[Callable[[], Iterator[Deviance]], Floats]:
        """Return a few points' factorisations, one by one, and their weights."""
        count = int(np.clip(_BUDGET / self.density.system.work / 10, 16, 200))
        chosen, weights = importance.thinned(self.points, self.weights, count)
        return lambda: (self.density.at(self.points[[i]]) for i in chosen), weights

    @property
    def basis(self) -> Floats:
        return self.columns[None]

    def distributions(self, combined: Floats, noise: Floats | None = None) -> Mixtures:
        (_, weights, means, roots), loadings = self._nodes, combined[0, :, 1:]
        variances = ((loadings @ roots) ** 2).sum(axis=2).T
        return Mixtures(weights, combined[0, :, :1] + loadings @ means.T, np.sqrt(variances))

    @cached_property
    def grid(self) -> tuple[Floats, Floats]:
        return self.density.unpacked(self.points)[1][None], self.weights[None]

    @cached_property
    def peaks(self) -> tuple[Ints, Floats]:
        mode = self.columns @ np.append(1.0, self.at_mode.fixed[0][0])
        return np.zeros(1, np.intp), self.blanked(mode[None])

    def sigma_quantile(self, level: float) -> Floats:
        return np.array([importance.weighted_quantile(self.grid[0][0], self.weights, level)])

    @cached_property
    def _within(self) -> Floats:
        _, weights, _, roots = self._nodes
        return (
            self.columns[:, 1:] @ np.tensordot(weights, roots @ roots.mT, 1) @ self.columns[:, 1:].T
        )

    def share(self) -> Floats:
        rows = self.beliefs.normal.rows
        return self.blanked(
            np.append((self._within[:-1, :-1] @ rows.T * rows.T).sum(axis=1), 0.0)[None]
        )

    def covariance(self) -> Floats:
        _, weights, means, _ = self._nodes
        gaps = self.columns[:, 1:] @ (means - weights @ means).T
        return self._within + gaps * weights @ gaps.T

    def sample(self, count: int, random: np.random.Generator) -> tuple[Floats, Floats]:
        return self.sample_all(count, random)[:2]

    def sample_all(self, count: int, random: np.random.Generator) -> tuple[Floats, Floats, Floats]:
        points, weights, means, roots = self._nodes
        at = random.choice(len(weights), count, p=weights / weights.sum())
        draws = random.standard_normal((count, means.shape[1]))
        for i in np.unique(at):
            draws[at == i] = means[i] + draws[at == i] @ roots[i].T
        return (
            self.columns[:, 0] + draws @ self.columns[:, 1:].T,
            self.grid[0][0, at],
            self.components(points[at]),
        )

    def log_evidence(self) -> float:
        raise EstimateError("There is no evidence for group effects. Compare fits by mle.aic.")


def components_of(system: System, roots: list[Floats], sigma: Floats) -> Floats:
    each = zip(system.factors, roots, strict=True)
    return np.hstack([factor.components(root * sigma[:, None, None]) for factor, root in each])
