"""The MLE's t distribution under robust errors, as a likelihood of the coefficients (Müller 2013).

It is written as least squares with a scale of its own, which every posterior integrates out as it
would sigma.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import orth, rq

from priorfit.inference.sandwich import Robust
from priorfit.numerics import Floats
from priorfit.priors.beliefs import Beliefs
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
