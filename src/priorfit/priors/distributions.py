"""Priors on one number: a coefficient or, restricted to positive values, sigma or an sd."""

import math
from dataclasses import dataclass, field, replace
from decimal import Decimal
from numbers import Real

import numpy as np
from scipy import special

from priorfit.errors import EstimateError, PriorError
from priorfit.numerics import Floats
from priorfit.numerics.digits import typed
from priorfit.priors.prior import Ledger, ScaleMixture, Symmetric, Values


@dataclass(frozen=True, repr=False)
class Flat(ScaleMixture):
    """No prior knowledge: every value is equally plausible. With it, the MAP is the MLE.

    >>> print(Flat(lower=0))
    flat >0
    """

    short_name = "flat"
    loc = 0.0
    scale = math.inf

    def enter(self, ledger: Ledger, members: list[int]) -> None:
        if self.bounded:
            super().enter(ledger, members)

    @property
    def is_plain_normal(self) -> bool:
        return not self.bounded

    @property
    def proper(self) -> bool:
        return self.lower is not None and self.upper is not None

    @property
    def tail(self) -> float:
        return -1.0

    def log_density(self, x: Floats) -> Floats:
        return np.zeros(np.shape(x))

    def cdf(self, x: Values) -> Floats:
        return np.asarray(x, dtype=float)

    def ppf(self, q: Values) -> Floats:
        return np.asarray(q, dtype=float)

    def draw_precision(self, gap: Floats, random: np.random.Generator) -> Floats:
        return self.mean_precision(gap)

    def mean_precision(self, gap: Floats) -> Floats:
        return np.zeros(gap.shape)


@dataclass(frozen=True, repr=False)
class Uniform(Flat):
    """Every value from `lower` to `upper` is equally plausible, and no other is possible.

    >>> print(Uniform(0, 10))
    Uniform(0, 10)
    """

    lower: float = field()
    upper: float = field()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.proper:
            raise PriorError("Uniform needs two finite ends. For one bound, use Flat(lower=0).")

    def text(self, digits: int = 6) -> str:
        ends = (typed(end, digits, self.upper - self.lower) for end in self.bounds)
        return f"Uniform({', '.join(ends)})"


@dataclass(frozen=True, repr=False)
class Normal(Symmetric):
    """A normal prior with a mean and a standard deviation, both in the coefficient's own units.

    About zero, its MAP is ridge regression.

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

    def moved(self, loc: float, scale: float) -> "Normal":
        return replace(self, mean=loc, sd=scale)

    @property
    def is_plain_normal(self) -> bool:
        return not self.bounded

    def enter(self, ledger: Ledger, members: list[int]) -> None:
        if self.bounded:
            ledger.add_mixture(self, members)
        else:
            size = len(members)
            ledger.add_normal(members, np.full(size, self.mean), np.full(size, self.sd))
        ledger.label(members, self.text())

    def log_density(self, x: Floats) -> Floats:
        return -0.5 * ((x - self.mean) / self.sd) ** 2 - math.log(self.sd * math.sqrt(2 * math.pi))

    def cdf(self, x: Values) -> Floats:
        return special.ndtr((x - self.mean) / self.sd)

    def ppf(self, q: Values) -> Floats:
        return self.mean + self.sd * special.ndtri(q)

    def draw_precision(self, gap: Floats, random: np.random.Generator) -> Floats:
        return self.mean_precision(gap)

    def mean_precision(self, gap: Floats) -> Floats:
        return np.full(gap.shape, self.sd**-2)


def Between(lower: float, upper: float, probability: float = 0.95) -> Normal:
    """Return the normal prior with this probability between two values, as for a tolerance.

    Other values stay possible. To rule them out, use `Uniform`.

    >>> print(Between(5.8, 6.2))
    N(6, 0.102043)
    """
    numbers = all(isinstance(value, Real) for value in (lower, upper, probability))
    if not (numbers and -math.inf < lower < upper < math.inf and 0 < probability < 1):
        raise PriorError(
            "Between needs a lower number, a higher one, and a probability between 0 and 1, as in "
            "Between(5.8, 6.2, 0.95)."
        )
    middle = float((Decimal(repr(float(lower))) + Decimal(repr(float(upper)))) / 2)  # as typed
    sd = (upper - lower) / (2 * math.sqrt(2) * special.erfinv(probability))
    # Tables print in full what 15 digits hold, since that was typed. This was not.
    return Normal(middle, math.nextafter(sd, math.inf) if float(f"{sd:.15g}") == sd else sd)


class _HeavyTailed(Symmetric):
    df: float

    @property
    def tail(self) -> float:
        return self.df

    def log_density(self, x: Floats) -> Floats:
        norm = special.betaln(self.df / 2, 0.5) + math.log(self.scale * math.sqrt(self.df))
        return -(self.df + 1) / 2 * np.log1p(((x - self.loc) / self.scale) ** 2 / self.df) - norm

    def cdf(self, x: Values) -> Floats:
        return special.stdtr(self.df, (x - self.loc) / self.scale)

    def ppf(self, q: Values) -> Floats:
        return self.loc + self.scale * special.stdtrit(self.df, q)

    def draw_precision(self, gap: Floats, random: np.random.Generator) -> Floats:
        return random.chisquare(self.df + 1, gap.shape) / (self.df * self.scale**2 + gap**2)

    def mean_precision(self, gap: Floats) -> Floats:
        return (self.df + 1) / (self.df * self.scale**2 + gap**2)


@dataclass(frozen=True, repr=False)
class StudentT(_HeavyTailed):
    """Like a normal prior about `loc`, but it gives way when the rows clearly disagree.

    >>> print(StudentT(3, 0, 2.5))
    t(3, 0, 2.5)
    """

    df: float
    loc: float
    scale: float
    short_name = "t"


@dataclass(frozen=True, repr=False)
class Cauchy(_HeavyTailed):
    """Student's t with one degree of freedom. On sigma or an sd, it is the half-Cauchy."""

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

    def cdf(self, x: Values) -> Floats:
        beyond = np.exp(-np.abs(x - self.loc) / self.scale) / 2
        return np.where(x < self.loc, beyond, 1 - beyond)

    def ppf(self, q: Values) -> Floats:
        return self.loc - self.scale * np.sign(q - 0.5) * np.log(2 * np.minimum(q, 1 - q))

    def draw_precision(self, gap: Floats, random: np.random.Generator) -> Floats:
        return random.wald(self.mean_precision(gap) * self.scale**2, 1.0) / self.scale**2

    def mean_precision(self, gap: Floats) -> Floats:
        return 1 / (self.scale * np.maximum(np.abs(gap), 1e-7 * self.scale))

    @property
    def kink(self) -> float:
        return 1 / self.scale


