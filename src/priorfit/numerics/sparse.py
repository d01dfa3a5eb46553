"""The few things that are done with sparse matrices. SciPy's are slow to import."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from priorfit.numerics import Floats, Ints

Sparse = Any  # a scipy.sparse.csr_array
Entries = tuple[Ints, Ints, Floats]  # rows, columns and values; those at one place add

_DENSE_VALUES = 4_000_000


def summed(parts: Sequence[Entries], shape: tuple[int, int]) -> Sparse:
    from scipy.sparse import csr_array  # noqa: PLC0415

    if not parts:
        return csr_array(shape)
    rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
    return csr_array((values, (rows, columns)), shape)


def scattered(codes: Ints, size: int, matrix: Floats, scale: Floats | None = None) -> Floats:
    """Return (size, k): the sum of scale * row over the rows of `matrix` that have each code."""
    if matrix.flags.f_contiguous and scale is None:
        return np.stack([np.bincount(codes, column, size) for column in matrix.T], dtype=float).T
    from scipy.sparse import csc_array  # noqa: PLC0415

    n = len(codes)
    spread = csc_array((np.ones(n) if scale is None else scale, codes, np.arange(n + 1)), (size, n))
    return spread @ matrix


def weighted_gram(matrix: Sparse, weights: Floats) -> Floats:
    """Return M' diag(weights) M as a dense matrix. The weights must not be negative."""
    rows, width = matrix.shape
    matrix = matrix.multiply(np.sqrt(weights)[:, None]).tocsr()
    # BLAS is about 200 times as fast per product as sparse multiplication.
    if rows * width**2 > 200 * np.sum(np.diff(matrix.indptr).astype(float) ** 2):
        return (matrix.T @ matrix).toarray()
    step, total = max(_DENSE_VALUES // max(width, 1), 1), np.zeros((width, width))
    for start in range(0, rows, step):
        block = matrix[start : start + step].toarray()
        total += block.T @ block
    return total
