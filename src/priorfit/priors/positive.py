"""Priors that are only for positive numbers: sigma, an sd or a hyperparameter."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special

from priorfit.errors import PriorError
from priorfit.numerics import Floats
from priorfit.priors.prior import Ledger, Univariate, Values


class Positive(Univariate):
    """A density on positive numbers."""

    for_coefficients = False

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = super().bounds
        return max(low, 0.0), high

    def enter(self, ledger: Ledger, members: list[int]) -> None:
        raise PriorError(f"{self!r} is no prior for a coefficient. Use Normal with lower=0.")

    def text(self, digits: int = 6) -> str:
        return super().text(digits).removesuffix(" >0")


class _GammaPower(Positive):
    """The density of x where factor * x^power has the standard gamma distribution."""

    one_peak_in_log = True

    @property
    @abstractmethod
    def _gamma(self) -> tuple[float, float, int]:
        """The shape, the factor and the power."""

    @property
    def tail(self) -> float:
        shape, _, power = self._gamma
        return -power * shape if power < 0 else math.inf

    @property
    def rise(self) -> float:
        shape, _, power = self._gamma
        return power * shape if power > 0 else math.inf

    def log_density(self, x: Floats) -> Floats:
        shape, factor, power = self._gamma
        z = factor * x**power
        return shape * np.log(z) - z - special.gammaln(shape) + np.log(abs(power) / x)

    def cdf(self, x: Values) -> Floats:
        shape, factor, power = self._gamma
        with np.errstate(divide="ignore"):
            z = factor * np.maximum(x, 0.0) ** power
        return (special.gammainc if power > 0 else special.gammaincc)(shape, z)

    def ppf(self, q: Values) -> Floats:
        shape, factor, power = self._gamma
        z = (special.gammaincinv if power > 0 else special.gammainccinv)(shape, q)
        with np.errstate(divide="ignore", over="ignore"):
            return (z / factor) ** (1 / power)


@dataclass(frozen=True, repr=False)
class Exponential(_GammaPower):
    """An exponential prior on sigma or an sd, whose mean is 1 / rate."""

    rate: float

    @property
    def _gamma(self) -> tuple[float, float, int]:
        return 1.0, self.rate, 1


@dataclass(frozen=True, repr=False)
class Gamma(_GammaPower):
    """A gamma prior on sigma, an sd or a hyperparameter, whose mean is shape / rate."""

    shape: float
    rate: float

    @property
    def _gamma(self) -> tuple[float, float, int]:
        return self.shape, self.rate, 1


@dataclass(frozen=True, repr=False)
class InverseGamma(_GammaPower):
    """An inverse gamma prior on sigma itself. NormalInverseGamma puts one on the variance."""

    shape: float
    scale: float

    @property
    def _gamma(self) -> tuple[float, float, int]:
        return self.shape, self.scale, -1


@dataclass(frozen=True, repr=False)
class SqrtInverseGamma(_GammaPower):
    """The prior on sigma when sigma^2 is inverse gamma."""

    shape: float
    scale: float

    short_name = "sqrt InverseGamma"

    @property
    def _gamma(self) -> tuple[float, float, int]:
        return self.shape, self.scale, -2


@dataclass(frozen=True, repr=False)
class LogNormal(Positive):
    """A prior on a positive number whose logarithm is normal with this mean and sd."""

    log_mean: float
    log_sd: float
    one_peak_in_log = True

    @property
    def rise(self) -> float:
        return math.inf

    def log_density(self, x: Floats) -> Floats:
        z = (np.log(x) - self.log_mean) / self.log_sd
        return -0.5 * z**2 - np.log(x * self.log_sd * math.sqrt(2 * math.pi))

    def cdf(self, x: Values) -> Floats:
        with np.errstate(divide="ignore"):
            return special.ndtr((np.log(np.maximum(x, 0.0)) - self.log_mean) / self.log_sd)

    def ppf(self, q: Values) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(self.log_mean + self.log_sd * special.ndtri(q))
