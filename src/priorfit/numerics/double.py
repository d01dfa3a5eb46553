"""Double-double arrays: about 32 digits, held as the unevaluated sum of two float64 arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from priorfit.numerics import Floats


@dataclass(slots=True, eq=False)
class Double:
    """The array `high + low`, where `high` is that sum rounded to float64."""

    high: Floats
    low: Floats

    __array_ufunc__ = None  # so that NumPy never treats a Double as an object scalar

    @classmethod
    def of(cls, values: Floats) -> "Double":
        return cls(values, np.zeros(values.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.high.shape

    @property
    def mT(self) -> "Double":
        return Double(self.high.mT, self.low.mT)

    def copy(self) -> "Double":
        return Double(self.high.copy(), self.low.copy())

    def __getitem__(self, index: Any) -> "Double":
        return Double(self.high[index], self.low[index])

    def __setitem__(self, index: Any, value: "Double") -> None:
        self.high[index], self.low[index] = value.high, value.low

    def __neg__(self) -> "Double":
        return Double(-self.high, -self.low)

    def __add__(self, other: "Double | Floats") -> "Double":
        if isinstance(other, Double):
            total = exact_sum(self.high, other.high)
            return _normalised(total.high, total.low + (self.low + other.low))
        total = exact_sum(self.high, other)
        return _normalised(total.high, total.low + self.low)

    def __sub__(self, other: "Double | Floats") -> "Double":
        return self + -other

    def __mul__(self, other: "Double | Floats") -> "Double":
        if isinstance(other, Double):
            product = _exact_product(self.high, other.high)
            cross = self.high * other.low + self.low * other.high
        else:
            product = _exact_product(self.high, other)
            cross = self.low * other
        return _normalised(product.high, product.low + cross)

    def __truediv__(self, other: "Double") -> "Double":
        rough = self.high / other.high
        return _normalised(rough, (self - other * rough).high / other.high)

    def sum_rows(self) -> "Double":
        """Sum over the second last axis, in pairs."""
        half = self.shape[-2] // 2
        if not half:
            return self[..., 0, :]
        folded = self[..., half:, :].copy()
        folded[..., :half, :] = folded[..., :half, :] + self[..., :half, :]
        return folded.sum_rows()

    def __matmul__(self, other: "Double") -> "Double":
        """Multiply matrices. The error is relative to the largest entry of each row and column."""
        terms = self.shape[-1]
        left, left_rest = slices(self.high, terms, axis=-1)
        right, right_rest = slices(other.high, terms, axis=-2)
        tail = (left_rest[2] + self.low) @ other.high + self.high @ other.low
        for i in range(3):
            tail += left[i] @ right_rest[2 - i]
        total = Double.of(tail)
        for i, j in ((0, 2), (1, 1), (2, 0), (0, 1), (1, 0), (0, 0)):
            total = total + left[i] @ right[j]
        return total


def exact_sum(a: Floats, b: Floats) -> Double:
    """Return a + b with no rounding error (Knuth's two-sum)."""
    total = a + b
    from_b = total - a
    return Double(total, (a - (total - from_b)) + (b - from_b))


def slices(values: Floats, terms: int, axis: int) -> tuple[list[Floats], list[Floats]]:
    """Cut values into three slices of so few bits that sums of their products are exact.

    Returns the slices and what remains after each. A slice holds whole multiples of one power of
    two, at most 2^bits of them, so `terms` products add up within 53 bits in any order. BLAS
    then makes no rounding error (Ozaki's scheme).
    """
    bits = (53 - max(terms - 1, 1).bit_length()) // 2
    _, exponent = np.frexp(np.abs(values).max(axis=axis, keepdims=True, initial=0.0))
    rounder = np.ldexp(1.5, exponent + 52 - bits)  # its last bit is worth 2^(exponent - bits)
    parts, rests = [], []
    for _ in range(3):
        part = values + rounder
        part -= rounder
        values = values - part
        parts.append(part)
        rests.append(values)
        rounder = rounder * 2.0**-bits
    return parts, rests


def _normalised(large: Floats, small: Floats) -> Double:
    total = large + small
    return Double(total, small - (total - large))


def _exact_product(a: Floats, b: Floats) -> Double:
    """Return a * b with no rounding error (Dekker's product of 26-bit halves)."""
    product = a * b
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    return Double(product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2)


def _halves(values: Floats) -> tuple[Floats, Floats]:
    scaled = values * (2.0**27 + 1)
    upper = scaled - (scaled - values)
    return upper, values - upper
