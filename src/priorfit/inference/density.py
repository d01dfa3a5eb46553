"""The posterior density of the few parameters, with all the effects integrated out.

A solver gives the coefficients as a normal under flat priors. Their own priors join it here, so
they work alike with every solver.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from priorfit.numerics import Flags, Floats, Ints
from priorfit.numerics.cholesky import qr_upper
from priorfit.numerics.cloud import Peak, student_points
from priorfit.numerics.search import Minimum, Surface, distinct
from priorfit.priors.beliefs import TAU_PRIOR, Beliefs, Gaussian
from priorfit.solvers.diagonal import NoiseSolver, diagonalise, rescued
from priorfit.solvers.least_squares import LeastSquares
from priorfit.solvers.solver import Conditional, Parameter, Scale, Solver, batches

_LOG_2PI = np.log(2 * np.pi)
_STEP = 1e-4
_SCAN = np.arange(-8, 14, 0.5)  # in the log of a scale, from the best peak so far
_SCAN_WORK = 3e8  # nanoseconds
_MOST_DIPS = 4
_SCOUTS = 100  # points for each parameter


class Nodes(NamedTuple):
    x: Floats  # (K, d)
    heights: Floats  # (K,) the log density of x
    means: Floats  # (K, M) of the coefficients, in the columns of the basis
    roots: Floats  # (K, M, M) of their covariance, or (K, M) if that is diagonal
    sigma: Floats
    tau: Floats

    def take(self, at: Ints | Flags | list[int]) -> "Nodes":
        return Nodes(*(values[at] for values in self))

    @classmethod
    def joined(cls, parts: list["Nodes"]) -> "Nodes":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


_Joined = tuple[Floats, Floats, Floats]  # the log of the priors' mean density, means and roots


class _DensePriors:
    """Any normal priors, by one QR factorisation a node."""

    def __init__(self, solver: Solver, unseen: Floats, priors: list[Gaussian]) -> None:
        self.basis, self.m = np.hstack([solver.basis, unseen]), solver.basis.shape[1] - 1
        rows = np.vstack([each.rows for each in priors]) @ self.basis[:-1]
        targets = np.concatenate([each.targets for each in priors])
        self.rows, self.gaps = rows[:, 1:], targets - rows[:, 0]
        self.counts = [len(each) for each in priors]
        self.constant = sum(each.log_det for each in priors)
        self.constant += (unseen.shape[1] - len(rows)) * _LOG_2PI / 2
        self.work = 2_000 + self.rows.shape[1] ** 2 * (len(rows) + self.m) / 4 if len(rows) else 0

    def join(self, given: Conditional, tau: Floats) -> _Joined:
        (k, size), m, count = self.rows.shape, self.m, len(tau)
        root = given.root if given.root.ndim == 3 else given.root[:, :, None] * np.eye(m)
        if not k:
            return np.zeros(count), given.mean, root
        # With u = mean + root z, the rows say z ~ N(0, I). The other columns have only priors.
        units = np.repeat(np.column_stack([np.ones(count), given.sigma, tau]), self.counts, axis=1)
        stack = np.zeros((count, k + m + 1, size + 1))
        stack[:, :k, :m] = self.rows[:, :m] @ root
        stack[:, :k, m:-1] = self.rows[:, m:]
        stack[:, :k, -1] = self.gaps - given.mean @ self.rows[:, :m].T
        stack[:, :k] /= units[:, :, None]
        stack[:, k : k + m, :m] = np.eye(m)
        failed = ~np.isfinite(stack).all(axis=(1, 2))
        stack[failed] = np.eye(*stack.shape[1:])
        order = np.argsort(-np.abs(stack[0, :, :-1]).max(axis=1), kind="stable")
        upper = qr_upper(stack[:, order])  # it is accurate with large rows first
        roots = np.asarray(np.linalg.inv(upper[:, :-1, :-1]), float)
        roots[:, :m] = root @ roots[:, :m]
        means = (roots @ upper[:, :-1, -1:])[..., 0]
        means[:, :m] += given.mean
        sizes = np.hstack([np.abs(upper.diagonal(0, 1, 2))[:, :-1], units])
        heights = self.constant - np.log(sizes).sum(axis=1) - upper[:, -1, -1] ** 2 / 2
        return np.where(failed, -np.inf, heights), means, roots


class _DiagonalPriors:
    """Least squares under priors that all scale with tau. One SVD serves every node."""

    def __init__(self, fit: LeastSquares, kept: Flags, prior: Gaussian) -> None:
        self.parts = parts = diagonalise(fit, kept, prior)
        self.basis = np.column_stack([parts.centre[0], parts.loadings[0]])
        self.constant = prior.log_det + parts.log_volume[0] - fit.log_volume()[0]
        self.constant -= parts.informed * _LOG_2PI / 2
        self.work = 30.0 * self.basis.shape[1]

    def join(self, given: Conditional, tau: Floats) -> _Joined:
        parts, k = self.parts, self.parts.informed
        sigma, tau = given.sigma[:, None], tau[:, None]
        spread = tau**2 + (sigma * parts.strength) ** 2
        heights = self.constant - (np.log(spread) + parts.gap**2 / spread).sum(axis=1) / 2
        means, sds = np.zeros((2, len(tau), self.basis.shape[1] - 1))
        means[:, :k] = sigma**2 * parts.strength * parts.gap / spread
        sds[:, :k] = sigma * tau / np.sqrt(spread)
        sds[:, k : k + parts.flat] = sigma
        sds[:, k + parts.flat :] = tau
        return heights, means, sds


@dataclass(frozen=True, eq=False)
class Density(Surface):
    """x holds the solver's parameters, and then log(tau) if some priors are learnt.

    `stand_in` replaces the bounded and non-normal priors, and `corrected` then gives the heights
    that the true ones would. With `flat`, x itself has no prior.
    """

    solver: Solver
    fit: LeastSquares
    beliefs: Beliefs
    stand_in: Gaussian | None = None
    corrected: Callable[[Nodes], Floats] | None = None
    more_starts: tuple[Floats, ...] = ()
    flat: bool = False

    def __post_init__(self) -> None:
        solver = self.solver
        settings = {"tolerance": solver.tolerance, "serial": solver.serial, "memory": solver.memory}
        if self.beliefs.on_coefficients:  # their curvature across the axes is left to be learnt
            settings["memory"] = max(solver.memory, 4)
        vars(self).update(settings)

    @property
    def pinned(self) -> Flags:
        return self.beliefs.pinned | np.isfinite(self.beliefs.conjugate.sd)

    @cached_property
    def priors(self) -> _DensePriors | _DiagonalPriors:
        beliefs, kept = self.beliefs, rescued(self.fit, self.pinned)[0]
        normal = beliefs.normal.joined(self.stand_in) if self.stand_in else beliefs.normal
        only_learnt = not (len(normal) or len(beliefs.conjugate) or beliefs.sampled)
        if only_learnt and isinstance(self.solver, NoiseSolver):
            return _DiagonalPriors(self.fit, kept, beliefs.learnt)
        unseen = self.fit.directions[0][:, kept]
        return _DensePriors(self.solver, unseen, [normal, beliefs.conjugate, beliefs.learnt])

    @cached_property
    def parameters(self) -> list[Parameter]:
        tau = [Scale("tau", -25.0, 12.0, TAU_PRIOR)] if len(self.beliefs.learnt) else []
        return [*self.solver.parameters, *tau]

    @property
    def names(self) -> list[str]:
        return [*self.solver.names, "tau"] if len(self.beliefs.learnt) else self.solver.names

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        low, high = np.reshape([(each.low, each.high) for each in self.parameters], (-1, 2)).T
        return low, high

    @property
    def work(self) -> float:
        return self.solver.work + self.priors.work + (10_000 if self.corrected else 0)

    def own(self, x: Floats) -> Floats:
        """Return the solver's part of x."""
        return x[..., : len(self.solver.parameters)]

    def components(self, x: Floats) -> Floats:
        """Return (K, names + 1): the components, and then sigma."""
        found = self.solver.components(self.own(x))
        return np.insert(found, -1, np.exp(x[:, -1]), axis=1) if len(self.beliefs.learnt) else found

    def _log_prior(self, x: Floats) -> Floats:
        pairs = () if self.flat else zip(self.parameters, x.T, strict=True)
        return sum((each.log_prior(values) for each, values in pairs), np.zeros(len(x)))

    def joined(self, x: Floats, given: Conditional) -> Nodes:
        """Return the nodes at points (K, d), where the solver is `given`."""
        tau = np.exp(x[:, -1]) if len(self.beliefs.learnt) else np.ones(len(x))
        with np.errstate(all="ignore"):  # what cannot be computed gets no weight
            heights, means, roots = self.priors.join(given, tau)
            heights = heights + self._log_prior(x) - given.value
        heights[np.isnan(heights)] = -np.inf
        return Nodes(x, heights, means, roots, given.sigma, tau)

    def nodes(self, x: Floats) -> Nodes:
        runs = batches(x, self.work)
        return Nodes.joined(
            [self.joined(own, self.solver.condition(self.own(own))) for own in runs]
        )

    def heights(self, nodes: Nodes) -> Floats:
        heights, found = nodes.heights.copy(), np.isfinite(nodes.heights)
        if self.corrected and found.any():
            heights[found] = self.corrected(nodes.take(found))
        return heights

    def values(self, points: Floats) -> Floats:
        return -np.concatenate([self.heights(self.nodes(x)) for x in batches(points, self.work)])

    def beyond_solver(self, x: Floats) -> Floats:
        """Return what the priors add to the solver's value."""
        if not self.beliefs.on_coefficients:
            return -self._log_prior(x)
        found = []
        for own in batches(x, self.work):
            given = self.solver.condition(self.own(own))
            with np.errstate(invalid="ignore"):
                found.append(-self.heights(self.joined(own, given)) - given.value)
        return np.nan_to_num(np.concatenate(found), nan=np.inf, posinf=np.inf)

    def point(self, x: Floats) -> "_DensityPoint":
        return _DensityPoint(self, x)

    @cached_property
    def peaks(self) -> list[Minimum]:
        """The peaks that were found, highest first."""
        tau = [-1.0] if len(self.beliefs.learnt) else []
        found = self.minima(self.more_starts or [np.append(x, tau) for x in self.solver.starts])
        axes = [i for i, each in enumerate(self.parameters) if isinstance(each, Scale)]
        if len(axes) * len(_SCAN) * self.work > _SCAN_WORK:
            axes = axes[-1:] if tau else []
        while axes:
            best = found[0]
            dips = self.other_dips(best, {i: best.x[i] + _SCAN for i in axes})
            if len(dips) > _MOST_DIPS:
                dips = [dips[i] for i in np.argsort(self.values(np.array(dips)))[:_MOST_DIPS]]
            found = distinct(found + self.minima(dips))
            if not found[0].value < best.value - 1e-3:
                break
        count = _SCOUTS * len(self.parameters)
        if count > _SCOUTS and count * self.work < _SCAN_WORK and np.isfinite(found[0].value):
            found = distinct(found + self.minima(self._hilltops(found, count)))
        return found

    def bell(self, peak: Minimum) -> Peak:
        """Return the normal that a peak's curvature suggests, no wider than the limits."""
        low, high = self.bounds
        values, vectors = np.linalg.eigh(peak.curvature)
        precision = vectors * np.maximum(np.abs(values), 0.25) @ vectors.T
        # At a limit the density falls away exponentially, with the mean and the sd 1 / rate.
        inward, rates = (peak.x <= low) * 1.0 - (peak.x >= high), np.zeros(len(peak.x))
        if len(at := np.flatnonzero(inward)):
            falls = self.values(peak.x + 0.1 * np.diag(inward)[at]) - peak.value
            rates[at] = np.clip(falls / 0.1, 0, 1e6)
        cov = np.linalg.inv(precision + np.diag(12 / (high - low) ** 2 + rates**2))
        centre = peak.x + cov @ (inward * rates)
        return Peak(np.linalg.slogdet(cov)[1] / 2 - peak.value, centre, cov)

    def _hilltops(self, known: list[Minimum], count: int) -> list[Floats]:
        """Scout around the known peaks, for those that lie along a ridge and on no axis."""
        bell = self.bell(known[0])
        wide = bell._replace(cov=3 * bell.cov)
        points = np.clip(student_points(wide, count, 0), *self.bounds)
        points = np.vstack([[each.x for each in known], points])
        values = self.values(points)
        high = np.argsort(values, kind="stable")[: count // 4]
        high = high[values[high] < known[0].value + 3]
        white = points[high] @ np.linalg.cholesky(np.linalg.inv(bell.cov))
        # A hilltop is far from every point that is higher.
        squares = ((white[:, None] - white) ** 2).sum(axis=2)
        nearest = np.where(np.tri(len(high), k=-1), squares, np.inf).min(axis=1, initial=np.inf)
        tops = [i for i in np.argsort(-nearest) if nearest[i] > 1.5 and high[i] >= len(known)]
        return list(points[high[tops[:2]]])

    def under(self, corrected: Callable[[Nodes], Floats]) -> "Density":
        """Return the density with corrected heights, to be searched from this one's peaks."""
        return replace(self, corrected=corrected, more_starts=tuple(p.x for p in self.peaks[:3]))


class _DensityPoint:
    """The solver's derivatives are exact, and those of the priors come from differences."""

    def __init__(self, density: Density, x: Floats) -> None:
        self.density, self.x = density, x
        self.own = density.solver.point(density.own(x))
        self.rest = float(density.beyond_solver(x[None])[0])
        self.value = self.own.value + self.rest

    def slopes(self) -> tuple[Floats, Floats]:
        steps, k = _STEP * np.eye(len(self.x)), len(self.density.solver.parameters)
        both = self.density.beyond_solver(np.vstack([self.x + steps, self.x - steps]))
        ahead, behind = np.split(both, 2)
        with np.errstate(invalid="ignore"):
            gradient = (ahead - behind) / (2 * _STEP)
            curvature = np.diag((ahead + behind - 2 * self.rest) / _STEP**2)
        if k:
            own = self.own.slopes()
            gradient[:k] += own[0]
            curvature[:k, :k] += own[1]
        return gradient, curvature
