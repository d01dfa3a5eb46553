"""The three views of a fit: `mle`, `map` and `posterior`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from priorfit.errors import EstimateError
from priorfit.estimate.inference import check_level, tail_levels
from priorfit.results.model import Model
from priorfit.results.prediction import Interval, Predictor


@dataclass(frozen=True, eq=False, repr=False)
class _View:
    _model: Model

    def __repr__(self) -> str:
        public = ", ".join(name for name in dir(self) if not name.startswith("_"))
        return f"<{type(self).__name__}: {public}>"


class _Predicting(_View):
    def predict(
        self,
        new: Any = None,
        *,
        interval: Interval = "prediction",
        level: float = 0.95,
        weights: Any = None,
    ) -> pd.DataFrame:
        """Return `mean`, `sd`, `lower` and `upper` for each row of `new`.

        A "prediction" interval is for a new observation, and a "confidence" interval for the
        fitted value. Rows with missing inputs, and rows that collinear columns leave undetermined,
        get NaN. `weights` gives the precision of each new observation.
        """
        return self._predictor(interval, level).frame(new, weights)

    def _predictor(self, interval: Interval, level: float) -> Predictor:
        return Predictor(self._model, isinstance(self, PosteriorEstimate), interval, level)


class LikelihoodEstimate(_Predicting):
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
        n, sigma = self._model.fit.count[0], self._model.beliefs.sigma or self.sigma_ml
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


class ModeEstimate(_View):
    """The maximum of the coefficients' posterior, with sigma integrated out."""

    @property
    def coef(self) -> "pd.Series[float]":
        return self._model.series(self._model.posterior.map()[0], "map")

    @property
    def peaks(self) -> pd.DataFrame:
        """Every local maximum, one per column, with the highest (the MAP) first."""
        posterior = self._model.posterior
        modes = posterior.mode_at(posterior.peaks[1][None])[0]
        return self._model.frame({f"peak {i + 1}": mode for i, mode in enumerate(modes.T)})


class NoiseEstimate(_View):
    """The posterior of sigma. A known sigma is a single point."""

    @property
    def mean(self) -> float:
        sigma, weights = self._model.posterior.grid
        return float(sigma[0] @ weights[0]) if self._model.posterior.tail[0] > 1 else math.nan

    @property
    def sd(self) -> float:
        sigma, weights = self._model.posterior.grid
        variance = (sigma[0] - self.mean) ** 2 @ weights[0]
        return math.sqrt(variance) if self._model.posterior.tail[0] > 2 else math.nan

    def quantile(self, q: float | Sequence[float]) -> Any:
        """Return a number for one level, and a Series for several."""
        values = {
            level: float(self._model.posterior.sigma_quantile(level)[0]) for level in _levels(q)
        }
        return pd.Series(values, name="sigma") if np.ndim(q) else values.popitem()[1]


class PosteriorEstimate(_Predicting):
    """The exact posterior of the coefficients. NaN marks what does not exist; see `Fit.notes`."""

    @property
    def mean(self) -> "pd.Series[float]":
        posterior = self._model.posterior
        return self._model.series(posterior.blanked(posterior.coefficients.mean())[0], "mean")

    @property
    def sd(self) -> "pd.Series[float]":
        posterior = self._model.posterior
        return self._model.series(posterior.blanked(posterior.coefficients.sd())[0], "sd")

    @property
    def cov(self) -> pd.DataFrame:
        covariance = self._model.posterior.covariance()[0, :-1, :-1]
        return self._model.square(covariance, self.sd.notna().to_numpy())

    @property
    def share(self) -> "pd.Series[float]":
        """The prior's share of each estimate, from 0 (flat) to 1 (the rows say nothing)."""
        return self._model.series(self._model.posterior.share()[0], "share")

    @property
    def conflict(self) -> "pd.Series[float]":
        """The probability, under the prior, of an MLE at least this far from the prior's mean."""
        return self._model.series(self._model.posterior.conflict()[0], "conflict")

    @property
    def sigma(self) -> NoiseEstimate:
        return NoiseEstimate(self._model)

    def quantile(self, q: float | Sequence[float]) -> Any:
        """Return a Series for one level, and a frame with a column per level for several."""
        posterior, levels = self._model.posterior, _levels(q)
        values = [posterior.blanked(v)[0] for v in posterior.coefficients.quantiles(levels)]
        frame = self._model.frame(dict(zip(levels, values, strict=True)))
        return frame if np.ndim(q) else frame.iloc[:, 0]

    def interval(self, level: float = 0.95) -> pd.DataFrame:
        """Return central credible intervals, as columns `lower` and `upper`."""
        frame: pd.DataFrame = self.quantile(tail_levels(level))
        return frame.set_axis(["lower", "upper"], axis=1)

    def sample(self, n: int, seed: int | np.random.Generator | None = None) -> pd.DataFrame:
        """Return n independent draws, with a column per coefficient and one for `sigma`."""
        if not isinstance(n, int | np.integer) or n < 0:
            raise EstimateError(f"The number of draws must be a whole number, not {n!r}.")
        draws, sigma = self._model.posterior.sample(n, np.random.default_rng(seed))
        names = self._model.coding.names
        noise = "(sigma)" if "sigma" in names else "sigma"
        return pd.DataFrame(np.column_stack([draws, sigma]), columns=[*names, noise])


def _levels(q: float | Sequence[float]) -> list[Any]:
    levels = np.ravel(q).tolist()
    for level in levels:
        check_level(level)
    return levels
