"""Summarise rows quickly, and again precisely wherever the quick sums would lose digits."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import add
from typing import TypeVar

import numpy as np
from scipy.linalg import lapack

from priorfit.errors import DataError
from priorfit.numerics import Flags, Floats, Ints
from priorfit.numerics.cholesky import LOOSE_CONDITION, STRICT_CONDITION, inverse_root
from priorfit.numerics.double import Double
from priorfit.numerics.parallel import fold, in_threads, serial_blas
from priorfit.summary.products import cell_sums, exact_products, quick_products
from priorfit.summary.rows import Rows
from priorfit.summary.summary import Summary, gather, sheared

T = TypeVar("T", Floats, Double)

_WIDEST_COMPILED = 256  # BLAS wins beyond this many columns
_FEWEST_COMPILED = 2_000_000  # values; fewer take less time than loading Numba could ever repay
_SMALL = 100_000  # values that are cheap to redo precisely
_SAMPLE = 1024
_LARGEST = 1.000001e100  # the limit, and room for rounding
_TOO_LARGE = (
    "The values are too large to square and add in floating point. "
    "Rescale them to below 1e100, for example with I(x / 1e100)."
)


class NotFiniteError(DataError):
    """A sum is NaN or infinite. The caller knows the columns, and finds out why."""


def summarise(rows: Rows, precisely: bool = False) -> Summary:
    """Return the summary of the rows. Raises NotFiniteError, so clean data needs no other scan."""
    groups, n, _ = rows.shape
    count = np.full(groups, n)
    log_weight = np.zeros(groups)
    present = None
    if rows.weights is not None:
        weights = rows.weights
        if not weights.min() > 0:
            present = np.sign(weights)
            count = np.count_nonzero(weights, axis=1)
            weights = np.where(present, weights, 1.0)  # an absent row adds log(1)
        log_weight = np.log(weights).sum(axis=1)
    counts = [cell_sums(column.codes, len(column.cells), present) for column in rows.coded]
    cell_counts = np.concatenate([np.empty((groups, 0)), *counts], axis=1).astype(np.intp)
    with np.errstate(all="ignore"):
        shift, guess = _rough_fit(rows)
        quick = _finite(_quick_gram(rows, shift, guess))
        poor = _is_poor(rows, quick, cell_counts == 0, guess) | precisely
        gram = Double.of(quick) if guess is None else sheared(Double.of(quick), guess)
        if poor.any():
            again = rows if poor.all() else rows[poor]
            gram[poor] = _summed(partial(exact_products, shift=shift[poor]), again, 131_072)
            _finite(gram.high)
        _check_sizes(gram.high, shift)
    cells = tuple(cell for column in rows.coded for cell in column.cells)
    return Summary(count, log_weight, shift, cells, cell_counts, gram)


def shared_products(rows: Rows) -> Floats:
    """Return the plain cross-products of one group whose coded columns all have the same cells.

    Those add up, as the pieces of a spline basis do.
    """
    shift = np.zeros((1, rows.shape[2]))
    if not rows.coded:
        return _finite(quick_products(rows, shift, None))[0]
    from priorfit.summary.kernel import compiled_products  # noqa: PLC0415 (loads Numba)

    return _finite(compiled_products(rows, shift, None, shared=True))[0]


def _rough_fit(rows: Rows) -> tuple[Floats, Floats | None]:
    """Return rough means, and rough slopes if x explains nearly all of y, from a sample.

    Taking both out of the rows first avoids the cancellation that ruins sums of squares.
    """
    groups, n, d = rows.shape
    if not rows.shiftable:
        return np.zeros((groups, d)), None
    size = max(_SAMPLE, 5 * d // 4) if groups == 1 else 4
    sample = [block[:, :: max(n // size, 1)] for block in rows.dense]
    values = np.concatenate(
        [np.zeros((*sample[0].shape[:2], 1)), *sample], axis=2, dtype=np.float64
    )
    shift = _finite(np.einsum("gnj->gj", values) / values.shape[1])
    if groups > 1 or n < 8 * size or d == 2:
        return shift, None
    values -= shift[:, None]
    values[..., 0] = 1.0
    with serial_blas:
        gram = values[0].T @ values[0]
        total = gram[-1, -1]
        root, failed = lapack.dpotrf(gram.T, overwrite_a=True)
        # A sample leaves a share 1 - d / rows of the noise in its residuals.
        noise = root[-1, -1] ** 2 / (1 - d / values.shape[1])
        if failed or total < LOOSE_CONDITION / 2 * noise:
            return shift, None
        guess = lapack.dtrtrs(root[:-1, :-1], root[:-1, -1])[0]
    guess[0] = 0.0
    return shift, guess[None]


def _quick_gram(rows: Rows, shift: Floats, guess: Floats | None) -> Floats:
    groups, n, d = rows.shape
    if groups > 1 or d > _WIDEST_COMPILED or n * d < _FEWEST_COMPILED:
        return _summed(partial(quick_products, shift=shift, guess=guess), rows, 400_000)
    from priorfit.summary.kernel import compiled_products  # noqa: PLC0415 (loads Numba)

    work = partial(compiled_products, shift=shift, guess=guess)
    return _summed(work, rows, 400_000 if rows.coded else 1_500_000)


def _summed(work: Callable[[Rows], T], rows: Rows, values: int) -> T:
    """Add up work(slab) over slabs of about this many values, or enough to outweigh their sums."""
    groups, n, d = rows.shape
    cells = sum(len(column.cells) for column in rows.coded)
    count = -(-n // max(values // d, 2 * d, 4 * cells**2 // d))
    if count == 1:
        return work(rows)
    slabs = (rows[:, n * i // count : n * (i + 1) // count] for i in range(count))
    return fold(add, (map if groups * n * d <= 4 * _SMALL else in_threads)(work, slabs))


def _is_poor(rows: Rows, gram: Floats, absent: Flags, guess: Floats | None) -> Flags:
    """Say for each group whether rounding in its float64 sums could reach the estimates."""
    groups, n, d = rows.shape
    if rows.coded:
        independent = np.concatenate([column.independent for column in rows.coded])
        kept = np.concatenate([np.arange(d), d + np.flatnonzero(independent)])
        gram = gram[:, kept[:, None], kept]
        cells = np.arange(d, len(kept))
        gram[:, cells, cells] += absent[:, independent]
    _, inflation = inverse_root(gram)
    small = groups * n * (d + len(rows.coded)) <= _SMALL
    poor: Flags = inflation > (STRICT_CONDITION if small else LOOSE_CONDITION)
    if guess is not None:
        # Subtracting the rough fit rounds each residual at the size of the terms taken out.
        squares = gram.diagonal(0, 1, 2)
        poor |= (guess**2 * squares[:, : d - 1]).sum(axis=1) > 1e10 * squares[:, d - 1]
    return poor


def _check_sizes(gram: Floats, shift: Floats) -> None:
    """Refuse a column whose centre or spread is past the limit."""
    squares = gram.diagonal(0, 1, 2)
    if np.abs(shift).max() > _LARGEST or (squares > _LARGEST**2 * squares[:, :1]).any():
        raise NotFiniteError(_TOO_LARGE)


def _finite(values: Floats) -> Floats:
    if not np.abs(values).max() < 1e250:  # room is left for merging and for Dekker's product
        raise NotFiniteError(_TOO_LARGE)
    return values


_STACK_VALUES = 400_000


def group_order(codes: Ints, groups: int) -> tuple[Ints, Ints]:
    """Return the rows sorted by group, and where each group starts (with the end at the end)."""
    from scipy.sparse import csc_array  # noqa: PLC0415 (slow to import)

    n = len(codes)
    # Transposing a sparse matrix is a counting sort, many times faster than argsort.
    entries = np.ones(n, np.int8), codes.astype(np.int32), np.arange(n + 1, dtype=np.int32)
    by_group = csc_array(entries, (groups, n)).tocsr()
    return by_group.indices, by_group.indptr.astype(np.intp)


def summarise_groups(rows: Rows, codes: Ints, groups: int) -> Summary:
    """Summarise rows of shape (1, n), where row i belongs to the group codes[i]."""
    order, starts = group_order(codes, groups)
    sizes = np.diff(starts)
    filled = np.flatnonzero(sizes)
    classes = (3 * np.log2(sizes[filled])).astype(int)  # sizes in a class differ by under 26%
    width = rows.shape[2] + sum(len(column.cells) for column in rows.coded)
    stacks = []
    for members in (filled[classes == each] for each in np.unique(classes)):
        step = max(_STACK_VALUES // max(sizes[members].max() * rows.shape[2], width**2), 1)
        stacks += [members[i : i + step] for i in range(0, len(members), step)]

    def summarised(chosen: Ints) -> tuple[Summary, Ints]:
        size = sizes[chosen, None]
        position = np.arange(size.max())
        uneven = size.min() < len(position)
        places = starts[chosen, None] + (np.minimum(position, size - 1) if uneven else position)
        stack = rows.take(order.take(places).astype(np.intp))
        if uneven:  # a short group repeats its last row with weight zero
            real = (position < size).astype(np.float64)
            stack = replace(stack, weights=real if stack.weights is None else real * stack.weights)
        return summarise(stack), chosen

    return gather(list(in_threads(summarised, stacks)), groups)
