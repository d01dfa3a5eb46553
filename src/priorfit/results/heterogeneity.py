"""How far the studies of a meta-analysis differ, by the definitions of R's metafor."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, ndtri

from priorfit.inference.wald import tail_levels
from priorfit.model.groups import Groups
from priorfit.model.model import Model
from priorfit.numerics import Floats
from priorfit.numerics.digits import percent, with_interval
from priorfit.numerics.mixture import Marginals
from priorfit.report.sheet import probability
from priorfit.results.prediction import given_lines
from priorfit.solvers.deviance import GroupColumns


@dataclass(frozen=True, eq=False)
class Heterogeneity:
    model: Model
    groups: Groups

    @classmethod
    def of(cls, model: Model) -> "Heterogeneity | None":
        """A meta-analysis has a known error per row, and an intercept for each row's study."""
        groups = model.term
        if not (isinstance(groups, Groups) and model.design.sigmas):
            return None
        first, *others = groups.factors
        each_its_own = first.names == ["Intercept"] and first.size == model.n
        return cls(model, groups) if each_its_own and not (others or model.too_little) else None

    @property
    def has_moderators(self) -> bool:
        return self.model.coding.names != ["Intercept"]

    @cached_property
    def studies(self) -> tuple[Floats, Floats]:
        """Each study's value and its known error, in the order of the factor's levels."""
        sums = self.groups.sums
        weights, totals = (sums.dense.high + sums.dense.low)[:, [0, -1]].T
        return sums.shift[-1] + totals / weights, weights**-0.5

    @cached_property
    def statistics(self) -> dict[str, float]:
        """Cochran's Q is the misfit without effects. I^2 compares sd^2 with a typical se^2."""
        system, q = self.groups.system, float(self.model.fit.rss[0])
        df = system.count - system.p
        # The typical se^2 is df / trace(W - W X (X'W X)^-1 X'W), here in whitened units.
        trace = system.own[0].sum() - (system.with_rest(0)[..., :-1] ** 2).sum()
        ratio = float(self.groups.maximum.state.roots[0].item() ** 2 * trace / df)
        return {"q": q, "df": df, "p": chdtrc(df, q), "i2": ratio / (1 + ratio), "h2": 1 + ratio}

    def new_study(self, level: float) -> dict[str, Floats]:
        """Return intervals for the true effect of a new study, if no moderator decides it.

        The MLE's takes the sd as known, as is the custom. The posterior's integrates it out.
        """
        if self.has_moderators:
            return {}
        model, system, tails = self.model, self.groups.system, tail_levels(level)
        spread = np.hypot(model.wald.se[0, 0], self.groups.maximum.components[0])
        combined, effect = model.posterior.row_basis[:1], system.whitenings[0].matrix
        columns = GroupColumns(system, combined[:, 1:], {0: np.array([-1])}, {0: effect})
        weights, means, variances, _ = given_lines(model.posterior.states(), columns, combined)
        new = Marginals(np.zeros((1, 1)), weights[None], means[None], np.sqrt(variances)[None])
        return {
            "mle": model.wald.coef[0, 0] + ndtri(tails) * spread,
            "posterior": np.ravel(new.quantiles(tails)),
        }

    def as_dict(self, level: float) -> dict[str, object]:
        ends = {name: own.tolist() for name, own in self.new_study(level).items()}
        return {**self.statistics, "new_study": ends or None}

    def sentences(self, level: float) -> Iterator[str]:
        own, p = self.statistics, probability(self.statistics["p"])
        yield (
            f"Heterogeneity{' beyond the moderators' if self.has_moderators else ''}: "
            f"Q = {own['q']:.2f} on {own['df']:,} df, p {'<' if '<' in p else '='} "
            f"{p.lstrip('<')}; I² = {own['i2']:.1%}."
        )
        if ends := self.new_study(level):
            texts = with_interval(ends["posterior"].mean(), *ends["posterior"], *ends["mle"])
            posterior, mle = " to ".join(texts[1:3]), " to ".join(texts[3:])
            yield (
                f"The {percent(level)} prediction interval for a new study's true effect is "
                f"{posterior}. The MLE's, with {self.groups.names[0]} taken as known, is {mle}."
            )
