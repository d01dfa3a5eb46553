"""The MLE and the MAP side by side: the numbers of the table, for any number of groups."""

import numpy as np

from priorfit.estimate.conflict import conflict
from priorfit.estimate.posterior import Posterior
from priorfit.estimate.regimes import Regime, alike, regimes
from priorfit.estimate.solution import Solution
from priorfit.inference.wald import Inference, tail_levels
from priorfit.numerics import Floats, Ints
from priorfit.numerics.parallel import in_threads
from priorfit.priors.beliefs import Beliefs
from priorfit.solvers.least_squares import LeastSquares

POSTERIOR_COLUMNS = ("map", "lower", "upper", "share", "conflict", "peaks")
_BATCH_VALUES = 4_000  # coefficients per batch, so that their mixtures stay in cache


def flat_columns(
    fit: LeastSquares, beliefs: Beliefs, inference: Inference, level: float
) -> dict[str, Floats]:
    """With flat priors the posterior is the t distribution of least squares, and is not built."""
    lower, upper = inference.interval(level)
    found = (
        inference.coef,
        lower,
        upper,
        0 * inference.coef + 0.0,
        np.nan * lower,
        np.ones(lower.shape),
    )
    if (improper := regimes(fit, beliefs) >= Regime.UNKNOWABLE).any():
        found = tuple(np.where(improper[:, None], np.nan, values) for values in found)  # type: ignore[assignment]
    return dict(zip(POSTERIOR_COLUMNS, found, strict=True))


def batched_columns(fit: LeastSquares, beliefs: Beliefs, level: float) -> dict[str, Floats]:
    """Solve many groups under flat and normal priors, with sigma known or under 1 / sigma."""
    size = max(_BATCH_VALUES // fit.aliased.shape[1], 1)
    solvable = regimes(fit, beliefs) < Regime.UNKNOWABLE
    batches = [
        s[i : i + size]
        for s in alike(fit, beliefs)
        if solvable[s[0]]
        for i in range(0, len(s), size)
    ]

    def solve(groups: Ints) -> dict[str, Floats]:
        own = fit[groups]
        return solution_columns(own, Posterior(own, beliefs), level)

    columns = {name: np.full(fit.aliased.shape, np.nan) for name in POSTERIOR_COLUMNS}
    for groups, own in zip(batches, in_threads(solve, batches), strict=True):
        for name, values in own.items():
            columns[name][groups] = values
    return columns


def solution_columns(fit: LeastSquares, solution: Solution, level: float) -> dict[str, Floats]:
    lower, upper = solution.coefficients.quantiles(tail_levels(level))
    return {
        "map": solution.map(),
        "lower": solution.blanked(lower),
        "upper": solution.blanked(upper),
        "share": solution.share(),
        "conflict": conflict(fit, solution.beliefs, solution.undetermined),
        "peaks": np.bincount(solution.peaks[0])[:, None] + np.zeros(fit.aliased.shape),
    }
