"""Inverse Cholesky factors in float64, with the conditioning that says whether to trust them."""

from contextlib import nullcontext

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
        root = _by_lapack(gram) if gram.size == gram.shape[-1] ** 2 else _across_batch(gram)
        inflation = np.einsum("...ij,...ij->...i", root, root) * np.einsum("...ii->...i", gram)
        worst = inflation.max(axis=-1, initial=1.0)
    return root, np.where(np.isnan(worst), np.inf, worst)


def _by_lapack(gram: Floats) -> Floats:
    if not gram.size:
        return gram.copy()
    with serial_blas if 32 < gram.shape[-1] < 2000 else nullcontext():
        root, failed = lapack.dpotrf(gram.reshape(gram.shape[-2:]).T)
        if failed:
            return np.full(gram.shape, np.nan)
        inverse = lapack.dtrtri(root, overwrite_c=True)[0]
    return inverse.reshape(gram.shape)


def _across_batch(gram: Floats) -> Floats:
    """Factor many small matrices at once; LAPACK's call overhead would exceed the arithmetic."""
    gram = np.ascontiguousarray(np.moveaxis(gram, (-2, -1), (0, 1)))
    root = np.zeros_like(gram)
    for j in range(len(gram)):
        earlier = root[:j, :j]
        column = np.einsum("ik...,i...->k...", earlier, gram[:j, j])
        root[j, j] = 1 / np.sqrt(gram[j, j] - np.einsum("k...,k...->...", column, column))
        root[:j, j] = -np.einsum("ik...,k...->i...", earlier, column) * root[j, j]
    return np.moveaxis(root, (0, 1), (-2, -1))
