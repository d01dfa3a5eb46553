"""`Fit`: what every way of fitting returns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Any, TypeAlias

import pandas as pd
from numpy.typing import ArrayLike

from priorfit.data.source import Source
from priorfit.errors import DataError, PriorError
from priorfit.fits.joining import merged_models, updated
from priorfit.fits.questions import Questions
from priorfit.fits.storage import save_model
from priorfit.fits.studies import Studies
from priorfit.model.model import Model
from priorfit.priors.assignment import EVERY_SLOPE, Name, Priors, checked_sigma, parts, prior_key
from priorfit.priors.distributions import Flat
from priorfit.priors.prior import Prior
from priorfit.priors.text import is_prior
from priorfit.results import prediction, table
from priorfit.results.effects import effects_table
from priorfit.results.estimate import Predicting, Seed, draws_frame, generator
from priorfit.results.mle import LikelihoodEstimate
from priorfit.results.notes import all_notes
from priorfit.results.posterior import ModeEstimate, PosteriorEstimate
from priorfit.results.prediction import Interval, is_noisy
from priorfit.results.robust import Errors, robust_errors
from priorfit.results.rows import RowMap, far_columns
from priorfit.results.scores import log_evidence
from priorfit.scan.inputs import Data, FilePath, PerRow, cluster_columns, source_for, with_arrays

SigmaLike: TypeAlias = "float | Prior | PerRow"  # known, a prior, or known for each row
Clusters: TypeAlias = "PerRow | Sequence[str | ArrayLike]"


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Questions, Studies, Predicting):
    """The result of `fit`, `fit_arrays`, `mean`, `gp` or `load`. Print it to see the table.

    It is immutable, and computes costly parts on first use. `predict` and `sample` are the
    posterior's.

    >>> from priorfit import Normal, mean
    >>> pencils = mean([6.3, 6.5, 6.2, 6.6, 6.4], prior=Normal(6, 0.1), sigma=0.2)
    >>> pencils.posterior.interval().round(2).to_dict("index")
    {'mean': {'lower': 6.09, 'upper': 6.35}}
    """

    _model: Model

    @property
    def n(self) -> int:
        """The number of rows used."""
        return self._model.n

    @property
    def formula(self) -> str:
        """The formula as it was given."""
        return self._facts.get("formula", self._model.design.formula.text)

    @property
    def method(self) -> str:
        """Either "exact", or "approximate" for a Gaussian process that a basis carries."""
        return self._facts.get("method", "exact")

    @property
    def _facts(self) -> dict[str, Any]:
        return self._model.term.facts() if self._model.term else {}

    @property
    def priors(self) -> dict[Name, Prior | float]:
        """The priors as they were given. The name "*" stands for every slope."""
        return self._model.given

    @property
    def dropped(self) -> dict[str, int]:
        """The rows left out, by reason."""
        return dict(self._model.regression.account.dropped)

    @property
    def missing(self) -> dict[str, int]:
        """The missing values, by column."""
        return dict(self._model.regression.account.missing)

    @property
    def notes(self) -> list[str]:
        """The sentences under the table: what was dropped, what does not exist, and why."""
        return list(all_notes(self._model))

    @property
    def mle(self) -> LikelihoodEstimate:
        """What the rows alone say: `coef`, `se`, `p`, `interval()`, tests and `predict`."""
        return LikelihoodEstimate(self._model)

    @property
    def map(self) -> ModeEstimate:
        """The most probable values given the priors and the rows: `coef`, `peaks`, `predict`."""
        return ModeEstimate(self._model)

    @property
    def posterior(self) -> PosteriorEstimate:
        """The priors and the rows together: `mean`, `sd`, `interval()`, `probability`, draws."""
        return PosteriorEstimate(self._model)

    def _predictor(self, level: float) -> RowMap:
        return self.posterior._predictor(level)

    def sample(
        self,
        new: "Data | None" = None,
        n: int = 1000,
        seed: Seed = None,
        *,
        interval: Interval = "confidence",
        weights: PerRow = None,
    ) -> pd.DataFrame:
        """Return n joint draws, a column per row: of the fit, or with "prediction" of y."""
        draws = self.posterior._row_draws(n, generator(n, seed))
        return draws.jointly(new, is_noisy(interval), weights)

    def extrapolation(self, new: Data) -> "pd.Series[str]":
        """Return for each new row the column in which it is far outside the fitted rows, or "".

        These are the rows that `predict` warns of, with an `ExtrapolationWarning`.

        >>> from priorfit import fit
        >>> line = fit("y ~ x", {"x": [0, 25, 50, 75, 100], "y": [1, 3, 2, 5, 4]})
        >>> line.extrapolation({"x": [60, 900]}).tolist()
        ['', 'x']
        """
        return far_columns(self._model.regression, self._model.term, new)

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Return a row per coefficient: its `prior`, MLE, `map`, `sd`, interval and `share`.

        A mixed model adds Satterthwaite's `df`. A Gaussian process lists its hyperparameters first,
        and adds the MLE's own interval as `mle_lower` and `mle_upper`.
        """
        return table.table(self._model, level)

    def components(self, level: float = 0.95) -> pd.DataFrame:
        """Return a row per parameter that is not a coefficient, such as sigma or a group sd.

        It has `prior`, `mle`, `map`, and the posterior's `mean`, `sd`, `lower` and `upper`.
        """
        return table.components(self._model, level)

    def effects(self, level: float = 0.95) -> pd.DataFrame:
        """Return a row per level of each absorbed or pooled factor.

        An absorbed level has `mle`, `se` and `map`, as its difference from the intercept.

        A pooled level has a row per varying term: the mean or line of the group's own rows.
        `unpooled` is that of the response, `mle` that of the fit at the MLE's variances, and
        `population` that of the fixed terms alone. `pooled`, `sd`, `lower` and `upper` describe
        the fit's posterior, in which the other groups have the weight `share`. `mle_coef` is only
        the level's effect plus the coefficient of that name, as in lme4's `coef`.
        """
        return effects_table(self._model, level)

    def to_text(self, level: float = 0.95) -> str:
        """Return what `print` shows, with intervals at this level."""
        return table.sheet(self._model, level).text()

    def to_dict(self, level: float = 0.95) -> dict[str, Any]:
        """Return every result as plain data that `json.dumps` accepts."""
        return table.as_dict(self._model, level)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return table.sheet(self._model, 0.95).html()

    def refit(
        self, priors: Priors | EllipsisType = ..., sigma: "SigmaLike | EllipsisType" = ...
    ) -> "Fit":
        """Return the fit under other priors, without reading any row.

        An argument that is left out stays as it is. `priors` replaces all the priors, so
        `priors=None` restores the defaults, and `sigma=None` makes sigma unknown.
        """
        model = self._model
        noise, column = model.sigma, model.design.sigmas
        if sigma is not ... and not (isinstance(sigma, str) and sigma == column):
            if column or (isinstance(sigma, str) and not is_prior(sigma)):
                raise PriorError(
                    "Errors per row are part of the summary, so they cannot be added or changed "
                    "without the rows. Fit the rows again."
                )
            noise = checked_sigma(sigma)
        return Fit(model.under(model.given if priors is ... else priors, noise))

    def update(
        self,
        data: Data,
        y: ArrayLike | None = None,
        *,
        weights: PerRow = None,
        sigma: PerRow = None,
        allow_repeats: bool = False,
    ) -> "Fit":
        """Return the fit of the earlier rows and these, with the priors counted once.

        Pass the rows as the first ones were passed: a frame or path, `X, y`, or values, with
        `weights` and `sigma` if those were arrays. Transforms keep the state they first learnt.

        A note says if the new rows disagree with the old. A batch or a file that the fit already
        has is refused, unless `allow_repeats` is true or chance can explain the match.
        """
        self._model.require("new rows")
        source = source_for(self._model.design, data, y, weights, sigma)
        return Fit(updated(self._model, source, allow_repeats))

    def with_errors(
        self,
        errors: str | None = None,
        data: "Data | None" = None,
        y: ArrayLike | None = None,
        *,
        cluster: Clusters = None,
        lags: int | None = None,
        weights: PerRow = None,
        sigma: PerRow = None,
    ) -> "Fit":
        """Return the fit with other standard errors; see `fit`.

        Robust ones need all the fitted rows as `data`, passed as `update` takes them.
        """
        model, (clusters, arrays) = self._model, cluster_columns(cluster)
        asked = Errors.of(errors, bool(clusters), lags)
        regression = replace(model.regression, design=replace(model.design, clusters=clusters))
        plain = Fit(replace(model, regression=regression, robust=None))
        if not asked.robust:
            return plain
        model.require("robust errors")
        if data is None:
            raise DataError("Robust errors need the fitted rows. Pass them as data (--data FILE).")
        source = with_arrays(source_for(model.design, data, y, weights, sigma), arrays)
        asked.check(source)
        return plain._with_robust(source, asked)

    def _with_robust(self, source: Source, errors: Errors) -> "Fit":
        if not errors.robust:
            return self
        self._model.require("robust errors")
        return Fit(
            replace(self._model, robust=robust_errors(self._model.regression, source, errors))
        )

    def log_evidence(self) -> float:
        """Return log p(y), the probability density of the rows under the priors, all proper."""
        return log_evidence(self._model)

    def sample_prior(self, n: int, seed: Seed = None) -> pd.DataFrame:
        """Return n draws from the priors, with the columns that `posterior.sample` has."""
        return draws_frame(
            self._model, prediction.prior_draws(self._model, n, generator(n, seed))[0]
        )

    def sample_prior_predictive(
        self, new: "Data | None" = None, n: int = 1000, seed: Seed = None, *, weights: PerRow = None
    ) -> pd.DataFrame:
        """Return n joint draws of what the priors expect: a column per row of `new`."""
        draws = prediction.prior_draws_of_rows(self._model, n, generator(n, seed))
        return draws.jointly(new, True, weights)

    def save(self, path: FilePath) -> None:
        """Write a file that `load` reads. Only that of an exact Gaussian process holds rows."""
        save_model(self._model, path)


