"""The effect of each level: absorbed as a fixed effect, or pooled toward the others."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from priorfit.design.factors import natural_order
from priorfit.errors import EstimateError
from priorfit.inference.posterior import State
from priorfit.inference.wald import tail_levels
from priorfit.model.groups import Groups
from priorfit.model.model import Model
from priorfit.numerics import Floats
from priorfit.numerics.cholesky import inverse_root
from priorfit.numerics.mixture import Marginals
from priorfit.results.prediction import given_lines, own_state
from priorfit.solvers.block import times
from priorfit.solvers.deviance import Deviance, GroupColumns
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
    """A group's estimate is its effect plus the fixed coefficient of that name, if there is one."""
    factor, system, names = groups.factors[i], groups.system, model.coding.names
    to_model, k, basis = system.whitenings[i].matrix, len(factor.names), model.posterior.row_basis
    fixed = np.array([basis[names.index(n)] if n in names else 0 * basis[0] for n in factor.names])
    combined, each = np.tile(fixed, (factor.size, 1)), np.arange(factor.size).repeat(k)
    values = np.tile(to_model, (factor.size, 1))
    columns = GroupColumns(system, combined[:, 1 : 1 + system.p], {i: each}, {i: values})
    share, centre = np.zeros(len(each)), np.zeros(basis.shape[1] - 1)

    def counted(states: Iterable[State]) -> Iterable[State]:
        """A share is the part of the prior's variance that is left, given the fixed effects."""
        for state in states:
            assert isinstance(state.solver, Deviance)
            prior = ((values @ state.solver.roots[i][0]) ** 2).sum(axis=1) * state.solver.sigma**2
            share[:] += state.weights.sum() * state.solver.rows(columns).variance / prior
            centre[:] += state.weights @ state.means
            yield state

    weights, means, variances, _ = given_lines(counted(model.posterior.states()), columns, combined)
    pooled = Marginals(
        np.zeros((1, len(each))), weights[None], means[None], np.sqrt(variances)[None]
    )
    lower, upper = pooled.quantiles(tail_levels(level))
    labels = groups.sums.levels[factor.label]
    found = {
        "factor": factor.label,
        "level": np.array(labels, dtype=object)[each],
        "term": np.tile(np.array(factor.names, dtype=object), factor.size),
        "n": groups.sums.counts[factor.label][each],
        "unpooled": (
            fixed @ np.append(1.0, centre) + _alone(groups, i, centre) @ to_model.T
        ).ravel(),
        "mle": given_lines([own_state(groups.maximum.state)], columns, combined).means[:, 0],
        "pooled": pooled.mean()[0],
        "sd": pooled.sd()[0],
        "lower": lower[0],
        "upper": upper[0],
        "share": np.minimum(share, 1.0),
    }
    order = groups.sums.positions(factor.label, natural_order(labels))
    return pd.DataFrame(found).iloc[(order[:, None] * k + np.arange(k)).ravel()]


def _alone(groups: Groups, i: int, fixed: Floats) -> Floats:
    """On its own rows, a group's effects are (Z'Z)^-1 Z'e, for the fixed effects' residuals e."""
    system = groups.system
    residuals = system.with_rest(i) @ np.append(-fixed[: system.p], 1.0)
    root, inflation = inverse_root(system.own[i])
    found = times(root, times(root.mT, residuals[..., None]))[..., 0]
    return np.where(inflation[:, None] < 1e12, found, np.nan)
