"""The compiled pass over tall, narrow rows. Importing this module loads Numba."""

from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

from priorfit.numerics import Floats, Ints
from priorfit.numerics.jit import compiled
from priorfit.summary.rows import Rows

_BLOCK = 256  # rows held in cache at a time
# A tile's sums must all stay in registers. AVX2 has 16 of those, and AVX-512 and ARM have 32.
_FEATURES = binding.get_host_cpu_features()
_ACROSS = 3 if _FEATURES.get("sse2") and not _FEATURES.get("avx512f") else 4
_PITCH = _BLOCK + 8  # a power of two would map every column to the same cache sets


def compiled_products(
    rows: Rows, shift: Floats, guess: Floats | None, shared: bool = False
) -> Floats:
    """Return what `quick_products` does, for one group.

    With `shared`, the coded columns have the same cells, and a row's codes must be rising.
    """
    _, n, d = rows.shape
    # The kernel reads columns by address, so one compiled version serves every memory layout.
    blocks = [np.require(block[0], np.float64, "A") for block in rows.dense]
    layout = [(b.ctypes.data, *b.strides, b.shape[1]) for b in blocks]
    addresses = np.array([start + j * gap for start, _, gap, k in layout for j in range(k)])
    steps = np.array([stride // 8 for _, stride, _, k in layout for _ in range(k)])
    slopes = np.zeros(d - 1) if guess is None else np.ascontiguousarray(guess[0])
    scale = np.empty(0) if rows.weights is None else np.sqrt(rows.weights[0])
    scaled = any(column.values is not None for column in rows.coded)
    places = np.empty((len(rows.coded), n), np.uint32)
    values, size = np.ones((len(rows.coded), n if scaled else 0)), d
    for i, column in enumerate(rows.coded):
        start = d if shared else size
        np.add(column.codes[0], start, out=places[i], casting="unsafe")
        size = start + len(column.cells)
        if column.values is not None:
            values[i] = column.values[0]
    lower = np.zeros((size, size))
    _accumulate(addresses, steps, shift[0], slopes, scale, places, values, lower)
    return lower[None]


@intrinsic  # type: ignore[untyped-decorator]
def _pointer(_: Any, address: Any) -> Any:
    pointer = numba.types.CPointer(numba.float64)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(address), generate


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        read, second_level, data = map(cgutils.int32_t, (0, 2, 1))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [pointer, read, second_level, data])

    return numba.void(address), generate


@compiled
def _accumulate(
    addresses: Ints,
    steps: Ints,
    shift: Floats,
    guess: Floats,
    scale: Floats,
    places: Any,
    values: Floats,
    lower: Floats,
) -> None:
    width, n = len(shift), places.shape[1]
    padded = width + 4
    upper = np.zeros((padded, padded))
    memory = np.zeros(padded * _PITCH + 8)
    skip = -(memory.ctypes.data // 8) % 8  # start on a cache line
    buffer = memory[skip : skip + padded * _PITCH].reshape(padded, _PITCH)
    for i in range(_BLOCK):
        buffer[0, i] = 1.0
    # The cache lines of a block. Those of the next block are requested a few at a time between
    # tiles, so that waiting for memory overlaps with multiplying.
    lines, moves, count = np.zeros(width * _BLOCK, np.intp), np.zeros(width * _BLOCK, np.intp), 0
    for j in range(width - 1):
        if j == 0 or addresses[j] // 64 != addresses[j - 1] // 64:
            for i in range(0, _BLOCK, max(8 // max(abs(steps[j]), 1), 1)):
                lines[count], moves[count] = addresses[j] + 8 * steps[j] * i, 8 * steps[j]
                count += 1
    tiles = 0
    for j in range(0, width, 4):
        tiles += len(range(j, width, _ACROSS))
    share = count // tiles + 1
    for start in range(0, n, _BLOCK):
        rows = min(_BLOCK, n - start)
        for j in range(1, width):
            step, origin = steps[j - 1], shift[j]
            column = _pointer(addresses[j - 1] + 8 * step * start)
            if step == 1:
                for i in range(rows):
                    buffer[j, i] = column[i] - origin
            else:
                for i in range(rows):
                    buffer[j, i] = column[i * step] - origin
        for j in range(1, width - 1):
            slope = guess[j]
            if slope != 0:
                for i in range(rows):
                    buffer[width - 1, i] -= slope * buffer[j, i]
        if len(scale):
            for i in range(rows):
                buffer[0, i] = scale[start + i]
            for j in range(1, width):
                for i in range(rows):
                    buffer[j, i] *= buffer[0, i]
        line = 0
        for j in range(0, width, 4):
            for k in range(j, width, _ACROSS):
                for i in range(line, min(line + share, count)):
                    _prefetch(lines[i] + moves[i] * (start + _BLOCK))
                line += share
                _add_tile(buffer, rows, np.uint32(j), np.uint32(k), upper)
        _scatter(buffer, width, start, rows, places, values, lower)
    for j in range(width):
        for k in range(j + 1):
            lower[j, k] = upper[k, j]
    for j in range(len(lower)):
        for k in range(j):
            lower[k, j] = lower[j, k]


@compiled
def _scatter(
    buffer: Floats, width: int, start: int, rows: int, places: Any, values: Floats, lower: Floats
) -> None:
    """Add each row's products with its cells. Row 0 of the buffer holds the root weights."""
    scaled = values.shape[1] > 0
    for c in range(len(places)):
        for i in range(rows):
            place = places[c, start + i]
            value = buffer[0, i] * values[c, start + i] if scaled else buffer[0, i]
            for j in range(width):
                lower[place, j] += value * buffer[j, i]
            for other in range(c + 1):
                own = buffer[0, i] * values[other, start + i] if scaled else buffer[0, i]
                lower[place, places[other, start + i]] += value * own


@compiled
def _add_tile(buffer: Floats, rows: int, j: np.uint32, k: np.uint32, upper: Floats) -> None:
    """Add a tile of 4 x _ACROSS products. Sums that are not stored are never computed.

    Unsigned positions spare Numba its checks for negative indices.
    """
    s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = 0.0
    s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = 0.0
    for i in range(rows):
        a0, a1, a2, a3 = buffer[j, i], buffer[j + 1, i], buffer[j + 2, i], buffer[j + 3, i]
        b0, b1, b2, b3 = buffer[k, i], buffer[k + 1, i], buffer[k + 2, i], buffer[k + 3, i]
        s00, s01, s02, s03 = s00 + a0 * b0, s01 + a0 * b1, s02 + a0 * b2, s03 + a0 * b3
        s10, s11, s12, s13 = s10 + a1 * b0, s11 + a1 * b1, s12 + a1 * b2, s13 + a1 * b3
        s20, s21, s22, s23 = s20 + a2 * b0, s21 + a2 * b1, s22 + a2 * b2, s23 + a2 * b3
        s30, s31, s32, s33 = s30 + a3 * b0, s31 + a3 * b1, s32 + a3 * b2, s33 + a3 * b3
    sums = (s00, s10, s20, s30, s01, s11, s21, s31, s02, s12, s22, s32)
    for i in range(12):
        upper[j + i % 4, k + i // 4] += sums[i]
    if _ACROSS == 4:
        for i, total in enumerate((s03, s13, s23, s33)):
            upper[j + i, k + 3] += total
