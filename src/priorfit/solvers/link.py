"""A likelihood that is not normal. No effect is normal given the others, so x holds them all."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from priorfit.numerics import Floats
from priorfit.priors.beliefs import Gaussian
from priorfit.solvers.solver import Conditional, Maximum, Parameter, Solver

_FARTHEST = 1e6  # standard errors


@dataclass(frozen=True)
class Coordinate(Parameter):
    """A combination of the coefficients. It is flat here, and their own priors join later."""

    def log_prior(self, x: Floats) -> Floats:
        return np.zeros(x.shape)

    def sample(self, count: int, random: np.random.Generator) -> Floats:
        raise TypeError("A flat prior has no draws.")


@dataclass(eq=False)
class LinkSolver(Solver):
    """u = centre + axes @ x, where u is 0 at the MLE and has unit information there."""

    basis: Floats
    work: float
    logliks: Callable[[Floats], Floats]  # at each u (K, m)
    derivatives: Callable[[Floats], tuple[Floats, Floats]]  # the score and information at one u
    centre: Floats
    axes: Floats

    def __post_init__(self) -> None:
        self.parameters = [
            Coordinate(f"x{i}", -_FARTHEST, _FARTHEST) for i in range(len(self.axes))
        ]
        self.names = []

    def aligned(self, prior: Gaussian) -> "LinkSolver":
        """Return it with an x that is about standard normal under this prior.

        The prior's curvature then lies along the axes, which is all that the search measures.
        """
        if not len(prior):
            return self
        rows = prior.rows @ self.basis[:-1]
        left, values, right = np.linalg.svd(rows[:, 1:])
        k, spare = len(values), (0, len(right) - len(values))
        pulls = values * ((prior.targets - rows[:, 0]) @ left[:, :k])
        precisions = 1 + np.pad(values, spare) ** 2
        centre = (np.pad(pulls, spare) / precisions) @ right
        return replace(self, centre=centre, axes=right.T / np.sqrt(precisions))

    def whitened(self, x: Floats) -> Floats:
        return self.centre + x @ self.axes.T

    def condition(self, x: Floats) -> Conditional:
        u = self.whitened(x)
        return Conditional(-self.logliks(u), u, np.zeros(u.shape), np.ones(len(u)))

    def point(self, x: Floats) -> "_LinkPoint":
        return _LinkPoint(self, x, float(self.condition(x[None]).value[0]))

    def components(self, x: Floats) -> Floats:
        return np.ones((len(x), 1))

    @property
    def starts(self) -> list[Floats]:
        return [np.zeros(len(self.axes))]


@dataclass(frozen=True, eq=False)
class _LinkPoint:
    solver: LinkSolver
    x: Floats
    value: float

    def slopes(self) -> tuple[Floats, Floats]:
        axes = self.solver.axes
        score, information = self.solver.derivatives(self.solver.whitened(self.x))
        return -score @ axes, axes.T @ information @ axes


class LinkMaximum(Maximum):
    """The end of the reweighted passes, where u has the normal error of the last one."""

    converged = True

    def __init__(self, loglik: float, size: int) -> None:
        self._loglik, self._size = loglik, size

    @cached_property
    def state(self) -> Conditional:
        mean, root = np.zeros((1, self.size)), np.eye(self.size)[None]
        return Conditional(np.array([-self.loglik]), mean, root, np.ones(1))

    @property
    def loglik(self) -> float:
        return self._loglik

    @property
    def components(self) -> Floats:
        return np.empty(0)

    def loglik_at(self, values: Floats) -> float:
        """There is no sigma to vary: 1 only stands in for it."""
        return self.loglik if values[-1] == 1 else np.nan

    @property
    def size(self) -> int:
        return self._size
