"""The posterior under flat and normal priors, with several parameters integrated out."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

import numpy as np

from priorfit.errors import EstimateError
from priorfit.inference.density import Density, Nodes
from priorfit.inference.posterior import Draws, Given, Posterior, State
from priorfit.numerics import Floats, Ints
from priorfit.numerics.cloud import Cloud
from priorfit.numerics.cubature import Integral, integrate
from priorfit.numerics.mixture import Marginals
from priorfit.numerics.parallel import serial_blas
from priorfit.numerics.search import Minimum
from priorfit.priors.prior import Unit
from priorfit.solvers.link import LinkSolver

_LOST = (
    "The posterior cannot be computed, because the priors and the rows are on very different "
    "scales. Check the units of the priors, and of sigma if it is given. mle does not need it."
)
_SLIGHT = 12.0  # a peak with a mass this far below the largest, in logs, is left out
_COSTLY = 1e6  # nanoseconds; such nodes are kept from the integration
_NODE_WORK, _STATE_WORK = 5e8, 3e8
_MOST_NODES, _MOST_STATES = 512, 256


class Integrated(Posterior):
    """Many points describe the parameters, fewer nodes the coefficients, and fewest the rows."""

    method = "importance sampling"

    def __init__(self, density: Density, tail: float = np.inf) -> None:
        super().__init__(density.fit, density.beliefs, density.pinned, np.array([tail]))
        self.density, self.names = density, density.names
        self._kept: dict[bytes, Nodes] = {}
        if not density.parameters:
            self.method = "exact"

    @property
    def best(self) -> Minimum:
        if not np.isfinite((best := self.density.peaks[0]).value):
            raise EstimateError(_LOST)
        return best

    def _nodes_at(self, points: Floats) -> Nodes:
        if self.density.work < _COSTLY:
            return self.density.nodes(points)
        for x in points:
            if x.tobytes() not in self._kept:
                self._kept[x.tobytes()] = self.density.nodes(x[None])
        return Nodes.joined([self._kept[x.tobytes()] for x in points])

    def _log_density(self, points: Floats) -> Floats:
        if self.density.work < _COSTLY:
            return -self.density.values(points)
        return self.density.heights(self._nodes_at(points))

    @cached_property
    def integral(self) -> Integral:
        density, best = self.density, self.best
        if not len(best.x):
            return Integral(Cloud(np.empty((1, 0)), np.ones(1), -best.value), True, 1)
        bells = list(map(density.bell, density.peaks))
        largest = max(bell.log_mass for bell in bells)
        bells = [bell for bell in bells if bell.log_mass >= largest - _SLIGHT]
        with serial_blas if density.serial or density.work < _COSTLY else nullcontext():
            found = integrate(self._log_density, bells, density.bounds, density.work)
        if found is None or (found.cloud.effective < 10 and not found.converged):
            raise EstimateError(_LOST)
        return found

    def _weighted(self, points: Floats) -> tuple[Nodes, Floats]:
        nodes = self._nodes_at(points)
        nodes = nodes.take(np.isfinite(nodes.heights))
        if not len(nodes.x):
            raise EstimateError(_LOST)
        return nodes, self._weights(nodes.x)

    def _weights(self, points: Floats) -> Floats:
        with serial_blas:
            return self.integral.cloud.weights_for(points) if points.size else np.ones(1)

    def _spread(self, count: float) -> Floats:
        cloud = self.integral.cloud
        return cloud.spread(int(count)) if cloud.points.size else cloud.points

    @cached_property
    def nodes(self) -> tuple[Nodes, Floats]:
        """The nodes of the coefficients, and their weights."""
        count, evaluated = min(_NODE_WORK / self.density.work, _MOST_NODES), self.integral.evaluated
        if evaluated is not None and len(evaluated) >= count:
            found = self._weighted(evaluated)
        else:
            found = self._weighted(self._spread(max(count, 8 * len(self.best.x))))
        self._kept.clear()
        return found

    @cached_property
    def few(self) -> tuple[Floats, Floats]:
        """The points at which rows are solved, and their weights. Tight posteriors need few."""
        widest = np.sqrt(np.diag(self.integral.cloud.peak.cov).max(initial=0.0))
        count = min(_STATE_WORK / self.density.work, 600 * widest**1.5, _MOST_STATES)
        points = self._spread(max(count, 4 * len(self.best.x) + 4))
        return points, self._weights(points)

    def state_at(self, x: Floats, weight: float = 1.0) -> tuple[State, Nodes]:
        given = self.density.solver.condition(self.density.own(x[None]))
        node = self.density.joined(x[None], given)
        return State(given, np.array([weight]), node.means, node.roots[0]), node

    @cached_property
    def state_at_mode(self) -> State:
        return self.state_at(self.best.x)[0]

    @property
    def nodes_per_row(self) -> int:
        return len(self.few[0])

    def few_states(self) -> Iterator[tuple[State, Nodes]]:
        found = (self.state_at(x, weight) for x, weight in zip(*self.few, strict=True))
        return (each for each in found if np.isfinite(each[1].heights[0]))

    @property
    def states_fit_in_memory(self) -> bool:
        """A solver holds less than a byte for each nanosecond that it takes."""
        return len(self.few[0]) * self.density.work < 1.5 * _STATE_WORK

    @cached_property
    def _states(self) -> list[State]:
        return [state for state, _ in self.few_states()]

    def states(self) -> Iterable[State]:
        return self._states if self.states_fit_in_memory else (s for s, _ in self.few_states())

    @property
    def converged(self) -> bool:
        return self.best.converged and self.integral.converged

    @property
    def mode_converged(self) -> bool:
        return self.best.converged

    @property
    def accuracy(self) -> str | None:
        found = self.integral
        if not found.cloud.points.size:
            return None
        if found.error is None:
            return f"{found.cloud.effective:,.0f} effective points"
        return f"a surrogate from {found.evaluations:,} points, off by {found.error:.2f} in the log"

    @property
    def basis(self) -> Floats:
        return self.density.priors.basis[None]

    @cached_property
    def _few_nodes(self) -> tuple[Nodes, Floats]:
        return self._weighted(self.few[0])

    def marginals(self, combined: Floats, noise: Floats | None = None) -> Marginals:
        nodes, weights = self.nodes if noise is None else self._few_nodes
        loadings = combined[0, :, 1:]
        variances = _variances(loadings, nodes.roots)
        if noise is not None:
            variances += noise.T * nodes.sigma**2
        shifts, sds = loadings @ nodes.means.T, np.sqrt(variances)
        tail: Floats | float = np.inf
        if self.tail[0] <= 2:  # what depends on a flat prior, or has noise, shares sigma's tail
            flat = self.basis[0, :-1][self.beliefs.improper, 1:]
            tail = np.where(
                (loadings @ flat.T).any(axis=1) | (noise is not None), self.tail, np.inf
            )
        return Marginals(combined[..., 0], weights[None], shifts[None], sds[None], 1.0, tail)

    def given_nodes(self, combined: Floats) -> Given:
        nodes, weights = self.nodes
        return Given(weights, *self.marginals(combined[None]).by_node(), nodes.sigma)

    @cached_property
    def parameters(self) -> tuple[Floats, Floats]:
        cloud = self.integral.cloud
        return self.density.components(cloud.points), cloud.weights

    @property
    def grid(self) -> tuple[Floats, Floats]:
        values, weights = self.parameters
        return values[None, :, -1], weights[None]

    @property
    def mode(self) -> Floats:
        return self.density.components(self.best.x[None])[0]

    @property
    def _rivals(self) -> Floats:
        """x at the peaks that are high enough to matter."""
        return np.array(
            [each.x for each in self.density.peaks if each.value <= self.best.value + 4]
        )

    @property
    def parameters_at_peaks(self) -> Floats:
        return self.density.components(self._rivals)

    @cached_property
    def modes(self) -> tuple[Ints, Floats]:
        means, basis = self.density.nodes(self._rivals).means, self.basis[0]
        return np.zeros(len(means), np.intp), basis[:, 0] + means @ basis[:, 1:].T

    def mean_variances(self, rows: Floats | None, unit: Unit) -> Floats:
        (nodes, weights), loadings = self.nodes, self.basis[0, :-1, 1:]
        size = {"data": np.ones(1), "sigma": nodes.sigma, "tau": nodes.tau}[unit]
        variances = _variances(loadings if rows is None else rows @ loadings, nodes.roots)
        return (variances @ (weights / size**2))[None]

    def covariance(self) -> Floats:
        (nodes, weights), loadings = self.nodes, self.basis[0, :, 1:]
        gaps, roots = nodes.means - weights @ nodes.means, nodes.roots
        if roots.ndim == 2:
            within = np.diag(weights @ roots**2)
        else:
            within = np.tensordot(weights, roots @ roots.mT, 1)
        return loadings @ (within + gaps.T * weights @ gaps) @ loadings.T

    def sample(self, count: int, random: np.random.Generator) -> Draws:
        (nodes, weights), basis = self.nodes, self.basis[0]
        at = random.choice(len(weights), count, p=weights)
        draws = random.standard_normal((count, nodes.means.shape[1]))
        for i in np.unique(at):
            own, root = draws[at == i], nodes.roots[i]
            draws[at == i] = nodes.means[i] + (own * root if root.ndim == 1 else own @ root.T)
        return Draws(basis[:, 0] + draws @ basis[:, 1:].T, self.paired(nodes.x, at, random))

    def paired(self, nodes: Floats, at: Ints, random: np.random.Generator) -> Floats:
        """Draw the parameters from all the points, each near the node that is `at` its place."""
        cloud, (values, weights) = self.integral.cloud, self.parameters
        chosen = random.choice(len(weights), len(at), p=weights)
        if not nodes.size:
            return values[chosen]
        rank = np.argsort(cloud.order(nodes))
        found = np.empty(len(at), np.intp)
        nearest = rank[cloud.nearest(nodes)[chosen]]
        found[np.argsort(rank[at], kind="stable")] = chosen[np.argsort(nearest, kind="stable")]
        return values[found]

    @cached_property
    def evidence(self) -> float:
        return self.integral.cloud.log_mass + float(self.fit.log_volume()[0])


def _variances(loadings: Floats, roots: Floats) -> Floats:
    """Return (r, K) for combinations (r, M) of each node's normal."""
    if roots.ndim == 2:
        return loadings**2 @ (roots**2).T
    step = max(4_000_000 // max(loadings.size, 1), 1)
    runs = (loadings @ roots[start : start + step] for start in range(0, len(roots), step))
    return np.concatenate([np.einsum("krm,krm->kr", run, run) for run in runs]).T


class Points(Integrated):
    """Nodes without variance smooth nothing, so a few cannot stand for all: each point is one."""

    def __init__(self, density: Density) -> None:
        assert isinstance(density.solver, LinkSolver)
        self.solver = density.solver.aligned(density.beliefs.normal)
        super().__init__(replace(density, solver=self.solver))

    @cached_property
    def nodes(self) -> tuple[Nodes, Floats]:
        cloud = self.integral.cloud
        u, ones = self.solver.whitened(cloud.points), np.ones(len(cloud.points))
        return Nodes(cloud.points, np.log(ones), u, np.zeros(u.shape), ones, ones), cloud.weights

    @property
    def nodes_per_row(self) -> int:
        return len(self.nodes[1])

    def states(self) -> Iterable[State]:
        nodes, weights = self.nodes
        return [State(self.state_at_mode.solver, weights, nodes.means, None)]

    def marginals(self, combined: Floats, noise: Floats | None = None) -> Marginals:
        return replace(super().marginals(combined), sds=None)

    def mean_variances(self, rows: Floats | None, unit: Unit) -> Floats:
        """No parameter is held, so this is all of the variance."""
        cov = self.covariance()[:-1, :-1]
        return np.diag(cov if rows is None else rows @ cov @ rows.T)[None]

    def paired(self, nodes: Floats, at: Ints, random: np.random.Generator) -> Floats:
        return self.solver.components(nodes[at])
