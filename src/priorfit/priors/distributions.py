"""Priors on one number: a coefficient or, restricted to positive values, sigma."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy import special

from priorfit.errors import PriorError
from priorfit.numerics import Floats

_POSITIVE = ("sd", "scale", "df", "rate", "shape", "log_sd")


@dataclass(frozen=True)
class Prior:
    """Base of all priors."""

    def text(self, digits: int = 6) -> str:
        return repr(self)

    def __str__(self) -> str:
        return self.text()


@dataclass(frozen=True)
class Univariate(Prior, ABC):
    """A density, which `lower` and `upper` restrict to an interval."""

    lower: float | None = field(default=None, kw_only=True)
    upper: float | None = field(default=None, kw_only=True)

    short_name: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in ("lower", "upper") and value in (
                None,
                -math.inf if name == "lower" else math.inf,
            ):
                object.__setattr__(self, name, None)
            else:
                object.__setattr__(self, name, checked_number(self, name, value))
        if not self.bounds[0] < self.bounds[1]:
            raise PriorError(f"The bounds of {self!r} leave no values. Put lower below upper.")
        if self.bounded and not isinstance(self, Horseshoe):
            with np.errstate(divide="ignore"):
                if self.log_mass() == -math.inf:
                    raise PriorError(
                        f"The bounds of {self!r} hold none of it. Move it inside them."
                    )

    @property
    def bounds(self) -> tuple[float, float]:
        return (
            -math.inf if self.lower is None else self.lower,
            math.inf if self.upper is None else self.upper,
        )

    @property
    def bounded(self) -> bool:
        return self.lower is not None or self.upper is not None

    @property
    def proper(self) -> bool:
        return True

    @property
    def tail(self) -> float:
        """The density falls as x^-(tail + 1), so its moments exist below this order."""
        return math.inf

    @property
    def rise(self) -> float:
        """Just above zero, the density goes as x^(rise - 1)."""
        return 1.0

    @abstractmethod
    def log_density(self, x: Floats) -> Floats:
        """Ignores the bounds, as `cdf` and `ppf` do."""

    @abstractmethod
    def cdf(self, x: Any) -> Floats: ...

    @abstractmethod
    def ppf(self, q: Any) -> Floats: ...

    def log_mass(self) -> float:
        """Return the log of the probability within the bounds."""
        return float(np.log(self.cdf(self.bounds[1]) - self.cdf(self.bounds[0])))

    def quantile(self, q: Floats) -> Floats:
        """Return quantiles within the bounds."""
        low, high = map(self.cdf, self.bounds)
        return np.clip(self.ppf(low + q * (high - low)), *self.bounds)

    def __repr__(self) -> str:
        given = [
            f.name
            for f in sorted(fields(self), key=lambda f: bool(f.kw_only))
            if getattr(self, f.name) is not None
        ]
        return f"{type(self).__name__}({', '.join(f'{k}={getattr(self, k)!r}' for k in given)})"

    def text(self, digits: int = 6) -> str:
        values = ", ".join(
            f"{getattr(self, f.name):.{digits}g}" for f in fields(self) if not f.kw_only
        )
        name = (self.short_name or type(self).__name__) + (f"({values})" if values else "")
        if self.lower is not None and self.upper is not None:
            return f"{name} [{self.lower:.6g}, {self.upper:.6g}]"
        return name + "".join(
            f" {sign}{value:.6g}"
            for sign, value in ((">", self.lower), ("<", self.upper))
            if value is not None
        )


def checked_number(prior: Prior, name: str, value: Any) -> float:
    family = type(prior).__name__
    if not isinstance(value, Real) or not math.isfinite(value):
        raise PriorError(
            f"The {name} of a {family} prior must be a finite number, not {value!r}. "
            "For no prior knowledge, use Flat()."
        )
    if name in _POSITIVE and not 1e-100 <= float(value) <= 1e100:
        raise PriorError(
            f"The {name} of a {family} prior must be positive (1e-100 to 1e100), not {value:g}. "
            "Give a narrow prior for a value you are sure of, or Flat() for no prior knowledge."
        )
    return float(value)


@dataclass(frozen=True, repr=False)
class Flat(Univariate):
    """No prior knowledge: every value is equally plausible. With it, the MAP is the MLE."""

    short_name = "flat"

    @property
    def proper(self) -> bool:
        return self.lower is not None and self.upper is not None

    @property
    def tail(self) -> float:
        return -1.0

    def log_density(self, x: Floats) -> Floats:
        return np.zeros(np.shape(x))

    def cdf(self, x: Any) -> Floats:
        return np.asarray(x, dtype=float)

    def ppf(self, q: Any) -> Floats:
        return np.asarray(q, dtype=float)


class Symmetric(Univariate):
    """A location and a scale. Each is a normal whose precision is drawn from some distribution."""

    loc: float
    scale: float

    def _lower_side(self) -> tuple[float, Floats, Floats]:
        """Return a sign and the cdf at the bounds, mirrored to keep a far tail accurate."""
        sign = -1.0 if self.bounds[0] > self.loc else 1.0
        low, high = (self.cdf(self.loc + sign * (bound - self.loc)) for bound in self.bounds)
        return sign, low, high

    def log_mass(self) -> float:
        _, low, high = self._lower_side()
        return float(np.log(np.abs(high - low)))

    def quantile(self, q: Floats) -> Floats:
        sign, low, high = self._lower_side()
        return np.clip(
            self.loc + sign * (self.ppf(low + q * (high - low)) - self.loc), *self.bounds
        )


@dataclass(frozen=True, repr=False)
class Normal(Symmetric):
    """A normal prior with a mean and a standard deviation, both in the coefficient's own units.

    >>> print(Normal(6, 0.1), Normal(0, 2, lower=0))
    N(6, 0.1) N(0, 2) >0
    """

    mean: float
    sd: float

    short_name = "N"

    @property
    def loc(self) -> float:  # type: ignore[override]
        return self.mean

    @property
    def scale(self) -> float:  # type: ignore[override]
        return self.sd

    def log_density(self, x: Floats) -> Floats:
        return -0.5 * ((x - self.mean) / self.sd) ** 2 - math.log(self.sd * math.sqrt(2 * math.pi))

    def cdf(self, x: Any) -> Floats:
        return special.ndtr((x - self.mean) / self.sd)

    def ppf(self, q: Any) -> Floats:
        return self.mean + self.sd * special.ndtri(q)


class HeavyTailed(Symmetric):
    df: float

    @property
    def tail(self) -> float:
        return self.df

    def log_density(self, x: Floats) -> Floats:
        norm = special.betaln(self.df / 2, 0.5) + math.log(self.scale * math.sqrt(self.df))
        return -(self.df + 1) / 2 * np.log1p(((x - self.loc) / self.scale) ** 2 / self.df) - norm

    def cdf(self, x: Any) -> Floats:
        return special.stdtr(self.df, (x - self.loc) / self.scale)

    def ppf(self, q: Any) -> Floats:
        return self.loc + self.scale * special.stdtrit(self.df, q)


@dataclass(frozen=True, repr=False)
class StudentT(HeavyTailed):
    """Like a normal prior, but it gives way when the rows clearly disagree."""

    df: float
    loc: float
    scale: float

    short_name = "t"


@dataclass(frozen=True, repr=False)
class Cauchy(HeavyTailed):
    """Student's t with one degree of freedom."""

    loc: float
    scale: float

    df = 1.0


@dataclass(frozen=True, repr=False)
class Laplace(Symmetric):
    """The double exponential, exp(-|b - loc| / scale). Its MAP is the lasso."""

    loc: float
    scale: float

    def log_density(self, x: Floats) -> Floats:
        return -np.abs(x - self.loc) / self.scale - math.log(2 * self.scale)

    def cdf(self, x: Any) -> Floats:
        beyond = np.exp(-np.abs(x - self.loc) / self.scale) / 2
        return np.where(x < self.loc, beyond, 1 - beyond)

    def ppf(self, q: Any) -> Floats:
        return self.loc - self.scale * np.sign(q - 0.5) * np.log(2 * np.minimum(q, 1 - q))


@dataclass(frozen=True, repr=False)
class Horseshoe(Univariate):
    """For many coefficients of which few matter: b ~ N(0, local * global).

    Each coefficient's local scale is half-Cauchy(1). The global one, which the coefficients given
    this prior share, is half-Cauchy(scale). The density is infinite at 0, so there is no MAP.
    """

    scale: float = 1.0

    def log_density(self, x: Any) -> Floats:
        raise PriorError("The horseshoe has no density in closed form. Use StudentT for this.")

    cdf = ppf = log_density  # type: ignore[assignment]
