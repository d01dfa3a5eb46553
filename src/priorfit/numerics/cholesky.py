"""Inverse Cholesky factors in float64, with the conditioning that says whether to trust them."""

import numpy as np
from scipy.linalg import lapack

from priorfit.numerics import Floats
from priorfit.numerics.threads import serial_blas

# Rounding in float64 cross-products is amplified by the scaled condition number. Small problems
# are cheap to redo precisely, so they keep 13 digits; large ones keep about 11.
STRICT_CONDITION = 300.0
LOOSE_CONDITION = 1e4


def inverse_root(gram: Floats) -> tuple[Floats, Floats]:
    """Return an upper triangular W with W W' = gram^-1, and the largest variance inflation.

    `gram` has shape (..., p, p). The inflation, max_j gram_jj (gram^-1)_jj, is within a factor
    p of 1 / (smallest eigenvalue) at unit diagonal. It is infinite where the factorisation fails.
    """
    with np.errstate(all="ignore"):
        root = plain_inverse_root(gram)
        inflation = np.einsum("...ij,...ij->...i", root, root) * gram.diagonal(0, -2, -1)
        worst = inflation.max(axis=-1, initial=1.0)
    return root, np.fmin(worst, np.inf)


def plain_inverse_root(gram: Floats) -> Floats:
    """Return W alone. It holds NaN where the factorisation fails."""
    p = gram.shape[-1]
    if gram.size == p**2:
        return _by_lapack(gram)
    if gram.size < 4 * p**3 or p > 40:  # few matrices, or large ones
        return np.array([_by_lapack(own) for own in gram.reshape(-1, p, p)]).reshape(gram.shape)
    return _across_batch(gram)


def _by_lapack(gram: Floats) -> Floats:
    if not gram.size:
        return gram.copy()
    if not 32 < gram.shape[-1] < 2000:
        return _inverted(gram)
    with serial_blas:
        return _inverted(gram)


def _inverted(gram: Floats) -> Floats:
    root, failed = lapack.dpotrf(gram.reshape(gram.shape[-2:]).T)
    if failed:
        return np.full(gram.shape, np.nan)
    return lapack.dtrtri(root, overwrite_c=True)[0].reshape(gram.shape)


def _across_batch(gram: Floats) -> Floats:
    """Factor many small matrices at once; LAPACK's call overhead would exceed the arithmetic."""
    shape, p = gram.shape, gram.shape[-1]
    gram = np.ascontiguousarray(gram.reshape(-1, p, p).transpose(1, 2, 0))
    root = np.zeros_like(gram)
    root[0, 0] = 1 / np.sqrt(gram[0, 0])
    for j in range(1, p):
        earlier = root[:j, :j]
        column = np.einsum("ik...,i...->k...", earlier, gram[:j, j])
        root[j, j] = 1 / np.sqrt(gram[j, j] - np.einsum("k...,k...->...", column, column))
        root[:j, j] = -np.einsum("ik...,k...->i...", earlier, column) * root[j, j]
    return root.transpose(2, 0, 1).reshape(shape)
