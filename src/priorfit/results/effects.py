"""The effect of each level: absorbed as a fixed effect, or pooled toward the others."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from priorfit.design.factors import natural_order
from priorfit.design.structure import shapes
from priorfit.errors import EstimateError
from priorfit.inference.posterior import State
from priorfit.inference.wald import tail_levels
from priorfit.model.groups import Groups
from priorfit.model.model import Model
from priorfit.numerics import Flags, Floats
from priorfit.numerics.cholesky import inverse_root
from priorfit.numerics.mixture import Marginals
from priorfit.results.prediction import given_lines, own_state
from priorfit.solvers.deviance import Deviance, GroupColumns
from priorfit.summary.levels import ONE


@dataclass(frozen=True, eq=False)
class _WiderColumns(GroupColumns):
    """Sums that also load on any of the columns C."""

    more: Any

    @cached_property
    def direct(self) -> Any:
        own = GroupColumns(self.system, self.fixed, self.levels, self.values).direct
        return own + self.more


class GroupLines:
    """The k coefficients of each level of factor i, level by level.

    Without `through_rows`, each is only the level's effect plus the coefficient of that name.
    """

    def __init__(self, groups: Groups, i: int, basis: Floats, through_rows: bool) -> None:
        self.groups, self.system, self.i, self.basis = groups, groups.system, i, basis
        factor, self.own = groups.factors[i], groups.system.own[i]
        self.to_model = groups.system.whitenings[i].matrix
        self.each = np.arange(factor.size).repeat(len(factor.names))
        self.values = np.tile(self.to_model, (factor.size, 1))
        root, inflation = inverse_root(self.own)
        self.regular = inflation < 1e12
        self.inverse = np.zeros(self.own.shape)  # G, from whitened sums to the model's effects
        if through_rows:
            root = root[self.regular]
            self.inverse[self.regular] = self.to_model @ root @ root.mT
        if through_rows and self.constant is not None:  # too few rows for a line still have a mean
            ones = np.linalg.solve(self.to_model, self.constant)
            counts = self.own[~self.regular] @ ones @ ones
            self.inverse[~self.regular] = np.outer(self.constant, ones) / counts[:, None, None]

    @cached_property
    def constant(self) -> Floats | None:
        """The effects that raise all of a group's rows by 1, if there are such."""
        factor, regression = self.groups.factors[self.i], self.groups.regression
        if "Intercept" in factor.names:
            return np.eye(len(factor.names))[factor.names.index("Intercept")]
        for term in (own for own in regression.design.formula.pooled if own.label == factor.label):
            for t, shape in enumerate(shapes(term.within, regression.account.kinds, False)):
                if not shape.numbers:  # as in (0 + arm | g), which has a column for each arm
                    key = t, (term.within.text,)
                    cells = (cell for cell in factor.values if (cell[0], cell[2][:1]) == key)
                    return np.sum([factor.values[cell] for cell in cells], axis=0)
        return None

    @cached_property
    def _with_fit(self) -> Floats:
        """(levels, k, 1 + m): Z'X b = this @ [1, u]."""
        basis, coding = self.groups.basis, self.groups.regression.coding
        # The fitted value at the origin stands in for the intercept, which may have lost digits.
        rows = basis[1:] if coding.intercept else basis[:-1]
        rows = rows[rows[:, 1:].any(axis=1)]
        rows = rows / np.abs(rows[:, 1:]).max(axis=1, keepdims=True, initial=0.0)
        least_squares = np.linalg.lstsq(rows[:, 1:], rows[:, 0], rcond=0)[0]
        with_x = self.system.with_rest(self.i)[..., :-1]
        found = np.zeros((*with_x.shape[:2], self.basis.shape[1]))
        found[..., 0], found[..., 1 : basis.shape[1]] = with_x @ least_squares, with_x
        return found

    @cached_property
    def fixed(self) -> Floats:
        """(levels * k, 1 + m): the fixed terms' part of each coefficient is this @ [1, u]."""
        names, own = self.groups.regression.coding.names, self.groups.factors[self.i].names
        named = np.zeros((len(own), self.basis.shape[1]))
        for j, name in enumerate(own):
            if name in names:
                named[j] = self.basis[names.index(name)]
        rest = self._with_fit - self.own @ np.linalg.solve(self.to_model, named)
        return (named + self.inverse @ rest).reshape(len(self.each), -1)

    @cached_property
    def present(self) -> Flags:
        """(levels, k): in (0 + arm | g), a group has no mean for an arm that it is not in."""
        if self.constant is None:
            return np.ones(self.own.shape[:2], dtype=bool)
        back = np.linalg.inv(self.to_model)
        weights = np.einsum("ak,lab,bk->lk", back, self.own, back) * self.constant
        return (self.constant == 0) | (weights > 1e-10 * weights.sum(axis=1, keepdims=True))

    def unpooled(self) -> Floats:
        sums = self._with_fit[..., 0] + self.system.with_rest(self.i)[..., -1]
        found = np.einsum("lab,lb->la", self.inverse, sums)
        in_one_arm = (self.present.sum(axis=1) == 1) & (self.constant is not None)
        return np.where((self.regular | in_one_arm)[:, None], found, np.nan).ravel()

    @cached_property
    def _on_others(self) -> tuple[Any, Any]:
        """The loadings on the other factors' effects: those among C, and the largest factor's."""
        from scipy.sparse import csr_array, diags_array  # noqa: PLC0415 (slow to import)

        system, inverse = self.system, _block_diagonal(self.inverse)
        others = (np.arange(len(system.gram)) < system.effects).astype(float)
        if self.i == system.first:
            among = inverse @ csr_array(system.across) @ diags_array(others)
            return among if system.is_sparse else among.toarray(), None
        span = system.spans[self.i]
        others[span] = 0.0
        return inverse @ (system.gram[span] * others), inverse @ csr_array(system.across[:, span]).T

    def _columns(self, solver: Deviance) -> tuple[GroupColumns, Floats | float]:
        """Return the coefficients as sums for the solver, and the variance that those leave out."""
        system = self.system
        own = system, self.fixed[:, 1 : 1 + system.p], {self.i: self.each}, {self.i: self.values}
        if not system.effects:
            return GroupColumns(*own), 0.0
        among, largest = self._on_others
        if largest is None:
            return _WiderColumns(*own, among), 0.0
        # Given the rest, the largest factor's effects are V Z'(residuals), with covariance V.
        pulled = largest @ _block_diagonal(solver.level_variances[0])
        variance = pulled.multiply(largest).sum(axis=1) * solver.variance[0]
        return _WiderColumns(*own, among - pulled @ system.across), variance

    def given(self, state: State) -> tuple[Floats, Floats, Floats]:
        """Return the means and variances (nodes, levels * k) at one state, and the shares."""
        solver = state.solver
        assert isinstance(solver, Deviance)
        columns, left_out = self._columns(solver)
        _, means, variances, _ = given_lines([state], columns, self.fixed)
        if self.constant is not None and len(self.constant) == 1:
            # A mean's own rows have the weight var(pooled) / var(own), given the fixed effects.
            own = solver.variance[0] * self.values[:, 0] ** 2 / self.own.ravel()
            share = 1 - (solver.rows(columns).variance + left_out) / own
        else:  # the part of the prior's variance that is left
            effect = GroupColumns(self.system, columns.fixed, columns.levels, columns.values)
            prior = ((self.values @ solver.roots[self.i][0]) ** 2).sum(axis=1) * solver.variance[0]
            share = solver.rows(effect).variance / np.where(prior > 0, prior, np.nan)
        return means.T, variances.T + left_out, share

    def mixed(self, states: Iterable[State]) -> tuple[Marginals, Floats, Floats]:
        """Return the coefficients' posterior, their shares, and the posterior mean of u."""
        parts, share, centre = [], np.zeros(len(self.each)), np.zeros(self.basis.shape[1] - 1)
        for state in states:
            means, variances, shares = self.given(state)
            parts.append((state.weights, means, variances))
            share += state.weights.sum() * shares
            centre += state.weights @ state.means
        weights, means, variances = map(np.concatenate, zip(*parts, strict=True))
        total, origin = weights.sum(), np.zeros((1, len(self.each)))
        found = Marginals(origin, weights[None] / total, means.T[None], np.sqrt(variances.T)[None])
        return found, np.clip(share / total, 0.0, 1.0), centre / total


def _block_diagonal(blocks: Floats) -> Any:
    from scipy.sparse import bsr_array  # noqa: PLC0415 (slow to import)

    at = np.arange(len(blocks) + 1)
    return bsr_array((np.ascontiguousarray(blocks), at[:-1], at)).tocsr()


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
