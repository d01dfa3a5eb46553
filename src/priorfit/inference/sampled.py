"""The posterior under bounded or non-normal priors on coefficients."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import logsumexp, softmax

from priorfit.errors import EstimateError
from priorfit.inference.density import Density, Nodes
from priorfit.inference.gibbs import SEED, ChainDraws, run_chains
from priorfit.inference.integrated import Integrated
from priorfit.inference.noise import has_mode
from priorfit.inference.posterior import Draws, Given, Posterior, State
from priorfit.inference.regimes import noise_tail
from priorfit.inference.target import Target, find_peaks, solved
from priorfit.inference.targets import NodeTarget, SigmaTarget
from priorfit.numerics import Floats, Ints
from priorfit.numerics.bounds import variance_left
from priorfit.numerics.mixture import Marginals
from priorfit.priors.beliefs import Beliefs
from priorfit.priors.prior import Unit
from priorfit.solvers.least_squares import LeastSquares

_FOR_PREDICTION = 2_000  # draws; new rows add noise, so fewer suffice
_MOST_ROUNDS = 8
_OVERLAP = 0.6  # the share of the nodes that must stay effective under the true priors


class Sampled(Posterior):
    method = "sampled"

    @property
    @abstractmethod
    def target(self) -> Target: ...

    @property
    @abstractmethod
    def run(self) -> ChainDraws: ...

    @property
    @abstractmethod
    def peak_target(self) -> Target:
        """The target whose peaks are the MAP."""

    @cached_property
    def draws(self) -> Draws:
        run = self.run
        return Draws(self.target.coefficients(run.theta), self._parameters_of_draws())

    def _parameters_of_draws(self) -> Floats:
        return self.run.states[:, None]

    @property
    def converged(self) -> bool:
        return self.run.converged

    @property
    def accuracy(self) -> str:
        run = self.run
        if np.isnan(run.r_hat).all():
            return "every draw lies on a bound"
        worst, fewest = np.nanmax(run.r_hat), np.nanmin(run.effective)
        return f"worst R-hat {worst:.3f}, fewest effective draws {fewest:,.0f}"

    @cached_property
    def basis(self) -> Floats:
        """The mean, a column that is not 0 for what has sigma's tail, and then the draws."""
        flat, mean = self.beliefs.improper, self.target.coefficients(self.run.mean)
        # No combination cancels these numbers by chance.
        loose = np.append(flat, flat[0]) * np.random.default_rng(SEED).uniform(1, 2, len(flat) + 1)
        return np.column_stack([mean, loose, self.draws.coefficients.T])[None]

    def marginals(self, combined: Floats, noise: Floats | None = None) -> Marginals:
        mean, values = combined[..., 0], combined[..., 2:]
        unbounded, sds = combined[..., 1] != 0, None
        if noise is not None and noise.any():
            some = slice(None, None, values.shape[2] // _FOR_PREDICTION | 1)
            sigma = self.target.unit(self.run.states[some], "sigma")
            values, sds = values[..., some], np.sqrt(noise)[..., None] * sigma
            unbounded = unbounded | (noise != 0)
        weights = np.full((1, values.shape[2]), 1 / values.shape[2])
        tail = np.where(unbounded, self.tail[0], np.inf)
        return Marginals(np.zeros(mean.shape), weights, values, sds, 1.0, tail, mean)

    def given_nodes(self, combined: Floats) -> Given:
        sigma = self.target.unit(self.run.states, "sigma")
        return Given(np.full(len(sigma), 1 / len(sigma)), combined[:, 2:], np.zeros((1, 1)), sigma)

    @cached_property
    def _peaks(self) -> Floats:
        if self.beliefs.has_pole:
            return np.full((1, len(self.target.start)), np.nan)
        return find_peaks(self.peak_target)

    @cached_property
    def modes(self) -> tuple[Ints, Floats]:
        return np.zeros(len(self._peaks), np.intp), self.target.coefficients(self._peaks)

    @cached_property
    def _given_precisions(self) -> tuple[Ints, Floats]:
        """Some of the draws, and the covariance of theta given all else in each."""
        run, size = self.run, len(self.target.start)
        count = max(min(2_000, 4_000_000 // size**2), 8)
        chosen = np.linspace(0, len(run.theta) - 1, count).astype(int)
        matrix = self.target.system(run.states[chosen], run.precisions[chosen])[0]
        return chosen, solved(matrix, np.eye(size)[None])

    def mean_variances(self, rows: Floats | None, unit: Unit) -> Floats:
        (chosen, covs), loadings = self._given_precisions, self.target.basis[:-1]
        loadings = loadings if rows is None else rows @ loadings
        weights = self.target.unit(self.run.states[chosen], unit) ** -2.0 / len(chosen)
        return (loadings @ np.tensordot(weights, covs, 1) * loadings).sum(axis=1)[None]

    def share(self) -> Floats:
        (chosen, covs), target, found = self._given_precisions, self.target, super().share()
        variances, precisions = covs.diagonal(0, 1, 2)[:, : target.h], self.run.precisions[chosen]
        shares = variances * precisions
        if len(at := np.flatnonzero(np.isfinite(target.bounds).any(axis=0))):
            # The precision that a bound adds is the prior's too.
            pull = target.system(self.run.states[chosen], precisions)[1]
            means = target.start[at] + (covs[:, at] @ pull[..., None])[..., 0]
            low, high = target.bounds
            left = variance_left(means, variances[:, at], low[at], high[at])
            shares[:, at] += (1 - shares[:, at]) * (1 - left)
        found[0, target.special] = shares.mean(axis=0)
        return found

    def covariance(self) -> Floats:
        return np.cov(self.draws.coefficients.T)

    def sample(self, count: int, random: np.random.Generator) -> Draws:
        size = len(self.run.theta)
        chosen = random.choice(size, count, replace=count > size)
        return Draws(self.draws.coefficients[chosen], self.draws.parameters[chosen])

    @cached_property
    def evidence(self) -> float:
        """Bridge sampling (Meng and Wong, 1996). Half the chains shape a normal proposal."""
        target, run = self.target, self.run
        points = target.points(run.theta, run.states)
        first = np.arange(len(points)) % run.chains < run.chains // 2
        centre, meeting = points[first].mean(axis=0), points[~first]
        root = np.linalg.cholesky(np.atleast_2d(np.cov(points[first].T)))
        constant = len(centre) * np.log(2 * np.pi) / 2 + np.log(np.diag(root)).sum()

        def log_ratio(values: Floats) -> Floats:
            proposal = -(np.linalg.solve(root, (values - centre).T) ** 2).sum(axis=0) / 2 - constant
            joint = target.log_joint(values) + _log_priors(target, values)
            return np.where(target.inside(values), joint - proposal, -np.inf)

        draws = np.random.default_rng(SEED).standard_normal(meeting.shape)
        posterior, proposed = log_ratio(meeting), log_ratio(centre + draws @ root.T)
        estimate = np.median(posterior)
        for _ in range(100):
            above = logsumexp(proposed - np.logaddexp(proposed, estimate))
            estimate = above - logsumexp(-np.logaddexp(posterior, estimate))
        if not above > np.log(100):  # the number of proposals that the posterior could have drawn
            raise EstimateError(
                "The posterior is too far from normal for its evidence to be estimated within 0.1. "
                "Compare fits by loo."
            )
        return float(estimate)


def _log_priors(target: Target, theta: Floats) -> Floats:
    total = np.zeros(len(theta))
    for prior, at, units in target.spans:
        own = theta[:, at]
        total += prior.log_joint(own / units) - np.sum(np.log(units) + np.zeros(own.shape[1]))
    return total


class SigmaSampled(Sampled):
    """Of a linear model. `fit` includes any conjugate prior, as rows."""

    def __init__(self, fit: LeastSquares, beliefs: Beliefs) -> None:
        super().__init__(fit, beliefs, beliefs.pinned, noise_tail(fit, beliefs))

    @cached_property
    def target(self) -> SigmaTarget:
        return SigmaTarget(self.fit, self.beliefs, self.kept)

    @cached_property
    def run(self) -> ChainDraws:
        return run_chains(self.target)

    @property
    def peak_target(self) -> Target:
        if self.beliefs.sigma or has_mode(self.fit, self.target.prior):
            return self.target
        held = copy(self.target)
        held.known = self.sigma_quantile(0.5)[0]
        return held

    @cached_property
    def grid(self) -> tuple[Floats, Floats]:
        sigma = self.run.states[None]
        return sigma, np.full(sigma.shape, 1 / sigma.size)

    @cached_property
    def mode(self) -> Floats:
        if self.beliefs.sigma:
            return np.array([self.beliefs.sigma])
        logs = np.log(self.grid[0])
        values = np.linspace(np.quantile(logs, 0.02), np.quantile(logs, 0.98), 400)
        density = Marginals(np.zeros((1, 1)), self.grid[1], logs[None], None).density(values)
        return np.exp(values[[density.argmax()]])


@dataclass(frozen=True, eq=False)
class _Round:
    """Chains on some nodes, and the posterior of the parameters that their draws imply."""

    target: NodeTarget
    run: ChainDraws
    integrated: Integrated
    overlap: float


class NodeSampled(Sampled):
    """Of a model with several parameters.

    Nodes are first placed under normal stand-ins for the priors. The draws then give the density of
    the parameters under the true ones, and if that has moved far, the chains run on new nodes.
    """

    def __init__(self, density: Density, tail: float = np.inf) -> None:
        super().__init__(density.fit, density.beliefs, density.pinned, np.array([tail]))
        self.density, self.names = density, density.names

    @cached_property
    def _last(self) -> _Round:
        integrated = Integrated(self.density)
        for _ in range(_MOST_ROUNDS):
            found = self._round(integrated)
            if found.overlap > _OVERLAP:
                break
            integrated = found.integrated
        return found

    def _round(self, integrated: Integrated) -> _Round:
        density, (nodes, weights) = integrated.density, integrated.nodes
        log_sizes = np.log(weights + 1e-300) + integrated.integral.cloud.log_mass
        mode = density.nodes(integrated.best.x[None])
        target = NodeTarget(density, mode, nodes, log_sizes - density.heights(nodes))
        run = run_chains(target)
        theta = run.theta[:: len(run.theta) // 800 | 1]
        heights = target.heights(theta)
        shares = softmax(heights, axis=1).mean(axis=0)
        corrected = partial(_corrected, target, theta, logsumexp(heights, axis=1))
        overlap = 1 / np.sum(shares**2 / (weights + 1e-300))
        return _Round(target, run, Integrated(density.under(corrected)), overlap)

    @property
    def target(self) -> NodeTarget:
        return self._last.target

    @property
    def run(self) -> ChainDraws:
        return self._last.run

    @property
    def peak_target(self) -> Target:
        return self.target.at(self.density.nodes(self._last.integrated.best.x[None]))

    @property
    def converged(self) -> bool:
        last = self._last
        return last.run.converged and last.overlap > _OVERLAP and last.integrated.converged

    @property
    def parameters(self) -> tuple[Floats, Floats]:
        return self._last.integrated.parameters

    @property
    def grid(self) -> tuple[Floats, Floats]:
        return self._last.integrated.grid

    @property
    def mode(self) -> Floats:
        return self._last.integrated.mode

    def _parameters_of_draws(self) -> Floats:
        random = np.random.default_rng(SEED)
        return self._last.integrated.paired(self.target.nodes.x, self.run.states, random)

    @property
    def row_basis(self) -> Floats:
        return self.density.priors.basis

    @cached_property
    def state_at_mode(self) -> State:
        state = self._last.integrated.state_at_mode
        return State(state.solver, state.weights, self.target.of_solver(self._peaks[:1]), None)

    @property
    def nodes_per_row(self) -> int:
        return 3 * _FOR_PREDICTION

    @cached_property
    def _pool(self) -> tuple[Floats, Floats]:
        """Some draws, and the log density of each but for the special priors."""
        theta = self.run.theta[:: len(self.run.theta) // 12_000 | 1]
        return theta, self.target.log_joint(theta)

    def _each_state(self) -> Iterator[State]:
        """Given a node, the draws count by how probable they make it."""
        theta, totals = self._pool
        for i, (state, node) in enumerate(self._last.integrated.few_states()):
            chances = softmax(self.target.at(node).heights(theta)[:, 0] - totals)
            count = max(int(3 * _FOR_PREDICTION * state.weights[0]), 2)
            levels = (np.arange(count) + (0.5 + 0.618 * i) % 1) / count
            chosen = theta[np.searchsorted(np.cumsum(chances)[:-1], levels)]
            weights = np.full(count, state.weights[0] / count)
            yield State(state.solver, weights, self.target.of_solver(chosen), None)

    @cached_property
    def _states(self) -> list[State]:
        return list(self._each_state())

    def states(self) -> Iterable[State]:
        return self._states if self._last.integrated.states_fit_in_memory else self._each_state()


def _corrected(target: NodeTarget, theta: Floats, totals: Floats, nodes: Nodes) -> Floats:
    """Return the log density of the parameters: the mean over draws of that given each."""
    heights = target.at(nodes).heights(theta) - totals[:, None]
    top = heights.max(axis=0)
    return top + np.log(np.exp(heights - top).mean(axis=0))
