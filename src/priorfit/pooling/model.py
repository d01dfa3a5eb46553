"""A mixed model's summary and priors, solved."""

import warnings
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import stdtr, stdtrit

from priorfit.errors import EstimateError, PriorError
from priorfit.estimate.comparison import solution_columns
from priorfit.estimate.conflict import conflict
from priorfit.inference.wald import Inference, tail_levels
from priorfit.numerics import Floats
from priorfit.pooling.likelihood import Likelihood, Maximum
from priorfit.pooling.posterior import Density, Pooled
from priorfit.pooling.structure import Varying, structure_of
from priorfit.pooling.system import System, build_system, check_identified
from priorfit.priors.assignment import parts, prior_key
from priorfit.priors.distributions import Horseshoe, StudentT, Univariate
from priorfit.priors.joint import EmpiricalBayes
from priorfit.priors.positive import restricted_to_positive
from priorfit.results.model import Model
from priorfit.solvers.least_squares import LeastSquares

NOT_CONVERGED = (
    "The search for the variances has NOT converged. Let fewer effects vary, or check that the "
    "response varies within the groups."
)


class PooledModel(Model):
    @cached_property
    def factors(self) -> list[Varying]:
        assert self.levels
        return structure_of(self, self.levels)

    @property
    def component_names(self) -> list[str]:
        return [name for each in self.factors for name in each.component_names]

    def prior_names(self) -> list[str]:
        return [*super().prior_names(), *(name for each in self.factors for name in each.sd_names)]

    @cached_property
    def whitening(self) -> Floats:
        """(p + 1, 1 + k): the coefficients of least squares, and a basis of whitened ones."""
        plain = self.moments.solved
        return np.column_stack([plain.coef[0], plain.inverse_root[0][:, ~plain.aliased[0]]])

    @cached_property
    def system(self) -> System:
        """It is checked here, on first use, since a few rows may be saved and updated later."""
        assert self.levels
        plain, shift = self.moments.solved, self.summary.shift[0]
        if not plain.rss[0]:
            raise EstimateError(
                "The fixed terms fit the rows exactly, which leaves nothing to pool."
            )
        columns = self.coding.on_summary(self.summary, self.whitening[:-1])
        # The summary's columns are about its shift, where the last row gives the fitted value.
        columns[0] = self.whitening[-1] if self.coding.intercept else shift @ columns[: len(shift)]
        residual = -columns[:, 0]
        residual[[0, len(shift) - 1]] += shift[-1], 1.0
        columns = np.column_stack([columns[:, 1:], residual])
        system = build_system(self.factors, self.levels, columns, plain.rss[0], self.n)
        check_identified(system, bool(self.known_sigma))
        return system

    @property
    def too_little(self) -> str | None:
        try:
            self.system  # noqa: B018
        except EstimateError as error:
            return str(error)
        return None

    @cached_property
    def maximum(self) -> Maximum:
        found = Maximum.of(Likelihood(self.system, self.design.reml, self.known_sigma))
        # What the groups leave of y is a difference of sums, and has lost its digits by 1e-9.
        state = found.deviance
        if not (np.isfinite(state.value[0]) and state.misfit[0] > 1e-9 * self.system.gram[-1, -1]):
            raise EstimateError(
                "The groups differ over 30,000 times as much as the noise within them, so pooling "
                "would change nothing. Check sigma, or use fixed effects, as in y ~ x | g."
            )
        if not found.converged:
            warnings.warn(NOT_CONVERGED, stacklevel=2)
        return found

    @property
    def deviance(self) -> float:
        volume = self.moments.solved.log_volume()[0] * self.design.reml
        return float(self.maximum.deviance.value[0] - 2 * volume - self.summary.log_weight[0])

    @cached_property
    def fit(self) -> LeastSquares:
        """Generalised least squares at the estimated variances."""
        plain, sigma, (mean, root) = (
            self.moments.solved,
            self.maximum.sigma,
            self.maximum.deviance.fixed,
        )
        directions = plain.directions.copy()
        directions[0][:, ~plain.aliased[0]] = self.whitening[:, 1:] @ root[0] / sigma
        coef = self.whitening @ np.append(1.0, mean[0])
        return replace(
            plain, coef=coef[None], directions=directions, rss=plain.df.astype(float) * sigma**2
        )

    @cached_property
    def inference(self) -> "Satterthwaite":
        return Satterthwaite(self)

    def check_priors(self) -> None:
        if not (self.factors and self.given[0]):  # a faulty group term is refused here too
            return
        if any(isinstance(prior, EmpiricalBayes) for prior, _ in self.blocks):
            raise PriorError("EmpiricalBayes does not combine with (1 | g). Use Normal or Weak.")
        self._given_sds  # noqa: B018

    @cached_property
    def _given_sds(self) -> dict[str, Univariate]:
        own, found = {prior_key(n) for each in self.factors for n in each.sd_names}, {}
        for name, prior in self.given[0].items():
            for key in own.intersection(map(prior_key, parts(name))):
                if not isinstance(prior, Univariate) or isinstance(prior, Horseshoe):
                    raise PriorError(
                        f"{prior!r} does not suit {name}. Try Cauchy(0, 1) or Exponential(1)."
                    )
                found[key] = restricted_to_positive(prior)
        return found

    @cached_property
    def pivots(self) -> list[Floats]:
        """For each factor, the matrix from the effects that the priors are for to the model's.

        An intercept's default prior is for the mean x, so that the origin of x changes nothing.
        """
        found = []
        for each, own in zip(self.factors, self.system.own, strict=True):
            found.append(pivot := np.eye(len(each.names)))
            if "Intercept" in each.names and prior_key(f"sd({each.label})") not in self._given_sds:
                i, total = each.names.index("Intercept"), own.sum(axis=0)
                slopes = slice(i + 1, next(block.stop for block in each.blocks if block.start == i))
                pivot[i, slopes] = -total[i, slopes] / total[i, i]
        return found

    @cached_property
    def sd_priors(self) -> dict[str, Univariate]:
        """The default is a half t whose scale would explain all of the spread of y."""
        weight, plain, found = self.summary.gram.high[0, 0, 0], self.moments.solved, {}
        noise = (self.known_sigma or 0.0) ** 2 * self.n
        spread = (
            max(plain.centred_ss[0] if plain.spans_constant[0] else plain.total_ss[0], noise)
            / weight
        )
        for each, pivot, whitener in zip(
            self.factors, self.pivots, self.maximum.likelihood.whiteners, strict=True
        ):
            sizes = np.linalg.norm(np.linalg.solve(pivot, whitener), axis=1)
            scales = np.sqrt(spread * weight / each.size) * sizes
            for name, scale in zip(each.sd_names, scales, strict=True):
                found[name] = prior = self._given_sds.get(
                    prior_key(name), StudentT(3, 0, scale, lower=0)
                )
                if not prior.proper and each.size <= 3:
                    raise EstimateError(
                        f"With so few groups, {name} needs a proper prior, such as Cauchy(0, 1)."
                    )
        return found

    @property
    def obstacle(self) -> None:
        return None

    @property
    def slow(self) -> bool:
        return True

    @cached_property
    def solution(self) -> Pooled:
        rows = self.prior_rows(self.whitening)
        density = Density(
            self.system, self.pivots, list(self.sd_priors.values()), self.beliefs, rows.T @ rows
        )
        return Pooled(self.fit, density, self.maximum, self.whitening)

    def conflict(self) -> Floats:
        return conflict(
            self.fit, replace(self.beliefs, sigma=self.maximum.sigma), self.fit.aliased[0]
        )

    def columns(self, level: float) -> dict[str, Floats]:
        own = {"mle": self.inference.coef, "se": self.inference.se, "conflict": self.conflict()}
        return solution_columns(self.fit, self.solution, level) | own

    def refuse_effects(self, what: str) -> None:
        raise EstimateError(f"{what} are not available with group effects such as (1 | g).")


class Satterthwaite(Inference):
    """Each coefficient has its own degrees of freedom, which are computed on first use."""

    def __init__(self, model: PooledModel) -> None:
        super().__init__(model.fit, model.maximum.sigma, None)
        del self.df
        self.model = model

    @cached_property
    def df(self) -> Floats:  # type: ignore[override]
        return self.model.maximum.satterthwaite(self.model.whitening[:-1, 1:])

    def p(self) -> Floats:
        return 2 * stdtr(self.df, -np.abs(self.t()))

    def critical(self, level: float) -> Floats:
        return -stdtrit(self.df, tail_levels(level)[0])[None]

    def joint_df(self, rows: Floats) -> float:
        """Match the mean of F over independent combinations of the rows, as lmerTest does."""
        loadings = rows @ self.model.whitening[:-1, 1:]
        vectors = np.linalg.svd(
            loadings @ self.model.maximum.deviance.fixed[1][0], full_matrices=False
        )[0]
        each = self.model.maximum.satterthwaite(vectors.T @ loadings)
        if len(each) == 1 or each.min() <= 2:
            return float(each.min())
        return float(2 + 1 / max(float(np.mean(1 / (each - 2))), 1e-300))