@dataclass(frozen=True, repr=False)
class Horseshoe(ScaleMixture):
    """For many coefficients of which few matter: b ~ N(0, local * global).

    Each coefficient's local scale is half-Cauchy(1). The global one, which the coefficients given
    this prior share, is half-Cauchy(scale), in the data's units. Without a scale, it is
    half-Cauchy(1) times each column's sd(y) / sd(x). The density is infinite at 0, so there is no
    MAP.
    """

    scale: float = None  # type: ignore[assignment]
    loc = 0.0
    has_density = False

    def enter(self, ledger: Ledger, members: list[int]) -> None:
        if self.scale is not None:
            super().enter(ledger, members)
            return
        units = ledger.spread.units[members]
        ledger.add_mixture(replace(self, scale=1.0), members, units)
        for j, unit in zip(members, units, strict=True):
            ledger.label([j], replace(self, scale=unit).text(4))

    def log_density(self, x: Values) -> Floats:
        raise PriorError("The horseshoe has no density in closed form. Use StudentT for this.")

    cdf = ppf = log_density  # type: ignore[assignment]

    def log_joint(self, values: Floats) -> Floats:
        """Given the global scale t, each is exp(z) E1(z) / (t sqrt(2 pi^3)), for z = b^2 / 2t^2."""
        if any(0 < abs(bound) < math.inf for bound in self.bounds):
            raise EstimateError("There is no evidence for a horseshoe with bounds other than 0.")
        logs = np.log(np.abs(values) / self.scale + 1e-150)
        # The global scale lies near the typical size, and more surely the more values there are.
        steps = np.linspace(-1, 1, 41) * (2 + 12 / values.shape[1] ** 0.5)
        table = np.linspace(-40, 40, 4001)
        z = np.exp(2 * table) / 2
        curve = np.log(np.where(z < 500, np.exp(z.clip(max=500)) * special.exp1(z), 1 / (z + 1)))
        each = []
        for t in np.add.outer(steps, logs.mean(axis=1) + 0.6):
            given = np.interp(logs - t[:, None], table, curve).sum(axis=1) - values.shape[1] * t
            each.append(given - np.log(np.pi * np.cosh(t)))
        constant = np.log(self.scale * math.sqrt(2 * math.pi**3) / (2 if self.bounded else 1))
        return (
            special.logsumexp(each, axis=0) + np.log(steps[1] - steps[0]) - logs.shape[1] * constant
        )

    def draw_precision(self, gap: Floats, random: np.random.Generator) -> Floats:
        raise PriorError("The horseshoe's precisions depend on its scales, which chains carry.")

    def mean_precision(self, gap: Floats) -> Floats:
        """That of its tails, which fall as gap^-2."""
        return 2 / np.maximum(gap**2, 1e-200)

    def sample(self, shape: tuple[int, ...], random: np.random.Generator) -> Floats:
        draws, wanted = np.empty(shape), np.ones(shape[0], dtype=bool)
        low, high = self.bounds
        for _ in range(10_000):
            own = (np.count_nonzero(wanted), shape[1])
            scales = self.scale * random.standard_cauchy((own[0], 1)) * random.standard_cauchy(own)
            values = scales * random.standard_normal(own)
            if low >= 0 or high <= 0:
                values = np.copysign(values, 1.0 if low >= 0 else -1.0)
            draws[wanted] = values
            wanted[:] = ((draws < low) | (draws > high)).any(axis=1)
            if not wanted.any():
                return draws
        raise EstimateError(
            f"The bounds of {self!r} hold too little of it to draw from. Widen them."
        )
