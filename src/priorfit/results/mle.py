"""`Fit.mle`."""

import math

import pandas as pd

from priorfit.results.new_rows import RowMap
from priorfit.results.prediction import likelihood_predictor
from priorfit.results.view import Predicting


class LikelihoodEstimate(Predicting):
    """Least squares, which ignores the priors. NaN marks what does not exist; see `Fit.notes`."""

    @property
    def coef(self) -> "pd.Series[float]":
        return self._model.series(self._model.inference.coef[0], "mle")

    @property
    def se(self) -> "pd.Series[float]":
        """Standard errors, from the known sigma if there is one."""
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
        fit = self._model.fit
        root = fit.inverse_root[0, :-1] * self._model.inference.scale
        return self._model.square(root @ root.T, ~fit.aliased[0])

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
        return math.sqrt(self.rss / self._model.fit.count[0])

    @property
    def r2(self) -> float:
        """R squared: about the mean if the columns span a constant, and about zero if not."""
        total, df = self._explained()
        return (max(1 - self.rss / total, 0.0) if df else 0.0) if total else math.nan

    @property
    def f(self) -> float:
        """The F statistic of the model against the baseline that `r2` uses."""
        total, df = self._explained()
        return max(total - self.rss, 0.0) / df / self.sigma**2 if df and self.rss else math.nan

    @property
    def loglik(self) -> float:
        """The maximised log-likelihood, at the known sigma if there is one."""
        n, sigma = self._model.fit.count[0], self._model.known_sigma or self.sigma_ml
        if not sigma:
            return math.nan
        misfit = n * math.log(2 * math.pi * sigma**2) + self.rss / sigma**2
        return float(self._model.summary.log_weight[0] - misfit) / 2

    def _explained(self) -> tuple[float, int]:
        """Return the baseline's sum of squares, and the degrees of freedom the model adds to it."""
        fit = self._model.fit
        centred = bool(fit.spans_constant[0])
        total = fit.centred_ss[0] if centred else fit.total_ss[0]
        return float(total), int(fit.count[0]) - self.df - centred

    def _predictor(self, level: float) -> RowMap:
        return likelihood_predictor(self._model, level)
