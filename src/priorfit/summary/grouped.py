"""Summaries of many groups, by stacking groups of similar size."""

from dataclasses import replace

import numpy as np

from priorfit.numerics import Ints
from priorfit.numerics.parallel import in_threads
from priorfit.summary.rows import Rows
from priorfit.summary.summarise import summarise
from priorfit.summary.summary import Summary, gather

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
