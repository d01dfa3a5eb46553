"""A likelihood that is not normal: its term, and the reweighted passes that fit it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import add
from typing import Any, NamedTuple, Self

import numpy as np

from priorfit.data.columns import Chunk
from priorfit.data.source import Source
from priorfit.data.sources import open_source
from priorfit.design.design import Design
from priorfit.design.encoding import Encoder
from priorfit.design.expressions import finite_values
from priorfit.design.formula import parse
from priorfit.errors import DataError, EstimateError
from priorfit.likelihoods.likelihood import Likelihood
from priorfit.model.model import Model
from priorfit.model.regression import Regression
from priorfit.model.runs import Projection
from priorfit.model.term import Noise, Term
from priorfit.numerics import Floats
from priorfit.priors.assignment import Named, Priors, Sigma, by_name
from priorfit.priors.prior import Univariate
from priorfit.scan.inputs import Data
from priorfit.scan.passes import cleaned, encoded, with_dot, with_states
from priorfit.scan.tally import Account, Tally
from priorfit.solvers.link import LinkMaximum, LinkSolver
from priorfit.summary.summarise import summarise

_ROW_WORK = 30.0  # nanoseconds for one log density

_Work = Callable[[Floats, Floats, Floats], Floats]  # of y (r,), eta at the MLE, and the loadings


def observed(design: Design, chunk: Chunk) -> Floats:
    """Return the response of usable rows as it was given, with no offset taken from it."""
    values = finite_values(design.formula.response, chunk, design.states)
    return np.asarray(values, dtype=float).reshape(len(chunk))


@dataclass(frozen=True, eq=False)
class Link(Term):
    """`regression` is the weighted one of the working response at the MLE, whose sigma is 1."""

    kind = "a likelihood that is not normal"

    regression: Regression
    family: Likelihood
    source: Source
    loglik: float  # at the MLE

    @property
    def likelihood(self) -> Likelihood:
        return self.family

    @property
    def names(self) -> list[str]:
        return []

    @cached_property
    def basis(self) -> Floats:
        return self.regression.fit.basis

    @cached_property
    def maximum(self) -> LinkMaximum:
        return LinkMaximum(self.loglik, self.basis.shape[1] - 1)

    def solver(self, noise: Noise) -> LinkSolver:
        m, work = self.maximum.size, 1_000 + _ROW_WORK * self.regression.n
        return LinkSolver(
            self.basis, work, self._logliks, self._derivatives, np.zeros(m), np.eye(m)
        )

    def _logliks(self, u: Floats) -> Floats:
        # The MLE comes too, since its likelihood tells whether the rows are still the same.
        work = partial(_summed_density, self.likelihood, np.pad(u, ((1, 0), (0, 0))))
        found = self._summed(work, len(u))
        if not abs(found[0] - self.loglik) <= 1e-9 * (abs(self.loglik) + self.regression.n):
            raise DataError("The rows have changed since they were fitted. Fit them again.")
        return found[1:]

    def _derivatives(self, u: Floats) -> tuple[Floats, Floats]:
        found = self._summed(partial(_summed_derivatives, self.likelihood, u), 1)
        return found[0], found[1:]

    def _summed(self, work: _Work, cost: int) -> Floats:
        regression = self.regression
        each = partial(_of_chunk, Projection(regression, self.basis, None, cost), work)
        return self.source.reduce(regression.design.requests(regression.account.kinds), each, add)

    def columns(self, rows: Chunk, loadings: Floats) -> Floats:
        return loadings

    def under(self, priors: Priors, sigma: Sigma) -> tuple[Self, Named]:
        return self, by_name(priors)

    def without(self, row: Chunk, regression: Regression) -> None:
        return None

    @property
    def given(self) -> dict[str, Univariate | float]:
        return {}

    @property
    def priors(self) -> dict[str, Univariate | float]:
        return {}

    @property
    def rows_per_run(self) -> int:
        return 10_000

    def noise(self, stated: Sigma) -> Sigma:
        return 1.0

    def facts(self) -> dict[str, Any]:
        return {"likelihood": self.likelihood.name}

    def heading(self) -> tuple[list[str], list[str]]:
        return [self.regression.design.formula.text], [f"{self.likelihood.name} likelihood"]

    def notes(self, mode: Floats) -> Iterator[str]:
        yield "The coefficients are on the scale of the link. Predictions are on the response's."


def _of_chunk(projection: Projection, work: _Work, chunk: Chunk) -> Floats | float:
    chunk = cleaned(projection.regression.design, chunk)[0]
    if not len(chunk):
        return 0.0
    y = observed(projection.regression.design, chunk)
    runs = projection.runs(chunk, np.ones(len(chunk)), observed=False)
    return sum(work(y[r.rows], r.combined[:, 0] + r.offset, r.combined[:, 1:]) for r in runs)


def _summed_density(
    likelihood: Likelihood, u: Floats, y: Floats, eta: Floats, loadings: Floats
) -> Floats:
    with np.errstate(over="ignore"):  # a point so far out has no density
        return likelihood.log_density(y, eta + u @ loadings.T).sum(axis=1)


def _summed_derivatives(
    likelihood: Likelihood, u: Floats, y: Floats, eta: Floats, loadings: Floats
) -> Floats:
    """Return the score above the information."""
    eta = eta + loadings @ u
    z, w = likelihood.working(y, eta)
    return (np.column_stack([z - eta, loadings]).T * w) @ loadings


_MOST_PASSES = 100
_SETTLED = 1e-6  # a step in eta. Newton's method squares it, so the next is rounding.


class _Pass(NamedTuple):
    tally: Tally  # of the working response, with its weights
    loglik: float = 0.0
    moved: float = 0.0  # the most that the last step changed any row's eta
    opposed: float = 0.0  # the same, among rows whose likelihood would fall if it went on for ever

    def merge(self, other: "_Pass") -> "_Pass":
        return _Pass(
            self.tally.merge(other.tally),
            self.loglik + other.loglik,
            max(self.moved, other.moved),
            max(self.opposed, other.opposed),
        )


def link_model(formula: str, data: Data, likelihood: Likelihood, priors: Priors = None) -> Model:
    """Return the generalised linear model. It keeps the source, which its posterior reads."""
    design, source = Design(parse(formula)), open_source(data)
    if design.groupings:
        empty = Regression(design, Tally(None, Account()))
        Model(empty, {}, None, term=Link(empty, likelihood, source, np.nan)).require("groups")
    if not source.repeatable:
        raise DataError(
            f"A {likelihood.name} model reads its rows many times, and this source can be read "
            "only once. Pass a file, a frame or a list of frames."
        )
    design, account = with_dot(design, source)
    source = source.for_two_passes(design.requests({}))
    design = with_states(design, source)
    last = _maximise(design, source, likelihood)
    regression = Regression(design, replace(last.tally, account=account.merge(last.tally.account)))
    term = Link(regression, likelihood, source, last.loglik)
    return Model(regression, {}, None, term=term).under(priors, None)


def _maximise(design: Design, source: Source, likelihood: Likelihood) -> _Pass:
    """Take Newton steps, and halve any that loses likelihood."""

    def read(projection: Projection | None) -> _Pass:
        work = partial(_linearised, design, likelihood, projection)
        return source.reduce(design.requests({}), work, _Pass.merge)

    regression = Regression(design, read(None).tally)
    aliased, coef = regression.fit.aliased, regression.fit.coef[0]
    step, best, whole = coef, -np.inf, False
    for _ in range(_MOST_PASSES):
        found = read(Projection(regression, np.column_stack([coef, step]), None))
        if not found.loglik >= best - 1e-10 * abs(best):
            coef, step, whole = coef - step / 2, step / 2, False
            continue
        if whole and found.moved < _SETTLED:
            return found
        later = Regression(design, found.tally)
        endless = found.moved >= _SETTLED and found.opposed <= 1e-10 * found.moved
        if endless or (later.fit.aliased != aliased).any():
            break
        # The last entry of coefficients is the fit at the origin, which each summary has anew.
        step = later.fit.coef[0] - later.moments.at_origin(coef[:-1])
        regression, coef, best, whole = later, later.fit.coef[0], found.loglik, True
    raise EstimateError(
        f"There is no MLE, because the predictors separate the values of "
        f"{design.formula.response.label}: the fit of some rows improves without end as a "
        "coefficient grows. Leave out the predictor that does so, merge rare levels, or add rows."
    )


def _linearised(
    design: Design, likelihood: Likelihood, projection: Projection | None, chunk: Chunk
) -> _Pass:
    """`projection` gives each row's eta and the last step's part in it. The first pass has none."""
    chunk, account = cleaned(design, chunk)
    if not len(chunk):
        return _Pass(Tally(None, account))
    y, offset = _checked(design, likelihood, chunk), Encoder(design, chunk).offset()
    eta, change = likelihood.start(y), np.zeros(len(y))
    if projection:
        runs = projection.runs(chunk, np.ones(len(y)), observed=False)
        fitted, change = np.concatenate([run.combined for run in runs]).T
        eta = fitted + offset
    with np.errstate(all="ignore"):
        loglik, (z, w) = float(likelihood.log_density(y, eta).sum()), likelihood.working(y, eta)
    if not (np.isfinite(loglik) and np.isfinite(w * z * z).all()):  # the step was too long
        return _Pass(Tally(None, account), np.nan)
    rows, _, account = encoded(design, chunk, account, Account())
    rows = replace(rows, dense=[*rows.dense[:-1], (z - offset)[None, :, None]], weights=w[None])
    sizes, ends = np.abs(change), np.where(change < 0, *likelihood.support)
    return _Pass(
        Tally(summarise(rows), account), loglik, sizes.max(), sizes[y != ends].max(initial=0)
    )


def _checked(design: Design, likelihood: Likelihood, chunk: Chunk) -> Floats:
    y, (least, greatest) = observed(design, chunk), likelihood.support
    if len(wrong := np.flatnonzero((y < least) | (y > greatest) | (y != np.round(y)))):
        raise DataError(
            f"A {likelihood.name} model needs whole numbers from {least:g} to {greatest:g}, but "
            f"{design.formula.response.label} is {y[wrong[0]]:g} in "
            f"{chunk.place.describe(int(wrong[0]))}. Recode the response."
        )
    return y
