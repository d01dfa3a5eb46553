"""The likelihood of a mixed model at K values of its variances, with its gradient.

A factor's effects have the covariance sigma^2 L L', for a root L (k, k). The largest factor is
eliminated level by level, and one dense factorisation does the rest.
"""

from functools import cached_property

import numpy as np

from priorfit.numerics import Floats
from priorfit.numerics.cholesky import plain_inverse_root
from priorfit.pooling.system import System, quadratics, times


class Deviance:
    """`value` (K,) is -2 log likelihood, but for terms that the variances do not change.

    Args:
        roots: for each factor, (K, k, k).
        sigma: (K,), or None for its best value.
        restricted: whether the fixed effects are integrated out, or at their best.
        prior: the cross-products of rows [A, a] that say A b ~ N(a, I) of the whitened b.
    """

    def __init__(
        self,
        system: System,
        roots: list[Floats],
        sigma: Floats | None,
        restricted: bool,
        prior: Floats | None = None,
    ) -> None:
        self.system, self.roots, self.prior = system, roots, prior
        root, m = roots[system.first][:, None], system.effects
        own, k = system.own[system.first], root.shape[-1]
        # As one product, L' A L is (L kron L)' applied to each level's entries.
        both = (root[:, 0, :, None, :, None] * root[:, 0, None, :, None, :]).reshape(
            -1, k * k, k * k
        )
        inner = times(own.reshape(-1, k * k), both).reshape(-1, *own.shape) + np.eye(k)
        factor = 1 / np.sqrt(inner) if k == 1 else plain_inverse_root(inner)
        self.level_roots = times(root, factor)  # of each level's covariance given the rest
        self.half = self.scaled(system.gram - system.explained(self.level_roots))
        total = self.scaled(self.half.mT.copy())
        total.reshape(len(total), -1)[:, :: total.shape[1] + 1][:, :m] += 1.0
        if prior is not None and sigma is not None:
            total[:, m:, m:] += sigma[:, None, None] ** 2 * prior
        with np.errstate(all="ignore"):
            self.inverse = plain_inverse_root(total)
        if not np.isfinite(self.inverse[:, -1, -1]).all():  # the last pivot depends on all others
            self.inverse[~np.isfinite(self.inverse[:, -1, -1])] = np.nan
        self.integrated, diagonal = m + system.p * restricted, self.inverse.diagonal(0, 1, 2)
        self.misfit, self.df = diagonal[:, -1] ** -2.0, system.count - system.p * restricted
        self.variance = self.misfit / self.df if sigma is None else sigma**2
        volume = np.log(factor.diagonal(0, 2, 3)).sum(axis=(1, 2)) + np.log(
            diagonal[:, : self.integrated]
        ).sum(axis=1)
        value = (
            self.misfit / self.variance + self.df * np.log(2 * np.pi * self.variance) - 2 * volume
        )
        self.value = np.where(np.isnan(value), np.inf, value)

    def scaled(self, matrix: Floats, back: bool = False) -> Floats:
        """In (K, c, any), multiply the other factors' rows in place by L', or `back` by L."""
        for i, span in self.system.spans.items():
            root = (self.roots[i] if back else self.roots[i].mT)[:, None]
            rows = matrix[:, span].reshape(len(matrix), -1, root.shape[-1], matrix.shape[2])
            matrix[:, span] = times(root, rows).reshape(len(matrix), -1, matrix.shape[2])
        return matrix

    @property
    def residual(self) -> Floats:
        """(K, c): the combination of the scaled columns that is y less its fit."""
        return self.inverse[:, :, -1] / self.inverse[:, -1:, -1]

    @property
    def fixed(self) -> tuple[Floats, Floats]:
        """The mean (K, p) of the whitened fixed effects, and a root of their covariance."""
        own = slice(self.system.effects, -1)
        return -self.residual[:, own], self.inverse[:, own, own] * np.sqrt(self.variance)[
            :, None, None
        ]

    @cached_property
    def level_variances(self) -> Floats:
        return times(self.level_roots, self.level_roots.mT)

    def unscaled(self, square: Floats) -> Floats:
        return self.scaled(self.scaled(square, back=True).mT.copy(), back=True)

    def gradients(self) -> tuple[list[Floats], Floats]:
        """Return the derivatives in each root (K, k, k), and in log(sigma) with those held."""
        system, count = self.system, len(self.value)
        # The derivative in the matrix that was factorised is W W', for these columns W.
        columns = self.inverse.copy()
        columns[:, :, self.integrated : -1] = 0.0
        columns[:, :, -1] *= np.sqrt(self.misfit / self.variance)[:, None]
        middle, found = columns @ columns.mT, list(self.roots)
        for i, span in system.spans.items():
            shape = (count, -1, self.roots[i].shape[-1], len(system.gram))
            left = self.half.mT[:, span].reshape(shape)
            found[i] = 2 * np.einsum("nlac,nlbc->nab", left, middle[:, span].reshape(shape))
        of_sigma = 2 * (self.df - self.misfit / self.variance)
        if self.prior is not None:
            own = middle[:, system.effects :, system.effects :]
            of_sigma += 2 * self.variance * np.einsum("nij,ij->n", own, self.prior)
        own, root = system.own[system.first], self.roots[system.first]
        left = np.eye(root.shape[-1]) - times(own, self.level_variances)
        forms = quadratics(system.across, root.shape[-1], self.unscaled(middle))
        found[system.first] = 2 * times(left, own - times(forms, left.mT)).sum(axis=1) @ root
        return found, of_sigma
