"""`mle`, `map` and `posterior` of a fit with group effects."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from priorfit.errors import EstimateError
from priorfit.inference.wald import restricted, tail_probability
from priorfit.numerics import Floats
from priorfit.pooling.model import PooledModel
from priorfit.pooling.posterior import FEWEST_EFFECTIVE, components_of
from priorfit.pooling.prediction import predictor
from priorfit.results.draws import Seed, draws_frame, generator
from priorfit.results.hypotheses import FTest, restrictions
from priorfit.results.mle import LikelihoodEstimate
from priorfit.results.new_rows import RowMap
from priorfit.results.posterior import ModeEstimate, PosteriorEstimate


def _components(model: PooledModel, values: Floats, name: str) -> "pd.Series[float]":
    return pd.Series(values, pd.Index(model.component_names, name="term"), name=name)


class PooledLikelihood(LikelihoodEstimate):
    """REML, or ML with `reml=False`. The sums of squares of least squares are NaN here."""

    _model: PooledModel

    rss = r2 = adj_r2 = r2_within = f = f_p = sigma_ml = math.nan

    @property
    def method(self) -> str:
        return "REML" if self._model.design.reml else "ML"

    @property
    def converged(self) -> bool:
        return self._model.maximum.converged

    @property
    def components(self) -> "pd.Series[float]":
        """The sds and correlations of the group effects."""
        model, state = self._model, self._model.maximum.deviance
        return _components(
            model, components_of(model.system, state.roots, np.sqrt(state.variance))[0], "mle"
        )

    @property
    def df(self) -> Any:
        """Satterthwaite's degrees of freedom, for each coefficient."""
        return self._model.series(self._model.inference.df, "df")

    @property
    def sigma(self) -> float:
        return self._model.maximum.sigma

    @property
    def loglik(self) -> float:
        """The restricted one under REML, which compares only fits with the same fixed terms."""
        return -self._model.deviance / 2

    @property
    def vif(self) -> "pd.Series[float]":
        raise EstimateError("Variance inflation is for the fixed terms alone. Fit without (1 | g).")

    def anova(self, type: int | str = 1) -> pd.DataFrame:
        raise EstimateError(
            "With (1 | g), test a term by mle.test('term = 0'), or fits by anova()."
        )

    def test(self, hypothesis: str) -> FTest:
        """Return the Wald F test, with Satterthwaite's degrees of freedom."""
        model = self._model
        rows, values = restrictions(model, hypothesis)
        test = FTest.of(hypothesis, model, restricted(model.fit, model.inference, rows, values))
        df = model.inference.joint_df(rows)
        return replace(test, df_residual=df, p=tail_probability(test.f, test.df, df))

    def _parameters(self) -> int:
        model = self._model
        return model.system.p + len(model.component_names) + (not model.known_sigma)

    def _predictor(self, level: float) -> RowMap:
        """The intervals are normal, and take the variances as known."""
        state = self._model.maximum.state
        return predictor(self._model, (lambda: iter([state]), np.ones(1)), level)


class PooledMode(ModeEstimate):
    """The mode of the log sds with all effects integrated out, and the coefficients there."""

    _model: PooledModel

    @property
    def components(self) -> "pd.Series[float]":
        solution = self._model.solution
        return _components(self._model, solution.components(solution.mode[None])[0], "map")

    @property
    def sigma(self) -> float:
        return float(np.sqrt(self._model.solution.at_mode.variance[0]))


class PooledPosterior(PosteriorEstimate):
    _model: PooledModel

    @property
    def method(self) -> str:
        return "importance sampling"

    @property
    def converged(self) -> bool:
        return self._model.solution.converged and self._model.solution.effective >= FEWEST_EFFECTIVE

    def sample(self, n: int, seed: Seed = None) -> pd.DataFrame:
        """Return n draws of the coefficients, `sigma`, and the sds and correlations."""
        solution = self._model.solution
        draws, sigma, components = solution.sample_all(n, generator(n, seed))
        frame = draws_frame(self._model, solution.blanked(draws.T[None])[0].T, sigma)
        return frame.join(pd.DataFrame(components, columns=self._model.component_names))

    def _predictor(self, level: float) -> RowMap:
        return predictor(self._model, self._model.solution.states(), level)
