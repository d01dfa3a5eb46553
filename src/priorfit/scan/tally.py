"""A summary, with the account of the rows behind it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from priorfit.data.columns import Kind
from priorfit.design.design import merged_kinds
from priorfit.design.limits import check_columns, check_groups, check_levels
from priorfit.errors import DataError, plural
from priorfit.summary.levels import LevelSums, gather_levels
from priorfit.summary.summary import Summary, gather


@dataclass(frozen=True, slots=True, eq=False)
class Account:
    """What was learnt about the columns, and which rows were left out."""

    kinds: Mapping[str, Kind] = field(default_factory=dict)
    declared: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # level orders
    missing: Mapping[str, int] = field(default_factory=dict)  # values, by column
    dropped: Mapping[str, int] = field(default_factory=dict)  # rows, by reason
    notes: tuple[str, ...] = ()

    def merge(self, other: "Account") -> "Account":
        declared = {**other.declared, **self.declared}
        for name in self.declared.keys() & other.declared.keys():
            declared[name] = _merged_order(self.declared[name], other.declared[name])
        return Account(
            merged_kinds(self.kinds, other.kinds),
            declared,
            dict(Counter(self.missing) + Counter(other.missing)),
            dict(Counter(self.dropped) + Counter(other.dropped)),
            tuple(dict.fromkeys(self.notes + other.notes)),
        )

    def losses(self) -> str:
        """Return a sentence on the rows left out, or nothing."""
        columns = ", ".join(f"{name}: {count:,}" for name, count in sorted(self.missing.items()))
        wording = {
            "missing values": f"with missing values ({columns})",
            "zero weight": "with zero weight",
            "totals": "of totals",
        }
        parts = [
            plural(n, "empty row")
            if why == "empty"
            else f"{plural(n, 'row')} {wording.get(why, why)}"
            for why, n in sorted(self.dropped.items())
        ]
        return f"Dropped {'; '.join(parts)}." if parts else ""

    def no_rows(self) -> DataError:
        if not self.dropped:
            return DataError("There are no usable rows: the data is empty. Pass at least one row.")
        return DataError(
            f"There are no usable rows. {self.losses()} "
            "Fill in the values, or leave the emptiest column out of the model."
        )


@dataclass(frozen=True, slots=True, eq=False)
class Tally:
    summary: Summary | None  # None if no row was usable
    account: Account
    keys: pd.Index | None = None  # of the summary's groups, if the rows were split
    levels: LevelSums | None = None

    def merge(self, other: "Tally") -> "Tally":
        account = self.account.merge(other.account)
        keys, places = None, [np.zeros(1, np.intp)] * 2
        if self.keys is not None and other.keys is not None:
            codes, keys = self.keys.append(other.keys).factorize()
            places = np.split(codes, [len(self.keys)])
        pairs = zip((self.summary, other.summary), places, strict=True)
        parts = [(summary, at) for summary, at in pairs if summary is not None]
        if not parts:
            return Tally(None, account, keys)
        groups = 1 if keys is None else len(keys)
        cells = len({cell for summary, _ in parts for cell in summary.cells})
        check_columns(cells, "The formula")
        check_groups(groups, parts[0][0].shift.shape[1] + cells)
        summary, sums = gather(parts, groups), [t.levels for t in (self, other) if t.levels]
        levels = gather_levels(sums, summary) if sums else None
        if levels:
            check_levels({factor: len(own) for factor, own in levels.levels.items()})
        return Tally(summary, account, keys, levels)


def _merged_order(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    if first == second:
        return first
    if list(first) == sorted(first) and list(second) == sorted(second):
        return tuple(sorted({*first, *second}))  # each part was sorted on its own
    return second if set(first) < set(second) else tuple(dict.fromkeys(first + second))
