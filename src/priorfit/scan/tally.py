"""A summary with the account of the rows behind it, and how two of them merge."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from priorfit.data.columns import Kind
from priorfit.design.design import Design, merged_kinds
from priorfit.design.encoding import Encoder
from priorfit.design.expressions import Column, Factor, as_factor
from priorfit.design.factors import FactorOptions
from priorfit.design.formula import Grouped
from priorfit.design.limits import (
    MOST_SHOWN_LEVELS,
    check_columns,
    check_groups,
    check_levels,
    check_slopes,
)
from priorfit.errors import DataError, plural
from priorfit.priors.assignment import short_key
from priorfit.scan.fingerprints import MOST_BATCHES, Fingerprint, Unweighted
from priorfit.summary.levels import LevelSums, gather_levels, moved_to_levels
from priorfit.summary.summary import Summary, gather


@dataclass(frozen=True, slots=True, eq=False)
class Account:
    """What was learnt about the columns, which rows were left out, and how to know the rest."""

    kinds: Mapping[str, Kind] = field(default_factory=dict)
    declared: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # level orders
    missing: Mapping[str, int] = field(default_factory=dict)  # values, by column
    dropped: Mapping[str, int] = field(default_factory=dict)  # rows, by reason
    notes: tuple[str, ...] = ()
    # The count and the sum of each of the design's `indirect_columns`.
    totals: Mapping[str, tuple[int, float]] = field(default_factory=dict)
    batches: tuple[Fingerprint, ...] = ()  # of the pieces of files, and of parts that were joined
    unweighted: Unweighted | None = None  # only with weights or offsets
    # The count, the least and the most of each numeric column, in chunks that are small.
    ranges: Mapping[str, tuple[int, float, float]] = field(default_factory=dict)

    def range_of(self, name: str, n: int) -> tuple[float, float] | None:
        """Return the least and the most of a column, if all n rows went into them."""
        count, low, high = self.ranges.get(name, (0, 0.0, 0.0))
        return (low, high) if count == n else None

    def merge(self, other: "Account") -> "Account":
        declared = {**other.declared, **self.declared}
        for name in self.declared.keys() & other.declared.keys():
            declared[name] = _merged_order(self.declared[name], other.declared[name])
        totals = {**other.totals, **self.totals}
        for name in self.totals.keys() & other.totals.keys():
            (n, first), (m, second) = self.totals[name], other.totals[name]
            totals[name] = n + m, first + second
        ranges = {**other.ranges, **self.ranges}
        for name in self.ranges.keys() & other.ranges.keys():
            (n, low, high), (m, least, most) = self.ranges[name], other.ranges[name]
            ranges[name] = n + m, min(low, least), max(high, most)
        batches, unweighted = self.batches, self.unweighted or other.unweighted
        if other.batches:
            batches = tuple(dict.fromkeys(batches + other.batches))[-MOST_BATCHES:]
        if self.unweighted and other.unweighted:
            unweighted = self.unweighted.merge(other.unweighted)
        return Account(
            merged_kinds(self.kinds, other.kinds),
            declared,
            dict(Counter(self.missing) + Counter(other.missing)),
            dict(Counter(self.dropped) + Counter(other.dropped)),
            tuple(dict.fromkeys(self.notes + other.notes)),
            totals,
            batches,
            unweighted,
            ranges,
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

    def negated(self) -> "Tally":
        """Return what takes these rows out of a tally that has them. Their levels stay in it."""
        summary, sums = self.summary, self.levels
        assert summary
        summary = replace(
            summary,
            count=-summary.count,
            log_weight=-summary.log_weight,
            cell_counts=np.zeros_like(summary.cell_counts),
            gram=-summary.gram,
        )
        if sums:
            counts = {factor: -own for factor, own in sums.counts.items()}
            sums = replace(
                sums, counts=counts, dense=-sums.dense, by_cells=-sums.by_cells, own=-sums.own
            )
        return Tally(summary, Account(), None, sums)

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
            for factor, count in Counter(factor for factor, _ in levels.blocks).items():
                check_slopes(count, factor)
        return Tally(summary, account, keys, levels)


def _merged_order(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    if first == second:
        return first
    if list(first) == sorted(first) and list(second) == sorted(second):
        return tuple(sorted({*first, *second}))  # each part was sorted on its own
    return second if set(first) < set(second) else tuple(dict.fromkeys(first + second))


def with_absorbable(design: Design, having_priors: Iterable[str]) -> Design:
    """Allow main effects that are in no interaction and have no contrasts and no prior."""
    formula, named = design.formula, list(having_priors)
    if design.entry != "formula" or formula.pooled or {"*", "Intercept"}.intersection(named):
        return design
    uses = Counter(variable for term in formula.terms for variable in term)
    written = [each.label for each in formula.absorbed]
    own = {short_key(name).partition("[")[0] for name in named + written}
    terms = [
        t
        for t, (variable, *others) in enumerate(formula.terms)
        if not others
        and uses[variable] == 1
        and _is_plain(variable)
        and short_key(variable.label) not in own
    ]
    return replace(design, absorbable=tuple(terms))


def _is_plain(variable: object) -> bool:
    if isinstance(variable, Factor):
        return replace(variable.options, ignore_case=None) == FactorOptions()
    return isinstance(variable, Column)


class LevelsSeen:
    """Counts levels across the chunks of one pass, so that later ones are absorbed at once."""

    def __init__(self, earlier: Tally) -> None:
        self.large = set(earlier.levels.levels if earlier.levels else ())
        self.seen: dict[str, set[str]] = {}

    def absorbed(self, encoder: Encoder, factor_terms: Iterable[int]) -> dict[int, Grouped]:
        found = {}
        for term in set(encoder.design.absorbable).intersection(factor_terms):
            factor = as_factor(encoder.design.formula.terms[term][0])
            if factor.label not in self.large:
                labels, counts = encoder.factor(factor)
                seen, present = self.seen.setdefault(factor.label, set()), counts.nonzero()[0]
                seen.update(labels.levels[i] for i in present[: MOST_SHOWN_LEVELS + 1].tolist())
                if len(seen) <= MOST_SHOWN_LEVELS:
                    continue
                self.large.add(factor.label)
            found[term] = Grouped((factor,))
        return found


def merged(design: Design, first: Tally, second: Tally) -> Tally:
    """Merge tallies, absorbing each factor that either has absorbed or that now grows too large."""
    parts = [first, second]
    cells = {cell for part in parts if part.summary for cell in part.summary.cells}
    for term, size in sorted(Counter(cell[0] for cell in cells).items()):
        label = design.formula.terms[term][0].label
        already = any(part.levels and label in part.levels.levels for part in parts)
        if term in design.absorbable and (already or size > MOST_SHOWN_LEVELS):
            parts = [_absorbed(part, term, label) for part in parts]
    return parts[0].merge(parts[1])


def _absorbed(tally: Tally, term: int, label: str) -> Tally:
    if tally.summary is None or (tally.levels and label in tally.levels.levels):
        return tally
    summary, levels = moved_to_levels(tally.summary, tally.levels, term, label)
    return replace(tally, summary=summary, levels=levels)
