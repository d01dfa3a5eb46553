"""Cholesky factors: in float64 with their conditioning, and in double-double with their rank."""

import numpy as np
from scipy.linalg import lapack

from priorfit.numerics import EPSILON, Flags, Floats
from priorfit.numerics.double import Double
from priorfit.numerics.parallel import serial_blas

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


_PANEL = 24  # rows eliminated one at a time; larger blocks go through matrix products


def rounding_noise(combination: Floats, sizes: Floats) -> Floats:
    """Return the norm that rounding alone can leave in a combination of columns of these sizes.

    The factor 16 covers numbers that were saved with 15 digits, as spreadsheets do.
    """
    terms = combination * sizes
    return 16 * EPSILON * np.sqrt(np.einsum("...i,...i->...", terms, terms))


def eliminate(gram: Double, sizes: Floats) -> tuple[Double, Floats, Flags]:
    """Regress each column on the independent columns before it.

    `gram` has shape (g, p, p). `sizes` (g, p) holds the norms of the columns as they were
    stored, before any centring, since that sets the size of their rounding errors.

    Returns C, squares and aliased. Row j of C is the combination of columns that makes column j's
    residual, whose sum of squares is squares[j]. A column is aliased when that is rounding noise.
    """
    p = gram.shape[-1]
    # Powers of two bring the diagonal near 1 exactly, so that units never affect the products.
    scale = np.ldexp(1.0, -(np.frexp(np.einsum("gii->gi", gram.high))[1] // 2))
    both = scale[:, :, None] * scale[:, None, :]
    work = Double.of(np.zeros((len(scale), p, 2 * p)))
    work[..., :p] = Double(gram.high * both, gram.low * both)
    work.high[..., p:] = np.eye(p)
    aliased = np.zeros(scale.shape, dtype=bool)
    _eliminate_rows(work, 0, p, sizes * scale, aliased)
    squares = np.where(aliased, 0.0, np.einsum("gii->gi", work.high[..., :p])) / scale**2
    undo = scale[:, None, :] / scale[:, :, None]
    return Double(work.high[..., p:] * undo, work.low[..., p:] * undo), squares, aliased


def _eliminate_rows(work: Double, start: int, stop: int, sizes: Floats, aliased: Flags) -> None:
    """Reduce rows start:stop of [gram | I], from which earlier rows have been eliminated."""
    p = work.shape[1]
    if stop - start <= _PANEL:
        for j in range(start, stop):
            noise = rounding_noise(work.high[:, j, p:], sizes)
            # The diagonal began near 1. A column that keeps a good part of its spread is not a
            # copy of others, so it is lost only if that spread is within two roundings.
            aliased[:, j] = work.high[:, j, j] <= np.clip(1e-6, (noise / 8) ** 2, noise**2)
            if j + 1 < stop and not aliased[:, j].all():
                live = np.s_[:, j + 1 : stop, j + 1 : p + j + 1]
                ratios = _multipliers(work, j, j + 1, stop, aliased)
                work[live] = work[live] - ratios * work[:, j : j + 1, live[2]]
        return
    middle = (start + stop) // 2
    _eliminate_rows(work, start, middle, sizes, aliased)
    if not aliased[:, start:middle].all():
        live = np.s_[:, middle:stop, middle : p + middle]
        # Scaling row k by about 1 / sqrt(pivot k) gives the terms of each sum similar sizes.
        pivots = np.einsum("gii->gi", work.high[:, start:middle, start:middle])
        exponent = np.where(aliased[:, start:middle], 0, np.frexp(pivots)[1] // 2)
        balance = np.ldexp(1.0, exponent)
        ratios = _multipliers(work, start, middle, stop, aliased) * balance[:, None, :]
        rows = work[:, start:middle, live[2]] * (~aliased[:, start:middle] / balance)[:, :, None]
        work[live] = work[live] - ratios @ rows
    _eliminate_rows(work, middle, stop, sizes, aliased)


def _multipliers(work: Double, start: int, middle: int, stop: int, aliased: Flags) -> Double:
    """Return how much of each finished row start:middle to take from each row middle:stop."""
    done = np.arange(start, middle)
    pivots = work[:, done, done]
    skipped = aliased[:, start:middle]
    pivots.high[skipped] = 1.0
    ratios = work[:, start:middle, middle:stop].mT / pivots[:, None, :]
    return Double(ratios.high * ~skipped[:, None, :], ratios.low * ~skipped[:, None, :])


def qr_upper(rows: Floats) -> Floats:
    """Return the upper triangular R with R'R = rows'rows, without forming that product."""
    return np.asarray(np.linalg.qr(rows, mode="r"))
