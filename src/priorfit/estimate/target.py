"""The posterior density of one group under bounded or non-normal priors, in good coordinates."""

from functools import cached_property

import numpy as np
from scipy.linalg import qr, solve_triangular

from priorfit.numerics import Flags, Floats
from priorfit.priors.beliefs import Beliefs
from priorfit.priors.distributions import Horseshoe
from priorfit.solvers.least_squares import LeastSquares


class Target:
    """b = centre + basis (theta - start).

    The first h entries of theta are the coefficients that have such priors. The others are
    whitened, so a distant origin, collinearity or a tight prior among them costs no accuracy.
    """

    def __init__(self, fit: LeastSquares, beliefs: Beliefs, kept: Flags) -> None:
        self.special = np.array([j for _, members in beliefs.sampled for j in members])
        sizes = [len(members) for _, members in beliefs.sampled]
        self.blocks = [
            (prior, slice(stop - size, stop))
            for (prior, _), size, stop in zip(beliefs.sampled, sizes, np.cumsum(sizes), strict=True)
        ]
        self.h, self.count, self.least_rss = len(self.special), int(fit.count[0]), float(fit.rss[0])
        self.loc = np.repeat([getattr(prior, "loc", 0.0) for prior, _ in self.blocks], sizes)
        self.scales = np.repeat(
            [getattr(prior, "scale", np.inf) for prior, _ in self.blocks], sizes
        )
        low, high = np.repeat([prior.bounds for prior, _ in self.blocks], sizes, axis=0).T
        self.bounds = low, high
        self._choose_coordinates(fit, beliefs, kept)
        self.gram, self.prior_precision = self.root.T @ self.root, self.rows.T @ self.rows
        self.data_pull = self.gram @ self.start - self.root.T @ self.start_misfit
        self.prior_pull = self.prior_precision @ self.start + self.rows.T @ self.unmet

    def _choose_coordinates(self, fit: LeastSquares, beliefs: Beliefs, kept: Flags) -> None:
        """Whiten by a rough normal posterior, which holds the special coefficients only loosely."""
        coef, normal, h = fit.coef[0], beliefs.normal, self.h
        seen = fit.directions[0][:, ~fit.aliased[0]]
        directions = np.concatenate([seen, fit.directions[0][:, kept]], axis=1)
        rank, size = seen.shape[1], directions.shape[1]
        squares = fit.rss[0] / fit.df[0] if fit.rss[0] else fit.total_ss[0] / self.count
        self.rough_sigma = sigma = beliefs.sigma or np.sqrt(squares) or 1.0
        errors = sigma * np.linalg.norm(seen[self.special], axis=1)

        loose = directions[self.special] / np.maximum(self.scales, 100 * errors)[:, None]
        stack = np.vstack([np.eye(rank, size) / sigma, normal.rows @ directions[:-1], loose])
        # With large rows first and pivoting, Q stays accurate however tight a normal prior is.
        order = np.argsort(-np.abs(stack).max(axis=1))
        q, r, pivots = qr(stack[order], mode="economic", pivoting=True)
        data, rows, _ = np.split(q[np.argsort(order)], [rank, len(stack) - h])
        whitened = solve_triangular(r, directions[:, pivots].T, trans="T").T
        move = rows.T @ (normal.targets - normal.rows @ coef[:-1])
        self.centre = coef + whitened @ move
        self.start = np.pad(self.centre[self.special], (0, size - h))  # theta at the centre
        turn, t = np.linalg.qr(whitened[self.special].T, mode="complete")
        mix = np.concatenate([solve_triangular(t[:h], turn[:, :h].T).T, turn[:, h:]], axis=1)
        self.basis, self.root, self.rows = whitened @ mix, sigma * data @ mix, rows @ mix
        self.basis[self.special] = np.eye(h, size)
        self.start_misfit = sigma * data @ move
        self.unmet = normal.targets - normal.rows @ self.centre[:-1]
        self.log_volume = fit.log_volume()[0] - np.log(np.abs([*np.diag(r), *np.diag(t)])).sum()

    @property
    def has_pole(self) -> bool:
        return any(isinstance(prior, Horseshoe) for prior, _ in self.blocks)

    @cached_property
    def too_collinear(self) -> bool:
        """Whether the special coefficients are tied more closely than float64 can resolve."""
        (matrix,), _ = self.system(np.array([self.rough_sigma**2]), self.scales[None] ** -2.0)
        scale = np.diag(matrix) ** -0.5
        return bool(np.linalg.eigvalsh(matrix * np.outer(scale, scale))[0] < 1e-12)

    def misfit(self, theta: Floats) -> Floats:
        """Return the whitened distance from the MLE, whose square adds to the least RSS."""
        return (theta - self.start) @ self.root.T + self.start_misfit

    def rss(self, theta: Floats) -> Floats:
        return self.least_rss + (self.misfit(theta) ** 2).sum(axis=-1)

    def normal_misfit(self, theta: Floats) -> Floats:
        return (((theta - self.start) @ self.rows.T - self.unmet) ** 2).sum(axis=-1)

    def inside(self, theta: Floats) -> Flags:
        own = theta[..., : self.h]
        return ((self.bounds[0] <= own) & (own <= self.bounds[1])).all(axis=-1)

    def log_prior(self, theta: Floats) -> Floats:
        """Return the log prior within the bounds, less the constants of bounds and of `rows`."""
        own = sum(prior.log_density(theta[..., span]).sum(axis=-1) for prior, span in self.blocks)
        return own - self.normal_misfit(theta) / 2

    def system(self, variance: Floats, precisions: Floats) -> tuple[Floats, Floats]:
        """Return the precision (c, m, m) of theta, and that times its mean, if all is normal.

        `variance` (c,) is sigma^2, and `precisions` (c, h) are those of the special priors.
        """
        matrix = self.gram / variance[:, None, None] + self.prior_precision
        pull = self.data_pull / variance[:, None] + self.prior_pull
        np.einsum("cii->ci", matrix)[:, : self.h] += precisions
        pull[:, : self.h] += precisions * self.loc
        return matrix, pull

    def coefficients(self, theta: Floats) -> Floats:
        coefficients = self.centre + (theta - self.start) @ self.basis.T
        coefficients[..., self.special] = theta[..., : self.h]  # zeros and bounds stay exact
        return coefficients


def solved(matrix: Floats, right: Floats) -> Floats:
    """Solve symmetric systems (c, m, m) at unit diagonal, since precisions span many magnitudes."""
    scale = np.einsum("cii->ci", matrix)[:, :, None] ** -0.5
    balanced = matrix * scale * scale.mT
    np.einsum("cii->ci", balanced)[:] = 1 + 1e-15
    return scale * np.linalg.solve(balanced, scale * right)
