"""Priors on several coefficients together, and priors that take their scale from the rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from priorfit.errors import PriorError
from priorfit.numerics import Floats
from priorfit.numerics.digits import typed
from priorfit.priors.distributions import Normal
from priorfit.priors.positive import SqrtInverseGamma
from priorfit.priors.prior import Ledger, Prior, Unit, checked_number


@dataclass(frozen=True)
class Joint(Prior):
    """`mean` is a number or a vector. `cov` is a matrix, or one or several variances.

    If `mean` is labelled with coefficients' names, as `mle.coef` is, the labels decide the order.
    """

    mean: Any
    cov: Any
    names: Any = field(default=None, kw_only=True)  # the labels of `mean`, if it has any

    def __post_init__(self) -> None:
        advice = "Give a vector of means, and a symmetric, positive definite matrix of that size."
        cov = self.cov
        labels = list(self.mean.keys() if hasattr(self.mean, "keys") else self.names or ())
        if labels and all(isinstance(label, str) for label in labels):
            object.__setattr__(self, "names", tuple(labels))
        if labels and hasattr(cov, "columns"):
            cov = (
                cov.loc[labels, labels] if set(labels) <= set(cov.columns) & set(cov.index) else cov
            )
        try:
            mean, cov = np.array(self.mean, dtype=float), np.array(cov, dtype=float)
            if (
                mean.ndim > 1
                or cov.ndim > 2
                or not (np.isfinite(mean).all() and np.isfinite(cov).all())
            ):
                raise ValueError
            object.__setattr__(self, "mean", _frozen(mean.tolist()))
            object.__setattr__(self, "cov", _frozen(cov.tolist()))
            _, matrix = self.sized(self.size or 1)
            sds = np.linalg.norm(np.linalg.cholesky(matrix), axis=1)
            if np.any(np.abs(matrix - matrix.T) > 1e-8 * np.outer(sds, sds)):
                raise ValueError
        except (TypeError, ValueError):
            raise PriorError(f"Cannot use this {type(self).__name__} prior. {advice}") from None

    @property
    def size(self) -> int | None:
        """The number of coefficients, or None if it suits any number."""
        return next((len(v) for v in (self.mean, self.cov) if isinstance(v, tuple)), None)

    def sized(self, size: int) -> tuple[Floats, Floats]:
        cov = np.array(self.cov)
        if any(length != size for length in (*np.shape(self.mean), *cov.shape)):
            raise PriorError(
                f"A {type(self).__name__} prior of size {self.size} was given for {size} "
                "coefficients. Name them in a tuple, such as {('a', 'b'): prior}."
            )
        return np.full(size, self.mean), cov if cov.ndim == 2 else np.eye(size) * cov

    def _enter_in(self, unit: Unit, ledger: Ledger, members: list[int]) -> None:
        means, cov = self.sized(len(members))
        ledger.add_normal(members, means, cov, unit)
        times = "" if unit == "data" else f" {unit}"
        for j, mean, variance in zip(members, means, np.diag(cov), strict=True):
            sd = variance**0.5
            ledger.label([j], f"joint N({typed(mean, 6, sd)}, {typed(sd, 3)}{times})")


@dataclass(frozen=True)
class MultivariateNormal(Joint):
    """A joint normal prior, such as an earlier study's estimate and covariance.

    >>> prior = {("educ", "exper"): MultivariateNormal([0.06, 0.02], [[4e-4, 1e-5], [1e-5, 1e-4]])}
    """

    @property
    def is_plain_normal(self) -> bool:
        return True

    def enter(self, ledger: Ledger, members: list[int]) -> None:
        self._enter_in("data", ledger, members)


@dataclass(frozen=True)
class NormalInverseGamma(Joint):
    """The conjugate prior: sigma^2 ~ InverseGamma(shape, scale) and b ~ N(mean, sigma^2 cov).

    Unlike every other prior, its covariance is in units of sigma^2.
    """

    shape: float
    scale: float

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("shape", "scale"):
            object.__setattr__(self, name, checked_number(self, name, getattr(self, name)))

    def enter(self, ledger: Ledger, members: list[int]) -> None:
        ledger.add_noise(SqrtInverseGamma(self.shape, self.scale, lower=0))
        self._enter_in("sigma", ledger, members)


@dataclass(frozen=True)
class Weak(Prior):
    """rstanarm's default: N(0, scale * sd(y) / sd(x)) on a slope.

    As the prior of every slope, it also gives the fit at the mean of x N(mean(y), scale * sd(y)),
    and sigma Exponential(1 / sd(y)), unless those have priors of their own.
    """

    scale: float = 2.5
    covers_intercept = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", checked_number(self, "scale", self.scale))

    def enter(self, ledger: Ledger, members: list[int]) -> None:
        spread = ledger.spread
        if spread.intercept and 0 in members:
            centre = Normal(spread.means[-1], self.scale * spread.sds[-1])
            ledger.add_centre(centre.mean, centre.sd)
            ledger.label([0], centre.text(4))
            members = [j for j in members if j != 0]
        sds = self.scale * spread.units[members]
        ledger.add_normal(members, np.zeros(len(members)), sds)
        for j, sd in zip(members, sds, strict=True):
            ledger.label([j], f"N(0, {sd:.4g})")


@dataclass(frozen=True)
class EmpiricalBayes(Prior):
    """Ridge regression that learns its penalty: N(0, tau * sd(y) / sd(x)) on each slope.

    The slopes share one tau, which is integrated out under a half t(3, 0, 1) prior.
    `Fit.components()` shows it.
    """

    def enter(self, ledger: Ledger, members: list[int]) -> None:
        units = ledger.spread.units[members]
        ledger.add_normal(members, np.zeros(len(members)), units, "tau")
        for j, unit in zip(members, units, strict=True):
            ledger.label([j], f"N(0, {unit:.3g} tau)")


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
