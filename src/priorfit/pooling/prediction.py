"""Predictions for known groups, and for new ones, whose effects come from the learnt prior."""

from collections.abc import Callable, Iterator

import numpy as np

from priorfit.design.encoding import Encoder
from priorfit.design.factors import plain
from priorfit.errors import DataError
from priorfit.inference.wald import tail_levels
from priorfit.numerics import Floats, Ints
from priorfit.numerics.mixture import Mixtures
from priorfit.pooling.deviance import Deviance
from priorfit.pooling.model import PooledModel
from priorfit.pooling.queries import Queries
from priorfit.results.new_rows import RowMap
from priorfit.results.prediction import COLUMNS
from priorfit.results.runs import Run
from priorfit.summary.level_pass import Grouping

States = tuple[Callable[[], Iterator[Deviance]], Floats]  # factorisations, and their weights
_RUN_VALUES = 4_000_000


def mixed(queries: Queries, states: States, noise: Floats | float = 0.0) -> Mixtures:
    means, variances = [], []
    for state in states[0]():
        mean, variance = queries.given(state)
        means.append(mean)
        variances.append(variance + noise * state.variance[0])
    return Mixtures(states[1], np.transpose(means), np.sqrt(np.transpose(variances)))


def predictor(model: PooledModel, states: States, level: float) -> RowMap:
    levels = tail_levels(level)

    def work(run: Run) -> list[Floats]:
        each = mixed(_queries(model, run), states, run.noise)
        mean, lower, upper = (
            v[0] + run.combined[:, 0] + run.offset for v in (each.mean(), *each.quantiles(levels))
        )
        return [mean, each.sd()[0], lower, upper]

    rows = RowMap(model, model.whitening, model.fit.aliased[0], work, len(COLUMNS))
    rows.projection.step = _RUN_VALUES // (
        len(states[1]) + model.system.p + 30
    )  # each run solves them all
    return rows


def _queries(model: PooledModel, run: Run) -> Queries:
    encoder = Encoder(model.design, run.chunk.run(run.rows.start, run.rows.stop))
    groupings = encoder.groupings(model.design.formula.pooled, model.account.kinds)
    levels, values = {}, {}
    for i, (factor, own) in enumerate(zip(model.factors, groupings, strict=True)):
        if unseen := own.values.keys() - factor.values.keys():
            raise DataError(
                f"The level {':'.join(min(unseen)[2][1:])!r} was not fitted. Use one that was."
            )
        levels[i], values[i] = (
            _positions(model, own)[own.codes],
            np.zeros((len(own.codes), len(factor.names))),
        )
        for name, column in own.values.items():
            values[i] += factor.values[name] * (1.0 if column is None else column[:, None])
    return Queries(model.system, run.combined[:, 1:], levels, values)


def _positions(model: PooledModel, grouping: Grouping) -> Ints:
    """A group is new only if it is no known one spelt in another way."""
    assert model.levels
    positions, known = (
        model.levels.positions(grouping.label, grouping.levels),
        model.levels.levels[grouping.label],
    )
    factors = next(each.factors for each in model.groupings if each.label == grouping.label)
    if positions.min() < 0 and all(factor.options.ignore_case is None for factor in factors):
        spelt = {plain(level): level for level in known}
        for new in (grouping.levels[i] for i in np.flatnonzero(positions < 0)):
            if twin := spelt.get(plain(new)):
                raise DataError(
                    f"{grouping.label} has the level {new!r}, and the fit has {twin!r}. Spell it "
                    "alike for that group, or quite differently for a new one."
                )
    return positions
