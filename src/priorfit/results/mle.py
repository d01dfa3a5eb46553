"""`Fit.mle`."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtri

from priorfit.errors import EstimateError
from priorfit.inference.posterior import Draws
from priorfit.inference.wald import tail_levels
from priorfit.numerics import Floats
from priorfit.questions.combination import likelihood_summary
from priorfit.results import prediction
from priorfit.results.estimate import PointEstimate, leads
from priorfit.results.hypotheses import FTest, anova_table, inflation, linear_test, overall_test
from priorfit.results.rows import RowMap


class LikelihoodEstimate(PointEstimate):
    """The maximum of the likelihood, which ignores the priors: least squares, REML or ML.

    NaN marks what does not exist, such as R squared in a mixed model; see `Fit.notes`.
    """

    @property
    def coef(self) -> "pd.Series[float]":
        """The coefficients. A Gaussian process lists its hyperparameters first."""
        return self._series("mle", self._model.wald.coef[0], self._leading)

    @property
    def se(self) -> "pd.Series[float]":
        """Standard errors: robust if that was asked for, or else from the known sigma if any."""
        return self._series("se", self._model.wald.se[0], self._leading * self._log_sds)

    @property
    def t(self) -> "pd.Series[float]":
        """Each coefficient over its standard error."""
        return self._series("t", self._model.wald.t()[0])

    @property
    def p(self) -> "pd.Series[float]":
        """Two-sided p-values for a coefficient of zero."""
        return self._series("p", self._model.wald.p()[0])

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of `coef`. That between hyperparameters is not estimated, and is NaN."""
        wald, se = self._model.wald, self.se
        count = len(self._model.coefficient_names)
        cov, first = np.diag(se.to_numpy() ** 2), len(se) - count
        cov[:first, :first] = np.where(np.eye(first), cov[:first, :first], np.nan)
        cov[first:, first:] = wald.covariance(wald.root[0, :count])
        return self._square(cov, se)

    @property
    def method(self) -> str:
        """Either "ML", or "REML" for the restricted likelihood of a mixed model."""
        return self._model.term.maximum.method if self._model.term else "ML"

    @property
    def converged(self) -> bool:
        """Whether the search ended at a peak. Least squares needs none."""
        return self._model.term.maximum.converged if self._model.term else True

    @property
    def jitter(self) -> float:
        """The variance that was added to each row to make a covariance factorise; mostly 0."""
        return self._model.term.maximum.state.jitter if self._model.term else 0.0

    @cached_property
    def _parameters(self) -> Floats:
        model = self._model
        found = [*model.term.maximum.components] if model.term else []
        if len(model.parameter_names) > len(found) + 1:  # tau, where the evidence is highest
            best = replace(model.density, flat=True).peaks[0].x
            found.append(math.exp(best[-1]) if best[-1] > -9 else 0.0)
        return np.array([*found, model.known_sigma or self.sigma])

    @property
    def _log_sds(self) -> Floats | float:
        model = self._model
        if not (model.term and leads(model)):
            return np.nan
        found = model.term.maximum.log_sds
        return np.insert(found, [-1] * (len(model.parameter_names) - len(found)), np.nan)

    @property
    def errors(self) -> str:
        """How the standard errors were computed, such as "classical" or "HC3"."""
        return str(self._model.robust or "classical")

    def interval(self, level: float = 0.95) -> pd.DataFrame:
        """Return confidence intervals, as columns `lower` and `upper`."""
        ends = zip(
            ("lower", "upper"), self._model.wald.interval(level), tail_levels(level), strict=True
        )
        # A hyperparameter's interval is even about its logarithm.
        columns = {
            name: self._series(name, own[0], self._leading * np.exp(ndtri(tail) * self._log_sds))
            for name, own, tail in ends
        }
        return pd.DataFrame(columns)

    @property
    def df(self) -> "int | pd.Series[float]":
        """Residual degrees of freedom. In a mixed model, Satterthwaite's for each coefficient."""
        model = self._model
        return self._series("df", model.wald.coef_df[0]) if model.term else self._spare

    @property
    def _spare(self) -> int:
        return self._model.fit.df[0].item()

    @property
    def rss(self) -> float:
        """The (weighted) residual sum of squares of least squares."""
        return math.nan if self._model.term else float(self._model.fit.rss[0])

    @property
    def sigma(self) -> float:
        """The noise sd. For least squares it is sqrt(RSS / df), whether or not sigma is known."""
        if self._model.term:
            return float(self._model.term.maximum.state.sigma[0])
        return math.sqrt(self.rss / self._spare) if self._spare > 0 else math.nan

    @property
    def sigma_ml(self) -> float:
        """sqrt(RSS / n), which maximises the likelihood of least squares."""
        return math.sqrt(self.rss / self._model.n)

    @property
    def r2(self) -> float:
        """R squared: about the mean if the columns span a constant, and about zero if not."""
        total, df = self._explained()
        if self._model.term or not total:
            return math.nan
        return max(1 - self.rss / total, 0.0) if df else 0.0

    @property
    def adj_r2(self) -> float:
        """R squared, adjusted for the number of coefficients."""
        df = self._explained()[1]
        return 1 - (1 - self.r2) * (self._spare + df) / self._spare if self._spare > 0 else math.nan

    @property
    def r2_within(self) -> float:
        """R squared once any absorbed fixed effects are taken out of the response."""
        if not self._model.regression.effects:
            return self.r2
        total = self._model.fit.centred_ss[0]
        return max(1 - self.rss / total, 0.0) if total else math.nan

    @property
    def f(self) -> float:
        """The F statistic of the model against the baseline that `r2` uses."""
        return math.nan if self._model.term else overall_test(self._model).f

    @property
    def f_p(self) -> float:
        """The p-value of `f`."""
        return math.nan if self._model.term else overall_test(self._model).p

    @property
    def aic(self) -> float:
        """As in R, an estimated sigma counts as a parameter. It is always by ML, never REML."""
        return 2 * self._size - 2 * self._ml_loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with parameters counted as for `aic`."""
        return math.log(self._model.n) * self._size - 2 * self._ml_loglik

    @property
    def vif(self) -> "pd.Series[float]":
        """Variance inflation factors: 1 / (1 - R2) of each column regressed on the others."""
        return inflation(self._model)

    def combination(self, text: str, level: float = 0.95) -> "pd.Series[float]":
        """Return the `estimate`, `se`, `lower`, `upper` and `p` (against 0) of an expression.

        It is written as for `posterior.combination`. The errors are the fit's own, robust or
        Satterthwaite's, carried by the delta method where the expression is not linear.
        """
        return likelihood_summary(self._model, text, level, self._parameters)

    def test(self, hypothesis: str) -> FTest:
        """Return the F test of equations such as "a = b, c = 0", or of "term = 0"."""
        return linear_test(self._model, hypothesis)

    def anova(self, type: int | str = 1) -> pd.DataFrame:
        """Return `df`, `sum_sq`, `mean_sq`, `f` and `p` for each term and the residuals.

        Type 1 tests each term after those before it, and type 2 after all that do not contain it.
        Type 3 tests it after all others, as with sum contrasts however the factors are coded:
        averaged over the factors that it interacts with, and where such numbers are zero.
        With group effects or a kernel, each is a Wald test with its own `df_residual`.
        """
        return anova_table(self._model, type)

    @property
    def loglik(self) -> float:
        """The maximised log-likelihood, at the known sigma if there is one.

        Under REML it is the restricted one, which compares only fits with the same fixed terms.
        """
        model = self._model
        if model.term:
            return model.term.maximum.loglik
        return self._linear_loglik(model.known_sigma or self.sigma_ml)

    @property
    def _ml_loglik(self) -> float:
        return self._model.term.ml_loglik() if self._model.term else self.loglik

    def _explained(self) -> tuple[float, int]:
        """Return the baseline's sum of squares, and the degrees of freedom the model adds to it."""
        fit = self._model.regression.whole
        centred = bool(fit.spans_constant[0])
        total = fit.centred_ss[0] if centred else fit.total_ss[0]
        return float(total), self._model.n - self._spare - centred

    @property
    def _size(self) -> int:
        """The number of parameters that were estimated."""
        model = self._model
        return (
            model.term.maximum.size
            if model.term
            else model.n - self._spare + (not model.known_sigma)
        )

    def _predictor(self, level: float) -> RowMap:
        return prediction.likelihood_predictor(self._model, level)

    def _row_draws(self, count: int, random: np.random.Generator) -> RowMap:
        model, wald, aliased = self._model, self._model.wald, self._model.fit.aliased[0]
        if term := model.term:
            states = [prediction.own_state(term.maximum.state)]
            return prediction.draws_of_states(model, states, term.basis, aliased, count, random)
        if np.isnan(df := min(wald.df[0], 1e15)):
            raise EstimateError("The rows leave no degrees of freedom to draw with. Give sigma.")
        ratios = np.sqrt(df / random.chisquare(df, (count, 1)))  # which make the errors Student's t
        cov = wald.covariance(np.eye(wald.root.shape[2]))
        errors = random.multivariate_normal(np.zeros(len(cov)), cov, count, check_valid="ignore")
        draws = Draws(wald.centre + ratios * errors @ wald.root[0].T, wald.scale * ratios)
        return prediction.draws_of_rows(model, draws, aliased, random)
