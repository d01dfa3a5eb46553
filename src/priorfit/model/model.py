"""A regression, a term and priors: which posterior they call for, and what they cannot do."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from priorfit.data.columns import Chunk
from priorfit.data.source import Held
from priorfit.design.coding import Coding
from priorfit.design.design import Design
from priorfit.errors import EstimateError, PriorError, listing
from priorfit.inference import estimates
from priorfit.inference.density import Density
from priorfit.inference.exact import Exact
from priorfit.inference.integrated import Integrated, Points
from priorfit.inference.posterior import Posterior
from priorfit.inference.regimes import Regime, noise_tail, regimes, sigma_prior
from priorfit.inference.robust import RobustLikelihood, RobustPosterior
from priorfit.inference.sampled import NodeSampled, SigmaSampled
from priorfit.inference.sandwich import Robust
from priorfit.inference.targets import stand_in_for
from priorfit.inference.wald import Satterthwaite, Wald
from priorfit.model.groups import Groups
from priorfit.model.regression import Lazy, Regression, refuse_slips
from priorfit.model.term import Term
from priorfit.numerics import Floats
from priorfit.priors.assignment import (
    EVERY_SLOPE,
    Block,
    Name,
    Named,
    Priors,
    Sigma,
    assign,
    by_name,
    check_names,
    parts,
    with_default_sigma,
)
from priorfit.priors.beliefs import Beliefs, check_blocks
from priorfit.priors.joint import Joint
from priorfit.priors.prior import Prior
from priorfit.scan.passes import tally_source
from priorfit.solvers.diagonal import NoiseSolver, rescued
from priorfit.solvers.least_squares import LeastSquares

Ability = Literal["new rows", "robust errors", "proper priors", "plan", "risk"]
# What only a likelihood that is not normal lacks.
NormalAbility = Literal["groups", "weights", "other priors", "saving", "studies"]

_NOT_YET = {
    "new rows": "be updated or merged. Fit all the rows together",
    "robust errors": "have robust errors. Use its own",
    "proper priors": "give evidence or prior samples. Compare fits by mle.aic",
    "groups": "have | in its formula. Write the factor as a term",
    "weights": "take weights. Leave them out",
    "other priors": "take a sigma, or priors other than flat and normal ones on columns that "
    "are not collinear. Use those",
    "saving": "be saved. Keep to_dict(), or fit the rows again",
}

_GIVE_SIGMA = "Give sigma (sigma=0.2, or --sigma 0.2), or add rows."


@dataclass(frozen=True, eq=False)
class Model(Lazy):
    regression: Regression
    priors: Named  # of the coefficients, as they were given
    sigma: Sigma  # as it was given
    robust: Robust | None = None
    term: Term | None = None
    stated: Beliefs | None = None  # replaces the priors, for studies that vary them

    @classmethod
    def of(
        cls, regression: Regression, priors: Priors, sigma: Sigma, robust: Robust | None = None
    ) -> "Model":
        """Return the model that a formula describes."""
        term = Groups(regression) if regression.design.formula.pooled else None
        return cls(regression, {}, None, robust, term).under(priors, sigma)

    def under(self, priors: Priors, sigma: Sigma) -> "Model":
        """Return it under other priors, of coefficients and components alike."""
        if self.term:
            term, named = self.term.under(priors, 1.0 if self.design.sigmas else sigma)
        else:
            term, named = None, by_name(priors)
        return Model(self.regression, named, sigma, self.robust, term).checked()

    def checked(self) -> "Model":
        """Refuse slips in the data, and priors that suit nothing. No estimate is computed."""
        regression, names = self.regression, self.coding.names
        if self.priors:
            absorbed = {each.label for each in regression.groupings if regression.effects}
            for name in (part for key in self.priors for part in parts(key)):
                if (factor := name.partition("[")[0]) in absorbed:
                    raise PriorError(
                        f"{name} is absorbed as fixed effects, whose priors are flat. To learn a "
                        f"prior for its levels, write (1 | {factor}) in the formula."
                    )
            check_names(self.priors, self.coding.prior_names())
            check_blocks(len(names), self._blocks, self._noise)
        if self.term and self.term.likelihood:
            plain = self.sigma is None and all(p.is_plain_normal for p in self.priors.values())
            if not plain or rescued(self.fit, self.beliefs.pinned).any():
                self.require("other priors")
        refuse_slips(regression)
        return self

    def without(self, row: Chunk) -> "Model | None":
        """Return it under the same priors without one of its rows, if that can be had."""
        regression = self.regression
        own = tally_source(self.design, Held([row]), regression.tally)
        rest = Regression(self.design, regression.tally.merge(own.negated()))
        counts = (
            rest.tally.levels.counts.values() if regression.effects and rest.tally.levels else ()
        )
        if self.n == 1 or not all(own.all() for own in counts):  # it alone decides its effect
            return None
        term = self.term and self.term.without(row, rest)
        if self.term and not term:
            return None
        return replace(self, regression=rest, term=term, stated=self.beliefs)

    @property
    def design(self) -> Design:
        return self.regression.design

    @property
    def coding(self) -> Coding:
        return self.regression.coding

    @property
    def fit(self) -> LeastSquares:
        """Plain least squares, which also says which columns are collinear."""
        return self.regression.fit

    @property
    def n(self) -> int:
        return self.regression.n

    @property
    def coefficient_names(self) -> list[str]:
        """A Gaussian process whose mean is zero has none."""
        return self.coding.names if not self.term or self.term.has_mean else []

    @property
    def parameter_names(self) -> list[str]:
        """The components, and then sigma. One that has a coefficient's name gets brackets."""
        names = [*(self.term.names if self.term else [])]
        if self.priors and len(self.beliefs.learnt) and self.learns:
            names.append("tau")
        return [f"({name})" if name in self.coding.names else name for name in [*names, "sigma"]]

    @property
    def given(self) -> dict[Name, Prior | float]:
        """All the priors, as they were given."""
        own = self.term.given.items() if self.term else ()
        return dict([*own, *self.priors.items()])

    @cached_property
    def _blocks(self) -> list[Block]:
        return assign(self.priors, self.coding.names, self.coding.terms)

    def sharing_prior(self, j: int) -> list[int]:
        """Return the coefficients that were given one prior with this one, as a term's are.

        A joint prior states numbers for each coefficient, so it does not count.
        """
        shared = (own for prior, own in self._blocks if not isinstance(prior, Joint))
        members = next((own for own in shared if j in own), [j])
        if self.beliefs.centre:  # Weak() gives the intercept a prior of another kind
            return [i for i in members if i] if j else [j]
        return members

    @cached_property
    def _noise(self) -> Sigma:
        if self.design.sigmas:  # known errors are part of the weights, which leaves sigma = 1
            return 1.0
        everything = "mean" if self.design.entry == "mean" else EVERY_SLOPE
        stated = with_default_sigma(self.priors, self.sigma, everything)
        return self.term.noise(stated) if self.term else stated

    @property
    def known_sigma(self) -> float | None:
        return self._noise if isinstance(self._noise, float) else None

    @cached_property
    def beliefs(self) -> Beliefs:
        p = len(self.coding.names)
        return self.stated or Beliefs.of(p, self._blocks, self._noise, self.regression.spread)

    @cached_property
    def wald(self) -> Wald:
        if self.term:
            return Satterthwaite(self.term.maximum, self.term.basis, self.fit.aliased)
        return Wald.of(self.fit, self.known_sigma, self.robust)

    @property
    def too_little(self) -> str | None:
        """Why there is not even an MLE. Least squares always has one."""
        try:
            self.wald  # noqa: B018
        except EstimateError as error:
            return str(error)
        return None

    @cached_property
    def _likelihood(self) -> LeastSquares:
        """Least squares, with any conjugate prior folded in."""
        return self.regression.moments.with_prior_rows(self.beliefs.conjugate).solved

    @cached_property
    def classical(self) -> "Model":
        """It without robust errors, which describe the estimates and give no density of rows."""
        return replace(self, robust=None) if self.robust else self

    @cached_property
    def _residual(self) -> Exact:
        """The posterior of sigma from the residuals of least squares."""
        return Exact(self._likelihood, self.beliefs.of_noise)

    @cached_property
    def robust_likelihood(self) -> RobustLikelihood | None:
        """None if the errors are classical, or if the fit is perfect and so has none."""
        if not (self.robust and self.wald.scale[0] > 0):
            return None
        sigma = self._residual.mode[0] if self.beliefs.noise_prior else self.wald.scale[0]
        return RobustLikelihood.of(self.fit, self.robust, self.beliefs, sigma)

    @property
    def _joined(self) -> tuple[LeastSquares, Beliefs]:
        """The likelihood and the priors that the coefficients' posterior is made of."""
        robust = self.robust_likelihood
        return (robust.fit, robust.beliefs) if robust else (self._likelihood, self.beliefs)

    @cached_property
    def regime(self) -> Regime:
        # A term's prior keeps its model from ever fitting the rows exactly.
        beliefs = replace(self.beliefs, sigma=1.0) if self.term else self.beliefs
        return Regime(regimes(self._likelihood, beliefs)[0])

    @property
    def learns(self) -> bool:
        """Whether it has parameters beside the coefficients and sigma."""
        return bool(self.term or (len(self.beliefs.learnt) and self.regime is not Regime.PERFECT))

    @property
    def slow(self) -> bool:
        """Whether each other prior costs a new run of a sampler or of the cubature."""
        return bool(self.term or self.beliefs.sampled)

    @cached_property
    def density(self) -> Density:
        """The posterior of the parameters that it `learns`."""
        likelihood, beliefs = self._joined
        fit = likelihood if self.robust_likelihood else self.fit
        if self.term:
            solver = self.term.solver(beliefs.sigma or beliefs.noise_prior)
        else:
            solver = NoiseSolver(fit, beliefs.sigma, sigma_prior(likelihood, beliefs))
        stand_in = (
            stand_in_for(beliefs, self.wald.coef[0], self.wald.se[0]) if beliefs.sampled else None
        )
        return Density(solver, fit, beliefs, stand_in)

    @cached_property
    def _posterior(self) -> Posterior:
        if self.term and self.term.likelihood:
            return Points(self.density)
        if robust := self.robust_likelihood:
            return RobustPosterior(self._inner, self._residual, robust, self.wald)
        return self._inner

    @cached_property
    def _inner(self) -> Posterior:
        (likelihood, beliefs), sampled = self._joined, bool(self.beliefs.sampled)
        if not self.learns:
            return (SigmaSampled if sampled else Exact)(likelihood, beliefs.at(1.0))
        tail = np.inf if self.term else float(noise_tail(likelihood, beliefs)[0])
        return (NodeSampled if sampled else Integrated)(self.density, tail)

    @property
    def posterior(self) -> Posterior:
        if self.obstacle:
            raise EstimateError(self.obstacle)
        return self._posterior

    @property
    def term_mode(self) -> Floats:
        """The term's components and sigma at the MAP, which leaves out any tau."""
        mode = self.posterior.mode
        return np.delete(mode, -2) if len(self.beliefs.learnt) else mode

    @cached_property
    def obstacle(self) -> str | None:
        """Why one group has no posterior, if it has none."""
        regime, fit = self.regime, self._likelihood
        if regime is Regime.TOO_LIGHT:
            return (
                f"The weights count as {self.fit.count[0]:.3g} rows, too few to learn the noise "
                "from, so there is no posterior. Scale them to add up to the number of rows, or "
                "give sigma."
            )
        if regime is Regime.UNKNOWABLE:
            rows = "One row says" if self.n == 1 else "So few rows, all equal, say"
            return f"{rows} nothing about the noise, so there is no posterior. {_GIVE_SIGMA}"
        if regime is Regime.IMPROPER:
            loose = np.flatnonzero(fit.aliased & ~rescued(fit, self.beliefs.pinned))
            if len(loose):
                return (
                    "The posterior is improper, because the rows do not determine "
                    f"{listing(self.coding.names[j] for j in loose)}. Add a proper prior for each, "
                    "such as Normal(0, 1), or use priors=Weak()."
                )
            return (
                "The posterior is improper, because there are too few rows for a flat prior on "
                "sigma. Add a proper prior on sigma, such as Exponential(1)."
            )
        if not self.beliefs.sampled or self.learns:
            return None
        if regime is Regime.PERFECT:
            return (
                f"The fit is perfect, which leaves no noise to weigh these priors by. {_GIVE_SIGMA}"
            )
        if isinstance(self._inner, SigmaSampled) and self._inner.target.too_collinear:
            return (
                "Coefficients with bounded or non-normal priors are too nearly collinear to "
                "sample accurately. Narrow their priors, centre their columns, or use Normal."
            )
        return None

    def columns(self, level: float) -> dict[str, Floats]:
        """Return the numbers of the table, each of shape (g, p)."""
        fit, wald = self.fit, self.wald
        if not (self.beliefs.informative or self.term):
            found = estimates.flat_columns(fit, self.beliefs, wald, level)
        elif len(fit.count) > 1:
            found = estimates.batched_columns(fit, self.beliefs, level)
        elif self.obstacle:
            found = estimates.absent_columns(fit)
        else:
            found = estimates.posterior_columns(fit, wald, self.posterior, level)
        return {"mle": wald.coef, "se": wald.se} | found

    def refusal(self, ability: Ability | NormalAbility) -> str | None:
        """Say why the model cannot do something, if it cannot. Every such reason stands here."""
        if self.term and self.term.likelihood:
            what = _NOT_YET.get(ability, "be examined in this way. Use its table and predictions")
            return (
                f"A {self.term.likelihood.name} model has no summary that stands for its rows, as "
                f"normal errors have, and cannot yet {what}."
            )
        term, beliefs = self.term, self.beliefs if ability in ("proper priors", "risk") else None
        if ability == "new rows" and self.robust:
            return (
                f"This fit's errors ({self.robust}) come from the residuals of all its rows, so it "
                "cannot be updated or merged. Fit all the rows again, or first drop them with "
                "with_errors('classical') (priorfit refit --errors classical)."
            )
        if ability == "new rows" and term and term.leads and not self.holds_its_rows:
            return (
                "An approximate Gaussian process is summarised in a basis that was chosen for its "
                "rows, so it cannot be updated or merged. Fit all the rows again."
            )
        if ability == "robust errors" and term:
            return (
                f"Robust errors do not combine with {term.kind}: they need independent rows or "
                "clusters, and such a model states the dependence itself. Leave out one of the two."
            )
        if ability in ("plan", "risk") and term:
            return (
                f"With {term.kind}, what a sample tells depends on which groups or inputs it "
                "falls in and on their effects, so there is no one answer. Simulate the design "
                "that you have in mind with posterior.sample_predictive, and fit that."
            )
        if ability == "risk" and beliefs:
            count = (
                len(beliefs.normal)
                + len(beliefs.learnt)
                + sum(len(each.members) for each in beliefs.sampled)
            )
            if len(beliefs.conjugate) or (beliefs.sampled and count > 1):
                return (
                    "The errors of the MAP are known for normal priors, or for one prior of "
                    "another family. Use refit to leave only those."
                )
        if ability == "proper priors" and self.regression.effects:
            return (
                "Absorbed effects have flat priors, so there is no evidence and no prior sample. "
                "Compare fits by loo, or learn a prior for the levels with (1 | g)."
            )
        if ability == "proper priors" and (improper := self._improper):
            return (
                "There is no evidence and no prior sample under improper priors. Give a proper "
                f"one, such as Normal or Exponential, to {listing(improper)}, or use Weak()."
            )
        return None

    def require(self, ability: Ability | NormalAbility) -> None:
        if reason := self.refusal(ability):
            raise EstimateError(reason)

    @property
    def holds_its_rows(self) -> bool:
        return bool(self.term and self.term.held and self.term.facts().get("method") == "exact")

    @property
    def _improper(self) -> list[str]:
        beliefs, term = self.beliefs, self.term
        names = [self.coding.names[j] for j in np.flatnonzero(beliefs.improper)]
        scales = {**(term.priors if term else {}), "sigma": beliefs.sigma or beliefs.noise_prior}
        flat = [name for name, own in scales.items() if not (own and getattr(own, "proper", True))]
        return [*(names if self.coefficient_names else []), *flat]
