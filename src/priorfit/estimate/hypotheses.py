"""F tests of linear hypotheses, and the analysis of variance, which is a series of them."""

import numpy as np
from scipy.linalg import lapack, null_space, solve_triangular
from scipy.special import chdtrc, fdtrc

from priorfit.estimate.inference import Inference
from priorfit.estimate.least_squares import LeastSquares
from priorfit.numerics import Flags, Floats


def increments(inference: Inference, loadings: Floats, gaps: Floats) -> Floats:
    """Return (2, r): what each of r independent restrictions adds to those before it.

    Restriction i misses by gaps[i], and loadings[i] gives it in whitened coefficients. The rows
    of the result are sums of squares and Wald statistics.
    """
    if not len(gaps):
        return np.empty((2, 0))
    directions, upper = np.linalg.qr(loadings.T)
    effects = solve_triangular(upper, gaps, trans="T")
    if not inference.scale[0] > 0:
        return np.stack([effects**2, np.full(len(gaps), np.nan)])
    if not inference.robust:
        return np.stack([effects**2, (effects / inference.scale) ** 2])
    # A robust covariance can be singular, with more restrictions than clusters for example.
    cov, wald = inference.covariance(directions.T), np.full(len(gaps), np.nan)
    root, failed = lapack.dpotrf(cov)
    sound = (np.diag(root) ** 2 > 1e-10 * np.diag(cov)) & (inference.variances(directions.T) > 0)
    count = min(failed - 1 if failed else len(gaps), np.append(sound, False).argmin())
    if count:
        wald[:count] = solve_triangular(root[:count, :count], effects[:count], trans="T") ** 2
    return np.stack([effects**2, wald])


def restricted(
    fit: LeastSquares, inference: Inference, rows: Floats, values: Floats | float = 0.0
) -> Floats:
    """Return the `increments` of rows @ b = values."""
    return increments(inference, rows @ fit.inverse_root[0, :-1], rows @ fit.coef[0, :-1] - values)


def tail_probability(f: float, df: int, residual_df: float) -> float:
    return float(chdtrc(df, f * df) if np.isinf(residual_df) else fdtrc(df, residual_df, f))


def sequential(fit: LeastSquares, inference: Inference, tested: Flags) -> Floats:
    """Return (2, p): the `increments` of each column given those before it, and 0 if untested."""
    own, found = np.flatnonzero(tested & ~fit.aliased[0])[::-1], np.zeros((2, len(tested)))
    found[:, own] = increments(inference, fit.inverse_root[0, own], fit.coef[0, own])
    return found


def given_others(
    fit: LeastSquares, inference: Inference, term: Flags, higher: Flags, sizes: Floats
) -> Floats:
    """Return the `increments` of a term given all the columns but those of `higher` terms.

    `sizes` holds the columns' norms, so that units do not decide what can be tested.
    """
    first, both = _testable(fit, higher, sizes), _testable(fit, higher | term, sizes)
    if len(both) == len(first):
        return np.empty((2, 0))
    new = np.linalg.svd(both[:, term])[0].T[: len(both) - len(first)] @ both
    rows, own = np.vstack([first, new]) * sizes, np.flatnonzero(higher | term)
    loadings, gaps = rows[:, own] @ fit.inverse_root[0, own], rows[:, own] @ fit.coef[0, own]
    return increments(inference, loadings, gaps)[:, len(first) :]


def _testable(fit: LeastSquares, columns: Flags, sizes: Floats) -> Floats:
    """Return the combinations of these scaled coefficients that no collinear relation moves."""
    relations = fit.directions[0, :-1][:, fit.aliased[0]] * sizes[:, None]
    relations = (relations / np.linalg.norm(relations, axis=0))[columns]
    relations = relations[:, relations.any(axis=0)]
    own = null_space(relations.T, 1e-9).T if relations.size else np.eye(len(relations))
    rows = np.zeros((len(own), len(columns)))
    rows[:, columns] = own
    return rows
