"""The MLE and the MAP side by side: the numbers of the table, for any number of groups."""

import numpy as np

from priorfit.estimate.inference import Inference, tail_levels
from priorfit.estimate.least_squares import LeastSquares
from priorfit.estimate.posterior import Beliefs, Posterior, Regime, alike
from priorfit.numerics import Floats, Ints
from priorfit.numerics.threads import in_threads

_BATCH_VALUES = 4_000  # coefficients per batch, so that their mixtures stay in cache


def compare(
    fit: LeastSquares, beliefs: Beliefs, level: float, posterior: Posterior | None = None
) -> dict[str, Floats]:
    """Return arrays (g, p) by name. `posterior` saves work if one already holds all groups."""
    inference = Inference(fit, beliefs.sigma)
    columns = {"mle": inference.coef, "se": inference.se}
    if not beliefs.informative:
        # The posterior is then the t distribution of least squares, so it need not be built.
        lower, upper = inference.interval(level)
        share, conflict = 0 * inference.coef + 0.0, np.full(lower.shape, np.nan)
        own = {"map": inference.coef, "lower": lower, "upper": upper, "share": share}
        return columns | own | {"conflict": conflict, "peaks": np.ones(lower.shape)}
    if posterior:
        return columns | _of_posterior(posterior, level)
    size = max(_BATCH_VALUES // fit.aliased.shape[1], 1)
    batches = [s[i : i + size] for s in alike(fit, beliefs) for i in range(0, len(s), size)]

    def solve(groups: Ints) -> dict[str, Floats]:
        return _of_posterior(Posterior(fit[groups], beliefs), level)

    for groups, own in zip(batches, in_threads(solve, batches), strict=True):
        for name, values in own.items():
            columns.setdefault(name, np.empty(fit.aliased.shape))[groups] = values
    return columns


def _of_posterior(posterior: Posterior, level: float) -> dict[str, Floats]:
    shape = posterior.fit.aliased.shape
    if posterior.regime is Regime.UNKNOWABLE:
        names = ("map", "lower", "upper", "share", "conflict", "peaks")
        return dict.fromkeys(names, np.full(shape, np.nan))
    lower, upper = posterior.coefficients.quantiles(tail_levels(level))
    return {
        "map": posterior.map(),
        "lower": posterior.blanked(lower),
        "upper": posterior.blanked(upper),
        "share": posterior.share(),
        "conflict": posterior.conflict(),
        "peaks": np.bincount(posterior.peaks[0])[:, None] + np.zeros(shape),
    }
