"""Prior and data diagonalised together, after which each value of sigma costs O(p)."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from priorfit.numerics import Flags, Floats, Ints
from priorfit.priors.beliefs import Gaussian
from priorfit.priors.prior import Univariate
from priorfit.solvers.least_squares import LeastSquares
from priorfit.solvers.solver import Conditional, Scale, Solver


@dataclass(frozen=True, slots=True, eq=False)
class Diagonalised:
    """b = centre + loadings c, where the entries of c are independent once sigma is given.

    They come in three runs:
    - informed: the rows say c ~ N(0, sigma^2) and the prior says strength * c ~ N(gap, 1);
    - flat: the rows say c ~ N(0, sigma^2) and the prior says nothing;
    - prior-only: c ~ N(0, 1), for directions that the rows do not see.
    """

    centre: Floats  # (g, p + 1)
    loadings: Floats  # (g, p + 1, informed + flat + prior-only)
    strength: Floats  # (g, informed)
    gap: Floats  # (g, informed)
    flat: int
    log_volume: Floats  # (g,) the log determinant of the loadings

    def __getitem__(self, groups: Ints) -> "Diagonalised":
        own = (self.centre, self.loadings, self.strength, self.gap)
        centre, loadings, strength, gap = (values[groups] for values in own)
        return Diagonalised(centre, loadings, strength, gap, self.flat, self.log_volume[groups])

    @property
    def informed(self) -> int:
        return self.strength.shape[1]

    def given(self, sigma: Floats) -> tuple[Floats, Floats]:
        """Return the means and variances (g, informed, K) of c at sigma (g, K)."""
        strength, variance = self.strength[:, :, None], sigma[:, None, :] ** 2
        variances = variance / (1 + variance * strength**2)
        return variances * strength * self.gap[:, :, None], variances

    def combine(self, informed: Floats) -> Floats:
        """Return b (g, p + 1, K) for these informed components, with the others at 0."""
        return self.centre[:, :, None] + self.loadings[:, :, : self.informed] @ informed


def rescued(fit: LeastSquares, proper: Flags) -> Flags:
    """Return (g, p): the aliased columns whose coefficient the priors determine.

    A column with a prior always is. One without is when moving along its direction meets a
    prior in a way that the earlier ones cannot undo.
    """
    kept = fit.aliased & proper
    candidates = fit.aliased & ~proper
    if not (proper.any() and candidates.any()):
        return kept
    columns = np.flatnonzero(candidates.any(axis=0))
    met = fit.directions[:, :-1][:, proper][:, :, columns] * candidates[:, None, columns]
    for axis in (1, 2):  # units must not decide the rank
        met /= np.maximum(np.abs(met).max(axis=axis, keepdims=True), np.finfo(float).tiny)
    start = np.linalg.norm(met, axis=1)
    for i, column in enumerate(columns):
        length = np.linalg.norm(met[:, :, i], axis=1)
        new = length > 1e-8 * start[:, i]
        kept[:, column] |= new
        unit = (met[:, :, i] / np.where(new, length, np.inf)[:, None])[:, :, None]
        met -= unit * (unit.mT @ met)
    return kept


def diagonalise(fit: LeastSquares, kept: Flags, prior: Gaussian) -> Diagonalised:
    """Return the components for groups that share their aliased columns, and the `kept` of those.

    The priors say A b ~ N(a, I). With b = coef + W u + N t, that
    is A W u + A N t ~ N(gap, I). A QR of A N solves for t, and an SVD of the rest separates u.
    """
    proper = np.flatnonzero(np.isfinite(prior.sd))
    centre, seen = fit.coef, fit.directions
    if fit.aliased[0].any():
        seen = seen[:, :, ~fit.aliased[0]]
    pull, log_volume = prior.rows @ seen[:, :-1], fit.log_volume()
    gap = (prior.targets - centre[:, :-1] @ prior.rows.T)[:, :, None]
    unseen = fit.directions[:, :, kept]
    if count := unseen.shape[2]:
        rows = prior.rows @ unseen[:, :-1]
        order = np.argsort(-np.abs(rows).max(axis=(0, 2)))  # QR is accurate with large rows first
        q, r = np.linalg.qr(rows[:, order], mode="complete")
        unseen = np.linalg.solve(r[:, :count].mT, unseen.mT).mT
        log_volume -= np.log(np.abs(np.einsum("gii->gi", r[:, :count]))).sum(axis=1)
        pull, gap = q.mT @ pull[:, order], q.mT @ gap[:, order]
        centre = centre + (unseen @ gap[:, :count])[..., 0]
        seen = seen - unseen @ pull[:, :count]
        pull, gap = pull[:, count:], gap[:, count:]
    informed = pull.shape[1]
    strength = np.empty((len(centre), 0))
    if informed:
        left, strength, right = _svd(pull)
        seen, gap = seen @ right.mT, left.mT @ gap
    loadings = np.concatenate([seen, unseen], axis=2) if count else seen
    if len(proper):
        loadings[:, proper, informed : seen.shape[2]] = 0.0  # zero but for rounding
    return Diagonalised(
        centre, loadings, strength, gap[..., 0], seen.shape[2] - informed, log_volume
    )


def _svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the full SVD of wide matrices, with small singular values as accurate as large."""
    left, values, right = np.linalg.svd(matrix)
    for i in np.flatnonzero(values[:, 0] > 1e5 * values[:, -1]):
        # Very tight and very loose priors together need Jacobi's method, which ignores scaling.
        found, u, v, work, _, failed = lapack.dgejsv(matrix[i].T, joba=2, jobu=1, jobr=0, jobp=1)
        if not failed:
            left[i], values[i], right[i] = v, found * (work[0] / work[1]), u.T
    return left, values, right


class NoiseSolver(Solver):
    """Least squares alone, as a solver. x is log(sigma), or nothing if that is known."""

    work = 100.0

    def __init__(self, fit: LeastSquares, known: float | None, prior: Univariate | None) -> None:
        self.known, self.df, self.rss = known, fit.df[0].item(), float(fit.rss[0])
        self.basis, self.names = fit.basis, []
        variance = self.rss / self.df if self.rss else fit.centred_ss[0] / fit.count[0] / 4
        self._start = np.log([] if known else [variance]) / 2
        self.parameters = [Scale.within("sigma", prior, x - 25, x + 25) for x in self._start]

    @property
    def starts(self) -> list[Floats]:
        return [self._start]

    def components(self, x: Floats) -> Floats:
        return np.full((len(x), 1), self.known) if self.known else np.exp(x)

    def condition(self, x: Floats) -> Conditional:
        sigma = self.components(x)[:, 0]
        value = (self.df * np.log(2 * np.pi * sigma**2) + self.rss / sigma**2) / 2
        shape = len(x), self.basis.shape[1] - 1
        sds = np.broadcast_to(sigma[:, None], shape)
        return Conditional(value, np.broadcast_to(0.0, shape), sds, sigma)

    def point(self, x: Floats) -> "_NoisePoint":
        return _NoisePoint(
            float(self.condition(x[None]).value[0]), self.df, self.rss * np.exp(-2 * x)
        )


@dataclass(frozen=True)
class _NoisePoint:
    value: float
    df: int
    misfit: Floats

    def slopes(self) -> tuple[Floats, Floats]:
        return self.df - self.misfit, np.diag(2 * self.misfit)
