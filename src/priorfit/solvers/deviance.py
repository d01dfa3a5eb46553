"""A mixed model at K values of its variances: its likelihood, its gradient, and its effects.

A factor's whitened effects have the covariance sigma^2 L L', for a root L (k, k). The largest
factor is eliminated level by level, and one dense factorisation does the rest.
"""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from priorfit.numerics import Floats, Ints
from priorfit.numerics.cholesky import plain_inverse_root
from priorfit.numerics.sparse import summed
from priorfit.solvers.block import System, quadratics, times
from priorfit.solvers.solver import Conditional, RowLines


@dataclass(frozen=True, eq=False)
class GroupColumns:
    """r sums of whitened fixed effects times `fixed` (r, p) and levels' effects times `values`."""

    system: System
    fixed: Floats
    levels: dict[int, Ints]  # by factor; each level that the fit has not seen has a negative number
    values: dict[int, Floats]  # by factor, (r, k), for its whitened effects

    def placed(self, i: int, values: Floats, start: int, width: int) -> Any:
        rows, k = np.flatnonzero(self.levels[i] >= 0), values.shape[1]
        columns = start + self.levels[i][rows, None] * k + np.arange(k)
        entries = rows.repeat(k), columns.ravel(), values[rows].ravel()
        return summed([entries], (len(values), width))

    @cached_property
    def direct(self) -> Any:
        """The loadings on the columns C."""
        system, (r, p) = self.system, self.fixed.shape
        columns = np.tile(system.effects + np.arange(p), r)
        entries = np.arange(r).repeat(p), columns, self.fixed.ravel()
        total = summed([entries], (r, len(system.gram)))
        for i in system.spans.keys() & self.levels.keys():
            total = total + self.placed(i, self.values[i], system.spans[i].start, len(system.gram))
        return total if system.is_sparse else total.toarray()

    @cached_property
    def across(self) -> Floats:
        """(r, k, c): the dense Z'C of each row's level of the largest factor."""
        system = self.system
        by_level = system.across.reshape(*system.own[system.first].shape[:2], -1)
        return by_level[np.maximum(self.levels[system.first], 0)]


