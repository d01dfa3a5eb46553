"""`Fit.map` and `Fit.posterior`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from priorfit.errors import EstimateError, listing
from priorfit.estimate.prior_draws import sample_prior
from priorfit.estimate.sampled import Sampled
from priorfit.estimate.solution import Distributions
from priorfit.inference.wald import check_level, tail_levels
from priorfit.numerics import Floats
from priorfit.results.draws import Seed, arviz_data, draws_frame, generator
from priorfit.results.model import Model
from priorfit.results.new_rows import RowMap
from priorfit.results.prediction import Predicting, posterior_predictor, predictive_draws
from priorfit.results.scores import require_proper
from priorfit.results.statements import event, read_statement
from priorfit.results.view import View


class ModeEstimate(View):
    """The maximum of the coefficients' posterior, with sigma integrated out.

    It is NaN under a horseshoe prior, which has no finite mode.
    """

    @property
    def coef(self) -> "pd.Series[float]":
        return self._model.series(self._model.solution.map()[0], "map")

    @property
    def peaks(self) -> pd.DataFrame:
        """Every local maximum, one per column, with the highest (the MAP) first."""
        _, modes = self._model.solution.peaks
        return self._model.frame({f"peak {i + 1}": mode for i, mode in enumerate(modes)})


class NoiseEstimate(View):
    """The posterior of sigma. A known sigma is a single point."""

    @property
    def mean(self) -> float:
        sigma, weights = self._model.solution.grid
        return float(sigma[0] @ weights[0]) if self._model.solution.tail[0] > 1 else math.nan

    @property
    def sd(self) -> float:
        sigma, weights = self._model.solution.grid
        variance = (sigma[0] - self.mean) ** 2 @ weights[0]
        return math.sqrt(variance) if self._model.solution.tail[0] > 2 else math.nan

    def quantile(self, q: float | Sequence[float]) -> Any:
        """Return a number for one level, and a Series for several."""
        values = {
            level: float(self._model.solution.sigma_quantile(level)[0]) for level in _levels(q)
        }
        return pd.Series(values, name="sigma") if np.ndim(q) else values.popitem()[1]


class PosteriorEstimate(View, Predicting):
    """The posterior of the coefficients. NaN marks what does not exist; see `Fit.notes`."""

    @property
    def mean(self) -> "pd.Series[float]":
        posterior = self._model.solution
        return self._model.series(posterior.blanked(posterior.coefficients.mean())[0], "mean")

    @property
    def sd(self) -> "pd.Series[float]":
        posterior = self._model.solution
        return self._model.series(posterior.blanked(posterior.coefficients.sd())[0], "sd")

    @property
    def cov(self) -> pd.DataFrame:
        covariance = self._model.solution.covariance()[:-1, :-1]
        return self._model.square(covariance, self.sd.notna().to_numpy())

    @property
    def share(self) -> "pd.Series[float]":
        """The prior's share of each estimate, from 0 (flat) to 1 (the rows say nothing)."""
        return self._model.series(self._model.solution.share()[0], "share")

    @property
    def conflict(self) -> "pd.Series[float]":
        """The probability, under the prior, of an MLE at least this far from the prior's mean."""
        return self._model.series(self._model.conflict()[0], "conflict")

    @property
    def sigma(self) -> NoiseEstimate:
        return NoiseEstimate(self._model)

    def quantile(self, q: float | Sequence[float]) -> Any:
        """Return a Series for one level, and a frame with a column per level for several."""
        posterior, levels = self._model.solution, _levels(q)
        values = [posterior.blanked(v)[0] for v in posterior.coefficients.quantiles(levels)]
        frame = self._model.frame(dict(zip(levels, values, strict=True)))
        return frame if np.ndim(q) else frame.iloc[:, 0]

    def interval(self, level: float = 0.95) -> pd.DataFrame:
        """Return central credible intervals, as columns `lower` and `upper`."""
        frame: pd.DataFrame = self.quantile(tail_levels(level))
        return frame.set_axis(["lower", "upper"], axis=1)

    def combination(self, text: str, level: float = 0.95) -> "pd.Series[float]":
        """Return the `mean`, `sd`, `lower` and `upper` of a sum such as "a - 2*b"."""
        (weights, *others), _ = read_statement(text, self._model.coding.names)
        if others:
            raise EstimateError(f"{text!r} is an inequality. Ask for its probability instead.")
        each = self._combined(weights[:-1])
        mean, lower, upper = (
            v.item() + weights[-1] for v in (each.mean(), *each.quantiles(tail_levels(level)))
        )
        return pd.Series(
            {"mean": mean, "sd": each.sd().item(), "lower": lower, "upper": upper}, name=text
        )

    def probability(self, statement: str) -> float:
        """Return the probability of a statement such as "educ > 0.05", "a > b" or "0 < a < 1"."""
        weights, low, high = event(statement, self._model.coding.names)
        each = self._combined(weights)
        return max((each.below(high) - each.below(low)).item(), 0.0)

    def _combined(self, weights: Floats) -> Distributions:
        solution, names = self._model.solution, np.array(self._model.coding.names, dtype=object)
        if len(absent := names[solution.undetermined & (weights != 0)]):
            raise EstimateError(f"Nothing determines {listing(absent)}. Give it a proper prior.")
        return solution.distributions(weights[None] @ solution.basis[:, :-1])

    @property
    def method(self) -> str:
        """Either "exact", or "sampled" if a prior on a coefficient is bounded or not normal."""
        return "sampled" if self._model.beliefs.sampled else "exact"

    @property
    def converged(self) -> bool:
        solution = self._model.solution
        return solution.run.converged if isinstance(solution, Sampled) else True

    @property
    def diagnostics(self) -> pd.DataFrame | None:
        """`r_hat` and `ess` (effective draws) per coefficient and for sigma; None if exact."""
        if not isinstance(solution := self._model.solution, Sampled):
            return None
        both = np.delete([solution.run.r_hat, solution.run.effective], -2, axis=1)
        return draws_frame(self._model, both[:, :-1], both[:, -1]).set_axis(["r_hat", "ess"]).T

    def sample(self, n: int, seed: Seed = None) -> pd.DataFrame:
        """Return n draws, with a column per coefficient and one for `sigma`.

        They are independent if the posterior is exact, and otherwise chosen from the chains.
        """
        solution = self._model.solution
        draws, sigma = solution.sample(n, generator(n, seed))
        return draws_frame(self._model, solution.blanked(draws.T[None])[0].T, sigma)

    def sample_predictive(
        self, new: Any = None, n: int = 1000, seed: Seed = None, *, weights: Any = None
    ) -> pd.DataFrame:
        """Return n joint draws of new observations, with a column per row of `new`."""
        solution, random = self._model.solution, generator(n, seed)
        draws = solution.sample(n, random)
        return predictive_draws(self._model, draws, solution.undetermined, new, weights, random)

    def to_arviz(self, seed: Seed = 0) -> Any:
        """Return the chains, or 4 chains of 1,000 independent draws, in ArviZ's container."""
        if isinstance(solution := self._model.solution, Sampled):
            draws = solution.blanked(solution.draws.T[None])[0].T
            frame = draws_frame(self._model, draws, solution.grid[0][0])
            return arviz_data(frame, len(solution.run.sigma))
        return arviz_data(self.sample(4000, seed), 4)

    def _predictor(self, level: float) -> RowMap:
        return posterior_predictor(self._model, level)


def _levels(q: float | Sequence[float]) -> list[Any]:
    levels = np.ravel(q).tolist()
    for level in levels:
        check_level(level)
    return levels


def prior_draws(model: Model, n: int, random: np.random.Generator) -> tuple[Floats, Floats]:
    require_proper(model, "prior sample")
    return sample_prior(model.beliefs, n, random)


def prior_predictive(model: Model, new: Any, n: int, seed: Seed, *, weights: Any) -> pd.DataFrame:
    draws, sigma = prior_draws(model, n, random := generator(n, seed))
    both = model.moments.at_origin(draws), sigma
    return predictive_draws(model, both, np.zeros(draws.shape[1], dtype=bool), new, weights, random)
