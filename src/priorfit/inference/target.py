"""What the sampler draws from under bounded or non-normal priors, and the peaks that it has.

Given a state of the few parameters, and a precision for each such prior, everything is normal.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular

from priorfit.numerics import Flags, Floats
from priorfit.numerics.bounds import bounded_lasso
from priorfit.priors.beliefs import Beliefs
from priorfit.priors.prior import ScaleMixture, Unit, Values

States = NDArray[Any]  # one for each chain: a value of sigma, or the number of a node

_MOST_FLIPS = 24
_MOST_STEPS = 2_000


class Span(NamedTuple):
    """The entries of theta that share one prior."""

    prior: ScaleMixture
    at: slice
    units: Values


class Target(ABC):
    """b = centre + basis (theta - start).

    The first h entries of theta are the coefficients that have such priors. The others are
    whitened, so a distant origin, collinearity or a tight prior among them costs no accuracy.
    """

    centre: Floats
    basis: Floats
    start: Floats

    def __init__(self, beliefs: Beliefs) -> None:
        self.beliefs = beliefs
        self.special = np.array([j for each in beliefs.sampled for j in each.members])
        self.h, self.spans, first = len(self.special), [], 0
        self.loc, self.scales, low, high = np.empty((4, self.h))
        for prior, members, units in beliefs.sampled:
            at = slice(first, first + len(members))
            self.spans.append(Span(prior, at, units))
            self.loc[at], self.scales[at] = prior.loc, prior.scale * units
            low[at], high[at] = prior.bounds
            first = at.stop
        self.bounds = low, high

    @abstractmethod
    def first_states(self, count: int, random: np.random.Generator) -> States: ...

    @abstractmethod
    def normal_part(self, states: States) -> tuple[Floats, Floats]:
        """Return theta's precision P (c, m, m) without those priors, and P (its mean - start)."""

    @abstractmethod
    def noise(self, states: States, random: np.random.Generator) -> Floats:
        """Return draws (c, m) whose covariance is that precision."""

    @abstractmethod
    def misfit(self, theta: Floats, states: States) -> Floats:
        """Return minus twice the log of that normal part, but for a constant in each state."""

    @abstractmethod
    def redrawn(
        self, theta: Floats, precisions: Floats, states: States, random: np.random.Generator
    ) -> tuple[Floats, States]:
        """Draw the states given theta, which may move with them."""

    @abstractmethod
    def collapsed(self, theta: Floats) -> tuple[float, States]:
        """Return the log of the normal part that the MAP maximises, and the state it implies."""

    @abstractmethod
    def unit(self, states: States, unit: Unit) -> Floats:
        """Return sigma, tau or 1 in each state."""

    @abstractmethod
    def points(self, theta: Floats, states: States) -> Floats:
        """Return draws as points for `log_joint`."""

    @abstractmethod
    def log_joint(self, points: Floats) -> Floats:
        """Return the log density of the rows and the points, but for the priors of the spans."""

    def system(self, states: States, precisions: Floats) -> tuple[Floats, Floats]:
        """Return `normal_part` with the special priors, as normals of these precisions (c, h)."""
        matrix, pull = self.normal_part(states)
        np.einsum("cii->ci", matrix)[:, : self.h] += precisions
        pull[:, : self.h] += precisions * (self.loc - self.start[: self.h])
        return matrix, pull

    def inside(self, theta: Floats) -> Flags:
        own = theta[..., : self.h]
        return np.asarray(((self.bounds[0] <= own) & (own <= self.bounds[1])).all(axis=-1))

    def log_special(self, theta: Floats) -> float:
        """Return the log density of the special priors, ignoring their bounds."""
        return float(sum(prior.log_density(theta[at]).sum() for prior, at, _ in self.spans))

    def mean_precisions(self, own: Floats) -> Floats:
        """Return those of priors without a kink, and 0 for the others."""
        found = np.zeros(self.h)
        for prior, at, _ in self.spans:
            found[at] = 0.0 if prior.kink else prior.mean_precision(own[at] - prior.loc)
        return found

    def coefficients(self, theta: Floats) -> Floats:
        coefficients = self.centre + (theta - self.start) @ self.basis.T
        coefficients[..., self.special] = theta[..., : self.h]  # zeros and bounds stay exact
        return coefficients

    def special_first(self, whitened: Floats) -> tuple[Floats, float]:
        """Return the change to theta from coordinates that move b by `whitened`, and log det."""
        turn, t = np.linalg.qr(whitened[self.special].T, mode="complete")
        own = solve_triangular(t[: self.h], turn[:, : self.h].T).T
        return np.hstack([own, turn[:, self.h :]]), -float(np.log(np.abs(np.diag(t))).sum())


