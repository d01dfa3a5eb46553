"""The MLE under a likelihood that is not normal: linearise at the estimate, and summarise again."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from priorfit.data.columns import Chunk
from priorfit.data.source import Source
from priorfit.data.sources import open_source
from priorfit.design.design import Design
from priorfit.design.encoding import Encoder
from priorfit.design.formula import parse
from priorfit.errors import DataError, EstimateError
from priorfit.likelihoods.likelihood import Likelihood
from priorfit.model.link import Link, observed
from priorfit.model.model import Model
from priorfit.model.regression import Regression
from priorfit.model.runs import Projection
from priorfit.numerics import Floats
from priorfit.priors.assignment import Priors
from priorfit.scan.inputs import Data
from priorfit.scan.passes import cleaned, encoded, with_dot, with_states
from priorfit.scan.tally import Account, Tally
from priorfit.summary.summarise import summarise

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
