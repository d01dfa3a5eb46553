"""The sampler's target for a model with several parameters, which it takes at weighted nodes."""

from copy import copy
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from priorfit.inference.density import Density, Nodes
from priorfit.inference.target import States, Target
from priorfit.numerics import Floats
from priorfit.priors.beliefs import Beliefs, Gaussian
from priorfit.priors.prior import Unit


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
