"""A summary and its priors, solved: what every view of a fit draws on."""

from collections.abc import Mapping
from copy import copy
from functools import cached_property, lru_cache
from itertools import compress
from typing import Self

import numpy as np
import pandas as pd

from priorfit.design.coding import coding_of
from priorfit.design.design import Design
from priorfit.design.limits import MOST_SHOWN_LEVELS
from priorfit.errors import DataError, EstimateError, PriorError, listing
from priorfit.estimate.comparison import (
    POSTERIOR_COLUMNS,
    batched_columns,
    flat_columns,
    solution_columns,
)
from priorfit.estimate.conflict import conflict
from priorfit.estimate.posterior import Posterior
from priorfit.estimate.regimes import Regime, regimes
from priorfit.estimate.resolving import Resolved, resolve
from priorfit.estimate.sampled import Sampled
from priorfit.estimate.solution import Solution
from priorfit.inference.sandwich import Robust
from priorfit.inference.wald import Inference
from priorfit.numerics import Flags, Floats
from priorfit.priors.assignment import EVERY_SLOPE, Named, Sigma, assign, with_default_sigma
from priorfit.priors.beliefs import Beliefs
from priorfit.priors.distributions import Horseshoe
from priorfit.priors.joint import Joint, NormalInverseGamma
from priorfit.scan.tally import Tally
from priorfit.solvers.absorbed import FixedEffects
from priorfit.solvers.diagonal import rescued
from priorfit.solvers.least_squares import LeastSquares, Moments, column_sizes


