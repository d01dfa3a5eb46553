"""The columns of an answer: the MLE and the posterior of some lines, or of their ratios."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from priorfit.inference.wald import tail_levels
from priorfit.numerics import Floats
from priorfit.numerics.mixture import Marginals
from priorfit.questions.combination import has_normal_tails, two_sided_p
from priorfit.questions.draws import as_marginals, even_points, with_sums
from priorfit.questions.lines import Lines

POSTERIOR = ["map", "mean", "sd", "lower", "upper"]
_AT_ONCE = 400  # a sampled posterior holds every draw of each


def of_lines(lines: Lines, level: float) -> pd.DataFrame:
    """Return `mle`, `se`, `df`, `p`, `mle_lower` and `mle_upper`, and the `POSTERIOR` columns."""
    estimate, se, df = lines.mle()
    found = _likelihood_columns(estimate, se, df, level)
    found["p"] = two_sided_p(estimate, se, df)
    found[[*POSTERIOR, "median"]] = np.nan
    if not lines.model.obstacle:
        runs = (lines.take(slice(i, i + _AT_ONCE)) for i in range(0, len(lines), _AT_ONCE))
        described = np.hstack([_described(run.posterior(), level) for run in runs])
        described[:, lines.undetermined(lines.model.posterior.undetermined)] = np.nan
        found[[*POSTERIOR, "median"]] = np.vstack([lines.map(), described]).T
    return found


def _likelihood_columns(estimate: Floats, se: Floats, df: Floats, level: float) -> pd.DataFrame:
    half = stdtrit(df, tail_levels(level)[1]) * se
    ends = {"mle_lower": estimate - half, "mle_upper": estimate + half}
    return pd.DataFrame({"mle": estimate, "se": se, "df": df, **ends})


def _described(each: Marginals, level: float) -> Floats:
    return np.vstack([each.mean(), each.sd(), *each.quantiles([*tail_levels(level), 0.5])])


def of_ratios(lines: Lines, first: Floats, second: Floats, level: float) -> pd.DataFrame:
    """Describe (first @ lines) / (second @ lines). `p` is for a ratio of 1.

    A denominator can be zero, so there is no posterior mean or sd.
    """
    tops, bottoms = lines.combined(first), lines.combined(second)
    top, bottom = tops.mle().estimate, _nonzero(bottoms.mle().estimate)
    ratio = top / bottom
    gradient = (first - ratio[:, None] * second) / bottom[:, None]
    _, se, df = lines.combined(np.nan_to_num(gradient)).mle()
    found = _likelihood_columns(ratio, np.where(np.isnan(ratio), np.nan, se), df, level)
    found["p"] = two_sided_p(*lines.combined(first - second).mle())
    found[[*POSTERIOR, "median"]] = np.nan
    if not lines.model.obstacle:
        left_out, levels = lines.model.posterior.undetermined, [*tail_levels(level), 0.5]
        ends = np.array([np.ravel(own.quantiles(levels)) for own in _ratios(lines, first, second)])
        ends[tops.undetermined(left_out) | bottoms.undetermined(left_out)] = np.nan
        found[["lower", "upper", "median"]] = ends
        found["map"] = tops.map() / _nonzero(bottoms.map())
    return found


def _nonzero(values: Floats) -> Floats:
    return np.where(values == 0, np.nan, values)


def _ratios(lines: Lines, first: Floats, second: Floats) -> Iterator[Marginals]:
    pairs, step = np.stack([first, second], axis=1), _AT_ONCE // 3
    for start in range(0, len(pairs), step):
        rows = (with_sums(2) @ pairs[start : start + step]).reshape(-1, len(lines))
        each = lines.combined(rows).posterior()
        means, variances = np.broadcast_arrays(*each.by_node())
        for own in (slice(i, i + 3) for i in range(0, len(rows), 3)):
            values, chances = even_points(each.weights[0], means[own], variances[own], 2)
            yield as_marginals(values[:, 0] / _nonzero(values[:, 1]), chances)


def of_powers(lines: Lines, base: float, level: float) -> pd.DataFrame:
    """Describe base ** lines: the ratios that differences of logarithms stand for."""
    found, rate = of_lines(lines, level), np.log(base)
    ends = ["mle", "mle_lower", "mle_upper", "map", "lower", "upper", "median"]
    mean, sd = found["mean"].to_numpy(), found["sd"].to_numpy()
    with np.errstate(over="ignore"):
        found[ends] = np.exp(rate * found[ends])
        found["se"] *= rate * found["mle"]
        found[["mean", "sd"]] = np.nan
        if has_normal_tails(lines.model) and not lines.model.beliefs.sampled:  # it is log-normal
            found["mean"] = np.exp(rate * mean + (rate * sd) ** 2 / 2)
            found["sd"] = found["mean"] * np.sqrt(np.expm1((rate * sd) ** 2))
    return found
