"""The distribution of sums of fixed and group effects, given the variances."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from priorfit.numerics import Floats, Ints
from priorfit.numerics.sparse import summed
from priorfit.pooling.deviance import Deviance
from priorfit.pooling.system import System, quadratics, times


@dataclass(frozen=True, eq=False)
class Queries:
    """r sums of whitened fixed effects times `fixed` (r, p) and levels' effects times `values`."""

    system: System
    fixed: Floats
    levels: dict[int, Ints]  # by factor; -1 stands for a level that the fit has not seen
    values: dict[int, Floats]  # by factor, (r, k)

    def _placed(self, i: int, values: Floats, start: int, width: int) -> Any:
        rows, k = np.flatnonzero(self.levels[i] >= 0), values.shape[1]
        columns = start + self.levels[i][rows, None] * k + np.arange(k)
        return summed(
            [(rows.repeat(k), columns.ravel(), values[rows].ravel())], (len(values), width)
        )

    @cached_property
    def _direct(self) -> Any:
        """The loadings on the columns C."""
        system, (r, p) = self.system, self.fixed.shape
        columns = np.tile(system.effects + np.arange(p), r)
        total = summed(
            [(np.arange(r).repeat(p), columns, self.fixed.ravel())], (r, len(system.gram))
        )
        for i in system.spans.keys() & self.levels.keys():
            total = total + self._placed(i, self.values[i], system.spans[i].start, len(system.gram))
        return total if system.is_sparse else total.toarray()

    def given(self, state: Deviance) -> tuple[Floats, Floats]:
        """Return means and variances at one value of the variances."""
        system, loadings, variance = self.system, self._direct, np.zeros(len(self.fixed))
        for i, values in self.values.items():
            new = self.levels[i] < 0
            variance[new] += ((values[new] @ state.roots[i][0]) ** 2).sum(axis=1)
        if (first := system.first) in self.levels:
            # Given the rest, a level's effects are its covariance times its sums of residuals.
            at, values = self.levels[first], self.values[first]
            pulled = times(values[:, None], state.level_variances[0, at])[:, 0] * (at >= 0)[:, None]
            variance += np.einsum("ra,ra->r", pulled, values)
            loadings = (
                loadings - self._placed(first, pulled, 0, system.across.shape[0]) @ system.across
            )
        root = state.scaled(state.inverse.copy(), back=True)
        variance += quadratics(loadings, 1, root[:, :, :-1] @ root[:, :, :-1].mT).ravel()
        return -(loadings @ root[0, :, -1]) / root[0, -1, -1], variance * state.variance[0]


def shares(state: Deviance, i: int) -> Floats:
    """Return (levels, k): the diagonal of (P + Z'Z)^-1 P for a factor, with P the prior precision.

    Z holds every factor, so a level whose rows the others could explain leans more on its prior.
    """
    system, root = state.system, state.roots[i][0]
    m, k = system.effects, len(root)
    if i != system.first:
        rows = state.inverse[0, system.spans[i], :m].reshape(-1, k, m)
        return np.einsum("ab,lbc,ca->la", root, rows @ rows.mT, np.linalg.inv(root))
    total = np.eye(k) + times(root @ root.T, system.own[i])
    alone = np.asarray(1 / total if k == 1 else np.linalg.inv(total), np.float64)
    if m:
        others = state.scaled(state.inverse[:, :, :m].copy(), back=True)
        forms = quadratics(system.across, k, others @ others.mT)[0]
        alone = alone + times(times(state.level_variances[0], forms), alone)
    return alone.diagonal(0, 1, 2)
