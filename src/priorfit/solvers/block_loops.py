"""Compiled loops over the pairs of entries in sparse rows. Importing this module loads Numba."""

from typing import Any

import numpy as np

from priorfit.numerics import Floats
from priorfit.numerics.jit import compiled
from priorfit.numerics.sparse import Sparse


def add_outer(rows: Sparse, middles: Floats) -> Floats:
    """Return the sum of B' M B over the runs B of k rows, whose columns must be in order."""
    lower = np.zeros((rows.shape[1],) * 2)
    _add_outer(*_parts(rows), np.ascontiguousarray(middles), lower)
    return lower


def quadratic_forms(rows: Sparse, k: int, middle: Floats) -> Floats:
    """Return B Q B' for each run B of k rows."""
    forms = np.zeros((rows.shape[0] // k, k, k))
    _quadratic_forms(*_parts(rows), np.ascontiguousarray(middle), forms)
    return forms


def _parts(rows: Sparse) -> tuple[Any, ...]:
    """Unsigned positions spare Numba its checks for negative indices."""
    return rows.indptr.astype(np.uint64), rows.indices.astype(np.uint32), rows.data


@compiled
def _add_outer(starts: Any, columns: Any, values: Floats, middles: Floats, total: Floats) -> None:
    k = middles.shape[1]
    for row in range(len(starts) - 1):
        for b in range(k):
            other, middle = row - row % k + b, middles[row // k, row % k, b]
            for i in range(starts[row], starts[row + 1]):
                column, left = columns[i], values[i] * middle
                for j in range(starts[other], starts[other + 1]):
                    if columns[j] > column:
                        break
                    total[column, columns[j]] += left * values[j]
    for i in range(len(total)):
        for j in range(i):
            total[j, i] = total[i, j]


@compiled
def _quadratic_forms(
    starts: Any, columns: Any, values: Floats, middle: Floats, forms: Floats
) -> None:
    k = forms.shape[1]
    for row in range(len(starts) - 1):
        for b in range(k):
            other, total = row - row % k + b, 0.0
            for i in range(starts[row], starts[row + 1]):
                inner = 0.0
                for j in range(starts[other], starts[other + 1]):
                    inner += middle[columns[i], columns[j]] * values[j]
                total += values[i] * inner
            forms[row // k, row % k, b] = total