class Deviance(Conditional):
    """`value` is minus the log likelihood.

    Args:
        roots: for each factor, (K, k, k).
        sigma: (K,), or None for its best value.
        restricted: whether the fixed effects are integrated out, or at their best.
    """

    def __init__(
        self, system: System, roots: list[Floats], sigma: Floats | None, restricted: bool
    ) -> None:
        self.system, self.roots = system, roots
        root, m = roots[system.first][:, None], system.effects
        own, k = system.own[system.first], root.shape[-1]
        with np.errstate(all="ignore"):  # a factorisation that fails gives an infinite value
            # As one product, L' A L is (L kron L)' applied to each level's entries.
            both = root[:, 0, :, None, :, None] * root[:, 0, None, :, None, :]
            inner = times(own.reshape(-1, k * k), both.reshape(-1, k * k, k * k))
            inner = inner.reshape(-1, *own.shape) + np.eye(k)
            factor = 1 / np.sqrt(inner) if k == 1 else plain_inverse_root(inner)
            self.level_roots = times(root, factor)  # of each level's covariance given the rest
            self.half = self.scaled(system.gram - system.explained(self.level_roots))
            total = self.scaled(self.half.mT.copy())
            np.einsum("nii->ni", total)[:, :m] += 1.0
            self.inverse = plain_inverse_root(total)
            failed = ~np.isfinite(self.inverse[:, -1, -1])  # the last pivot depends on all others
            if failed.any():
                self.inverse[failed] = np.nan
            diagonal = self.inverse.diagonal(0, 1, 2)
            self.integrated = m + system.p if restricted else m
            self.df = system.count - system.p if restricted else system.count
            self.padded = diagonal[:, -1] ** -2.0
            self.misfit = self.padded - system.padding
            self.variance = self.misfit / self.df if sigma is None else sigma**2
            volume = np.log(factor.diagonal(0, 2, 3)).sum(axis=(1, 2))
            volume += np.log(diagonal[:, : self.integrated]).sum(axis=1)
            deviance = self.misfit / self.variance + self.df * np.log(2 * np.pi * self.variance)
        value, fixed, sigma = deviance / 2 - volume, slice(m, -1), np.sqrt(self.variance)
        super().__init__(
            np.where(np.isnan(value), np.inf, value),
            -self.inverse[:, fixed, -1] / self.inverse[:, -1:, -1],
            self.inverse[:, fixed, fixed] * sigma[:, None, None],
            sigma,
        )

    def first(self) -> "Deviance":
        """Return the first of the K, without solving it again."""
        own = copy(self)
        vars(own).update({k: v[:1] for k, v in vars(self).items() if isinstance(v, np.ndarray)})
        own.roots = [root[:1] for root in self.roots]
        return own

    def scaled(self, matrix: Floats, back: bool = False) -> Floats:
        """In (K, c, any), multiply the other factors' rows in place by L', or `back` by L."""
        for i, span in self.system.spans.items():
            root = (self.roots[i] if back else self.roots[i].mT)[:, None]
            rows = matrix[:, span].reshape(len(matrix), -1, root.shape[-1], matrix.shape[2])
            matrix[:, span] = times(root, rows).reshape(len(matrix), -1, matrix.shape[2])
        return matrix

    @cached_property
    def level_variances(self) -> Floats:
        return times(self.level_roots, self.level_roots.mT)

    def gradients(self) -> tuple[list[Floats], Floats]:
        """Return the derivatives in each root (K, k, k), and in log(sigma) with those held."""
        system, count = self.system, len(self.value)
        # The derivative in the matrix that was factorised is W W', for these columns W.
        columns = self.inverse.copy()
        columns[:, :, self.integrated : -1] = 0.0
        columns[:, :, -1] *= np.sqrt(self.padded / self.variance)[:, None]
        middle, found = columns @ columns.mT, list(self.roots)
        for i, span in system.spans.items():
            shape = (count, -1, self.roots[i].shape[-1], len(system.gram))
            left = self.half.mT[:, span].reshape(shape)
            found[i] = np.einsum("nlac,nlbc->nab", left, middle[:, span].reshape(shape))
        own, root = system.own[system.first], self.roots[system.first]
        left = np.eye(root.shape[-1]) - times(own, self.level_variances)
        unscaled = self.scaled(self.scaled(middle, back=True).mT.copy(), back=True)
        forms = quadratics(system.across, root.shape[-1], unscaled)
        found[system.first] = times(left, own - times(forms, left.mT)).sum(axis=1) @ root
        return found, self.df - self.misfit / self.variance

    @cached_property
    def _given_fixed(self) -> tuple[Floats, Floats]:
        """Given u, the weights of the columns C are lines @ [u, -1] + sigma root @ N(0, I)."""
        m, whole = self.system.effects, self.scaled(self.inverse.copy(), back=True)[0]
        return whole[:, m:] @ np.linalg.inv(whole[m:, m:]), whole[:, :m]

    @cached_property
    def _middle(self) -> Floats:
        root = self._given_fixed[1]
        return (root @ root.T)[None]

    def _reach(self, columns: GroupColumns) -> tuple[Any, dict[int, Floats]]:
        """Return the loadings on C, and by factor those on what each level has of its own."""
        system, loadings, own = self.system, columns.direct, {}
        for i, values in columns.values.items():
            own[i] = (values @ self.roots[i][0]) * (columns.levels[i] < 0)[:, None]
        if (first := system.first) in columns.levels:
            # Given the rest, a level's effects are its covariance times its sums of residuals.
            at = columns.levels[first]
            roots = self.level_roots[0, np.maximum(at, 0)] * (at >= 0)[:, None, None]
            half = np.einsum("ra,rab->rb", columns.values[first], roots)
            pulled = np.einsum("rab,rb->ra", roots, half)
            own[first] = own[first] + half
            if system.is_sparse or system.effects > 20:
                placed = columns.placed(first, pulled, 0, system.across.shape[0])
                loadings = loadings - placed @ system.across
            else:
                loadings = loadings - np.einsum("ra,rac->rc", pulled, columns.across)
        return loadings, own

    def _shared(self, loadings: Any) -> Floats | float:
        return quadratics(loadings, 1, self._middle).ravel() if self.system.effects else 0.0

    def rows(self, columns: GroupColumns) -> RowLines:
        loadings, own = self._reach(columns)
        lines = loadings @ self._given_fixed[0]
        variance = self._shared(loadings) + sum(np.einsum("ra,ra->r", v, v) for v in own.values())
        return RowLines(-lines[:, -1], lines[:, :-1], variance * self.variance[0])

    def neighbours(self, columns: GroupColumns) -> Floats:
        loadings, own = self._reach(columns)
        before, after = loadings[:-1], loadings[1:]
        total = (self._shared(before + after) - self._shared(before - after)) / 4
        for i, values in own.items():
            same = np.diff(columns.levels[i]) == 0
            total = total + np.einsum("ra,ra->r", values[:-1], values[1:]) * same
        return total * self.variance[0]

    def deviations(self, columns: GroupColumns, count: int, random: np.random.Generator) -> Floats:
        loadings, own = self._reach(columns)
        root = self._given_fixed[1]
        total = loadings @ (root @ random.standard_normal((root.shape[1], count)))
        for i, values in own.items():
            levels, which = np.unique(columns.levels[i], return_inverse=True)
            draws = random.standard_normal((len(levels), values.shape[1], count))
            total += np.einsum("ra,ran->rn", values, draws[which])
        return total.T * self.sigma[0]
