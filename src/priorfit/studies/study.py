"""What every study offers, and the coefficient or component that it is about."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from priorfit.errors import EstimateError, suggestion
from priorfit.inference.wald import tail_levels
from priorfit.model.model import Model
from priorfit.numerics import Floats
from priorfit.numerics.mixture import Marginals
from priorfit.priors.assignment import keys_among, prior_key
from priorfit.priors.beliefs import Mixed
from priorfit.priors.distributions import Flat, Normal, StudentT
from priorfit.priors.positive import SqrtInverseGamma
from priorfit.priors.prior import Symmetric, Univariate
from priorfit.report.sheet import wrapped
from priorfit.report.style import Axes
from priorfit.results.mle import LikelihoodEstimate
from priorfit.results.posterior import parameter_marginals
from priorfit.results.table import parameter_priors


class Study(ABC):
    """Print it for the conclusion. `table` has the numbers, and `plot` draws them."""

    @property
    @abstractmethod
    def table(self) -> pd.DataFrame:
        """The numbers."""

    @abstractmethod
    def plot(self, ax: "Axes | None" = None) -> Axes:
        """Draw the picture on these Matplotlib axes, or on new ones, and return them."""

    @abstractmethod
    def sentences(self) -> str:
        """Return the conclusion."""

    def __repr__(self) -> str:
        return "\n".join(wrapped(self.sentences()))


@dataclass(frozen=True, eq=False)
class Quantity(ABC):
    """One number of a model."""

    model: Model
    j: int

    @classmethod
    def named(cls, model: Model, name: str | None) -> "Quantity":
        """With no name: a kernel's first hyperparameter, unless a coefficient has a prior."""
        own = {prior_key(each.name): each for each in Component.all_of(model)}
        if isinstance(name, str) and prior_key(name) in own:
            return own[prior_key(name)]
        if (
            name is None
            and own
            and model.term
            and model.term.leads
            and not model.beliefs.on_coefficients
        ):
            return next(iter(own.values()))
        return Coefficient.named(model, name, [each.name for each in own.values()])

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    def label(self) -> str:
        """What an axis calls it."""
        return self.name

    @property
    def phrase(self) -> str:
        return self.label

    @property
    @abstractmethod
    def mle(self) -> float: ...

    @property
    def se(self) -> float:
        return np.nan

    @property
    @abstractmethod
    def estimate(self) -> float:
        """The MAP, or the posterior mean where there is no mode."""

    @property
    def estimate_name(self) -> str:
        return "MAP"

    @property
    def share(self) -> float:
        return np.nan

    @property
    @abstractmethod
    def posterior(self) -> Marginals: ...

    @property
    @abstractmethod
    def prior(self) -> Univariate | None:
        """Its prior alone, if it has a proper one with a density."""

    @property
    @abstractmethod
    def prior_label(self) -> str: ...

    @property
    def errors(self) -> Univariate | None:
        """The distribution that its likelihood has, if that is a t."""
        return None

    @property
    def sharing(self) -> list[int]:
        """Itself, and the others that were given one prior with it. They vary together."""
        return [self.j]

    @abstractmethod
    def likelihood(self, values: Floats) -> Floats:
        """Return the likelihood as a density, or NaN."""

    @abstractmethod
    def under(self, centre: float, width: float) -> "Quantity":
        """Return it under a prior of the same family, or else under a normal one."""

    def interval(self, level: float) -> tuple[float, float]:
        lower, upper = self.posterior.quantiles(tail_levels(level))
        return lower.item(), upper.item()

    def require_spread(self) -> None:
        if not self.model.posterior.grid[0].any():
            raise EstimateError("The fit is perfect, so the posterior is one point. Give sigma.")


def density_of(prior: Univariate | None, values: Floats) -> Floats:
    if prior is None:
        return np.full(len(values), np.nan)
    inside = (prior.bounds[0] < values) & (values <= prior.bounds[1])
    found = np.zeros(len(values))
    found[inside] = np.exp(prior.log_density(values[inside]) - prior.log_mass())
    return found


def _moved(prior: Univariate, centre: float, width: float) -> Symmetric:
    if isinstance(prior, Symmetric):
        return prior.moved(centre, width)
    return Normal(centre, width, lower=prior.lower, upper=prior.upper)


