"""The posterior under robust errors, whose likelihood is the MLE's own t distribution."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.linalg import orth, rq

from priorfit.errors import EstimateError
from priorfit.inference.exact import Exact
from priorfit.inference.noise import peak_sigmas
from priorfit.inference.posterior import Draws, Given, Posterior
from priorfit.inference.sampled import SigmaSampled
from priorfit.inference.sandwich import Robust
from priorfit.inference.target import find_peaks
from priorfit.inference.wald import Wald
from priorfit.numerics import Flags, Floats, Ints
from priorfit.numerics.mixture import Marginals, weighted_quantiles
from priorfit.priors.beliefs import Beliefs
from priorfit.priors.prior import Unit
from priorfit.solvers.least_squares import LeastSquares

_ZERO = 1e-12  # a variance this far below the largest is rounding


@dataclass(frozen=True, eq=False)
class RobustLikelihood:
    fit: LeastSquares  # its rss / df is sigma^2, and its df those of the robust errors
    beliefs: Beliefs  # on the coefficients alone
    informed: int  # the number of directions that priors speak of
    complete: bool  # whether the robust covariance gives every direction a variance
    filled: bool  # whether priors meet directions that were given one

    @classmethod
    def of(
        cls, fit: LeastSquares, robust: Robust, beliefs: Beliefs, sigma: float
    ) -> "RobustLikelihood":
        """`sigma` is that of the residuals, which stays the noise of new rows."""
        beliefs, own = beliefs.without_noise(sigma), np.flatnonzero(~fit.aliased[0])
        meat, blind = robust.meat[np.ix_(own, own)] / sigma**2, robust.blind[np.ix_(own, own)]
        informed = _informed(fit.directions[0][:-1, own], beliefs)
        root, complete, filled = _root(meat + blind, informed, robust.df)
        upper = rq(root, mode="r") if len(own) else root  # which keeps the directions triangular
        directions = fit.directions.copy()
        directions[0][:, own] = directions[0][:, own] @ (upper * np.sign(np.diag(upper)))
        count, rss = np.array([robust.df + len(own)]), np.array([robust.df * sigma**2])
        likelihood = replace(fit, directions=directions, count=count, rss=rss)
        return cls(likelihood, beliefs, informed.shape[1], complete and not blind.any(), filled)

    @property
    def peak_count(self) -> int:
        """The power of the t density once the directions with flat priors are integrated out.

        The MAP is taken there. Otherwise each dummy with a flat prior would pull it to the MLE.
        """
        return int(self.fit.df[0]) + self.informed


def _informed(directions: Floats, beliefs: Beliefs) -> Floats:
    """Return an orthonormal basis of the whitened coefficients that some prior speaks of."""
    sampled = [j for each in beliefs.sampled for j in each.members]
    rows = np.vstack([beliefs.normal.rows @ directions, beliefs.learnt.rows @ directions])
    rows = np.vstack([rows, directions[sampled]])
    rows = rows[rows.any(axis=1)]
    return orth((rows / np.abs(rows).max(axis=1, keepdims=True)).T) if len(rows) else rows.T


def _root(meat: Floats, informed: Floats, df: int) -> tuple[Floats, bool, bool]:
    """Return a root of a positive meat, whether the meat was that, and whether it was filled.

    Too few clusters, a dummy for a cluster, or two-way clustering leave directions with no positive
    variance. Priors on many coefficients would take those as known exactly.
    """
    values, vectors = np.linalg.eigh(meat)
    zero, k = _ZERO * values.max(initial=1.0), informed.shape[1]
    if (positive := values > zero).all():
        return vectors * np.sqrt(values), True, False
    among = informed.T @ meat @ informed
    if k <= max(positive.sum() // 2, 1) and (np.linalg.eigvalsh(among) > 100 * zero).all():
        return _root_keeping(meat, informed, zero), False, False
    # They get the classical variance, which is 1 here, or the mean robust one if that is larger.
    # With about as many priors as clusters, the other small variances are chance as well.
    usual = max(values.mean(), 1.0)
    raised = np.maximum(values, usual) if k > df / 2 else np.where(positive, values, usual)
    return vectors * np.sqrt(raised), False, True


def _root_keeping(meat: Floats, informed: Floats, zero: float) -> Floats:
    """Keep every covariance with these directions. What is left of the rest becomes positive."""
    lower = np.linalg.cholesky(informed.T @ meat @ informed)
    explained = np.linalg.solve(lower, informed.T @ meat).T
    others = np.linalg.qr(informed, mode="complete")[0][:, informed.shape[1] :]
    values, vectors = np.linalg.eigh(others.T @ (meat - explained @ explained.T) @ others)
    return np.hstack([explained, others @ vectors * np.sqrt(np.maximum(values, zero))])


@dataclass(frozen=True, eq=False)
class _Withheld(Marginals):
    """Quantities of which some have no robust error, and so no spread."""

    lacking: Flags = field(kw_only=True)

    def sd(self) -> Floats:
        return np.where(self.lacking, np.nan, super().sd())

    def quantiles(self, levels: Sequence[float]) -> list[Floats]:
        return [np.where(self.lacking, np.nan, own) for own in super().quantiles(levels)]

    def below(self, value: float) -> Floats:
        return np.where(self.lacking, np.nan, super().below(value))


class RobustPosterior(Posterior):
    """`inner` is that of the coefficients under `likelihood`, and `residual` that of sigma."""

    def __init__(
        self, inner: Posterior, residual: Exact, likelihood: RobustLikelihood, wald: Wald
    ) -> None:
        self._inner, self.residual, self.likelihood, self.wald = inner, residual, likelihood, wald
        self.fit, self.beliefs, self.tail = residual.fit, inner.beliefs, residual.tail
        self.kept, self.undetermined = inner.kept, inner.undetermined
        self.method, self.names = inner.method, inner.names

    @property
    def inner(self) -> Posterior:
        return self._inner

    @cached_property
    def basis(self) -> Floats:
        """If some directions have no variance, the whitened coefficients follow, to tell which."""
        if self.likelihood.complete:
            return self.inner.basis
        return np.concatenate([self.inner.basis, self.wald.root], axis=2)

    def marginals(self, combined: Floats, noise: Floats | None = None) -> Marginals:
        if self.likelihood.complete:
            return self.inner.marginals(combined, noise)
        own, whitened = np.split(combined, [self.inner.basis.shape[2]], axis=2)
        errors = self.wald.errors(whitened[0])[None]
        if not self.beliefs.on_coefficients:
            # No joint distribution has a covariance that is not positive, but each of its
            # variances that is positive gives the MLE's own t.
            fit = self.likelihood.fit
            ratios = np.nan_to_num(errors / np.sqrt(fit.rss / fit.df))
            noise = ratios**2 + (0.0 if noise is None else noise)
            own = own * (np.arange(own.shape[2]) == 0)
        return _Withheld(**vars(self.inner.marginals(own, noise)), lacking=np.isnan(errors))

    def blanked(self, values: Floats) -> Floats:
        values = super().blanked(values)
        values[:, np.isnan(self.wald.se[0]) & ~np.isnan(self.wald.coef[0])] = np.nan
        return values

    @cached_property
    def modes(self) -> tuple[Ints, Floats]:
        inner, count = self.inner, np.array([self.likelihood.peak_count])
        if isinstance(inner, Exact) and inner.parts.informed:
            groups, scales = peak_sigmas(inner.parts, count, inner.fit.rss, None)
            own = inner.parts[groups]
            return groups, own.combine(own.given(scales[:, None])[0])[..., 0]
        if isinstance(inner, SigmaSampled) and not self.beliefs.has_pole:
            target = copy(inner.target)
            target.fit = replace(inner.fit, count=count)
            peaks = find_peaks(target)
            return np.zeros(len(peaks), np.intp), target.coefficients(peaks)
        return inner.modes

    @cached_property
    def peaks(self) -> tuple[Ints, Floats]:
        return self.modes[0], self.inner.blanked(self.modes[1])

    @property
    def grid(self) -> tuple[Floats, Floats]:
        return self.residual.grid

    def sigma_quantile(self, level: float) -> Floats:
        return self.residual.sigma_quantile(level)

    @property
    def mode(self) -> Floats:
        return np.append(self.inner.mode[:-1] if self.names else [], self.residual.mode)

    @property
    def parameters_at_peaks(self) -> Floats:
        if not self.names:
            return super().parameters_at_peaks
        found = self.inner.parameters_at_peaks.copy()
        found[:, -1] = self.residual.mode
        return found

    @cached_property
    def parameters(self) -> tuple[Floats, Floats]:
        if not self.names:
            return self.residual.parameters
        # Each value of the likelihood's scale becomes the same quantile of sigma.
        (values, weights), (sigma, chances) = self.inner.parameters, self.grid
        order, values = np.argsort(values[:, -1]), values.copy()
        levels = np.cumsum(weights[order]) - weights[order] / 2
        values[order, -1] = weighted_quantiles(sigma[0], chances[0], levels.tolist())
        return values, weights

    def sample(self, count: int, random: np.random.Generator) -> Draws:
        return self.completed(self.inner.sample(count, random), random)

    def completed(self, draws: Draws, random: np.random.Generator) -> Draws:
        sigma = self.residual.sample(len(draws.parameters), random).parameters
        return Draws(draws.coefficients, np.hstack([draws.parameters[:, :-1], sigma]))

    def given_nodes(self, combined: Floats) -> Given:
        return self.inner.given_nodes(combined[:, : self.inner.basis.shape[2]])

    def mean_variances(self, rows: Floats | None, unit: Unit) -> Floats:
        return self.inner.mean_variances(rows, unit)

    def share(self) -> Floats:
        return self.blanked(np.pad(self.inner.share(), ((0, 0), (0, 1))))

    def covariance(self) -> Floats:
        return self.inner.covariance()

    @property
    def evidence(self) -> float:
        raise EstimateError(
            "Robust errors give no density of the rows. Drop them with with_errors('classical')."
        )

    @property
    def converged(self) -> bool:
        return self.inner.converged

    @property
    def mode_converged(self) -> bool:
        return self.inner.mode_converged

    @property
    def accuracy(self) -> str | None:
        return self.inner.accuracy

    @property
    def nodes_per_row(self) -> int:
        return self.inner.nodes_per_row