GaussianProcess = Fit  # the name that `gp`'s result also goes by


def merge(fits: Iterable[Fit], *, allow_repeats: bool = False) -> Fit:
    """Return the fit of all the rows of some fits, with their common priors counted once.

    Args:
        fits: of different rows, with the same formula, weights, sigma and priors.
            A note says if one disagrees with those before it.
        allow_repeats: count rows that two of the fits share twice, instead of refusing them.

    >>> from priorfit import mean
    >>> merge([mean([1, 2]), mean([3, 6])]).mle.coef.item()
    3.0
    """
    given = list(fits) if isinstance(fits, Iterable) else []
    if not given or not all(isinstance(part, Fit) for part in given):
        raise DataError("merge takes a list of one or more fits, as in merge([first, second]).")
    models = [part._model for part in given]
    first = _settings(models[0])
    for number, model in enumerate(models[1:], start=2):
        for name, value in _settings(model).items():
            if value != first.get(name):
                raise DataError(
                    f"Fits 1 and {number} cannot be merged, because they differ in {name}: "
                    f"{first.get(name)} against {value}. {_REMEDIES.get(name, _SAME_STATE)}"
                )
    for model in models:
        model.require("new rows")
    return Fit(merged_models(models, allow_repeats))


_SAME_STATE = (
    "Use update, which keeps one state, or put constants in the formula, as in I(x - 3.5)."
)
_REMEDIES = {
    "formula": "Fit every part with one formula.",
    "kernel": "Fit every part with one kernel.",
    "reml": "Fit every part with the same reml.",
    "weights": "Fit every part with the same weights.",
    "sigma": "Give them one sigma, with refit if it is a number.",
    "priors": "Give them the same priors with refit.",
}


def _settings(model: Model) -> Mapping[str, object]:
    design, facts = model.design, model.term.facts() if model.term else {}
    priors = {", ".join(map(prior_key, parts(name))): prior for name, prior in model.given.items()}
    # A flat prior is the default, unless it overrides the prior of a term or of every slope.
    overrides = any(name == EVERY_SLOPE or "[" in name for name in priors)
    if not (overrides or model.term) or set(priors.values()) == {Flat()}:
        priors = {name: prior for name, prior in priors.items() if prior != Flat()}
    inputs = " + ".join(variable.label for variable in design.formula.inputs)
    return {
        "formula": design.formula.spelt_out(),
        "kernel": f"{facts['kernel']} on {inputs}, mean {facts['mean']}" if inputs else None,
        "weights": design.weights,
        "reml": design.reml,
        "sigma": design.sigmas or model.sigma,
        "priors": priors,
        **{f"the transform state of {label}": state for label, state in design.states.items()},
    }
