"""The table of absorbed fixed effects."""

import numpy as np
import pandas as pd

from priorfit.design.factors import natural_order
from priorfit.errors import EstimateError
from priorfit.results.model import Model
from priorfit.summary.levels import ONE


def effects_table(model: Model) -> pd.DataFrame:
    if not (model.effects and model.levels):
        raise EstimateError("This fit absorbs no factor. Every coefficient is in table().")
    fit, sums, inference = model.fit, model.levels, model.inference
    modes = np.where(model.solution.undetermined, 0.0, model.solution.map()[0])
    found = model.effects_on(np.column_stack([fit.coef[0, :-1], modes, fit.inverse_root[0, :-1]]))
    se = np.full(len(found), np.nan)
    if len(sums.levels) == 1 and not model.robust:
        own = model.effects.variance({model.effects.largest: np.arange(len(found))})
        se = np.sqrt(inference.variances(found[:, 2:-1]) + inference.scale**2 * own)
    tables = []
    for factor, levels in sorted(sums.levels.items()):
        order = sums.positions(factor, ordered := natural_order(levels))
        at = order + sums.spans[factor, ONE].start
        mle, mode = (found[at, -1] - found[at, i] for i in (0, 1))
        own_columns = {"n": sums.counts[factor][order], "mle": mle, "se": se[at], "map": mode}
        tables.append(pd.DataFrame({"factor": factor, "level": ordered} | own_columns))
    return pd.concat(tables, ignore_index=True)
