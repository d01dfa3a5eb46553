"""Combining many parts as a balanced tree."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import TypeVar

T = TypeVar("T")


def fold(combine: Callable[[T, T], T], parts: Iterable[T]) -> T:
    """Combine one or more parts in order, pairing equals as a binary counter does.

    Only log2(count) parts are alive at once, and rounding errors grow with that depth.
    """
    stack: list[T] = []
    for count, part in enumerate(parts, start=1):
        stack.append(part)
        for _ in range((count & -count).bit_length() - 1):
            later = stack.pop()
            stack[-1] = combine(stack[-1], later)
    return reduce(combine, stack)
