"""A Gaussian process at given hyperparameters: one Cholesky factorisation, and all that follows."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from priorfit.errors import EstimateError
from priorfit.numerics import Floats, Ints
from priorfit.numerics.cholesky import qr_upper
from priorfit.numerics.parallel import serial_blas
from priorfit.numerics.search import Surface, differenced
from priorfit.solvers.covariance import Covariance
from priorfit.solvers.solver import Conditional, Maximum, RowLines, Solver, batches

MOST_JOINT_ROWS = 5_000
_CHEAP_ROWS = 500
# Rounding moves the likelihood of rows with next to no noise at random, unless the kernels'
# diagonals are raised by this share. It is part of each kernel, so the gradients allow for it.
_NUGGET = 1e-12
_RIVAL = 15.0  # in log likelihood
_VAGUEST = 4.0  # a log sd beyond which an interval would span seven orders of magnitude


@dataclass(frozen=True, eq=False)
class Observations:
    """y = H u + mix f(nodes) + noise, where u holds the kernel's lines and the mean's coefficients.

    An exact process has a node for each row and no `mix`. Otherwise these rows stand for
    `spare` more, which say nothing but how large sigma is.
    """

    nodes: Floats  # (m, inputs), less their middle
    mix: Floats | None  # (rows, m)
    H: Floats
    y: Floats
    noise: Floats  # the multiple of sigma^2 that is each row's variance
    spare: int = 0

    def take(self, at: Ints) -> "Observations":
        return replace(self, nodes=self.nodes[at], H=self.H[at], y=self.y[at], noise=self.noise[at])


class KernelColumns(NamedTuple):
    X: Floats  # the inputs, less their middle
    H: Floats


class Factorised(Conditional):
    """The process at `values` (K, hyperparameters).

    With `profiled`, the mean's coefficients are at their maximum, and otherwise integrated out.
    With `for_slopes`, the kernels' matrices are kept until `slopes` has used them.
    """

    def __init__(
        self,
        data: Observations,
        cov: Covariance,
        values: Floats,
        profiled: bool = False,
        for_slopes: bool = False,
    ) -> None:
        self.data, self.cov, self.values = data, cov, values[:1]
        each = cov.evaluated(data.nodes, data.nodes, values)
        for own in each.values():
            diagonals = np.einsum("...ii->...i", own)
            diagonals *= 1 + _NUGGET * (values[:, -1:] ** 2 * data.noise.min() < 1e-6 * diagonals)
        K = cov.total(each, (len(values), len(data.nodes), len(data.nodes)))
        K = K if data.mix is None else data.mix @ K @ data.mix.T
        self._each = {i: own[0] for i, own in each.items()} if for_slopes else {}
        p, lines, sigma = data.H.shape[1], values[:, cov.line_slots], values[:, -1]
        n, k = len(data.y), lines.shape[1]
        # The whitened rows, and below them those that state the lines' priors.
        stack, sizes = np.zeros((len(values), n + k + p + 1, p + 1)), np.empty((len(values), n))
        right = np.asfortranarray(np.column_stack([data.H, data.y]))
        for i in reversed(range(len(values))):
            self.lower, self.jitter = _cholesky(K[i], sigma[i] ** 2 * data.noise)
            stack[i, :n] = lapack.dtrtrs(self.lower, right, lower=True)[0]
            sizes[i] = self.lower.diagonal()
        nugget = _NUGGET * K[0].diagonal().max(initial=0.0)
        if nugget > 100 * sigma[0] ** 2 * data.noise.max():  # it has become the noise
            self.jitter += nugget
        stack[:, n + np.arange(k), np.arange(k)] = 1 / lines
        self.white, upper = stack[0, :n], qr_upper(stack)
        self.integrated = k if profiled else p
        pivots = np.abs(upper.diagonal(0, 1, 2))[:, : self.integrated]
        volume = np.log(np.hstack([sizes, pivots, lines])).sum(axis=1) + data.spare * np.log(sigma)
        constant = (n + data.spare + k - self.integrated) * np.log(2 * np.pi)
        value = (upper[:, p, p] ** 2 + constant - np.log(data.noise).sum()) / 2 + volume
        root = np.asarray(np.linalg.inv(upper[:, :p, :p]), float)
        super().__init__(value, (root @ upper[:, :p, p:])[..., 0], root, sigma)

    def _solved(self, right: Floats, transposed: bool = False) -> Floats:
        return solve_triangular(self.lower, right, int(transposed), lower=True, check_finite=False)

    def slopes(self) -> tuple[Floats, Floats]:
        """Return the gradient in the log values, and the average information.

        With P the precision of y, alpha = P y and D the derivative of the covariance, those are
        sum((P - alpha alpha') * D) / 2 and alpha' D P D alpha / 2. The second is the mean of the
        observed and the expected curvature.
        """
        data, cov, values, u, root = self.data, self.cov, self.values[0], self.mean[0], self.root[0]
        spent = self.white[:, :-1] @ root
        residual = self.white[:, -1] - self.white[:, :-1] @ u
        both = self._solved(np.column_stack([spent[:, : self.integrated], residual]), True)
        W, alpha = lapack.dpotri(self.lower, lower=True)[0], both[:, -1]
        W = blas.dsyrk(-1.0, both, 1.0, W, lower=True, overwrite_c=True).T
        noise = values[-1] ** 2 * data.noise
        of_sigma = np.diag(W) @ noise + data.spare
        W[np.diag_indices(len(W))] /= 2  # D is symmetric, so one triangle gives half the sum
        if data.mix is None:
            gradient, vectors = cov.slopes(data.nodes, self.values, self._each, W, alpha)
        else:
            W, pulled = data.mix.T @ W @ data.mix, alpha @ data.mix
            gradient, vectors = cov.slopes(data.nodes, self.values, self._each, W, pulled)
            vectors = data.mix @ vectors
        self._each = {}
        gradient[-1], vectors[:, -1] = of_sigma, 2 * noise * alpha
        at, k = cov.line_slots, len(cov.line_slots)
        variances = (root[:k, : self.integrated] ** 2).sum(axis=1)
        gradient[at] = 1 - (u[:k] ** 2 + variances) / values[at] ** 2
        vectors[:, at] = 2 * data.H[:, :k] * u[:k]
        white = self._solved(vectors)
        taken = spent.T @ white
        return gradient, (white.T @ white - taken.T @ taken) / 2

    def _seen(self, X: Floats) -> Floats:
        """Return (r, rows): the covariance of new values of the function with the whitened rows."""
        across = self.cov.matrix(X, self.data.nodes, self.values[0]).T
        return self._solved(across if self.data.mix is None else self.data.mix @ across).T

    def rows(self, columns: KernelColumns) -> RowLines:
        X, H = columns
        data = self.data
        if data.mix is None and np.array_equal(X, data.nodes) and np.array_equal(H, data.H):
            # At the fitted rows, these forms keep their digits however small the noise is.
            noise = self.sigma[0] ** 2 * data.noise + self.jitter
            left = noise[:, None] * self._solved(self.white, True)
            inverse = lapack.dtrtri(self.lower, lower=True)[0]
            variance = noise - noise**2 * np.einsum("ij,ij->j", inverse, inverse)
            return RowLines(data.y - left[:, -1], left[:, :-1], np.maximum(variance, 0.0))
        seen = self._seen(X)
        left = self.cov.diagonal(X, self.values[0]) - np.einsum("ij,ij->i", seen, seen)
        explained = seen @ self.white
        return RowLines(explained[:, -1], H - explained[:, :-1], np.maximum(left, 0.0))

    def sums(self, X: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Return what the rows explain of weights (r, n) @ f(X), and its covariance given u."""
        across = (weights @ self.cov.matrix(X, self.data.nodes, self.values[0])).T
        seen = self._solved(across if self.data.mix is None else self.data.mix @ across).T
        prior = weights @ self.cov.matrix(X, X, self.values[0]) @ weights.T
        return seen @ self.white, prior - seen @ seen.T

    def neighbours(self, columns: KernelColumns) -> Floats:
        X, seen = columns.X, self._seen(columns.X)
        runs = (X[start : start + 65] for start in range(0, len(X), 64))
        prior = [np.diag(self.cov.matrix(own, own, self.values[0]), 1) for own in runs]
        return np.concatenate(prior) - np.einsum("ij,ij->i", seen[:-1], seen[1:])

    def deviations(self, columns: KernelColumns, count: int, random: np.random.Generator) -> Floats:
        prior, seen = _joint_prior(self.cov, columns.X, self.values[0]), self._seen(columns.X)
        least = 1e-14 * len(self.white) ** 0.5 * np.diag(prior).max()
        return _normal_draws(prior - seen @ seen.T, least, count, random)


def _joint_prior(cov: Covariance, X: Floats, values: Floats) -> Floats:
    if len(X) > MOST_JOINT_ROWS:
        raise EstimateError(f"Joint draws take up to {MOST_JOINT_ROWS:,} rows. Pass fewer.")
    return cov.matrix(X, X, values)


def _normal_draws(cov: Floats, least: float, count: int, random: np.random.Generator) -> Floats:
    """Pivoting stops at the rank, which for a smooth function is far below the number of rows."""
    upper, order, rank, _ = lapack.dpstrf(cov, tol=least)
    rank = rank if np.diag(cov).max() > least else 0  # LAPACK never tests the first pivot
    draws = np.empty((count, len(cov)))
    draws[:, order - 1] = random.standard_normal((count, rank)) @ np.triu(upper[:rank])
    return draws


def _cholesky(K: Floats, noise: Floats) -> tuple[Floats, float]:
    """Return the lower factor of K + diag(noise), and any variance that had to be added."""
    jitter = 0.0
    while True:
        total = K.copy()
        total.reshape(-1)[:: len(K) + 1] += noise + jitter
        root, failed = lapack.dpotrf(total.T, lower=True, overwrite_a=True)
        if not failed:
            return root, jitter
        jitter = 10 * jitter or 1e-14 * np.diag(K).max()
        if not 0 < jitter < np.inf:
            raise EstimateError("The kernel's values overflow. Rescale the response or the inputs.")


class _Trial:
    def __init__(self, solver: "KernelSolver", x: Floats, profiled: bool) -> None:
        self.free = solver.cov.free
        values = solver.cov.values(x[None])
        self.state = Factorised(solver.data, solver.cov, values, profiled, for_slopes=True)
        self.value = float(self.state.value[0])

    def slopes(self) -> tuple[Floats, Floats]:
        gradient, curvature = self.state.slopes()
        return gradient[self.free], curvature[np.ix_(self.free, self.free)]


class KernelSolver(Solver):
    """x holds the logs of the hyperparameters that are not fixed."""

    memory = 2

    def __init__(
        self, data: Observations, cov: Covariance, basis: Floats, starts: Sequence[Floats] = ()
    ) -> None:
        self.data, self.cov, self.basis, self._starts = data, cov, basis, list(starts)
        self.parameters, self.names = list(cov.scales_of_x), cov.names[:-1]
        rows, nodes = len(data.y), len(data.nodes)
        self.work = 8_000 + 10 * nodes**2 * len(cov.parts) + rows**3 / 100
        if data.mix is not None:
            self.work += rows * nodes * (rows + nodes) / 20
        self.serial = rows <= _CHEAP_ROWS
        self.tolerance = 1e-7 if self.serial else 1e-3  # each further step costs rows**3

    def on(self, data: Observations) -> "KernelSolver":
        return KernelSolver(data, self.cov, self.basis, self._starts)

    @property
    def starts(self) -> list[Floats]:
        return self._starts

    def prior_effects(
        self, x: Floats, columns: KernelColumns, random: np.random.Generator
    ) -> Floats:
        cov, found = self.cov, []
        lines = (columns.X + cov.scales.middle)[:, cov.lines]
        for values in cov.values(x):
            prior = _joint_prior(cov, columns.X, values)
            slopes = values[cov.line_slots] * random.standard_normal(len(cov.lines))
            found.append(_normal_draws(prior, 1e-12 * prior.max(), 1, random)[0] + lines @ slopes)
        return np.array(found)

    def condition(self, x: Floats) -> Factorised:
        return Factorised(self.data, self.cov, self.cov.values(x))

    def point(self, x: Floats) -> _Trial:
        return _Trial(self, x, profiled=False)

    def components(self, x: Floats) -> Floats:
        return self.cov.values(x)


class KernelLikelihood(Surface):
    """The marginal likelihood, with the mean's coefficients at their maximum."""

    def __init__(self, solver: KernelSolver) -> None:
        self.solver = solver
        self.tolerance, self.memory, self.serial = solver.tolerance, solver.memory, solver.serial

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        cov = self.solver.cov
        low, high = np.log([cov.parameters[i].limits for i in cov.free]).reshape(-1, 2).T
        return low, high

    def point(self, x: Floats) -> _Trial:
        return _Trial(self.solver, x, profiled=True)

    def at(self, values: Floats) -> Factorised:
        return Factorised(self.solver.data, self.solver.cov, values, profiled=True)

    def values(self, points: Floats) -> Floats:
        runs = batches(self.solver.cov.values(points), self.solver.work)
        return np.concatenate([self.at(own).value for own in runs])


class KernelMaximum(Maximum):
    """It starts from the posterior's peaks. `constant` is what weights add to `loglik`."""

    def __init__(self, solver: KernelSolver, constant: float) -> None:
        self.likelihood, self.cov, self.constant = KernelLikelihood(solver), solver.cov, constant
        first, *others = (np.clip(x, *self.likelihood.bounds) for x in solver.starts)
        best = self.likelihood.minimum(first)
        for start in others:
            if self.likelihood.values(start[None])[0] < best.value + _RIVAL:
                best = min(best, self.likelihood.minimum(start), key=lambda each: each.value)
        self.x, self.converged, self._best = best.x, best.converged, best

    @property
    def state(self) -> Factorised:
        return self._best.point.state

    @property
    def loglik(self) -> float:
        return self.constant - self._best.value

    def loglik_at(self, values: Floats) -> float:
        return self.constant - float(self.likelihood.at(values[None]).value[0])

    @property
    def components(self) -> Floats:
        return self.state.values[0, :-1]

    @property
    def size(self) -> int:
        return len(self.x) + self.state.mean.shape[1] - len(self.cov.lines)

    @cached_property
    def log_sds(self) -> Floats:
        """NaN for one that is fixed, at a limit, or all but undetermined."""
        (low, high), x, curvature = self.likelihood.bounds, self.x, self._best.curvature
        if len(x):  # the search's own curvature is only a guide, and can be off by half
            steps = 0.01 / np.sqrt(np.abs(np.diag(curvature)) + 1)
            with serial_blas if self.likelihood.serial else nullcontext():
                curvature = differenced(self._gradients, x, steps)
        own = np.flatnonzero((low < x) & (x < high) & (np.diag(curvature) > _VAGUEST**-2))
        values, vectors = np.linalg.eigh(curvature[np.ix_(own, own)])
        sds = np.full(len(self.cov.names), np.nan)
        sds[self.cov.free[own]] = np.sqrt(vectors**2 @ (1 / np.maximum(values, 1e-6)))
        return np.where(sds < _VAGUEST, sds, np.nan)

    def _gradients(self, points: Floats) -> Floats:
        return np.array([self.likelihood.point(x).slopes()[0] for x in points])
