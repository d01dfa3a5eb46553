"""The posterior: weighted nodes, each a value of the few parameters and a normal given them.

Quadrature over sigma, cubature over several parameters, or a sampler fills in the nodes. A draw is
a node without variance.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from priorfit.numerics import Flags, Floats, Ints
from priorfit.numerics.mixture import Marginals, weighted_quantiles
from priorfit.priors.beliefs import Beliefs
from priorfit.priors.prior import Unit
from priorfit.solvers.diagonal import rescued
from priorfit.solvers.least_squares import LeastSquares
from priorfit.solvers.solver import Conditional


class Draws(NamedTuple):
    coefficients: Floats  # (count, p + 1)
    parameters: Floats  # (count, names + 1): the components, and then sigma


class State(NamedTuple):
    """A solver at one value of its parameters, with the coefficients as J normals given that."""

    solver: Conditional
    weights: Floats  # (J,)
    means: Floats  # (J, M) in the columns of `Posterior.row_basis`
    root: Floats | None  # (M, M) shared by all J; None for draws


class Given(NamedTuple):
    """r quantities at each of K nodes."""

    weights: Floats  # (K,)
    means: Floats  # (r, K)
    variances: Floats  # (r, K), or (r, 1)
    sigma: Floats  # (K,)


class Posterior(ABC):
    """Arrays have a leading axis of g groups. Only `Exact` holds more than one."""

    method: str
    names: Sequence[str] = ()  # of the components: the parameters other than sigma

    def __init__(self, fit: LeastSquares, beliefs: Beliefs, pinned: Flags, tail: Floats) -> None:
        self.fit, self.beliefs = fit, beliefs
        self.kept = rescued(fit[:1], pinned)[0]  # collinear columns that the priors determine
        self.undetermined: Flags = fit.aliased[0] & ~self.kept
        self.tail = tail  # sigma, and each coefficient with a flat prior, has moments below this

    @property
    @abstractmethod
    def basis(self) -> Floats:
        """(g, p + 1, k): a linear combination of its rows describes that of the coefficients."""

    @abstractmethod
    def marginals(self, combined: Floats, noise: Floats | None = None) -> Marginals:
        """Describe combinations of `basis`. New rows add `noise` (g, r) times sigma^2 each."""

    @property
    @abstractmethod
    def grid(self) -> tuple[Floats, Floats]:
        """Values of sigma (g, K), and their posterior probabilities."""

    @property
    @abstractmethod
    def modes(self) -> tuple[Ints, Floats]:
        """The group and the coefficients (p + 1) of each peak, each group's highest first."""

    @property
    @abstractmethod
    def mode(self) -> Floats:
        """The components and then sigma, at the mode of their logarithms."""

    @abstractmethod
    def mean_variances(self, rows: Floats | None, unit: Unit) -> Floats:
        """Return (g, r): the mean over nodes of the variance of rows @ b, or of b, over unit^2."""

    @abstractmethod
    def covariance(self) -> Floats:
        """Return (p + 1, p + 1) for one group, as if every variance existed."""

    @abstractmethod
    def sample(self, count: int, random: np.random.Generator) -> Draws: ...

    @property
    @abstractmethod
    def evidence(self) -> float:
        """log p(y) for one group with unit weights. Improper priors count as they stand."""

    @property
    def inner(self) -> "Posterior":
        """What computes the coefficients: itself, unless the errors are robust."""
        return self

    def completed(self, draws: Draws, random: np.random.Generator) -> Draws:
        """Return draws of `inner` as draws of this posterior."""
        return draws

    @property
    def converged(self) -> bool:
        return True

    @property
    def mode_converged(self) -> bool:
        return True

    @property
    def parameters_at_peaks(self) -> Floats:
        """(peaks, names + 1)."""
        return np.tile(self.mode, (len(self.modes[0]), 1))

    @property
    def accuracy(self) -> str | None:
        """What it rests on, if it is not exact."""
        return None

    @property
    def parameters(self) -> tuple[Floats, Floats]:
        """Values (N, names + 1) of the components and sigma, and their probabilities."""
        sigma, weights = self.grid
        return sigma.T, weights[0]

    @property
    def row_basis(self) -> Floats:
        """(p + 1, 1 + M): the coordinates of `states`."""
        return self.basis[0]

    def given_nodes(self, combined: Floats) -> Given:
        """Return combinations (r, k) of one group's `basis`, node by node."""
        each, (sigma, weights) = self.marginals(combined[None]), self.grid
        return Given(weights[0], *each.by_node(), sigma[0])

    @property
    def nodes_per_row(self) -> int:
        """About how many normals the prediction of one row mixes."""
        return self.grid[0].size // 4 + 1 if self.beliefs.informative else 1

    @property
    def state_at_mode(self) -> State | None:
        return None

    def states(self) -> Iterable[State]:
        """Return a few nodes that stand for all. Only a model with a term has any."""
        return ()

    def sigma_quantile(self, level: float) -> Floats:
        sigma, weights = self.grid
        return weighted_quantiles(sigma[0], weights[0], [level])

    @cached_property
    def coefficients(self) -> Marginals:
        return self.marginals(self.basis)

    def blanked(self, values: Floats) -> Floats:
        """Keep the p coefficients of (g, p + 1, ...), with NaN for those nothing determines."""
        values = values[:, :-1].copy()
        values[:, self.undetermined] = np.nan
        return values

    @cached_property
    def peaks(self) -> tuple[Ints, Floats]:
        """The `modes`, as they are reported."""
        return self.modes[0], self.blanked(self.modes[1])

    def map(self) -> Floats:
        groups, modes = self.peaks
        return modes[np.diff(groups, prepend=-1) > 0]

    def share(self) -> Floats:
        """Return (g, p): the part of each prior's variance that the rows leave, given the nodes.

        For one normal prior that is its weight in the posterior mean.
        """
        total = np.zeros(self.fit.coef.shape)
        for unit, prior in self.beliefs.by_unit.items():
            if len(own := np.flatnonzero(np.isfinite(prior.sd))):
                total[:, own] = self.mean_variances(None, unit)[:, own] / prior.sd[own] ** 2
        if centre := self.beliefs.centre:
            total[:, :1] = self.mean_variances(centre.row[None], "data") / centre.sd**2
        return self.blanked(np.minimum(total, 1.0))
