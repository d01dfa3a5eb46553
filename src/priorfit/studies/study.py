"""What every study offers, and the coefficient that it is about."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from priorfit.errors import EstimateError, suggestion
from priorfit.estimate.solution import Distributions
from priorfit.inference.wald import tail_levels
from priorfit.priors.assignment import prior_key
from priorfit.priors.distributions import Horseshoe, Normal, StudentT, Symmetric, Univariate
from priorfit.priors.joint import NormalInverseGamma
from priorfit.report.sheet import wrapped
from priorfit.report.style import Axes
from priorfit.results.model import Model


class Study(ABC):
    """Print it for the conclusion. `table` has the numbers, and `plot` draws them."""

    @property
    @abstractmethod
    def table(self) -> pd.DataFrame: ...

    @abstractmethod
    def plot(self, ax: "Axes | None" = None) -> Axes: ...

    @abstractmethod
    def sentences(self) -> str: ...

    def __repr__(self) -> str:
        return "\n".join(wrapped(self.sentences()))


@dataclass(frozen=True, eq=False)
class Coefficient:
    model: Model
    j: int

    @classmethod
    def named(cls, model: Model, name: str | None) -> "Coefficient":
        """With no name: the one that its prior moved most, or else the first slope."""
        names = model.coding.names
        if name is None:
            return cls(model, by_interest(model)[0])
        keys = list(map(prior_key, names))
        if not isinstance(name, str) or prior_key(name) not in keys:
            raise EstimateError(f"There is no coefficient {name!r}. {suggestion(str(name), names)}")
        if model.solution.undetermined[j := keys.index(prior_key(name))]:
            raise EstimateError(f"Nothing determines {name!r}. Give it a proper prior.")
        return cls(model, j)

    @property
    def name(self) -> str:
        return self.model.coding.names[self.j]

    @property
    def label(self) -> str:
        """What an axis calls it."""
        if self.model.design.entry == "mean":
            return f"mean of {self.model.design.formula.response.label}"
        return self.name if self.name == "Intercept" else f"coefficient of {self.name}"

    @property
    def phrase(self) -> str:
        return "the intercept" if self.label == "Intercept" else f"the {self.label}"

    @property
    def mle(self) -> float:
        return float(self.model.inference.coef[0, self.j])

    @property
    def estimate(self) -> float:
        """The MAP, or the posterior mean where there is no mode."""
        if self.model.has_pole:
            return self.posterior.mean().item()
        return float(self.model.solution.map()[0, self.j])

    @property
    def estimate_name(self) -> str:
        return "posterior mean" if self.model.has_pole else "MAP"

    @property
    def share(self) -> float:
        return float(self.model.solution.share()[0, self.j])

    @cached_property
    def posterior(self) -> Distributions:
        solution = self.model.solution
        return solution.distributions(solution.basis[:, [self.j]])

    def interval(self, level: float) -> tuple[float, float]:
        lower, upper = self.posterior.quantiles(tail_levels(level))
        return lower.item(), upper.item()

    @cached_property
    def prior(self) -> Univariate | None:
        """The prior of this coefficient alone, if it has a proper one with a density."""
        beliefs, j = self.model.beliefs, self.j
        if np.isfinite(beliefs.normal.sd[j]):
            return Normal(beliefs.normal.mean[j], beliefs.normal.sd[j])
        for prior, members in self.model.resolved.blocks:
            if j in members and isinstance(prior, NormalInverseGamma):
                scale = beliefs.conjugate.sd[j] * (prior.scale / prior.shape) ** 0.5
                return StudentT(2 * prior.shape, beliefs.conjugate.mean[j], scale)
        own = next((prior for prior, members in beliefs.sampled if j in members), None)
        return own if own and own.proper and not isinstance(own, Horseshoe) else None

    def under(self, centre: float, width: float) -> "Coefficient":
        """Return it under a prior of the same family, or a normal one in place of a flat one."""
        resolved, j = self.model.resolved, self.j
        beliefs = resolved.beliefs
        own = next((prior for prior, members in beliefs.sampled if j in members), None)
        if isinstance(own, Horseshoe) or np.isfinite(beliefs.conjugate.sd[j]):
            raise EstimateError(
                f"The prior of {self.name!r} has no centre and width of its own to vary. "
                "Use refit to try others."
            )
        if own is None:
            rows = len(beliefs.normal.rows) - resolved.centred
            beliefs = replace(beliefs, normal=beliefs.normal.moved(j, centre, width, rows))
        else:
            normal = Normal(centre, width, lower=own.lower, upper=own.upper)
            other = isinstance(own, Symmetric) and not isinstance(own, Normal)
            moved = replace(own, loc=centre, scale=width) if other else normal  # type: ignore[call-arg]
            rest = [(p, [i for i in m if i != j]) for p, m in beliefs.sampled if m != [j]]
            beliefs = replace(beliefs, sampled=[*rest, (moved, [j])])
        return Coefficient(self.model.varied(resolved=replace(resolved, beliefs=beliefs)), j)

    def require_spread(self) -> None:
        if not self.model.solution.grid[0].any():
            raise EstimateError("The fit is perfect, so the posterior is one point. Give sigma.")


def by_interest(model: Model) -> list[int]:
    """Order the coefficients: those with priors by how far they moved, then slopes."""
    solution, inference = model.solution, model.inference
    with np.errstate(all="ignore"):
        moved = np.nan_to_num(np.abs(solution.map()[0] - inference.coef[0]) / inference.se[0])
    has_prior = np.array(model.prior_labels) != "flat"
    constant = np.array(model.coding.terms) == "Intercept"
    factor = np.array(["[" in name for name in model.coding.names]) & ~has_prior
    order = np.lexsort((-moved * has_prior, factor, constant, ~has_prior))
    return [j for j in order.tolist() if not solution.undetermined[j]]


def points_for(model: Model, most: int) -> int:
    """Return how many other fits a curve can afford."""
    slow = model.slow or model.moments.width > 200
    return min(most, 7) if slow else most
