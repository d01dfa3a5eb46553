"""What the exact and the sampled posterior have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

import numpy as np

from priorfit.estimate.regimes import Regime, noise_tail, regimes
from priorfit.numerics import Flags, Floats, Ints
from priorfit.priors.beliefs import Beliefs
from priorfit.solvers.diagonal import rescued
from priorfit.solvers.least_squares import LeastSquares


class Distributions(Protocol):
    """The posteriors of r linear combinations in g groups. Every result has shape (g, r)."""

    def mean(self) -> Floats: ...
    def sd(self) -> Floats: ...
    def quantiles(self, levels: Sequence[float]) -> list[Floats]: ...
    def below(self, value: float) -> Floats: ...
    def density(self, values: Floats) -> Floats:
        """Return the density of the first combination of the first group."""


class Solution(ABC):
    """The posterior of groups that share their regime and their aliased and rescued columns."""

    def __init__(self, fit: LeastSquares, beliefs: Beliefs) -> None:
        self.fit, self.beliefs = fit, beliefs
        self.regime = Regime(regimes(fit, beliefs)[0])
        self.kept = rescued(fit[:1], beliefs.pinned)[0]
        self.undetermined: Flags = fit.aliased[0] & ~self.kept
        # The order below which sigma, and so each coefficient with a flat prior, has moments.
        self.tail = noise_tail(fit, beliefs) + (np.inf if self.regime is Regime.PERFECT else 0.0)

    @property
    def stand_in_mean(self) -> Floats | None:
        """The mean of the exponential prior that stands in for 1 / sigma, if one must."""
        saturated = self.regime is Regime.SATURATED
        return np.sqrt(self.fit.centred_ss / (self.fit.count - 1)) if saturated else None

    def blanked(self, values: Floats) -> Floats:
        """Keep the p coefficients of (g, p + 1, ...), with NaN for those nothing determines."""
        values = values[:, :-1].copy()
        values[:, self.undetermined] = np.nan
        return values

    def map(self) -> Floats:
        groups, modes = self.peaks
        return modes[np.diff(groups, prepend=-1) > 0]

    @cached_property
    def coefficients(self) -> Distributions:
        return self.distributions(self.basis)

    @property
    @abstractmethod
    def basis(self) -> Floats:
        """(g, p + 1, k): a linear combination of its rows describes that of the coefficients."""

    @abstractmethod
    def distributions(self, combined: Floats, noise: Floats | None = None) -> Distributions:
        """Describe combinations of `basis`. New rows add `noise` (g, r) times sigma^2 each."""

    @property
    @abstractmethod
    def grid(self) -> tuple[Floats, Floats]:
        """Values of sigma (g, K), and their posterior probabilities."""

    @property
    @abstractmethod
    def peaks(self) -> tuple[Ints, Floats]:
        """The group and the coefficients of each peak of p(b | y), each group's highest first."""

    @abstractmethod
    def sigma_quantile(self, level: float) -> Floats: ...

    @abstractmethod
    def share(self) -> Floats:
        """Return (g, p): the posterior mean of the diagonal of (P + X'X / sigma^2)^-1 P."""

    @abstractmethod
    def covariance(self) -> Floats:
        """Return (p + 1, p + 1) for one group, as if every variance existed."""

    @abstractmethod
    def sample(self, count: int, random: np.random.Generator) -> tuple[Floats, Floats]:
        """Return draws for one group: coefficients (count, p + 1) and sigma (count,)."""

    @abstractmethod
    def log_evidence(self) -> float:
        """Return log p(y) for one group with unit weights. Improper priors count as they stand."""
