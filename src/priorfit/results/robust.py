"""The second pass over the rows, for robust standard errors."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral
from operator import add
from typing import Any

import numpy as np

from priorfit.data.source import Source
from priorfit.design.design import Design
from priorfit.errors import EstimateError, suggestion
from priorfit.estimate.sandwich import Lagged, Robust, usual_lags
from priorfit.numerics import Floats
from priorfit.results.clusters import clustered
from priorfit.results.model import Model
from priorfit.results.runs import Projection, Run, least_squares_basis

_KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "HAC", "cluster")
_SPELLINGS = {kind.lower(): kind for kind in _KINDS} | {"newey-west": "HAC", "clustered": "cluster"}


@dataclass(frozen=True)
class Errors:
    """What was asked for."""

    kind: str
    lags: int | None

    @classmethod
    def of(cls, errors: Any, clustered: bool, lags: Any) -> "Errors":
        default = "cluster" if clustered else "classical" if lags is None else "HAC"
        name = default if errors is None else str(errors)
        if not (kind := _SPELLINGS.get(name.lower().replace("_", "-").replace(" ", "-"))):
            raise EstimateError(f"There are no errors called {name!r}. {suggestion(name, _KINDS)}")
        if clustered != (kind == "cluster"):
            raise EstimateError(
                "For clustered errors, give cluster (cluster='firm', or --cluster firm) and leave "
                "errors out. They allow for unequal variance too."
            )
        if lags is not None and not (
            kind == "HAC" and isinstance(lags, Integral) and int(lags) >= 0
        ):
            raise EstimateError("lags is a whole number, 0 or more, and goes with errors='HAC'.")
        return cls(kind, None if lags is None else int(lags))

    @property
    def robust(self) -> bool:
        return self.kind != "classical"

    def check(self, design: Design, source: Source) -> None:
        if self.robust and design.formula.pooled:
            raise EstimateError(
                "Robust errors do not combine with (1 | g), which models the dependence itself. "
                "Leave out one of the two."
            )
        if self.robust and not source.repeatable:
            raise EstimateError(
                "Robust errors need the rows twice, and this source can be read only once. "
                "Pass a file, a frame or a list of frames."
            )


def robust_errors(model: Model, source: Source, errors: Errors) -> Robust:
    n, df, p = model.n, int(model.fit.df[0]), model.moments.width
    if df < 1:
        raise EstimateError("Robust errors need more rows than coefficients. Add rows.")
    projection, nothing = Projection(model, least_squares_basis(model), None), np.zeros((p, p))
    if errors.kind == "cluster":
        return clustered(projection, source)
    if errors.kind == "HAC":
        lags = usual_lags(n) if errors.lags is None else errors.lags
        if lags >= n:
            raise EstimateError(f"lags must be below the number of rows, {n:,}. Use fewer.")
        projection.step = max(projection.step, 8 * lags)
        meat = projection.reduce(source, partial(_lagged, lags), Lagged.merge).meat
        return Robust("HAC", meat, df, nothing, lags=lags)
    projection.step = max(projection.step, 4 * p)
    power = {"HC2": 1, "HC3": 2}.get(errors.kind, 0)
    meat, blind = projection.reduce(source, partial(_squares, power), add)
    return Robust(errors.kind, meat * (n / df if errors.kind == "HC1" else 1.0), df, blind)


def _lagged(lags: int, run: Run) -> Lagged:
    return Lagged.of(run.scores(), lags)


def _squares(power: int, run: Run) -> Floats:
    """Return the sums of s s' / (1 - leverage)^power, and of u u' where the leverage is 1."""
    scores, unseen = run.scores(), run.combined[:0, 1:]
    if power:
        alone = run.leverage == 1
        scores *= (np.where(alone, np.inf, 1 - run.leverage) ** (-power / 2))[:, None]
        unseen = run.combined[alone, 1:] / np.sqrt(run.noise[alone, None])
    return np.stack([scores.T @ scores, unseen.T @ unseen])
