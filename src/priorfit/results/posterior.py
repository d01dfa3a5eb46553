"""`Fit.map` and `Fit.posterior`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, overload

import numpy as np
import pandas as pd

from priorfit.errors import EstimateError
from priorfit.inference.conflict import conflict
from priorfit.inference.posterior import Draws, Posterior
from priorfit.inference.sampled import Sampled
from priorfit.inference.wald import check_level, tail_levels
from priorfit.numerics import Floats
from priorfit.numerics.mixture import Marginals
from priorfit.questions import combination
from priorfit.results import prediction
from priorfit.results.estimate import (
    Estimate,
    PointEstimate,
    Seed,
    draws_frame,
    generator,
    index_of,
    leads,
    listed,
)
from priorfit.results.rows import RowMap
from priorfit.scan.inputs import Data, PerRow

if TYPE_CHECKING:
    import xarray

_JOINT_DRAWS = 40_000  # for what combines coefficients with other parameters


def parameter_marginals(posterior: Posterior, weights: Floats | None = None) -> Marginals:
    """Return those of the components and sigma, or of one weighted sum of them."""
    values, chances = posterior.parameters
    values = values.T if weights is None else (values @ weights)[None]
    tail = np.full((1, len(values)), np.inf)
    if weights is None or weights[-1]:
        tail[0, -1] = posterior.tail[0]
    first = values[:, 0]  # which keeps a parameter that is fixed exact
    return Marginals(first[None], chances[None], (values - first[:, None])[None], None, 1.0, tail)


def parameter_quantiles(posterior: Posterior, levels: Sequence[float]) -> list[Floats]:
    found = [own[0] for own in parameter_marginals(posterior).quantiles(levels)]
    for own, level in zip(found, levels, strict=True):
        own[-1] = posterior.sigma_quantile(level)[0]
    return found


class ModeEstimate(PointEstimate):
    """The highest peak of the posterior.

    In a linear model it is that of the coefficients, with sigma integrated out. With group effects,
    a kernel or a learnt prior, it is the mode of the logs of their scales, and the coefficients
    there. The coefficients are NaN under a horseshoe prior, which has no finite mode.
    """

    @property
    def _parameters(self) -> Floats:
        return self._model.posterior.mode

    @property
    def coef(self) -> "pd.Series[float]":
        """The coefficients. A Gaussian process lists its hyperparameters first."""
        return self._series("map", self._model.posterior.map()[0], self._leading)

    @property
    def peaks(self) -> pd.DataFrame:
        """The coefficients at every local maximum, one per column, with the highest first."""
        posterior = self._model.posterior
        pairs = zip(posterior.peaks[1], posterior.parameters_at_peaks, strict=True)
        found = {f"peak {i + 1}": listed(self._model, *pair) for i, pair in enumerate(pairs)}
        return pd.DataFrame(found, index_of(self._model))

    @property
    def sigma(self) -> float:
        """The noise sd, at the mode of its logarithm."""
        return float(self._parameters[-1])

    @property
    def loglik(self) -> float:
        """The log likelihood at these `hyperparameters`, with the coefficients at their maximum."""
        return self.loglik_at({})

    @property
    def converged(self) -> bool:
        """Whether the search ended at a peak."""
        return self._model.posterior.mode_converged

    @property
    def jitter(self) -> float:
        """The variance that was added to each row to make a covariance factorise; mostly 0."""
        state = self._model.posterior.state_at_mode
        return state.solver.jitter if state else 0.0

    def interval(self, level: float = 0.95) -> pd.DataFrame:
        """Return the posterior's central credible intervals, as columns `lower` and `upper`."""
        return PosteriorEstimate(self._model).interval(level)

    def _predictor(self, level: float) -> RowMap:
        return prediction.mode_predictor(self._model, level)

    def _row_draws(self, count: int, random: np.random.Generator) -> RowMap:
        model, posterior = self._model, self._model.posterior
        if leads(model) and (state := posterior.state_at_mode) and state.root is not None:
            own = posterior.row_basis, posterior.undetermined
            return prediction.draws_of_states(model, [state], *own, count, random)
        return PosteriorEstimate(model)._row_draws(count, random)


