"""`Fit.mle`."""

import math

import numpy as np
import pandas as pd

from priorfit.results.hypotheses import FTest, anova_table, inflation, linear_test, overall_test
from priorfit.results.new_rows import RowMap
from priorfit.results.prediction import Predicting, likelihood_predictor
from priorfit.results.view import View


class LikelihoodEstimate(View, Predicting):
    """Least squares, which ignores the priors. NaN marks what does not exist; see `Fit.notes`."""

    @property
    def coef(self) -> "pd.Series[float]":
        return self._model.series(self._model.inference.coef[0], "mle")

    @property
    def se(self) -> "pd.Series[float]":
        """Standard errors: robust if that was asked for, or else from the known sigma if any."""
        return self._model.series(self._model.inference.se[0], "se")

    @property
    def t(self) -> "pd.Series[float]":
        return self._model.series(self._model.inference.t()[0], "t")

    @property
    def p(self) -> "pd.Series[float]":
        """Two-sided p-values for a coefficient of zero."""
        return self._model.series(self._model.inference.p()[0], "p")

    @property
    def cov(self) -> pd.DataFrame:
        inference = self._model.inference
        cov = inference.covariance(self._model.fit.inverse_root[0, :-1])
        return self._model.square(cov, np.isfinite(inference.se[0]))

    @property
    def errors(self) -> str:
        """How the standard errors were computed, such as "classical" or "HC3"."""
        return str(self._model.robust or "classical")

    def interval(self, level: float = 0.95) -> pd.DataFrame:
        """Return confidence intervals, as columns `lower` and `upper`."""
        lower, upper = self._model.inference.interval(level)
        return self._model.frame({"lower": lower[0], "upper": upper[0]})

    @property
    def df(self) -> int:
        """Residual degrees of freedom."""
        return int(self._model.fit.df[0])

    @property
    def rss(self) -> float:
        """The (weighted) residual sum of squares."""
        return float(self._model.fit.rss[0])

    @property
    def sigma(self) -> float:
        """sqrt(RSS / df): what the residuals say, whether or not sigma is known."""
        return math.sqrt(self.rss / self.df) if self.df > 0 else math.nan

    @property
    def sigma_ml(self) -> float:
        """sqrt(RSS / n), which maximises the likelihood."""
        return math.sqrt(self.rss / self._model.n)

    @property
    def r2(self) -> float:
        """R squared: about the mean if the columns span a constant, and about zero if not."""
        total, df = self._explained()
        return (max(1 - self.rss / total, 0.0) if df else 0.0) if total else math.nan

    @property
    def adj_r2(self) -> float:
        df = self._explained()[1]
        return 1 - (1 - self.r2) * (self.df + df) / self.df if self.df > 0 else math.nan

    @property
    def r2_within(self) -> float:
        """R squared once any absorbed fixed effects are taken out of the response."""
        if not self._model.effects:
            return self.r2
        total = self._model.fit.centred_ss[0]
        return max(1 - self.rss / total, 0.0) if total else math.nan

    @property
    def f(self) -> float:
        """The F statistic of the model against the baseline that `r2` uses."""
        return overall_test(self._model).f

    @property
    def f_p(self) -> float:
        return overall_test(self._model).p

    @property
    def aic(self) -> float:
        """As in R, an estimated sigma counts as a parameter."""
        return 2 * self._parameters() - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self._model.n) * self._parameters() - 2 * self.loglik

    @property
    def vif(self) -> "pd.Series[float]":
        """Variance inflation factors: 1 / (1 - R2) of each column regressed on the others."""
        return inflation(self._model)

    def test(self, hypothesis: str) -> FTest:
        """Return the F test of equations such as "a = b, c = 0", or of "term = 0"."""
        return linear_test(self._model, hypothesis)

    def anova(self, type: int | str = 1) -> pd.DataFrame:
        """Return `df`, `sum_sq`, `mean_sq`, `f` and `p` for each term and the residuals.

        Type 1 tests each term after those before it, and type 2 after all that do not contain it.
        """
        return anova_table(self._model, type)

    @property
    def loglik(self) -> float:
        """The maximised log-likelihood, at the known sigma if there is one."""
        n, sigma = self._model.n, self._model.known_sigma or self.sigma_ml
        if not sigma:
            return math.nan
        misfit = n * math.log(2 * math.pi * sigma**2) + self.rss / sigma**2
        return float(self._model.summary.log_weight[0] - misfit) / 2

    def _explained(self) -> tuple[float, int]:
        """Return the baseline's sum of squares, and the degrees of freedom the model adds to it."""
        fit = self._model.whole
        centred = bool(fit.spans_constant[0])
        total = fit.centred_ss[0] if centred else fit.total_ss[0]
        return float(total), self._model.n - self.df - centred

    def _parameters(self) -> int:
        return self._model.n - self.df + (not self._model.known_sigma)

    def _predictor(self, level: float) -> RowMap:
        return likelihood_predictor(self._model, level)
