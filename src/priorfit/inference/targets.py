"""The sampler's two targets: over sigma for a linear model, and over nodes for any other."""

from copy import copy
from functools import cached_property

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.special import logsumexp

from priorfit.inference.density import Density, Nodes
from priorfit.inference.noise import NoiseDensity, collapsed
from priorfit.inference.regimes import sigma_prior
from priorfit.inference.target import States, Target
from priorfit.numerics import Flags, Floats
from priorfit.priors.beliefs import Beliefs, Gaussian
from priorfit.priors.prior import Unit
from priorfit.solvers.least_squares import LeastSquares


class SigmaTarget(Target):
    """A state is a value of sigma. `fit` includes any conjugate prior, as rows."""

    def __init__(self, fit: LeastSquares, beliefs: Beliefs, kept: Flags) -> None:
        super().__init__(beliefs)
        self.fit, self.known, self.prior = fit, beliefs.sigma, sigma_prior(fit, beliefs)
        self.count, self.least_rss = fit.count[0].item(), float(fit.rss[0])
        self._choose_coordinates(kept)
        self.gram, self.prior_precision = self.root.T @ self.root, self.rows.T @ self.rows
        self.data_pull, self.prior_pull = -self.root.T @ self.start_gap, self.rows.T @ self.unmet

    def _choose_coordinates(self, kept: Flags) -> None:
        """Whiten by a rough normal posterior, which holds the special coefficients only loosely."""
        fit, normal, h = self.fit, self.beliefs.normal, self.h
        coef, seen = fit.coef[0], fit.directions[0][:, ~fit.aliased[0]]
        directions = np.concatenate([seen, fit.directions[0][:, kept]], axis=1)
        rank, size = seen.shape[1], directions.shape[1]
        squares = (
            fit.rss[0] / fit.df[0] if fit.rss[0] and fit.df[0] else fit.total_ss[0] / self.count
        )
        self.rough_sigma = sigma = self.known or np.sqrt(squares) or 1.0
        errors = sigma * np.linalg.norm(seen[self.special], axis=1)
        loose = directions[self.special] / np.maximum(self.scales, 100 * errors)[:, None]
        stack = np.vstack([np.eye(rank, size) / sigma, normal.rows @ directions[:-1], loose])
        # With large rows first and pivoting, Q stays accurate however tight a normal prior is.
        order = np.argsort(-np.abs(stack).max(axis=1))
        q, r, pivots = qr(stack[order], mode="economic", pivoting=True)
        data, rows, _ = np.split(q[np.argsort(order)], [rank, len(stack) - h])
        whitened = solve_triangular(r, directions[:, pivots].T, trans="T").T
        move = rows.T @ (normal.targets - normal.rows @ coef[:-1])
        self.centre = coef + whitened @ move
        self.start = np.pad(self.centre[self.special], (0, size - h))
        mix, log_det = self.special_first(whitened)
        self.basis, self.root, self.rows = whitened @ mix, sigma * data @ mix, rows @ mix
        self.basis[self.special] = np.eye(h, size)
        self.start_gap = sigma * data @ move
        self.unmet = normal.targets - normal.rows @ self.centre[:-1]
        self.log_volume = fit.log_volume()[0] - np.log(np.abs(np.diag(r))).sum() + log_det

    @cached_property
    def too_collinear(self) -> bool:
        """Whether the special coefficients are tied more closely than float64 can resolve."""
        (matrix,), _ = self.system(np.array([self.rough_sigma]), self.scales[None] ** -2.0)
        scale = np.diag(matrix) ** -0.5
        return bool(np.linalg.eigvalsh(matrix * np.outer(scale, scale))[0] < 1e-12)

    def _gap(self, theta: Floats) -> Floats:
        """Return the whitened distance from the MLE, whose square adds to the least RSS."""
        return (theta - self.start) @ self.root.T + self.start_gap

    def _rss(self, theta: Floats) -> Floats:
        return self.least_rss + (self._gap(theta) ** 2).sum(axis=-1)

    def _prior_misfit(self, theta: Floats) -> Floats:
        return (((theta - self.start) @ self.rows.T - self.unmet) ** 2).sum(axis=-1)

    def first_states(self, count: int, random: np.random.Generator) -> States:
        if self.known:
            return np.full(count, self.known)
        return NoiseDensity.of_residuals(self.fit.df, self.fit.rss, self.prior).sample(
            count, random
        )

    def normal_part(self, states: States) -> tuple[Floats, Floats]:
        matrix = self.gram / states[:, None, None] ** 2 + self.prior_precision
        return matrix, self.data_pull / states[:, None] ** 2 + self.prior_pull

    def noise(self, states: States, random: np.random.Generator) -> Floats:
        of_rows = random.standard_normal((len(states), len(self.root))) @ self.root
        of_priors = random.standard_normal((len(states), len(self.rows))) @ self.rows
        return of_rows / states[:, None] + of_priors

    def misfit(self, theta: Floats, states: States) -> Floats:
        return self._rss(theta) / states**2 + self._prior_misfit(theta)

    def unit(self, states: States, unit: Unit) -> Floats:
        return states if unit == "sigma" else np.ones(len(states))

    def collapsed(self, theta: Floats) -> tuple[float, States]:
        rss, of_priors = float(self._rss(theta)), float(self._prior_misfit(theta)) / 2
        if self.known:
            return -rss / (2 * self.known**2) - of_priors, np.array([self.known])
        height, v, _ = collapsed(self.fit.count, np.array([[rss]]), self.prior)
        return height.item() - of_priors, np.exp(v[0] / 2)

    def points(self, theta: Floats, states: States) -> Floats:
        return theta if self.known else np.column_stack([theta, np.log(states)])

    def log_joint(self, points: Floats) -> Floats:
        theta, beliefs = points[:, : len(self.gram)], self.beliefs
        sigma = np.full(len(points), self.known) if self.known else np.exp(points[:, -1])
        total = -self.count * np.log(sigma) - self.misfit(theta, sigma) / 2
        total += self.log_volume + beliefs.normal.log_det + beliefs.conjugate.log_det
        total -= (self.count + len(self.rows)) / 2 * np.log(2 * np.pi)
        log_mass = self.prior.log_mass() if self.prior and self.prior.proper else 0.0
        return total + self._log_prior(sigma) - log_mass

    def redrawn(
        self, theta: Floats, precisions: Floats, states: States, random: np.random.Generator
    ) -> tuple[Floats, States]:
        if self.known:
            return theta, states
        sigma = self._sigma_given(theta, states, random)
        if self.count < len(self.root) + 3:
            return self._rescaled(theta, precisions, sigma, random)
        return theta, sigma

    def _sigma_given(self, theta: Floats, sigma: Floats, random: np.random.Generator) -> Floats:
        n, rss = self.count, self._rss(theta)
        exact = np.sqrt(rss / random.chisquare(n, len(rss)))  # the draw under 1 / sigma
        if self.prior is None:
            return exact
        # That draw is the first proposal. Random walks of mixed sizes follow, for tight priors.
        now = self._log_prior(sigma)
        for size in (None, *(10.0 ** random.uniform([-1, -3], [0.5, -1]) / np.sqrt(n))):
            new = exact if size is None else sigma * np.exp(size * random.standard_normal(len(rss)))
            then = self._log_prior(new)
            gain = then - now
            if size is not None:
                gain += n * np.log(sigma / new) + rss / 2 * (sigma**-2 - new**-2)
            accepted = -random.standard_exponential(len(rss)) < gain
            sigma, now = np.where(accepted, new, sigma), np.where(accepted, then, now)
        return sigma

    @cached_property
    def _to_fit(self) -> Floats:
        return np.linalg.pinv(self.root)

    def _rescaled(
        self, theta: Floats, precisions: Floats, sigma: Floats, random: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Scale sigma and the misfit together. Near an exact fit, each holds the other down."""
        factor = np.exp(random.standard_normal(len(sigma)) * random.choice([0.3, 1.0]))
        moved = theta + (factor[:, None] - 1) * (self._gap(theta) @ self._to_fit.T)

        def height(theta: Floats, sigma: Floats) -> Floats:
            special = (precisions * (theta[:, : self.h] - self.loc) ** 2).sum(axis=1)
            misfit = special + self._prior_misfit(theta) + self.least_rss / sigma**2
            # The volume of the move cancels one power of sigma for each fitted direction.
            spare = self.count - len(self.root)
            return self._log_prior(sigma) - spare * np.log(sigma) - misfit / 2

        gain = height(moved, sigma * factor) - height(theta, sigma)
        accepted = self.inside(moved) & (-random.standard_exponential(len(gain)) < gain)
        return np.where(accepted[:, None], moved, theta), np.where(accepted, sigma * factor, sigma)

    def _log_prior(self, sigma: Floats) -> Floats:
        """Return the log prior density of log(sigma)."""
        if self.prior is None:
            return np.zeros(len(sigma))
        inside = (self.prior.bounds[0] <= sigma) & (sigma <= self.prior.bounds[1])
        return np.where(inside, np.log(sigma) + self.prior.log_density(sigma), -np.inf)


def stand_in_for(beliefs: Beliefs, mle: Floats, se: Floats) -> Gaussian:
    """Return normal priors that pull about as hard at the MLE as the special ones do."""
    blocks = []
    for prior, members, units in beliefs.sampled:
        gaps = np.hypot(mle[members] - prior.loc, se[members])
        precisions = prior.mean_precision(np.where(np.isnan(gaps), prior.scale * units, gaps))
        if precisions.all():
            blocks.append((members, np.full(len(members), prior.loc), precisions**-0.5))
    return Gaussian.of(len(mle), blocks)


class NodeTarget(Target):
    """A state is a node. The stand-in priors, under which nodes are solved, are divided out."""

    def __init__(self, density: Density, mode: Nodes, nodes: Nodes, log_sizes: Floats) -> None:
        """`log_sizes` are the volumes of x that the nodes stand for."""
        super().__init__(density.beliefs)
        assert density.stand_in is not None
        basis, self.log_volume = density.priors.basis, float(density.fit.log_volume()[0])
        self.stand_in = density.stand_in.sd[self.special] ** -2.0
        mix = self.special_first(basis[:, 1:] @ mode.roots[0])[0]
        self.origin, self.frame = mode.means[0], mode.roots[0] @ mix
        self.centre, self.basis = basis @ np.append(1.0, self.origin), basis[:, 1:] @ self.frame
        self.basis[self.special] = np.eye(self.h, len(mix))
        self.start = np.pad(self.centre[self.special], (0, len(mix) - self.h))
        self._adopt(nodes, log_sizes)

    def at(self, nodes: Nodes) -> "NodeTarget":
        """Return the target in the same coordinates at other nodes, each of unit volume."""
        other = copy(self)
        other._adopt(nodes, np.zeros(len(nodes.x)))
        return other

    def _adopt(self, nodes: Nodes, log_sizes: Floats) -> None:
        """With e = theta - start, a node's log density is constant + pull'e - e'(matrix)e / 2."""
        self.nodes, self.log_sizes, h = nodes, log_sizes, self.h
        gaps = (nodes.means - self.origin)[..., None]
        frames = np.broadcast_to(self.frame, nodes.roots.shape)
        both = np.linalg.solve(nodes.roots, np.concatenate([frames, gaps], axis=2))
        rows, targets = both[..., :-1], both[..., -1]
        away, held = self.start[:h] - self.loc, self.stand_in > 0
        self.matrices = rows.mT @ rows
        np.einsum("kii->ki", self.matrices)[:, :h] -= self.stand_in
        self.pulls = np.einsum("kji,kj->ki", rows, targets)
        self.pulls[:, :h] += self.stand_in * away
        self.constants = nodes.heights + np.linalg.slogdet(rows)[1] - (targets**2).sum(axis=1) / 2
        self.constants += (self.stand_in @ away**2 - np.log(self.stand_in[held]).sum()) / 2
        self.constants += (held.sum() - len(self.start)) * np.log(2 * np.pi) / 2

    @cached_property
    def _roots(self) -> Floats:
        scale = np.sqrt(np.abs(self.matrices.diagonal(0, 1, 2)) + 1e-300)[..., None]
        values, vectors = np.linalg.eigh(self.matrices / scale / scale.mT)
        return scale * vectors * np.sqrt(np.maximum(values, 0.0))[:, None]

    def heights(self, theta: Floats) -> Floats:
        """Return (c, K): the log density at each theta and node, times the node's volume."""
        e, size = theta - self.start, len(self.start)
        if size**2 <= len(self.matrices):
            squares = (e[:, :, None] * e[:, None]).reshape(len(e), -1)
            forms = squares @ self.matrices.reshape(len(self.matrices), -1).T
        else:
            forms = np.column_stack([np.einsum("ci,ci->c", e @ own, e) for own in self.matrices])
        return self.constants + self.log_sizes + e @ self.pulls.T - forms / 2

    def of_solver(self, theta: Floats) -> Floats:
        """Return theta in the columns of the density's basis."""
        return self.origin + (theta - self.start) @ self.frame.T

    def first_states(self, count: int, random: np.random.Generator) -> States:
        return self._chosen(np.tile(self.nodes.heights + self.log_sizes, (count, 1)), random)

    def _chosen(self, heights: Floats, random: np.random.Generator) -> States:
        below = np.cumsum(np.exp(heights - heights.max(axis=1, keepdims=True)), axis=1)
        return (below < below[:, -1:] * random.random((len(below), 1))).sum(axis=1)

    def normal_part(self, states: States) -> tuple[Floats, Floats]:
        return self.matrices[states], self.pulls[states]

    def noise(self, states: States, random: np.random.Generator) -> Floats:
        draws = random.standard_normal((len(states), len(self.start), 1))
        return (self._roots[states] @ draws)[..., 0]

    def misfit(self, theta: Floats, states: States) -> Floats:
        e = theta - self.start
        pulled = (self.matrices[states] @ e[..., None])[..., 0]
        return np.einsum("ci,ci->c", e, pulled - 2 * self.pulls[states])

    def redrawn(
        self, theta: Floats, precisions: Floats, states: States, random: np.random.Generator
    ) -> tuple[Floats, States]:
        return theta, self._chosen(self.heights(theta), random)

    def collapsed(self, theta: Floats) -> tuple[float, States]:
        """The coefficients' MAP is taken at the first node."""
        first = np.zeros(1, np.intp)
        return -self.misfit(theta[None], first)[0] / 2, first

    def unit(self, states: States, unit: Unit) -> Floats:
        each = {
            "data": np.ones(len(self.matrices)),
            "sigma": self.nodes.sigma,
            "tau": self.nodes.tau,
        }
        return each[unit][states]

    def points(self, theta: Floats, states: States) -> Floats:
        return theta

    def log_joint(self, points: Floats) -> Floats:
        runs = np.array_split(points, len(points) // 2_000 + 1)
        return (
            np.concatenate([logsumexp(self.heights(run), axis=1) for run in runs]) + self.log_volume
        )
