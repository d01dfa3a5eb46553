"""Cross-products of one slab of rows: by BLAS for numbers, by scatter-adds for codes."""

from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from priorfit.numerics import Floats, Ints
from priorfit.numerics.double import Double, exact_sum, slices
from priorfit.numerics.sparse import scattered
from priorfit.summary.rows import Coded, Rows


def quick_products(rows: Rows, shift: Floats, guess: Floats | None) -> Floats:
    """Return A'A in float64 for A = sqrt(w) [1, x - shift, y - shift - x guess, cells]."""
    with np.errstate(all="ignore"):  # the caller checks the sums
        slab = prepared(rows, shift, guess)
        return products(slab, slab)


def prepared(rows: Rows, shift: Floats, guess: Floats | None = None) -> Rows:
    """Return the rows with the weights folded in, and the numbers as one float64 block."""
    groups, n, d = rows.shape
    row_major = rows.dense[0].shape[2] > 16 and rows.dense[0].strides[1] > rows.dense[0].strides[2]
    dense = np.empty((groups, n, d)) if row_major else np.empty((d, groups, n)).transpose(1, 2, 0)
    dense[..., 0] = 1.0
    start = 1
    for block in rows.dense:
        columns = slice(start, start + block.shape[2])
        start = columns.stop
        np.subtract(block, shift[:, None, columns], out=dense[..., columns], dtype=np.float64)
    if guess is not None:
        dense[..., -1] -= np.einsum("gnj,gj->gn", dense[..., :-1], guess)
    if rows.weights is None:
        return Rows([dense], rows.coded, None)
    root = np.sqrt(rows.weights)
    dense *= root[..., None]
    coded = [replace(c, values=root if c.values is None else root * c.values) for c in rows.coded]
    return Rows([dense], coded, None)


def products(a: Rows, b: Rows) -> Floats:
    """Return A'B, of shape (g, q, q), for prepared rows with the same codes."""
    left, right = a.dense[0].mT, b.dense[0]
    # matmul keeps the GIL when its result is small, however long the sums. dot never does.
    dense: Floats = np.dot(left[0], right[0])[None] if len(left) == 1 else left @ right
    if not a.coded:
        return dense
    groups, d, _ = dense.shape
    edges = list(accumulate((len(column.cells) for column in a.coded), initial=d))
    spans = [slice(start, stop) for start, stop in pairwise(edges)]
    gram = np.empty((groups, edges[-1], edges[-1]))
    gram[:, :d, :d] = dense
    gram[:, d:, :d] = _coded_by_dense(a.coded, b.dense[0])
    gram[:, :d, d:] = (gram[:, d:, :d] if a is b else _coded_by_dense(b.coded, a.dense[0])).mT
    for i, one in enumerate(a.coded):
        for j, other in enumerate(b.coded):
            known = a is b and j < i
            block = gram[:, spans[j], spans[i]].mT if known else _coded_by_coded(one, other)
            gram[:, spans[i], spans[j]] = block
    return gram


def exact_products(rows: Rows, shift: Floats) -> Double:
    """Return A'A to about 32 digits for A = sqrt(w) [1, x - shift, y - shift, cells].

    A is cut into slices whose products have no rounding error.
    """
    root = None if rows.weights is None else np.sqrt(rows.weights)

    def cut(values: Double, scale: Floats | None) -> tuple[list[Floats], list[Floats]]:
        values = values if scale is None else values * scale
        parts, rests = slices(values.high, rows.shape[1], axis=1)
        for rest in rests[1:]:
            rest += values.low
        return parts, [*rests[1:], parts[1] + rests[1] / 2]

    (widened,) = prepared(replace(rows, weights=None), np.zeros(shift.shape)).dense
    dense = cut(exact_sum(widened, -shift[:, None]), None if root is None else root[..., None])
    coded = [
        cut(Double.of(np.ones(c.codes.shape) if c.values is None else c.values), root)
        for c in rows.coded
    ]

    def piece(kind: int, i: int) -> Rows:
        columns = [replace(c, values=v[kind][i]) for c, v in zip(rows.coded, coded, strict=True)]
        return Rows([dense[kind][i]], columns, None)

    # A = s1 + s2 + s3 + r3 = s1 + s2 + r2. `half` plus its transpose is A'A. Only the products
    # with a remainder are rounded, and they are 2^-53 of the total or less.
    s1, s2, s3, r2, r3 = piece(0, 0), piece(0, 1), piece(0, 2), piece(1, 0), piece(1, 1)
    half = Double.of(products(s1, r3) + products(piece(1, 2), r2))  # that piece is s2 + r2 / 2
    half = half + products(s2, s2) / 2 + products(s1, s3) + products(s1, s2) + products(s1, s1) / 2
    return half + half.mT


def cell_sums(codes: Ints, size: int, values: Floats | None) -> Floats:
    """Return (g, size): the sum of the values, or the count, for each code of each group."""
    weights = None if values is None else values.ravel()
    sums = np.bincount(_flat(codes, size), weights, len(codes) * size)
    return sums.reshape(len(codes), size).astype(np.float64, copy=False)


def _flat(codes: Ints, size: int) -> Ints:
    return codes[0] if len(codes) == 1 else (codes + size * np.arange(len(codes))[:, None]).ravel()


def _coded_by_coded(a: Coded, b: Coded) -> Floats:
    if a.values is None or b.values is None:
        values = b.values if a.values is None else a.values
    else:
        values = a.values * b.values
    if a.codes is b.codes:
        return cell_sums(a.codes, len(a.cells), values)[:, :, None] * np.eye(len(a.cells))
    sums = cell_sums(a.codes * len(b.cells) + b.codes, len(a.cells) * len(b.cells), values)
    return sums.reshape(-1, len(a.cells), len(b.cells))


def _coded_by_dense(coded: list[Coded], dense: Floats) -> Floats:
    groups, _, d = dense.shape
    flat = np.ascontiguousarray(dense).reshape(-1, d)
    sums = []
    for column in coded:
        size = len(column.cells)
        values = None if column.values is None else column.values.ravel()
        total = scattered(_flat(column.codes, size), groups * size, flat, values)
        sums.append(total.reshape(groups, size, d))
    return np.concatenate(sums, axis=1)
