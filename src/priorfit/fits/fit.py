"""A fit: the summary of the rows, and the priors."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import EllipsisType
from typing import Any

import pandas as pd

from priorfit.data.source import Source
from priorfit.design.design import Design
from priorfit.errors import DataError, EstimateError, PriorError
from priorfit.fits.examining import Examined
from priorfit.fits.storage import Saved, contents_of, write_archive
from priorfit.inference.sandwich import Robust
from priorfit.numerics.parallel import fold
from priorfit.priors.assignment import (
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
from priorfit.priors.distributions import Flat, Prior
from priorfit.report.sheet import Sheet
from priorfit.results import presentation
from priorfit.results.draws import Seed, draws_frame, generator
from priorfit.results.effects import effects_table
from priorfit.results.mle import LikelihoodEstimate
from priorfit.results.model import Model
from priorfit.results.new_rows import RowMap
from priorfit.results.posterior import (
    ModeEstimate,
    PosteriorEstimate,
    prior_draws,
    prior_predictive,
)
from priorfit.results.prediction import Predicting
from priorfit.results.robust import Errors, robust_errors
from priorfit.results.scores import LeaveOneOut, log_evidence, score_rows
from priorfit.results.slips import refuse_slips
from priorfit.scan.inputs import cluster_columns, source_for, with_arrays
from priorfit.scan.passes import tally_source, with_fixed_states
from priorfit.scan.tally import Account, Tally, merged


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Examined, Predicting):
    """The result of `fit`, `fit_arrays` or `mean`. Print it to see the table."""

    _design: Design
    _tally: Tally
    _priors: Named
    _sigma: Sigma
    _robust: Robust | None = None

    @cached_property
    def _model(self) -> Model:
        return Model(*self._saved)

    @property
    def _saved(self) -> Saved:
        return Saved(self._design, self._tally, self._priors, self._sigma, self._robust)

    def _checked(self) -> "Fit":
        absorbed = {each.label for each in self._model.groupings if self._model.effects}
        for name in (part for key in self._priors for part in parts(key)):
            if name.partition("[")[0] in absorbed:
                raise PriorError(
                    f"{name} is absorbed as fixed effects, whose priors are flat. To learn a prior "
                    f"for its levels, write (1 | {name.partition('[')[0]}) in the formula."
                )
        if self._priors:
            check_names(self._priors, self._model.prior_names())
        refuse_slips(self._model)
        self._model.check_priors()
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(self._saved)

    @property
    def n(self) -> int:
        """The number of rows used."""
        return self._model.n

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

    def _predictor(self, level: float) -> RowMap:
        """`predict` is the posterior's."""
        return self.posterior._predictor(level)

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Return the printed table as a frame, with one row per coefficient."""
        return presentation.table(self._model, level)

    def to_text(self, level: float = 0.95) -> str:
        """Return what `print` shows, with intervals at this level."""
        return self._sheet(level).text()

    def _sheet(self, level: float) -> Sheet:
        return presentation.sheet(self._model, level)

    def to_dict(self, level: float = 0.95) -> dict[str, Any]:
        """Return every result as plain data that `json.dumps` accepts."""
        return presentation.as_dict(
            self._model, level, (self.mle, self.map, self.posterior), self.notes
        )

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self._sheet(0.95).html()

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
        self._refuse_stale_errors("updated")
        source = source_for(self._design, data, y, weights, sigma)
        later = tally_source(self._design, source, self._tally)
        if learnt := with_fixed_states(self._design)[1]:
            labels = ", ".join(node.label for node in learnt)
            note = f"The first rows fixed the meaning of {labels}; later rows did not change it."
            later = later.merge(Tally(None, Account(notes=(note,))))
        return replace(self, _tally=merged(self._design, self._tally, later))._checked()

    def _refuse_stale_errors(self, done: str) -> None:
        if self._robust:
            raise EstimateError(
                f"This fit's errors ({self._robust}) come from the residuals of all its rows, so "
                f"it cannot be {done}. Fit all the rows again, or first drop them with "
                "with_errors('classical') (priorfit refit --errors classical)."
            )

    def with_errors(
        self,
        errors: str | None = None,
        data: Any = None,
        y: Any = None,
        *,
        cluster: Any = None,
        lags: int | None = None,
        weights: Any = None,
        sigma: Any = None,
    ) -> "Fit":
        """Return the fit with other standard errors; see `fit`.

        Robust ones need all the fitted rows as `data`, passed as `update` takes them.
        """
        clusters, arrays = cluster_columns(cluster)
        asked = Errors.of(errors, bool(clusters), lags)
        plain = replace(self, _design=replace(self._design, clusters=clusters), _robust=None)
        if not asked.robust:
            return plain
        if data is None:
            raise DataError("Robust errors need the fitted rows. Pass them as data (--data FILE).")
        source = with_arrays(source_for(self._design, data, y, weights, sigma), arrays)
        asked.check(self._design, source)
        return plain._with_robust(source, asked)

    def _with_robust(self, source: Source, errors: Errors) -> "Fit":
        if not errors.robust:
            return self
        robust = robust_errors(self._model, source, errors)
        made = replace(self, _robust=robust)
        made.__dict__["_model"] = self._model.varied(robust=robust)
        return made

    def effects(self) -> pd.DataFrame:
        """Return a row per level of each absorbed factor, as its difference from the intercept."""
        return effects_table(self._model)

    def log_evidence(self) -> float:
        """Return log p(y), the probability density of the rows under the priors, all proper."""
        return log_evidence(self._model)

    def loo(
        self, data: Any, y: Any = None, *, weights: Any = None, sigma: Any = None
    ) -> LeaveOneOut:
        """Return leave-one-out predictive accuracy, given the rows as `update` takes them."""
        return score_rows(*self._rows(data, y, weights, sigma), data)

    def sample_prior(self, n: int, seed: Seed = None) -> pd.DataFrame:
        """Return n draws from the priors, with a column per coefficient and one for `sigma`."""
        return draws_frame(self._model, *prior_draws(self._model, n, generator(n, seed)))

    def sample_prior_predictive(
        self, new: Any = None, n: int = 1000, seed: Seed = None, *, weights: Any = None
    ) -> pd.DataFrame:
        """Return n joint draws of what the priors expect: a column per row of `new`."""
        return prior_predictive(self._model, new, n, seed, weights=weights)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the summary and the priors to a file that `load` reads. No row is written."""
        write_archive(path, *contents_of(self._saved))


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
    for part in given:
        part._refuse_stale_errors("merged")
    absorbable = sorted({term for part in given for term in part._design.absorbable})
    design = replace(given[0]._design, absorbable=tuple(absorbable))
    tally = fold(partial(merged, design), (part._tally for part in given))
    return replace(given[0], _design=design, _tally=tally)._checked()


_SAME_STATE = (
    "Use update, which keeps one state, or put constants in the formula, as in I(x - 3.5)."
)
_REMEDIES = {
    "formula": "Fit every part with one formula.",
    "reml": "Fit every part with the same reml.",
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
        "reml": design.reml,
        "sigma": design.sigmas or fit._sigma,
        "priors": priors,
        **{f"the transform state of {label}": state for label, state in design.states.items()},
    }
