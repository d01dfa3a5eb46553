"""Compiling with Numba. Importing this module loads it."""

from collections.abc import Callable
from typing import Any

import numba

# NaN and infinity must reach the sums, so only reordering and fusing are allowed.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract"}}


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the installation nor the home folder can hold the cache
        return numba.njit(**_OPTIONS)(function)
