"""How well fits predict their rows: leave-one-out accuracy, and evidence."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from priorfit.data.columns import Chunk
from priorfit.data.source import Source
from priorfit.errors import EstimateError, plural
from priorfit.inference import leave_one_out
from priorfit.inference.exact import Exact
from priorfit.inference.regimes import Regime
from priorfit.model.model import Model
from priorfit.model.runs import Run, observed_rows
from priorfit.numerics import Floats, Ints
from priorfit.results.prediction import given_states, row_map
from priorfit.results.rows import per_row

_MOST_REFITS = 20
_ALONE = 1e-11  # 1 - leverage is only rounding for a row that alone determines a coefficient


@dataclass(frozen=True, eq=False)
class LeaveOneOut:
    """The log density of each row given all the others. Higher is better."""

    pointwise: "pd.Series[float]"  # one per input row; NaN for rows that were dropped
    unpredictable: int  # rows that alone determine a coefficient with a flat prior
    unreliable: int  # rows whose value rests on few nodes, and could not be refitted

    @property
    def elpd(self) -> float:
        """The sum over rows, which estimates the expected log predictive density."""
        return float("nan") if self.unpredictable else float(self.pointwise.sum())

    @property
    def se(self) -> float:
        return float("nan") if self.unpredictable else sum_error(self.pointwise)

    def __repr__(self) -> str:
        if self.unpredictable:
            return (
                f"No elpd: {plural(self.unpredictable, 'row')} cannot be predicted from the others "
                "under flat priors. Give the coefficients that they alone determine a proper prior."
            )
        text = f"elpd {self.elpd:.2f} +- {self.se:.2f} over {plural(self.pointwise.count(), 'row')}"
        return f"{text}; {self.unreliable:,} unreliable" if self.unreliable else text


def sum_error(values: "pd.Series[float]") -> float:
    return float(values.std() * values.count() ** 0.5)


def score_rows(model: Model, source: Source, data: object) -> LeaveOneOut:
    model = model.classical
    _require_noise(model)
    posterior = model.posterior
    basis = posterior.row_basis if model.term else posterior.basis[0]
    cost = 4 * posterior.nodes_per_row
    rows = row_map(model, basis, posterior.undetermined, partial(_scores, model), 2, cost)
    found = per_row(rows.of_fitted(source), data, ["elpd", "doubt"])
    scores, doubts = (
        found["elpd"].to_numpy(copy=True),
        found["doubt"].fillna(0.0).to_numpy(copy=True),
    )
    worst = np.argsort(-doubts, kind="stable")[: min(_MOST_REFITS, np.count_nonzero(doubts > 1))]
    for i, row in _rows_at(model, source, worst) if len(worst) and source.repeatable else ():
        with suppress(EstimateError):
            if (rest := model.without(row)) is not None:
                scores[i], doubts[i] = _evidence_ratio(model, rest), 0.0
    pointwise = pd.Series(scores, found.index, name="elpd")
    return LeaveOneOut(pointwise, int(model.n - pointwise.count()), int((doubts > 1).sum()))


def _scores(model: Model, run: Run) -> tuple[Floats, Floats]:
    posterior, own = model.posterior, run.effect_variance + np.zeros(len(run.noise))
    if isinstance(posterior, Exact):
        found = leave_one_out.exactly(posterior, run.combined, run.response, run.noise, own)
        return found, np.zeros(len(found))
    if model.term:
        weights, means, variances, sigma = given_states(model.term, posterior.states(), run)
    else:
        weights, means, variances, sigma = posterior.given_nodes(run.combined)
    variances, noise = variances + own[:, None] * sigma**2, run.noise[:, None] * sigma**2
    each = leave_one_out.given_nodes(run.response[:, None] - means, variances, noise)
    found, doubts = leave_one_out.averaged(each, weights)
    alone = (variances > (1 - _ALONE) * noise).all(axis=1)
    return np.where(alone, np.nan, found), np.where(alone, 0.0, doubts)


def _rows_at(model: Model, source: Source, places: Ints) -> Iterator[tuple[int, Chunk]]:
    start = 0
    for chunk in source.map(model.design.requests(model.regression.account.kinds), lambda c: c):
        for i in places[(start <= places) & (places < start + len(chunk))]:
            row = chunk.take(np.array([i - start]))
            if observed_rows(model.regression, row)[0].all():  # an unordered source may differ
                yield int(i), row
        start += len(chunk)


def _evidence_ratio(model: Model, rest: Model) -> float:
    """p(y_i | others) = p(all) / p(others). Improper priors cancel, if the others suffice."""
    if rest.obstacle or (rest.posterior.undetermined != model.posterior.undetermined).any():
        return np.nan
    if not rest.posterior.converged:
        raise EstimateError("The fit without this row has not converged.")
    return _evidence(model) - _evidence(rest)


def log_evidence(model: Model) -> float:
    model.require("proper priors")
    _require_noise(model)
    return _evidence(model.classical)


def _evidence(model: Model) -> float:
    return model.posterior.evidence + float(model.regression.summary.log_weight[0]) / 2


def _require_noise(model: Model) -> None:
    if model.regime is Regime.PERFECT:
        raise EstimateError("The fit is perfect, so its density is infinite. Give sigma.")
