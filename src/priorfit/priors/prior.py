"""What every prior offers. A new one is a subclass, which cannot be built until it is complete."""

import inspect
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any, ClassVar, Literal, Protocol

import numpy as np

from priorfit.errors import PriorError
from priorfit.numerics import Floats
from priorfit.numerics.digits import typed

_POSITIVE = ("sd", "scale", "df", "rate", "shape", "log_sd")

Unit = Literal["data", "sigma", "tau"]  # what multiplies the spread of a normal prior
Values = Floats | float


@dataclass(frozen=True, eq=False)
class Spread:
    """The sizes of the columns, for priors that follow their units."""

    means: Floats  # (p + 1,) of each coefficient's column, and of y
    sds: Floats
    intercept: bool
    mean_weight: float

    @property
    def units(self) -> Floats:
        """sd(y) / sd(x) for each coefficient. A constant column has no sd: its size stands in."""
        sizes = np.where(self.means != 0, np.abs(self.means), 1.0)
        return self.sds[-1] / np.where(self.sds > 0, self.sds, sizes)[:-1]


class Ledger(Protocol):
    """Where priors say what they mean, in the terms that the solvers know."""

    @property
    def spread(self) -> Spread: ...

    def add_normal(
        self, members: list[int], mean: Floats, spread: Floats, unit: Unit = "data"
    ) -> None:
        """`spread` holds the sds, or a covariance matrix."""

    def add_centre(self, mean: float, sd: float) -> None:
        """A normal prior on the fit at the mean of x."""

    def add_mixture(
        self, prior: "ScaleMixture", members: list[int], units: Values = 1.0
    ) -> None: ...

    def add_noise(self, prior: "Univariate") -> None: ...

    def label(self, members: list[int], text: str) -> None:
        """Name the prior of these coefficients in the table."""


@dataclass(frozen=True)
class Prior(ABC):
    """Base of all priors."""

    for_coefficients: ClassVar[bool] = True
    covers_intercept: ClassVar[bool] = False  # when it is given for every slope

    @abstractmethod
    def enter(self, ledger: Ledger, members: list[int]) -> None:
        """State this prior for some coefficients."""

    @property
    def is_plain_normal(self) -> bool:
        """Whether it is flat or normal, the same for any rows, and free of sigma."""
        return False

    def text(self, digits: int = 6) -> str:
        """Return the short form that tables show: typed numbers in full, others to `digits`."""
        return repr(self)

    def __str__(self) -> str:
        return self.text()


@dataclass(frozen=True)
class Univariate(Prior):
    """A density on one number, which `lower` and `upper` restrict to an interval."""

    lower: float | None = field(default=None, kw_only=True)
    upper: float | None = field(default=None, kw_only=True)
    short_name: ClassVar[str] = ""
    has_density: ClassVar[bool] = True  # in closed form, and finite everywhere

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            unset = value is None and each.default is None
            if unset or (each.name, value) in (("lower", -math.inf), ("upper", math.inf)):
                object.__setattr__(self, each.name, None)
            else:
                object.__setattr__(self, each.name, checked_number(self, each.name, value))
        if not self.bounds[0] < self.bounds[1]:
            raise PriorError(f"The bounds of {self!r} leave no values. Put lower below upper.")
        if self.bounded and self.has_density:
            with np.errstate(divide="ignore"):
                empty = self.log_mass() == -math.inf
            if empty:
                raise PriorError(f"The bounds of {self!r} hold none of it. Move it inside them.")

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

    @property
    def one_peak_in_log(self) -> bool:
        """Whether, on a positive number, the log of its density is known to be concave in log x."""
        return False

    @abstractmethod
    def log_density(self, x: Floats) -> Floats:
        """Ignores the bounds, as `cdf` and `ppf` do."""

    @abstractmethod
    def cdf(self, x: Values) -> Floats: ...

    @abstractmethod
    def ppf(self, q: Values) -> Floats: ...

    def log_mass(self) -> float:
        """Return the log of the probability within the bounds."""
        return float(np.log(self.cdf(self.bounds[1]) - self.cdf(self.bounds[0])))

    def quantile(self, q: Floats) -> Floats:
        """Return quantiles within the bounds."""
        low, high = map(self.cdf, self.bounds)
        return np.clip(self.ppf(low + q * (high - low)), *self.bounds)

    def sample(self, shape: tuple[int, ...], random: np.random.Generator) -> Floats:
        """Return draws. The last axis runs over coefficients that share this prior."""
        return self.quantile(random.random(shape))

    def __repr__(self) -> str:
        ordered = sorted(fields(self), key=lambda each: bool(each.kw_only))
        values = {each.name: getattr(self, each.name) for each in ordered}
        given = (f"{name}={value!r}" for name, value in values.items() if value is not None)
        return f"{type(self).__name__}({', '.join(given)})"

    def text(self, digits: int = 6) -> str:
        values = [getattr(self, each.name) for each in fields(self) if not each.kw_only]
        spread = getattr(self, "scale", None) or math.nan
        listed = ", ".join(typed(value, digits, spread) for value in values if value is not None)
        lower, upper = (typed(end, 6, self.bounds[1] - self.bounds[0]) for end in self.bounds)
        name = self.short_name or type(self).__name__
        if listed:
            name = f"{name}({listed})"
        if self.lower is not None and self.upper is not None:
            return f"{name} [{lower}, {upper}]"
        if self.lower is not None:
            return f"{name} >{lower}"
        return name if self.upper is None else f"{name} <{upper}"


