"""Leaving out the rows that cannot be used, and refusing values that are wrong."""

from collections import Counter
from typing import NoReturn

import numpy as np

from priorfit.data.columns import Chunk, Numbers
from priorfit.design.design import Design
from priorfit.design.limits import LARGEST_VALUE
from priorfit.errors import DataError
from priorfit.numerics import Flags, Floats


def usable(design: Design, chunk: Chunk) -> tuple[Flags, Counter[str], Counter[str]]:
    """Return the rows to use, the missing values by column, and the rows dropped by reason."""
    keep = np.ones(len(chunk), dtype=bool)
    dropped: Counter[str] = Counter()

    def drop(reason: str, rows: Flags) -> None:
        dropped[reason] = int(np.count_nonzero(rows & keep))
        keep[:] &= ~rows

    if chunk.blank is not None:
        drop("empty", chunk.blank)
    if design.weights is not None and design.weights in chunk.numbers:
        drop("zero weight", chunk.numbers[design.weights] == 0)
    suspect = {name: values for name, values in chunk.numbers.items() if _is_suspect(values)}
    gaps = {name: np.isnan(values) for name, values in suspect.items()}
    gaps |= {name: c.codes < 0 for name, c in chunk.labels.items() if c.codes.min(initial=0) < 0}
    missing = Counter({name: int(np.count_nonzero(gap & keep)) for name, gap in gaps.items()})
    if gaps:
        drop("missing values", np.logical_or.reduce(list(gaps.values())))
    for name, values in suspect.items():
        if (infinite := np.isinf(values) & keep).any():
            _refuse(chunk, name, infinite, "Correct it, or replace it by a missing value.")
        if name in design.plain_columns and values.itemsize >= 8:
            large = (np.abs(values) > LARGEST_VALUE) & keep
            if large.any():
                _refuse(chunk, name, large, "That is too large: rescale the column to below 1e100.")
    return keep, +missing, +dropped


def _is_suspect(values: Numbers) -> bool:
    """Say, from one scan, whether any value may be missing, infinite or too large."""
    if values.dtype.kind != "f":
        return False
    if values.itemsize < 8:
        return not np.isfinite(values).all()
    with np.errstate(all="ignore"):
        return not np.einsum("i,i", values, values) <= LARGEST_VALUE**2


def precisions(design: Design, chunk: Chunk) -> Floats | None:
    """Return weight / sigma^2 for each row, if the design has either."""
    result = None
    for name, power, rule in (
        (design.weights, 1, "Weights are relative precisions, so they cannot be negative."),
        (design.sigmas, -2, "A known error must be positive."),
    ):
        if name is not None and name in chunk.numbers:
            values = chunk.numbers[name].astype(np.float64, copy=False)
            if not values.min(initial=1.0) > 0:
                _refuse(chunk, name, ~(values > 0), f"{rule} Correct it, or remove the row.")
            if power < 0 and float(values.min(initial=1.0)) < 1 / LARGEST_VALUE:
                remedy = "That is too small: the limit is 1e-100. Use other units."
                _refuse(chunk, name, values < 1 / LARGEST_VALUE, remedy)
            with np.errstate(over="ignore"):
                own = values if power == 1 else 1 / values**2
                result = own if result is None else result * own
    return result


def _refuse(chunk: Chunk, name: str, wrong: Flags, remedy: str) -> NoReturn:
    row = int(wrong.argmax())
    value = chunk.numbers[name][row]
    what = f"an infinite value ({value})" if np.isinf(value) else f"{value:g}"
    raise DataError(
        f"Column {name.strip('()')!r} has {what} in {chunk.place.describe(row)}. {remedy}"
    )
