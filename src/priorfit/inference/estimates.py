"""The MLE and the MAP side by side: the numbers of the table, for any number of groups."""

import numpy as np

from priorfit.inference.conflict import conflict
from priorfit.inference.exact import Exact
from priorfit.inference.posterior import Posterior
from priorfit.inference.regimes import Regime, alike, regimes
from priorfit.inference.wald import Wald, tail_levels
from priorfit.numerics import Floats, Ints
from priorfit.numerics.parallel import in_threads
from priorfit.priors.beliefs import Beliefs
from priorfit.solvers.least_squares import LeastSquares

_COLUMNS = ("map", "sd", "lower", "upper", "share", "conflict", "peaks")
_BATCH_VALUES = 4_000  # coefficients per batch, so that their mixtures stay in cache


def absent_columns(fit: LeastSquares) -> dict[str, Floats]:
    return {name: np.full(fit.aliased.shape, np.nan) for name in _COLUMNS}


def flat_columns(
    fit: LeastSquares, beliefs: Beliefs, wald: Wald, level: float
) -> dict[str, Floats]:
    """With flat priors the posterior is the t distribution of least squares, and is not built."""
    lower, upper = wald.interval(level)
    spare = np.where(wald.coef_df > 2, wald.coef_df - 2, np.nan)
    found = {
        "map": wald.coef,
        "sd": wald.se * np.sqrt(1 + 2 / spare),  # of Student's t
        "lower": lower,
        "upper": upper,
        "share": np.where(fit.aliased, np.nan, 0.0),
        "conflict": np.full(lower.shape, np.nan),
        "peaks": np.ones(lower.shape),
    }
    if (improper := regimes(fit, beliefs) >= Regime.UNKNOWABLE).any():
        return {name: np.where(improper[:, None], np.nan, own) for name, own in found.items()}
    return found


def batched_columns(fit: LeastSquares, beliefs: Beliefs, level: float) -> dict[str, Floats]:
    """Solve many groups under flat and normal priors, with sigma known or under 1 / sigma."""
    size = max(_BATCH_VALUES // fit.aliased.shape[1], 1)
    solvable = regimes(fit, beliefs) < Regime.UNKNOWABLE
    sets = [groups for groups in alike(fit, beliefs) if solvable[groups[0]]]
    batches = [groups[i : i + size] for groups in sets for i in range(0, len(groups), size)]

    def solve(groups: Ints) -> dict[str, Floats]:
        own = fit[groups]
        return posterior_columns(own, Wald.of(own, beliefs.sigma, None), Exact(own, beliefs), level)

    columns = absent_columns(fit)
    for groups, own in zip(batches, in_threads(solve, batches), strict=True):
        for name, values in own.items():
            columns[name][groups] = values
    return columns


def posterior_columns(
    fit: LeastSquares, wald: Wald, posterior: Posterior, level: float
) -> dict[str, Floats]:
    lower, upper = posterior.coefficients.quantiles(tail_levels(level))
    return {
        "map": posterior.map(),
        "sd": posterior.blanked(posterior.coefficients.sd()),
        "lower": posterior.blanked(lower),
        "upper": posterior.blanked(upper),
        "share": posterior.share(),
        "conflict": conflict(fit, wald, posterior),
        "peaks": np.broadcast_to(np.bincount(posterior.peaks[0])[:, None], fit.aliased.shape),
    }