@dataclass(frozen=True, eq=False)
class NoiseEstimate:
    """The posterior of sigma. A known sigma is a single point."""

    _posterior: Posterior

    @property
    def mean(self) -> float:
        """Its posterior mean."""
        return float(parameter_marginals(self._posterior).mean()[0, -1])

    @property
    def sd(self) -> float:
        """Its posterior standard deviation."""
        return float(parameter_marginals(self._posterior).sd()[0, -1])

    @overload
    def quantile(self, q: float) -> float: ...
    @overload
    def quantile(self, q: Sequence[float]) -> "pd.Series[float]": ...
    def quantile(self, q: float | Sequence[float]) -> "float | pd.Series[float]":
        """Return a number for one level, and a Series for several."""
        values = {level: float(self._posterior.sigma_quantile(level)[0]) for level in _levels(q)}
        return pd.Series(values, name="sigma") if np.ndim(q) else values.popitem()[1]

    def __repr__(self) -> str:
        return "<NoiseEstimate: mean, quantile, sd>"


class PosteriorEstimate(Estimate):
    """The posterior of the coefficients, with every other parameter integrated out.

    A Gaussian process lists its hyperparameters first. NaN marks what does not exist; see
    `Fit.notes`.
    """

    @property
    def mean(self) -> "pd.Series[float]":
        """Posterior means."""
        posterior = self._model.posterior
        first = parameter_marginals(posterior).mean()[0] if leads(self._model) else np.nan
        return self._series("mean", posterior.blanked(posterior.coefficients.mean())[0], first)

    @property
    def sd(self) -> "pd.Series[float]":
        """Posterior standard deviations."""
        posterior = self._model.posterior
        first = parameter_marginals(posterior).sd()[0] if leads(self._model) else np.nan
        return self._series("sd", posterior.blanked(posterior.coefficients.sd())[0], first)

    @property
    def cov(self) -> pd.DataFrame:
        """The posterior covariance matrix."""
        sd, count = self.sd, len(self._model.coefficient_names)
        cov, first = np.empty((len(sd), len(sd))), len(sd) - count
        if first:
            cov[:] = self.sample(_JOINT_DRAWS, 0).corr().fillna(0.0) * np.outer(sd, sd)
        cov[first:, first:] = self._model.posterior.covariance()[:count, :count]
        return self._square(cov, sd)

    @property
    def share(self) -> "pd.Series[float]":
        """The prior's share of each estimate, from 0 (flat) to 1 (the rows say nothing)."""
        return self._series("share", self._model.posterior.share()[0])

    @property
    def conflict(self) -> "pd.Series[float]":
        """The probability, under the prior, of an MLE at least this far from the prior's mean."""
        model = self._model
        return self._series("conflict", conflict(model.fit, model.wald, model.posterior)[0])

    @property
    def sigma(self) -> NoiseEstimate:
        """The posterior of the noise sd: its `mean`, `sd` and `quantile`."""
        return NoiseEstimate(self._model.posterior)

    @overload
    def quantile(self, q: float) -> "pd.Series[float]": ...
    @overload
    def quantile(self, q: Sequence[float]) -> pd.DataFrame: ...
    def quantile(self, q: float | Sequence[float]) -> "pd.Series[float] | pd.DataFrame":
        """Return a Series for one level, and a frame with a column per level for several."""
        model, posterior, levels = self._model, self._model.posterior, _levels(q)
        first = (
            parameter_quantiles(posterior, levels)
            if leads(model)
            else [np.full(1, np.nan)] * len(levels)
        )
        each = zip(levels, posterior.coefficients.quantiles(levels), first, strict=True)
        columns = {
            level: listed(model, posterior.blanked(own)[0], rest) for level, own, rest in each
        }
        frame = pd.DataFrame(columns, index_of(model))
        return frame if np.ndim(q) else frame.iloc[:, 0]

    def interval(self, level: float = 0.95) -> pd.DataFrame:
        """Return central credible intervals, as columns `lower` and `upper`."""
        return self.quantile(tail_levels(level)).set_axis(["lower", "upper"], axis=1)

    def combination(self, text: str, level: float = 0.95) -> "pd.Series[float]":
        """Return the `mean`, `sd`, `lower` and `upper` of an expression.

        It may hold coefficients, `sigma`, components, numbers and the functions of a formula, as
        in "a - 2*b", "log(2) / k" or "sd(g)**2 / (sd(g)**2 + sigma**2)". One that is not linear
        also has a `median`. A mean or sd that does not exist, as for most ratios, is NaN.
        """
        return combination.posterior_summary(self._model, text, level)

    def probability(self, statement: str) -> float:
        """Return the probability of a statement such as "a > b", "0 < a / b < 1" or "sigma < 2".

        Its sides are expressions as for `combination`. Join statements with & or |.
        """
        return combination.probability(self._model, statement)

    @property
    def method(self) -> str:
        """One of "exact", "importance sampling" (over the components) and "sampled".

        It is sampled if a prior on a coefficient is bounded or not normal.
        """
        return self._model.posterior.method

    @property
    def converged(self) -> bool:
        """Whether the integration or the sampler reached its accuracy. If not, a note says so."""
        return self._model.posterior.converged

    @property
    def diagnostics(self) -> pd.DataFrame | None:
        """`r_hat` and `ess` (effective draws) per coefficient and sigma; None unless sampled."""
        model = self._model
        if not isinstance(posterior := model.posterior.inner, Sampled):
            return None
        both = np.delete([posterior.run.r_hat, posterior.run.effective], -2, axis=1)
        return pd.DataFrame(
            both.T, [*model.coding.names, model.parameter_names[-1]], ["r_hat", "ess"]
        )

    def sample(self, n: int, seed: Seed = None) -> pd.DataFrame:
        """Return n draws, with a column for each coefficient, for `sigma` and for each component.

        They are independent, unless the posterior is sampled: then they are chosen from the chains.
        """
        return self._frame(self._model.posterior.sample(n, generator(n, seed)))

    def _frame(self, draws: Draws) -> pd.DataFrame:
        coefficients = self._model.posterior.blanked(draws.coefficients)
        return draws_frame(self._model, Draws(coefficients, draws.parameters))

    def sample_predictive(
        self, new: "Data | None" = None, n: int = 1000, seed: Seed = None, *, weights: PerRow = None
    ) -> pd.DataFrame:
        """Return n joint draws of new observations, with a column per row of `new`."""
        return self._row_draws(n, generator(n, seed)).jointly(new, True, weights)

    def to_arviz(self, seed: Seed = 0) -> "xarray.DataTree":
        """Return the chains, or 4 chains of 1,000 independent draws, in ArviZ's container.

        A name that ArviZ keeps for itself gets an underscore, and a slash becomes " over ".
        """
        if isinstance(inner := self._model.posterior.inner, Sampled):
            draws = self._model.posterior.completed(inner.draws, np.random.default_rng(seed))
            return _arviz_data(self._frame(draws), inner.run.chains)
        return _arviz_data(self.sample(4000, seed), 4)

    def _predictor(self, level: float) -> RowMap:
        return prediction.posterior_predictor(self._model, level)

    def _row_draws(self, count: int, random: np.random.Generator) -> RowMap:
        model, posterior = self._model, self._model.posterior
        if model.term:
            own = posterior.states(), posterior.row_basis, posterior.undetermined
            return prediction.draws_of_states(model, *own, count, random)
        draws = posterior.sample(count, random)
        return prediction.draws_of_rows(model, draws, posterior.undetermined, random)


def _levels(q: float | Sequence[float]) -> list[float]:
    levels = np.ravel(q).tolist()
    for level in levels:
        check_level(level)
    return levels


def _arviz_data(draws: pd.DataFrame, chains: int) -> "xarray.DataTree":
    """Convert draws whose rows take turns among the chains."""
    try:
        import arviz  # noqa: PLC0415 (an extra)
    except ImportError:
        raise EstimateError("This needs ArviZ. Install it with: pip install arviz") from None
    posterior: dict[str, Floats] = {}
    for name, column in draws.loc[:, draws.nunique() > 1].items():
        key = name.replace("/", " over ")
        while key in ("chain", "draw", *posterior) or (key != name and key in draws):
            key += "_"
        posterior[key] = column.to_numpy().reshape(-1, chains).T
    # ArviZ 1.0 takes the groups as one dict, where earlier versions take them by keyword.
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(posterior=posterior)
    return arviz.from_dict({"posterior": posterior})
