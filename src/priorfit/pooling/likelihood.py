"""REML and ML estimates, with Satterthwaite's degrees of freedom."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from priorfit.numerics import Floats
from priorfit.numerics.cholesky import plain_inverse_root
from priorfit.numerics.search import differenced
from priorfit.pooling.deviance import Deviance
from priorfit.pooling.objective import Objective
from priorfit.pooling.system import System

_LARGEST = 14.0  # group effects a million times their standard errors leave the sums few digits
_COLLAPSED = 1e-3


@dataclass(frozen=True, eq=False)
class Likelihood(Objective):
    """Each entry of a root, in whitened columns, is the sinh of a parameter.

    That is linear about 0, where a variance that collapses is an ordinary minimum, and logarithmic
    far from it. With `free_sigma` the last parameter is log(sigma).
    """

    system: System
    restricted: bool
    known_sigma: float | None
    free_sigma: bool = False

    @cached_property
    def whiteners(self) -> list[Floats]:
        """For each factor, the change of columns that makes an average level's Z'Z the identity."""
        found = []
        for each, own in zip(self.system.factors, self.system.own, strict=True):
            found.append(whitener := np.zeros(own.shape[1:]))
            mean = own.mean(axis=0)
            for block in each.blocks:
                whitener[block, block] = plain_inverse_root(mean[block, block])
        return found

    @cached_property
    def entries(self) -> list[tuple[int, int, int]]:
        """The factor, row and column of each parameter."""
        return [
            (f, i, j)
            for f, each in enumerate(self.system.factors)
            for j, i in [*((i, i) for i in range(len(each.names))), *each.pairs]
        ]

    def _lowers(self, x: Floats) -> list[Floats]:
        lowers, values = (
            [np.zeros((len(x), *own.shape), x.dtype) for own in self.whiteners],
            np.sinh(x),
        )
        for column, (f, i, j) in enumerate(self.entries):
            lowers[f][:, i, j] = values[:, column]
        return lowers

    def unpacked(self, x: Floats) -> tuple[list[Floats], Floats | None]:
        roots = [w @ lower for w, lower in zip(self.whiteners, self._lowers(x), strict=True)]
        known = np.full(len(x), self.known_sigma) if self.known_sigma else None
        return roots, np.exp(x[:, -1]) if self.free_sigma else known

    @cached_property
    def _sizes(self) -> list[Floats]:
        """(levels, k): the diagonal of each level's whitened Z'Z."""
        pairs = zip(self.whiteners, self.system.own, strict=True)
        return [
            own.reshape(len(own), -1) @ np.einsum("ai,bi->abi", w, w).reshape(-1, len(w))
            for w, own in pairs
        ]

    def rough_curvature(self, x: Floats) -> Floats:
        """The expected curvature if each parameter were the only unknown."""
        variances = [(lower[0] ** 2).sum(axis=1) for lower in self._lowers(x[None])]
        seen = [a / (1 + a * v) for a, v in zip(self._sizes, variances, strict=True)]
        each = [
            (2 + 2 * (i == j))
            * max(variances[f][j], 0.1)
            * np.einsum("l,l", seen[f][:, i], seen[f][:, j])
            for f, i, j in self.entries
        ]
        return np.diag(each * np.cosh(x) ** 2)

    def start(self) -> Floats:
        """Match moments: a level's sum of residuals has the variance sigma^2 a (1 + a L^2)."""
        system = self.system
        sums = [system.with_rest(f)[:, :, -1] @ w for f, w in enumerate(self.whiteners)]
        squares = [own**2 for own in sums]
        within = system.gram[-1, -1] - sum(
            np.sum(own / np.maximum(a, 1e-9)) for own, a in zip(squares, self._sizes, strict=True)
        )
        spare = system.count - sum(own.size for own in squares)
        noise = max(within / max(spare, 1), 1e-2 * system.gram[-1, -1] / system.count)
        noise = (self.known_sigma or 0.0) ** 2 or noise
        each = [
            (s / noise - a).sum(axis=0) / (a**2).sum(axis=0)
            for s, a in zip(squares, self._sizes, strict=True)
        ]
        lowers = []
        for f, (own, variances) in enumerate(zip(sums, each, strict=True)):
            sds, cov = np.sqrt(np.maximum(variances, 0.5)), own.T @ own / noise
            cov = cov / (self._sizes[f].T @ self._sizes[f]) / np.outer(sds, sds)
            limit = 0.95 / max(len(sds) - 1, 1)  # keeps the correlations possible
            inside = self.whiteners[f] + self.whiteners[f].T != 0
            cov = np.where(np.eye(len(sds)), 1.0, np.clip(cov, -limit, limit) * inside)
            lowers.append(sds[:, None] * np.linalg.cholesky(cov))
        return np.arcsinh([lowers[f][i, j] for f, i, j in self.entries])


@dataclass(frozen=True, eq=False)
class Maximum:
    likelihood: Likelihood
    x: Floats
    deviance: Deviance
    converged: bool

    @classmethod
    def of(cls, likelihood: Likelihood) -> "Maximum":
        start = likelihood.start()
        limit = np.full(len(start), _LARGEST)
        x, deviance, converged = likelihood.minimum(start, (-limit, limit))
        if (tiny := (np.abs(x) < _COLLAPSED) & (x != 0)).any():
            exact = likelihood.at(np.where(tiny, 0.0, x)[None])
            if exact.value[0] <= deviance.value[0] + 1e-9:
                x, deviance = np.where(tiny, 0.0, x), exact
        return cls(likelihood, x, deviance, converged and bool(np.all(np.abs(x) < _LARGEST)))

    @property
    def sigma(self) -> float:
        return float(np.sqrt(self.deviance.variance[0]))

    @cached_property
    def state(self) -> Deviance:
        """The deviance at the maximum and at no other point."""
        return self.likelihood.at(self.x[None]) if len(self.deviance.value) > 1 else self.deviance

    @cached_property
    def _sensitivities(self) -> Floats:
        """(d, p, p): how the fixed effects' covariance moves along independent errors of 1 sd."""
        full = replace(self.likelihood, free_sigma=not self.likelihood.known_sigma)
        x = np.append(self.x, [np.log(self.sigma)] * full.free_sigma)
        covariances = []

        def gradients(points: Floats) -> Floats:
            found = []
            for own, deviance in full.batches(points):
                covariances.append((root := deviance.fixed[1]) @ root.mT)
                found.append(full.gradient(own, deviance))
            return np.concatenate(found)

        values, vectors = np.linalg.eigh(differenced(gradients, x, 1e-4))
        ahead, behind = np.split(np.concatenate(covariances), 2)
        real = values > 1e-8 * values[-1]
        return np.tensordot(
            (vectors[:, real] * np.sqrt(2 / values[real])).T, (ahead - behind) / 2e-4, 1
        )

    def satterthwaite(self, loadings: Floats) -> Floats:
        """Return 2 v^2 / var(v), for the variance v of each combination (r, p) of fixed effects."""
        variances = ((loadings @ self.deviance.fixed[1][0]) ** 2).sum(axis=1)
        moves = np.einsum("drp,rp->dr", loadings @ self._sensitivities, loadings)
        with np.errstate(divide="ignore", invalid="ignore"):
            return 2 * variances**2 / (moves**2).sum(axis=0)