class Model:
    """One or more groups whose rows have the same levels, and so the same coefficients."""

    def __init__(
        self,
        design: Design,
        tally: Tally,
        priors: Named,
        sigma: Sigma,
        robust: Robust | None = None,
    ) -> None:
        summary, account, self.levels = tally.summary, tally.account, tally.levels
        if summary is None:
            raise account.no_rows()
        self.design, self.summary, self.account, self.robust = design, summary, account, robust
        self.given = priors, sigma
        large = self.levels.levels if self.levels else {}
        self.groupings = [each for each in design.groupings if each.label in large]
        absorbed = [t for t in design.absorbable if design.formula.terms[t][0].label in large]
        self.coding = coding_of(
            design, account.kinds, summary.cells_used(), account.declared, absorbed
        )
        if len(self.coding.dense) + 2 != summary.shift.shape[1] or not self.coding.names:
            raise DataError("The summary does not match the formula, which needs a coefficient.")
        self.blocks = assign(priors, self.coding.names, self.coding.terms)
        everything = "mean" if design.entry == "mean" else EVERY_SLOPE
        # Known errors are part of the weights, which leaves sigma = 1.
        self.sigma = 1.0 if design.sigmas else with_default_sigma(priors, sigma, everything)
        self.known_sigma = self.sigma if isinstance(self.sigma, float) else None

    def varied(self, **changes: object) -> Self:
        """Return a copy with other `moments`, `resolved` priors, `robust` errors or `design`."""
        other = copy(self)
        for name in ("inference", "regime", "solution", "_sampled", "prior_labels", "_likelihood"):
            if name != "_likelihood" or "moments" in changes:
                other.__dict__.pop(name, None)
        other.__dict__.update(changes)
        return other

    def check_priors(self) -> None:
        """Refuse priors that do not suit their coefficients or each other. No row matters here."""
        if any(isinstance(prior, Joint) for prior, _ in self.blocks):
            Beliefs.of(len(self.coding.names), self.blocks, 1.0 if self.sigma else None)

    @property
    def n(self) -> int:
        return int(self.summary.count[0])

    @cached_property
    def effects(self) -> FixedEffects | None:
        fixed = not self.design.formula.pooled
        return FixedEffects(self.summary, self.levels) if self.levels and fixed else None

    @property
    def slow(self) -> bool:
        """Whether the posterior takes many draws, so that each other prior costs a new run."""
        return bool(self.beliefs.sampled)

    @property
    def too_little(self) -> str | None:
        """Why there is not even an MLE. Least squares always has one."""
        return None

    def prior_names(self) -> list[str]:
        return self.coding.prior_names()

    def effects_on(self, combinations: Floats) -> Floats:
        """Return (m, k + 1): the fixed effects on combinations (p, k) of columns, and on y."""
        assert self.effects
        matrix = np.pad(self.coding.on_summary(self.summary, combinations), ((0, 0), (0, 1)))
        matrix[self.summary.shift.shape[1] - 1, -1] = 1.0
        return self.effects.of_columns(matrix)

    def prior_rows(self, basis: Floats) -> Floats:
        """Return the normal priors as rows [A, a] that say A c ~ N(a, I), for b = basis [1, c]."""
        beliefs, aliased = self.beliefs, self.moments.solved.aliased[0]
        if beliefs.sampled or len(beliefs.conjugate.rows):
            raise PriorError(
                "With (1 | g) or a Gaussian process, coefficients take flat and normal priors "
                "without bounds. Use Normal, MultivariateNormal or Weak."
            )
        if (beliefs.normal.rows @ self.moments.solved.directions[0, :-1][:, aliased]).any():
            raise PriorError(
                f"With (1 | g) or a Gaussian process, priors cannot settle collinear columns. "
                f"Leave out {listing(compress(self.coding.names, aliased))}."
            )
        rows = beliefs.normal.rows @ basis[:-1]
        return np.column_stack([rows[:, 1:], beliefs.normal.targets - rows[:, 0]])

    def refuse_effects(self, what: str) -> None:
        if self.effects:
            raise EstimateError(
                f"{what} are not available with absorbed fixed effects. "
                f"For up to {MOST_SHOWN_LEVELS:,} levels, write the factor as a term."
            )

    @cached_property
    def overall(self) -> Moments:
        """The cross-products before any fixed effects are taken out."""
        gram, origin = self.coding.cross_products(self.summary)
        return Moments(gram, origin, self.summary.count, self.coding.intercept)

    @cached_property
    def moments(self) -> Moments:
        if not self.effects:
            return self.overall
        within, least = self.effects.within, self.effects.least_sizes
        gram, origin = self.coding.cross_products(within)
        slopes = self.coding.on_summary(within, np.eye(len(self.coding.names)))
        floor = np.append(np.sqrt(least**2 @ slopes**2), least[within.shift.shape[1] - 1])
        sizes = np.maximum(floor, column_sizes(self.overall.gram, origin))
        return Moments(gram, origin, within.count, True, sizes)

    @property
    def whole(self) -> LeastSquares:
        """What holds the sums of squares of y itself."""
        return self.overall.solved

    @cached_property
    def term_columns(self) -> dict[str, Flags]:
        terms = np.array(self.coding.terms)
        return {
            term: terms == term for term in dict.fromkeys(self.coding.terms) if term != "Intercept"
        }

    @property
    def fit(self) -> LeastSquares:
        return self.moments.solved

    @cached_property
    def inference(self) -> Inference:
        return Inference(self.fit, self.known_sigma, self.robust)

    @cached_property
    def resolved(self) -> Resolved:
        return resolve(self.blocks, self.sigma, self.moments)

    @property
    def beliefs(self) -> Beliefs:
        return self.resolved.beliefs

    @property
    def has_pole(self) -> bool:
        return any(isinstance(prior, Horseshoe) for prior, _ in self.blocks)

    @cached_property
    def _likelihood(self) -> LeastSquares:
        """The likelihood, with any conjugate prior folded in."""
        return self.moments.with_prior_rows(self.beliefs.conjugate).solved

    @cached_property
    def regime(self) -> Regime:
        return Regime(regimes(self._likelihood, self.beliefs)[0])

    @property
    def obstacle(self) -> str | None:
        """Why one group has no posterior, if it has none."""
        give_sigma = "Give sigma (sigma=0.2, or --sigma 0.2), or add rows."
        if self.regime is Regime.UNKNOWABLE:
            rows = "One row says" if self.summary.count[0] == 1 else "So few rows, all equal, say"
            return f"{rows} nothing about the noise, so there is no posterior. {give_sigma}"
        if self.regime is Regime.PERFECT and self.beliefs.sampled:
            return (
                f"The fit is perfect, which leaves no noise to weigh these priors by. {give_sigma}"
            )
        if self.regime is not Regime.IMPROPER:
            if self.beliefs.sampled and self._sampled.target.too_collinear:
                return (
                    "Coefficients with bounded or non-normal priors are too nearly collinear to "
                    "sample accurately. Narrow their priors, centre their columns, or use Normal."
                )
            return None
        fit = self._likelihood
        loose = np.flatnonzero(fit.aliased & ~rescued(fit, self.beliefs.pinned))
        if len(loose):
            return (
                "The posterior is improper, because the rows do not determine "
                f"{listing(self.coding.names[j] for j in loose)}. Add a proper prior for each, "
                "such as Normal(0, 1), or use priors=Weak()."
            )
        return (
            "The posterior is improper, because there are too few rows for a flat prior on sigma. "
            "Add a proper prior on sigma, such as Exponential(1)."
        )

    @cached_property
    def solution(self) -> Solution:
        if self.obstacle:
            raise EstimateError(self.obstacle)
        return self._sampled if self.beliefs.sampled else Posterior(self._likelihood, self.beliefs)

    @cached_property
    def _sampled(self) -> Sampled:
        return Sampled(self._likelihood, self.beliefs)

    def conflict(self) -> Floats:
        return conflict(self.fit, self.beliefs, self.solution.undetermined)

    def columns(self, level: float) -> dict[str, Floats]:
        """Return the numbers of the table, each of shape (g, p)."""
        if not self.beliefs.informative:
            found = flat_columns(self.fit, self.beliefs, self.inference, level)
        elif len(self.summary.count) > 1:
            found = batched_columns(self.fit, self.beliefs, level)
        elif self.obstacle:
            found = dict.fromkeys(POSTERIOR_COLUMNS, np.full(self.fit.aliased.shape, np.nan))
        else:
            found = solution_columns(self.fit, self.solution, level)
        return {"mle": self.inference.coef, "se": self.inference.se} | found

    @cached_property
    def prior_labels(self) -> list[str]:
        labels = ["flat"] * len(self.coding.names)
        for prior, members in self.resolved.blocks:
            conjugate = isinstance(prior, NormalInverseGamma)
            own = self.beliefs.conjugate if conjugate else self.beliefs.normal
            for j in members:
                if isinstance(prior, Joint):
                    labels[j] = f"joint N({own.mean[j]:.4g}, {own.sd[j]:.3g}{' sigma' * conjugate})"
                else:
                    labels[j] = str(prior) if (prior, members) in self.blocks else prior.text(4)
        return labels

    @cached_property
    def _index(self) -> pd.Index:
        return _index_of(tuple(self.coding.names))

    def series(self, values: Floats, name: str) -> "pd.Series[float]":
        return pd.Series(values.copy(), self._index.view(), name=name, copy=False)

    def frame(self, columns: Mapping[str, object]) -> pd.DataFrame:
        return pd.DataFrame(columns, self._index.copy())

    def square(self, matrix: Floats, exists: np.ndarray) -> pd.DataFrame:
        blanked = np.where(np.outer(exists, exists), matrix, np.nan)
        return pd.DataFrame(blanked, self._index.copy(), self._index.copy())


@lru_cache(maxsize=16)
def _index_of(names: tuple[str, ...]) -> pd.Index:
    """Building an index takes as long as solving a small fit."""
    return pd.Index(names, name="term", tupleize_cols=False)
