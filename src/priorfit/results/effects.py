"""The effect of each level: absorbed as a fixed effect, or pooled toward the others."""

import numpy as np
import pandas as pd

from priorfit.design.factors import natural_order
from priorfit.errors import EstimateError
from priorfit.inference.wald import tail_levels
from priorfit.model.groups import Groups
from priorfit.model.model import Model
from priorfit.results.group_lines import GroupLines
from priorfit.results.prediction import own_state
from priorfit.summary.levels import ONE


def effects_table(model: Model, level: float) -> pd.DataFrame:
    if isinstance(groups := model.term, Groups):
        tables = (pooled_table(model, groups, i, level) for i in range(len(groups.factors)))
        return pd.concat(tables, ignore_index=True)
    return _absorbed_table(model)


def _absorbed_table(model: Model) -> pd.DataFrame:
    effects, sums = model.regression.effects, model.regression.levels
    if not (effects and sums):
        raise EstimateError("This fit absorbs or pools no factor. Every coefficient is in table().")
    fit, wald = model.fit, model.wald
    modes = np.where(model.posterior.undetermined, 0.0, model.posterior.map()[0])
    found = model.regression.effects_on(
        np.column_stack([fit.coef[0, :-1], modes, fit.inverse_root[0, :-1]])
    )
    se = np.full(len(found), np.nan)
    if len(sums.levels) == 1 and not model.robust:
        own = effects.variance({effects.largest: np.arange(len(found))})
        se = np.sqrt(wald.variances(found[:, 2:-1]) + wald.scale**2 * own)
    tables = []
    for factor, levels in sorted(sums.levels.items()):
        order = sums.positions(factor, ordered := natural_order(levels))
        at = order + sums.spans[factor, ONE].start
        mle, mode = (found[at, -1] - found[at, i] for i in (0, 1))
        own_columns = {"n": sums.counts[factor][order], "mle": mle, "se": se[at], "map": mode}
        tables.append(pd.DataFrame({"factor": factor, "level": ordered} | own_columns))
    return pd.concat(tables, ignore_index=True)


def pooled_table(model: Model, groups: Groups, i: int, level: float) -> pd.DataFrame:
    """Set the line through each group's rows beside the line through their fitted values."""
    factor, basis = groups.factors[i], model.posterior.row_basis
    lines = GroupLines(groups, i, basis, through_rows=True)
    plain, best = GroupLines(groups, i, basis, through_rows=False), own_state(groups.maximum.state)
    pooled, share, centre = lines.mixed(model.posterior.states())
    unpooled = lines.unpooled()
    if lines.constant is None:
        # A slope alone has no level to take up the rest of the fit, so that leaves both lines.
        rest, lines = pooled.mean()[0], plain
        pooled, share, centre = lines.mixed(model.posterior.states())
        unpooled += pooled.mean()[0] - rest
    lower, upper = pooled.quantiles(tail_levels(level))
    labels, each, k = groups.sums.levels[factor.label], lines.each, len(factor.names)
    found = {
        "factor": factor.label,
        "level": np.array(labels, dtype=object)[each],
        "term": np.tile(np.array(factor.names, dtype=object), factor.size),
        "n": groups.sums.counts[factor.label][each],
        "unpooled": unpooled,
        "mle": lines.given(best)[0][0],
        "pooled": pooled.mean()[0],
        "sd": pooled.sd()[0],
        "lower": lower[0],
        "upper": upper[0],
        "share": share,
        "population": lines.fixed @ np.append(1.0, centre),
        "mle_coef": plain.given(best)[0][0],
    }
    order = groups.sums.positions(factor.label, natural_order(labels))
    return pd.DataFrame(found).iloc[(order[:, None] * k + np.arange(k))[lines.present[order]]]
