"""Numbers as text: as they were typed, or with the decimals that their error calls for."""

import math
from collections.abc import Sequence
from decimal import Decimal

ABSENT = "-"
_MOST_DIGITS = 16


def magnitude(value: float) -> int:
    """Return the power of ten of the first digit."""
    return math.floor(math.log10(abs(value)))


def typed(value: float, digits: int = 6, error: float = math.nan) -> str:
    """Write a setting as it was typed. One that was computed is `rounded`.

    A computed number uses all 16 or 17 digits of a float, which is how the two are told apart.
    """
    value = float(value)
    if float(f"{value:.{min(digits + 9, 15)}g}") != value:
        return rounded(value, digits, error)
    if abs(value) >= 1e9 and float(short := f"{value:g}") == value:
        return short
    return repr(value + 0.0).removesuffix(".0")


def rounded(value: float, digits: int, error: float = math.nan) -> str:
    """Write these significant digits, or enough to resolve the error, without trailing zeros."""
    if 0 < error < abs(value) < math.inf:
        digits = min(max(digits, magnitude(value) - magnitude(error) + 2), 17)
    return f"{value:.{digits}g}"


def percent(fraction: float) -> str:
    """Write a level or a share as it was typed: 0.999999 is 99.9999%."""
    return f"{typed(float(100 * Decimal(repr(float(fraction)))))}%"


def tail_percents(level: float) -> tuple[str, str]:
    """Name the ends of a central interval: 2.5% and 97.5%."""
    exact = Decimal(repr(float(level)))
    lower, upper = float(50 * (1 - exact)), float(50 * (1 + exact))
    return f"{typed(lower, 4)}%", f"{typed(upper, 4, lower)}%"


def with_interval(
    estimate: float, lower: float, upper: float, *others: float, digits: int = 4
) -> list[str]:
    """Write an estimate, its interval and any values to compare with them, with equal decimals.

    >>> with_interval(10.0000123, 10.0000101, 10.0000145)
    ['10.0000123', '10.0000101', '10.0000145']
    """
    width = upper - lower
    # A skewed interval has one end near the estimate, and that sets the decimals.
    gaps = [gap / 2 for gap in (estimate - lower, upper - estimate) if gap > 1e-4 * width]
    if lower > 1e-3 * width:  # a positive end must not read as zero
        gaps.append(10 * lower)
    if upper < -1e-3 * width:
        gaps.append(-10 * upper)
    error = min([width / 4, *gaps])
    return together([estimate, lower, upper], digits, error, others)


def together(
    values: Sequence[float], digits: int, error: float = math.nan, others: Sequence[float] = ()
) -> list[str]:
    """Write numbers with one last place, and one exponent if they need any.

    The largest gets `digits` significant digits, or more to give two of the error. `others`
    follow the same form, unless they are of another size altogether.
    """
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0.0)
    if not largest and any(others):
        return together([*values, *others], digits, error)
    if not largest:
        return ["0" if math.isfinite(value) else ABSENT for value in (*values, *others)]
    first = magnitude(largest)
    last = first - digits + 1
    if 0 < error < math.inf:
        last = max(min(last, magnitude(error) - 1), first - _MOST_DIGITS + 1)
    exponent = first if first < -4 or (first >= 7 and last > 0) else 0
    decimals, suffix = max(exponent - last, 0), f"e{exponent:+03d}" if exponent else ""

    def write(value: float) -> str:
        if not math.isfinite(value):
            return ABSENT
        if abs(value) > 1e3 * largest:
            return rounded(value, digits)
        text = f"{Decimal(float(value)).scaleb(-exponent):.{decimals}f}"
        return (text if float(text) else text.removeprefix("-")) + suffix

    return [write(value) for value in (*values, *others)]