class Coefficient(Quantity):
    @classmethod
    def named(cls, model: Model, name: str | None, others: Sequence[str] = ()) -> "Coefficient":
        """With no name: the one that its prior moved most, or else the first slope."""
        model.require("studies")
        names = model.coefficient_names
        if name is None and not names:
            raise EstimateError("This fit has no coefficient. Name one of its components().")
        if name is None:
            name = names[[*by_interest(model), 0][0]]
        keys, key_of = list(map(prior_key, names)), keys_among(names)
        if not isinstance(name, str) or key_of(name) not in keys:
            advice = suggestion(str(name), [*names, *others])
            raise EstimateError(f"There is no coefficient {name!r}. {advice}")
        if model.posterior.undetermined[j := keys.index(key_of(name))]:
            raise EstimateError(f"Nothing determines {name!r}. Give it a proper prior.")
        return cls(model, j)

    @property
    def name(self) -> str:
        return self.model.coding.names[self.j]

    @property
    def label(self) -> str:
        if self.model.design.entry == "mean":
            return f"mean of {self.model.design.formula.response.label}"
        return self.name if self.name == "Intercept" else f"coefficient of {self.name}"

    @property
    def phrase(self) -> str:
        return "the intercept" if self.label == "Intercept" else f"the {self.label}"

    @property
    def mle(self) -> float:
        return float(self.model.wald.coef[0, self.j])

    @property
    def se(self) -> float:
        return float(self.model.wald.se[0, self.j])

    @property
    def estimate(self) -> float:
        if self.model.beliefs.has_pole:
            return self.posterior.mean().item()
        return float(self.model.posterior.map()[0, self.j])

    @property
    def estimate_name(self) -> str:
        return "posterior mean" if self.model.beliefs.has_pole else "MAP"

    @property
    def share(self) -> float:
        return float(self.model.posterior.share()[0, self.j])

    @cached_property
    def posterior(self) -> Marginals:
        posterior = self.model.posterior
        return posterior.marginals(posterior.basis[:, [self.j]])

    @cached_property
    def prior(self) -> Univariate | None:
        beliefs, j = self.model.beliefs, self.j
        if np.isfinite(beliefs.plain.sd[j]):
            return Normal(beliefs.plain.mean[j], beliefs.plain.sd[j])
        if np.isfinite(beliefs.learnt.sd[j]) and self.model.learns:  # at the most probable tau
            return Normal(0.0, beliefs.learnt.sd[j] * self.model.posterior.mode[-2])
        if np.isfinite(beliefs.conjugate.sd[j]) and isinstance(
            noise := beliefs.noise_prior, SqrtInverseGamma
        ):
            scale = beliefs.conjugate.sd[j] * (noise.scale / noise.shape) ** 0.5
            return StudentT(2 * noise.shape, beliefs.conjugate.mean[j], scale)
        own = beliefs.mixture_of(j)
        return own if own and own.proper and own.has_density else None

    @property
    def prior_label(self) -> str:
        return self.model.beliefs.labels[self.j]

    @cached_property
    def errors(self) -> Univariate | None:
        wald = self.model.wald
        se, df = wald.se[0, self.j], np.broadcast_to(wald.coef_df, wald.se.shape)[0, self.j]
        if not se > 0:
            return None
        return Normal(self.mle, se) if np.isinf(df) else StudentT(df, self.mle, se)

    def likelihood(self, values: Floats) -> Floats:
        return density_of(self.errors, values)

    @property
    def sharing(self) -> list[int]:
        return [self.j] if self.prior_label == "flat" else self.model.sharing_prior(self.j)

    def require_spread(self) -> None:
        super().require_spread()
        if np.isnan(self.interval(0.95)[0]):
            raise EstimateError(
                f"{self.name!r} has no robust error, and so no posterior. Study another "
                "coefficient, or drop the robust errors with with_errors('classical')."
            )

    def under(self, centre: float, width: float) -> "Coefficient":
        beliefs, j = self.model.beliefs, self.j
        own = beliefs.mixture_of(j)
        if (own and not own.has_density) or np.isfinite(beliefs.conjugate.sd[j]):
            raise EstimateError(
                f"The prior of {self.name!r} has no centre and width of its own to vary. "
                "Use refit to try others."
            )
        members = self.sharing
        if own:
            rest = [
                each._replace(members=[i for i in each.members if i not in members])
                for each in beliefs.sampled
            ]
            moved = Mixed(_moved(own, centre, width), members)
            beliefs = replace(beliefs, sampled=[*(each for each in rest if each.members), moved])
        else:
            if np.isfinite(beliefs.learnt.sd[j]):
                beliefs = beliefs.at(self.model.posterior.mode[-2])
            plain = beliefs.plain.moved(j, centre, width, members)
            beliefs = replace(beliefs, plain=plain, centre=beliefs.centre if j else None)
        return Coefficient(replace(self.model, stated=beliefs), j)