def solved(matrix: Floats, right: Floats) -> Floats:
    """Solve symmetric systems (c, m, m) at unit diagonal, since precisions span many magnitudes."""
    scale = np.einsum("cii->ci", matrix)[:, :, None] ** -0.5
    balanced = matrix * scale * scale.mT
    np.einsum("cii->ci", balanced)[:] = 1 + 1e-15
    return scale * np.linalg.solve(balanced, scale * right)


def find_peaks(target: Target) -> Floats:
    """Return theta at each peak that was found, highest first.

    Climbs start from the MLE and from the priors' centres. Heavy tails can give each coefficient a
    peak near either, so those furthest from their centres are then also tried the other way.
    """
    h, peaks = target.h, list[tuple[float, Floats]]()

    def height(theta: Floats) -> float:
        return target.collapsed(theta)[0] + target.log_special(theta)

    def is_apart(theta: Floats, own: float, other: Floats, its: float) -> bool:
        """A new peak has a dip between it and an earlier one. Two points on a ridge have none."""
        between = (height(theta + step * (other - theta)) for step in (0.01, 0.1, 0.5, 0.9, 0.99))
        higher = own > its + 1e-6 * (1 + 1e-7 * abs(own))
        return higher or min(between) < min(own, its) - 1e-7 - 1e-13 * abs(own)

    def climb_from(start: Floats) -> None:
        theta = _climb(target, start)
        own = height(theta)
        if all(is_apart(theta, own, other, its) for its, other in peaks):
            peaks.append((own, theta))
            peaks.sort(key=lambda peak: -peak[0])

    climb_from(target.start)
    at_centres = np.where(np.isfinite(target.scales), target.loc, target.start[:h])
    matrix, pull = target.normal_part(target.collapsed(np.append(at_centres, target.start[h:]))[1])
    rest = _rest_given(matrix[0], pull[0] + matrix[0] @ target.start, h)
    climb_from(np.append(at_centres, rest[:, 0] - rest[:, 1:] @ at_centres))
    heavy = [j for prior, at, _ in target.spans if 0 < prior.tail < np.inf for j in range(h)[at]]
    distance = np.abs(target.start[:h] - target.loc) * np.sqrt(target.mean_precisions(target.loc))
    far = sorted((j for j in heavy if distance[j] > 1), key=lambda j: -distance[j])
    for j in far[:_MOST_FLIPS]:
        start = peaks[0][1].copy()
        states = target.collapsed(start)[1]
        ends = np.array([target.loc[j], target.start[j]])
        start[j] = ends[np.argmax(np.abs(ends - start[j]))]
        climb_from(_step(target, start, states)[0])
    return np.array([theta for _, theta in peaks])


def _climb(target: Target, start: Floats) -> Floats:
    """Climb by EM: the mean precisions of sigma and of t priors make each step a convex problem."""
    theta = start.copy()
    theta[: target.h] = np.clip(theta[: target.h], *target.bounds)
    for _ in range(_MOST_STEPS):
        previous = theta
        theta, stiffness = _step(target, theta, target.collapsed(theta)[1])
        moved = (theta - previous) ** 2 * stiffness
        if np.all((moved < 1e-18) | np.isclose(theta, previous, rtol=1e-12, atol=0)):
            break
    return theta


def _step(target: Target, theta: Floats, states: States) -> tuple[Floats, Floats]:
    """Return the peak given the state and the mean precisions, and its curvature's diagonal."""
    h, penalty = target.h, np.zeros(target.h)
    for prior, at, _ in target.spans:
        penalty[at] = prior.kink
    (matrix,), (pull,) = target.system(states, target.mean_precisions(theta[:h])[None])
    pull += matrix @ target.start
    rest = _rest_given(matrix, pull, h)
    hessian = matrix[:h, :h] - matrix[:h, h:] @ rest[:, 1:]
    own_pull = pull[:h] - matrix[:h, h:] @ rest[:, 0]
    own = bounded_lasso(hessian, own_pull, penalty, target.loc, target.bounds, theta[:h])
    return np.append(own, rest[:, 0] - rest[:, 1:] @ own), np.diag(matrix)


def _rest_given(matrix: Floats, pull: Floats, h: int) -> Floats:
    """Return [a, B]: given the first h entries of theta, the others peak at a - B theta[:h]."""
    return solved(matrix[None, h:, h:], np.column_stack([pull[h:], matrix[h:, :h]])[None])[0]