class ScaleMixture(Univariate):
    """A normal about `loc` whose precision is itself drawn, which is what the sampler needs."""

    loc: float
    scale: float

    def enter(self, ledger: Ledger, members: list[int]) -> None:
        ledger.add_mixture(self, members)
        ledger.label(members, self.text())

    @property
    def one_peak_in_log(self) -> bool:
        return self.loc == 0

    @abstractmethod
    def draw_precision(self, gap: Floats, random: np.random.Generator) -> Floats:
        """Draw the precision, given coefficients that lie `gap` from `loc`."""

    @abstractmethod
    def mean_precision(self, gap: Floats) -> Floats:
        """Return the mean of that draw, which is -(d log density / d gap) / gap."""

    def log_joint(self, values: Floats) -> Floats:
        """Return the log density, within the bounds, of each row of coefficients that share it."""
        return (self.log_density(values) - (self.log_mass() if self.proper else 0.0)).sum(axis=1)

    @property
    def kink(self) -> float:
        """The weight of -|gap|, if that is all of the log density. The MAP can then lie on loc."""
        return 0.0


class Symmetric(ScaleMixture):
    """A proper density with the fields `loc` and `scale`."""

    def __post_init__(self) -> None:
        if not (hasattr(self, "loc") and hasattr(self, "scale")):
            raise TypeError(f"{type(self).__name__} needs the fields loc and scale.")
        super().__post_init__()

    def moved(self, loc: float, scale: float) -> "Symmetric":
        """Return the same family with another centre and width."""
        return replace(self, loc=loc, scale=scale)  # type: ignore[call-arg]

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
        gaps = self.ppf(low + q * (high - low)) - self.loc
        return np.clip(self.loc + sign * gaps, *self.bounds)


def checked_number(prior: Prior, name: str, value: object) -> float:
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


def on_positives(prior: object) -> Univariate | None:
    """Return a prior as one on sigma, an sd or a hyperparameter, or None if it cannot be one."""
    if not (isinstance(prior, Univariate) and prior.has_density):
        return None
    if prior.bounds[1] <= 0:
        raise PriorError(f"{prior!r} allows no positive sigma. Raise its upper bound.")
    return replace(prior, lower=max(prior.bounds[0], 0.0))


def families(base: type[Any]) -> list[Any]:
    """Return every complete subclass, so that text can name one without a list to keep."""
    found = []
    for each in base.__subclasses__():
        if not (inspect.isabstract(each) or each.__name__.startswith("_")):
            found.append(each)
        found += families(each)
    return found
