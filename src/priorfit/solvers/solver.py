"""What every solver offers: given a few parameters x, the normal distribution of all the effects.

The coefficients are basis @ [1, u]. A solver takes u as flat, and knows nothing of their priors.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln

from priorfit.numerics import Floats
from priorfit.numerics.search import Point
from priorfit.priors.prior import Univariate

_BATCH_WORK = 5_000_000


@dataclass(frozen=True)
class Parameter(ABC):
    """One entry of x, which is unconstrained but for the limits of what is searched."""

    name: str
    low: float
    high: float

    @abstractmethod
    def log_prior(self, x: Floats) -> Floats:
        """Return the log density of x itself. It ignores the limits."""

    @abstractmethod
    def sample(self, count: int, random: np.random.Generator) -> Floats:
        """Draw x from its prior, which must be proper."""


@dataclass(frozen=True)
class Scale(Parameter):
    """The log of a positive number. Without a prior, that log is flat."""

    prior: Univariate | None

    @classmethod
    def within(cls, name: str, prior: Univariate | None, low: float, high: float) -> "Scale":
        """Make the limits hold the bulk of the prior, and nothing outside its bounds."""
        if prior is None:
            return cls(name, low, high, None)
        with np.errstate(divide="ignore", over="ignore"):
            least, most = np.log(prior.bounds)
            bulk = np.log(prior.quantile(np.array([0.01, 0.99]))) if prior.proper else [low, high]
        first, last = np.clip(bulk, -230, 230)
        low = max(min(low, first - 3 if last < low + 3 else first, most - 5), least)
        return cls(name, low, min(max(high, last, least + 5), most), prior)

    def log_prior(self, x: Floats) -> Floats:
        if self.prior is None:
            return np.zeros(x.shape)
        return self.prior.log_density(np.exp(x)) + x - self._log_mass

    @cached_property
    def _log_mass(self) -> float:
        return self.prior.log_mass() if self.prior and self.prior.proper else 0.0

    def sample(self, count: int, random: np.random.Generator) -> Floats:
        assert self.prior
        return np.log(self.prior.sample((count,), random))


@dataclass(frozen=True)
class Correlation(Parameter):
    """The atanh of a partial correlation, which is Beta(shape, shape) between -1 and 1."""

    shape: float

    def log_prior(self, x: Floats) -> Floats:
        return -2 * self.shape * np.log(np.cosh(x)) - betaln(self.shape, 0.5)

    def sample(self, count: int, random: np.random.Generator) -> Floats:
        return np.arctanh(2 * random.beta(self.shape, self.shape, count) - 1)


class RowLines(NamedTuple):
    """Given u, the fitted values of some rows are normal about base + loadings @ u."""

    base: Floats  # (r,)
    loadings: Floats  # (r, m)
    variance: Floats  # (r,)


class Conditional:
    """A solver at K values of x. The methods for rows need K = 1.

    They take what the solver's term makes of some rows. Here that is just their loadings on u.
    """

    jitter = 0.0  # the variance that was added to each row to make the covariance factorise

    def __init__(self, value: Floats, mean: Floats, root: Floats, sigma: Floats) -> None:
        self.value = value  # (K,) -log p(y | x) for rows of weight 1, with u integrated out
        self.mean = mean  # (K, m) of u
        self.root = root  # (K, m, m) of its covariance, or (K, m) if that is diagonal
        self.sigma = sigma  # (K,)

    def rows(self, columns: Any) -> RowLines:
        return RowLines(np.zeros(len(columns)), columns, np.zeros(len(columns)))

    def neighbours(self, columns: Any) -> Floats:
        """Return (r - 1,): given u, the covariance of each fitted value with the next."""
        return np.zeros(len(columns) - 1)

    def deviations(self, columns: Any, count: int, random: np.random.Generator) -> Floats:
        """Return (count, r): joint draws of the fitted values about their lines."""
        return np.zeros((count, len(columns)))


class Maximum(ABC):
    """The maximum of the likelihood."""

    STEP = 2e-5
    converged: bool
    method = "ML"

    @property
    @abstractmethod
    def state(self) -> Conditional:
        """The solver there."""

    @property
    @abstractmethod
    def loglik(self) -> float: ...

    @property
    @abstractmethod
    def components(self) -> Floats:
        """In the order of the solver's names. NaN for those that the rows cannot tell apart."""

    @abstractmethod
    def loglik_at(self, values: Floats) -> float:
        """Return the log likelihood at other components and sigma."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of parameters that were estimated, u among them."""

    @property
    def log_sds(self) -> Floats:
        """The standard errors of the logs of the components and of sigma, where there are any."""
        return np.full(len(self.components) + 1, np.nan)

    @property
    def nearby(self) -> list[Conditional]:
        """The solver STEP standard errors away, along each independent direction of x."""
        return []

    @property
    def root_moves(self) -> Floats:
        """(d, m, m): how the covariance of u moves along those directions, in a standard error."""
        return np.zeros((0, *self.state.root.shape[1:]))


class Solver(ABC):
    parameters: list[Parameter]
    names: list[str]  # of the components: what is reported of x, sigma aside
    basis: Floats  # (p + 1, 1 + m)
    work: float  # about the nanoseconds that one value of x takes
    tolerance = 5e-10  # these three are a `Surface`'s
    memory = 0
    serial = False

    @abstractmethod
    def condition(self, x: Floats) -> Conditional:
        """Solve at points (K, d)."""

    @abstractmethod
    def point(self, x: Floats) -> Point:
        """Return the value at one point, with its gradient and curvature to be had."""

    @abstractmethod
    def components(self, x: Floats) -> Floats:
        """Return (K, names + 1): the components at points (K, d), and then sigma."""

    def prior_effects(self, x: Floats, columns: Any, random: np.random.Generator) -> Floats:
        """Return (K, r): for each point, the rows' effects as drawn from their prior."""
        return np.zeros((len(x), len(columns)))

    @property
    @abstractmethod
    def starts(self) -> list[Floats]:
        """Where a search for the posterior's peaks should begin."""


def batches(points: Floats, work: float) -> Iterator[Floats]:
    """Cut points into runs whose matrices stay in cache."""
    step = max(int(_BATCH_WORK / work), 1)
    return (points[start : start + step] for start in range(0, len(points), step))
