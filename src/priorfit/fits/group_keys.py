"""The keys of groups: from labels back to the values that a table should show, in order."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_TYPES = (
    (r"^(0|-?[1-9]\d*)$", pa.int64()),
    (r"^-?(0|[1-9]\d{0,14}|(0|[1-9]\d*)\.\d+(e-?\d+)?)$", pa.float64()),
    (r"^(True|False)$", pa.bool_()),
    (r"^\d{4}-\d\d-\d\d(T[\d:.]+)?$", pa.timestamp("ms")),
)


def key_frame(
    keys: pd.Index, by: Sequence[str], declared: Mapping[str, Sequence[str]]
) -> pd.DataFrame:
    """Return a column per key, sorted, with each group's first position as the index."""
    columns = [keys.to_numpy()] if len(by) == 1 else list(zip(*keys, strict=True))
    frame = pd.DataFrame(
        {
            name: _typed(labels, declared.get(f"by {name}"))
            for name, labels in zip(by, columns, strict=True)
        }
    )
    return frame.sort_values(list(by))


def _typed(labels: Any, order: Sequence[str] | None) -> Any:
    """Return numbers, booleans or dates if every label is one, and otherwise text."""
    text = pa.array(labels, pa.string())
    for pattern, kind in _TYPES:
        if pc.all(pc.match_substring_regex(text, pattern)).as_py():
            with suppress(pa.ArrowInvalid):
                return text.cast(kind).to_pandas()
    if order and set(order).issuperset(labels):
        return pd.Categorical(labels, order)
    return text.to_pandas()
