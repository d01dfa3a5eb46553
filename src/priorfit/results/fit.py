"""A fit: the summary of the rows, and the priors."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from types import EllipsisType
from typing import Any

import numpy as np
import pandas as pd

from priorfit.design.design import Design
from priorfit.errors import DataError, PriorError
from priorfit.estimate.prior_draws import sample_prior
from priorfit.numerics import Floats
from priorfit.numerics.folding import fold
from priorfit.priors.distributions import Flat, Prior
from priorfit.priors.matching import (
    EVERY_SLOPE,
    Name,
    Named,
    Priors,
    Sigma,
    by_name,
    check_names,
    checked_sigma,
    parts,
    prior_key,
)
from priorfit.results import presentation
from priorfit.results.draws import Seed, draws_frame, generator
from priorfit.results.mle import LikelihoodEstimate
from priorfit.results.model import Model
from priorfit.results.posterior import ModeEstimate, PosteriorEstimate
from priorfit.results.prediction import Interval, predictive_draws
from priorfit.results.scoring import LeaveOneOut, log_evidence, require_proper, score_rows
from priorfit.results.storage import Saved, reading_fit, write_fit
from priorfit.scan.inputs import source_for
from priorfit.scan.learning import with_fixed_states
from priorfit.scan.summarising import tally_source
from priorfit.scan.tally import Account, Tally


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The result of `fit`, `fit_arrays` or `mean`. Print it to see the table."""

    _design: Design
    _tally: Tally
    _priors: Named
    _sigma: Sigma

    @cached_property
    def _model(self) -> Model:
        if self._tally.summary is None:
            raise self._tally.account.no_rows()
        return Model(
            self._design, self._tally.summary, self._tally.account, self._priors, self._sigma
        )

    def _checked(self) -> "Fit":
        check_names(self._priors, self._model.coding.prior_names())
        self._model.check_data()
        self._model.check_priors()
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit, (self._design, self._tally, self._priors, self._sigma)

    @property
    def n(self) -> int:
        """The number of rows used."""
        return int(self._model.summary.count[0])

    @property
    def formula(self) -> str:
        return self._design.formula.text

    @property
    def priors(self) -> dict[Name, Prior]:
        """The priors as they were given. The name "*" stands for every slope."""
        return dict(self._priors)

    @property
    def dropped(self) -> dict[str, int]:
        """The rows left out, by reason."""
        return dict(self._tally.account.dropped)

    @property
    def missing(self) -> dict[str, int]:
        """The missing values, by column."""
        return dict(self._tally.account.missing)

    @property
    def notes(self) -> list[str]:
        """The sentences under the table: what was dropped, what does not exist, and why."""
        return presentation.notes(self._model)

    @property
    def mle(self) -> LikelihoodEstimate:
        return LikelihoodEstimate(self._model)

    @property
    def map(self) -> ModeEstimate:
        return ModeEstimate(self._model)

    @property
    def posterior(self) -> PosteriorEstimate:
        return PosteriorEstimate(self._model)

    def predict(
        self,
        new: Any = None,
        *,
        interval: Interval = "prediction",
        level: float = 0.95,
        weights: Any = None,
    ) -> pd.DataFrame:
        """Return the posterior's predictions; see `posterior.predict`."""
        return self.posterior.predict(new, interval=interval, level=level, weights=weights)

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Return the printed table as a frame, with one row per coefficient."""
        return presentation.table(self._model, level)

    def to_text(self, level: float = 0.95) -> str:
        """Return what `print` shows, with intervals at this level."""
        return presentation.sheet(self._model, level).text()

    def to_dict(self, level: float = 0.95) -> dict[str, Any]:
        """Return every result as plain data that `json.dumps` accepts."""
        return presentation.as_dict(self._model, level)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return presentation.sheet(self._model, 0.95).html()

    def refit(self, priors: Priors | EllipsisType = ..., sigma: Any = ...) -> "Fit":
        """Return the fit under other priors, without reading any row.

        An argument that is left out stays as it is. `priors` replaces all the priors, so
        `priors=None` makes them flat, and `sigma=None` makes sigma unknown.
        """
        new = self if priors is ... else replace(self, _priors=by_name(priors))
        column = self._design.sigmas
        if sigma is not ... and not (isinstance(sigma, str) and sigma == column):
            if column or isinstance(sigma, str):
                raise PriorError(
                    "Errors per row are part of the summary, so they cannot be added or changed "
                    "without the rows. Fit the rows again."
                )
            new = replace(new, _sigma=checked_sigma(sigma))
        return new._checked()

    def update(self, data: Any, y: Any = None, *, weights: Any = None, sigma: Any = None) -> "Fit":
        """Return the fit of the earlier rows and these, with the priors counted once.

        Pass the rows as the first ones were passed: a frame or path, `X, y`, or values, with
        `weights` and `sigma` if those were arrays. Transforms keep the state they first learnt.
        """
        source = source_for(self._design, data, y, weights, sigma)
        later = tally_source(self._design, source, self._tally.account)
        if learnt := with_fixed_states(self._design)[1]:
            labels = ", ".join(node.label for node in learnt)
            note = f"The first rows fixed the meaning of {labels}; later rows did not change it."
            later = later.merge(Tally(None, Account(notes=(note,))))
        return replace(self, _tally=self._tally.merge(later))._checked()

    def log_evidence(self) -> float:
        """Return log p(y), the probability density of the rows under the priors, all proper."""
        return log_evidence(self._model)

    def loo(
        self, data: Any, y: Any = None, *, weights: Any = None, sigma: Any = None
    ) -> LeaveOneOut:
        """Return leave-one-out predictive accuracy, given the rows as `update` takes them."""
        return score_rows(self._model, source_for(self._design, data, y, weights, sigma), data)

    def sample_prior(self, n: int, seed: Seed = None) -> pd.DataFrame:
        """Return n draws from the priors, with a column per coefficient and one for `sigma`."""
        return draws_frame(self._model, *self._prior_draws(n, generator(n, seed)))

    def sample_prior_predictive(
        self, new: Any = None, n: int = 1000, seed: Seed = None, *, weights: Any = None
    ) -> pd.DataFrame:
        """Return n joint draws of what the priors expect: a column per row of `new`."""
        model, random = self._model, generator(n, seed)
        draws, sigma = self._prior_draws(n, random)
        nothing = np.zeros(draws.shape[1], dtype=bool)
        return predictive_draws(
            model, (model.moments.at_origin(draws), sigma), nothing, new, weights, random
        )

    def _prior_draws(self, n: int, random: np.random.Generator) -> tuple[Floats, Floats]:
        require_proper(self._model, "drawing from the priors")
        return sample_prior(self._model.beliefs, n, random)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the summary and the priors to a file that `load` reads. No row is written."""
        write_fit(path, Saved(self._design, self._tally, self._priors, self._sigma))


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a fit that `Fit.save` wrote. Nothing in the file is ever run."""
    with reading_fit(path) as saved:
        return Fit(*saved)._checked()


def merge(fits: Iterable[Fit]) -> Fit:
    """Return the fit of all the rows of these fits, with their common priors counted once."""
    given = list(fits) if isinstance(fits, Iterable) else []
    if not given or not all(isinstance(part, Fit) for part in given):
        raise DataError("merge takes a list of one or more fits, as in merge([first, second]).")
    first = _settings(given[0])
    for number, part in enumerate(given[1:], start=2):
        for name, value in _settings(part).items():
            if value != first.get(name):
                raise DataError(
                    f"Fits 1 and {number} cannot be merged, because they differ in {name}: "
                    f"{first.get(name)} against {value}. {_REMEDIES.get(name, _SAME_STATE)}"
                )
    return replace(given[0], _tally=fold(Tally.merge, (part._tally for part in given)))._checked()


_SAME_STATE = (
    "Use update, which keeps one state, or put constants in the formula, as in I(x - 3.5)."
)
_REMEDIES = {
    "formula": "Fit every part with one formula.",
    "weights": "Fit every part with the same weights.",
    "sigma": "Give them one sigma, with refit if it is a number.",
    "priors": "Give them the same priors with refit.",
}


def _settings(fit: Fit) -> dict[str, object]:
    design = fit._design
    priors = {", ".join(map(prior_key, parts(name))): prior for name, prior in fit._priors.items()}
    # A flat prior is the default, unless it overrides the prior of a term or of every slope.
    if not any(name == EVERY_SLOPE or "[" in name for name in priors) or {*priors.values()} == {
        Flat()
    }:
        priors = {name: prior for name, prior in priors.items() if prior != Flat()}
    return {
        "formula": design.formula.spelt_out(),
        "weights": design.weights,
        "sigma": design.sigmas or fit._sigma,
        "priors": priors,
        **{f"the transform state of {label}": state for label, state in design.states.items()},
    }
