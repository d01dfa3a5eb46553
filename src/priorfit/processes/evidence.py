"""The marginal likelihood at given hyperparameters, its gradient, and the function's posterior."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from priorfit.errors import EstimateError
from priorfit.numerics import Floats, Ints
from priorfit.processes.covariance import Covariance


@dataclass(frozen=True, eq=False)
class Observations:
    """y = H c + mix f(nodes) + noise, where c holds the kernel's lines and the mean's coefficients.

    An exact process has a node for each row and no `mix`. Otherwise these rows stand for
    `spare` more, which say nothing but how large sigma is.
    """

    nodes: Floats  # (m, inputs), less their middle
    mix: Floats | None  # (rows, m)
    H: Floats
    y: Floats
    noise: Floats  # the multiple of sigma^2 that is each row's variance
    prior: Floats  # rows [A, a] that say A c ~ N(a, I)
    spare: int = 0
    log_weight: float = 0.0

    def take(self, at: Ints) -> "Observations":
        return replace(self, nodes=self.nodes[at], H=self.H[at], y=self.y[at], noise=self.noise[at])


class Conditioned:
    """`value` is minus the log likelihood. It takes one Cholesky factorisation.

    With `profiled`, the mean's coefficients are at their maximum and their priors are ignored.
    Otherwise they are integrated out.
    """

    def __init__(self, data: Observations, cov: Covariance, values: Floats, profiled: bool) -> None:
        self.data, self.cov, self.values = data, cov, values
        self.each = cov.evaluated(data.nodes, data.nodes, values)
        K = cov.total({i: own.matrix for i, own in self.each.items()}, (len(data.nodes),) * 2)
        K = K if data.mix is None else data.mix @ K @ data.mix.T
        self.root, self.jitter = _cholesky(K, values[-1] ** 2 * data.noise)
        self.white = self._solved(np.column_stack([data.H, data.y]))
        p, lines = data.H.shape[1], values[cov.line_slots]
        priors = [np.eye(len(lines), p + 1) / lines[:, None], *[data.prior] * (not profiled)]
        self.upper = np.asarray(
            np.linalg.qr(np.vstack([self.white, *priors, np.zeros((1, p + 1))]), mode="r")
        )
        self.inverse = np.linalg.inv(self.upper[:p, :p])
        self.coef, self.integrated = self.inverse @ self.upper[:p, p], len(lines) if profiled else p
        sizes = np.concatenate(
            [np.diag(self.root), np.abs(np.diag(self.upper))[: self.integrated], lines]
        )
        constant = (len(data.y) + data.spare) * np.log(2 * np.pi) - data.log_weight
        misfit = (self.upper[p, p] ** 2 + constant) / 2
        self.value = float(misfit + np.log(sizes).sum() + data.spare * np.log(values[-1]))
        self.residual = self.white[:, -1] - self.white[:, :-1] @ self.coef

    def _solved(self, right: Floats, transposed: bool = False) -> Floats:
        return solve_triangular(self.root, right, int(transposed), lower=True, check_finite=False)

    def _precision(self) -> tuple[Floats, Floats]:
        """Return the lower triangle of the precision P of y, and alpha = P y."""
        lower = lapack.dpotri(self.root, lower=True)[0]
        spent = (self.white[:, :-1] @ self.inverse)[:, : self.integrated]
        both = self._solved(np.column_stack([spent, self.residual]), transposed=True)
        if self.integrated:
            lower = blas.dsyrk(-1.0, both[:, :-1], 1.0, lower, lower=True, overwrite_c=True)
        return lower, both[:, -1]

    def slopes(self) -> tuple[Floats, Floats]:
        """Return the gradient in the log values, and the average information.

        With D the derivative of the covariance, those are sum((P - alpha alpha') * D) / 2 and
        alpha' D P D alpha / 2. The second is the mean of the observed and the expected curvature.
        """
        data, cov, values = self.data, self.cov, self.values
        W, alpha = self._precision()
        W = blas.dsyr(-1.0, alpha, lower=True, a=W, overwrite_a=True).T
        noise = values[-1] ** 2 * data.noise
        of_sigma = np.diag(W) @ noise + data.spare
        W[np.diag_indices(len(W))] /= 2  # D is symmetric, so one triangle gives half the sum
        if data.mix is None:
            gradient, vectors = cov.slopes(self.each, W, alpha)
        else:
            gradient, vectors = cov.slopes(self.each, data.mix.T @ W @ data.mix, alpha @ data.mix)
            vectors = data.mix @ vectors
        gradient[-1], vectors[:, -1] = of_sigma, 2 * noise * alpha
        k = len(at := cov.line_slots)
        variances = (self.inverse[:k, : self.integrated] ** 2).sum(axis=1)
        gradient[at] = 1 - (self.coef[:k] ** 2 + variances) / values[at] ** 2
        vectors[:, at] = 2 * data.H[:, :k] * self.coef[:k]
        white = self._solved(vectors)
        spent = (self.white[:, :-1] @ self.inverse).T @ white
        return gradient, (white.T @ white - spent.T @ spent) / 2

    def forget(self) -> None:
        """Free the matrices that only `slopes` needs."""
        self.each = {}

    def _reach(self, X: Floats, H: Floats) -> tuple[Floats, Floats, Floats]:
        across = self.cov.matrix(X, self.data.nodes, self.values).T
        seen = self._solved(across if self.data.mix is None else self.data.mix @ across)
        unknown = (H - seen.T @ self.white[:, :-1]) @ self.inverse
        return H @ self.coef + self.residual @ seen, seen.T, unknown

    def marginals(self, X: Floats, H: Floats) -> tuple[Floats, Floats]:
        """Return the mean and the variance of the function at new rows."""
        mean, seen, unknown = self._reach(X, H)
        left = np.maximum(
            self.cov.diagonal(X, self.values) - np.einsum("ij,ij->i", seen, seen), 0.0
        )
        return mean, left + np.einsum("ij,ij->i", unknown, unknown)

    def joint(self, X: Floats, H: Floats) -> tuple[Floats, Floats]:
        mean, seen, unknown = self._reach(X, H)
        return mean, self.cov.matrix(X, X, self.values) - seen @ seen.T + unknown @ unknown.T

    def left_out(self) -> tuple[Floats, Floats]:
        """Return each row's residual and variance when the others predict it."""
        lower, alpha = self._precision()
        own = np.diag(lower)
        own = np.where(own * (self.root**2).sum(axis=1) > 1e-9, own, np.nan)
        return alpha / own, 1 / own


def _cholesky(K: Floats, noise: Floats) -> tuple[Floats, float]:
    """Return the lower factor of K + diag(noise), and any variance that had to be added."""
    jitter = 0.0
    while True:
        total = K.copy()
        total[np.diag_indices(len(K))] += noise + jitter
        root, failed = lapack.dpotrf(total.T, lower=True, overwrite_a=True)
        if not failed:
            return root, jitter
        if not np.isfinite(jitter := 10 * jitter or 1e-14 * np.diag(K).max()):
            raise EstimateError("The kernel's values overflow. Rescale the response or the inputs.")