class Component(Quantity):
    """An sd, a hyperparameter or sigma, in a model with a term."""

    @classmethod
    def all_of(cls, model: Model) -> list["Component"]:
        """Return those that are learnt."""
        labels = parameter_priors(model) if model.learns else []
        return [cls(model, j) for j, label in enumerate(labels) if label != "fixed"]

    @property
    def name(self) -> str:
        return self.model.parameter_names[self.j]

    @property
    def _is_sigma(self) -> bool:
        return self.j == len(self.model.parameter_names) - 1

    @cached_property
    def _likelihood(self) -> LikelihoodEstimate:
        return LikelihoodEstimate(self.model)

    @property
    def mle(self) -> float:
        return float(self._likelihood.hyperparameters.iloc[self.j])

    @property
    def estimate(self) -> float:
        return float(self.model.posterior.mode[self.j])

    @cached_property
    def posterior(self) -> Marginals:
        return parameter_marginals(
            self.model.posterior, np.eye(len(self.model.parameter_names))[self.j]
        )

    @property
    def _stated(self) -> Univariate | None:
        term = self.model.term
        found = (
            self.model.beliefs.noise_prior
            if self._is_sigma
            else term and term.priors.get(self.name)
        )
        return found if isinstance(found, Univariate) else None

    @property
    def prior(self) -> Univariate | None:
        return self._stated if self._stated and self._stated.proper else None

    @property
    def prior_label(self) -> str:
        return parameter_priors(self.model)[self.j]

    def likelihood(self, values: Floats) -> Floats:
        """The others are held at their MLE."""
        from scipy.interpolate import PchipInterpolator  # noqa: PLC0415 (slow to import)

        low, high = (-1.0, 1.0) if self.name.startswith("cor(") else (0.0, np.inf)
        inside, found = (low < values) & (values < high), np.zeros(len(values))
        some = np.unique(np.quantile(values[inside], np.linspace(0, 1, 40)))
        heights = np.array([self._likelihood.loglik_at({self.name: value}) for value in some])
        if (known := np.isfinite(heights)).sum() < 2 or not np.ptp(heights[known]):
            return np.full(len(values), np.nan)
        curve = PchipInterpolator(
            some[known], heights[known] - heights[known].max(), extrapolate=False
        )
        found[inside] = np.nan_to_num(np.exp(curve(values[inside])))
        return found / np.trapezoid(found, values)

    def under(self, centre: float, width: float) -> "Component":
        model = self.model
        if not (self._stated or self._is_sigma):
            raise EstimateError(f"The prior of {self.name} has no centre and width to vary.")
        prior = _moved(self._stated or Flat(lower=0), centre, width)
        if self._is_sigma:
            return Component(model.under(model.given, prior), self.j)
        given = {k: v for k, v in model.given.items() if prior_key(str(k)) != prior_key(self.name)}
        return Component(model.under(given | {self.name: prior}, model.sigma), self.j)


def by_interest(model: Model) -> list[int]:
    """Order the coefficients: those with priors by how far they moved, then slopes."""
    posterior, wald = model.posterior, model.wald
    with np.errstate(all="ignore"):
        moved = np.nan_to_num(np.abs(posterior.map()[0] - wald.coef[0]) / wald.se[0])
    has_prior = np.array(model.beliefs.labels) != "flat"
    constant = np.array(model.coding.terms) == "Intercept"
    factor = np.array(["[" in name for name in model.coding.names]) & ~has_prior
    lacking = np.isnan(wald.se[0]) & ~np.isnan(wald.coef[0]) & bool(model.robust)
    order = np.lexsort((-moved * has_prior, factor, constant, ~has_prior, lacking))
    return [j for j in order.tolist() if not posterior.undetermined[j]]


def points_for(model: Model, most: int) -> int:
    """Return how many other fits a curve can afford."""
    slow = model.slow or model.regression.moments.width > 200
    return min(most, 7) if slow else most
