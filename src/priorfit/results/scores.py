"""How well fits predict their rows: leave-one-out accuracy, and evidence."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from priorfit.data.source import Source
from priorfit.errors import DataError, EstimateError, listing, plural
from priorfit.estimate.leave_one_out import leave_one_out
from priorfit.estimate.regimes import Regime
from priorfit.estimate.solution import Solution
from priorfit.numerics import Floats
from priorfit.results.model import Model
from priorfit.results.new_rows import RowMap
from priorfit.results.prediction import per_row
from priorfit.results.runs import Run


@dataclass(frozen=True, eq=False)
class LeaveOneOut:
    """The log density of each row given all the others. Higher is better."""

    pointwise: "pd.Series[float]"  # one per input row; NaN for rows that were dropped
    unpredictable: int  # rows that alone determine a coefficient with a flat prior
    unreliable: int  # rows whose value rests on few draws; always 0 for exact posteriors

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


def score_rows(model: Model, source: Source, data: Any) -> LeaveOneOut:
    model.refuse_effects("Leave-one-out scores")
    solution = _with_noise(model)

    def work(run: Run) -> Floats:
        scores = leave_one_out(solution, run.combined, run.response, run.noise)
        return np.vstack([scores, np.square(run.response, dtype=float) / run.noise])

    rows = RowMap(model, solution.basis[0], solution.undetermined, work, 3, solution.grid[0].size)
    found = per_row(rows.of_observed(source), data, ["elpd", "unreliable", "square"])
    used, n = found["square"].count(), model.fit.count[0]
    if used != n or not np.isclose(found["square"].sum(), model.fit.total_ss[0], rtol=1e-9, atol=0):
        raise DataError(
            f"These {used:,} usable rows are not the {n:,} that were fitted. Pass the same rows."
        )
    return LeaveOneOut(
        found["elpd"], int(n - found["elpd"].count()), int(found["unreliable"].sum())
    )


def log_evidence(model: Model) -> float:
    require_proper(model, "evidence")
    return _with_noise(model).log_evidence() + float(model.summary.log_weight[0]) / 2


def require_proper(model: Model, what: str) -> None:
    if model.levels:
        raise EstimateError(f"There is no {what} with effects by | or (1 | g). Compare by mle.aic.")
    if not model.beliefs.proper:
        beliefs, names = model.beliefs, model.coding.names
        covered = {
            j
            for prior, members in model.resolved.blocks
            if getattr(prior, "proper", True)
            for j in members
        }
        improper = [name for j, name in enumerate(names) if j not in covered]
        known = beliefs.sigma or (beliefs.noise_prior and beliefs.noise_prior.proper)
        raise EstimateError(
            f"There is no {what} under improper priors. Give a proper one, such as Normal or "
            f"Exponential, to {listing(improper + ['sigma'] * (not known))}, or use Weak()."
        )


def require_same_rows(first: Model, second: Model) -> None:
    a, b = (model.design.formula for model in (first, second))
    sums = [(model.n, model.whole.total_ss[0]) for model in (first, second)]
    # Weights and offsets are part of the model, and change the sum of squares of the same rows.
    plain = not (
        first.design.noise_columns or second.design.noise_columns or a.offsets or b.offsets
    )
    same = (
        np.allclose(sums[0], sums[1], rtol=1e-9, atol=0)
        if plain
        else sums[0][0] == sums[1][0] and a.response == b.response
    )
    if not same:
        raise DataError(
            f"Fits can be compared only on the same rows and response, but one has {sums[0][0]:,} "
            f"rows of {a.response.label} and another {sums[1][0]:,} of {b.response.label}. "
            "Drop rows with missing values first, so that each fit uses the same."
        )


def _with_noise(model: Model) -> Solution:
    if model.solution.regime is Regime.PERFECT:
        raise EstimateError("The fit is perfect, so its density is infinite. Give sigma.")
    return model.solution
