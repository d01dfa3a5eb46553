"""From a source to a tally."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from priorfit.data.columns import Chunk
from priorfit.data.source import Source
from priorfit.design.cleaning import precisions, usable
from priorfit.design.design import Design
from priorfit.design.encoding import Encoder
from priorfit.design.expressions import Applied, HasLabel, Transformed
from priorfit.design.factors import lookalikes, natural_order
from priorfit.design.formula import Grouped
from priorfit.design.limits import FEWEST_IDENTIFIERS, check_levels
from priorfit.design.structure import shapes
from priorfit.errors import DataError
from priorfit.numerics import Flags
from priorfit.scan.absorbing import LevelsSeen, merged
from priorfit.scan.tally import Account, Tally
from priorfit.summary.level_pass import Grouping, summarise_levels
from priorfit.summary.rows import Rows
from priorfit.summary.summarise import NotFiniteError, summarise


def tally_source(design: Design, source: Source, earlier: Tally | None = None) -> Tally:
    """Summarise a source, reading its columns as `earlier` rows were read."""
    earlier = earlier or Tally(None, Account())
    work = partial(_tally_chunk, design, earlier.account, LevelsSeen(earlier))
    return source.reduce(design.requests(earlier.account.kinds), work, partial(merged, design))


def usable_rows(design: Design, chunk: Chunk) -> tuple[Flags, Account]:
    """Return which rows of a chunk are usable, and the account of the others."""
    keep, missing, dropped = usable(design, chunk)
    return keep, _account(chunk, missing, dropped)


def cleaned(design: Design, chunk: Chunk) -> tuple[Chunk, Account]:
    keep, account = usable_rows(design, chunk)
    return chunk if keep.all() else chunk.take(keep), account


def encoded(
    design: Design, chunk: Chunk, account: Account, earlier: Account, seen: LevelsSeen | None = None
) -> tuple[Rows, list[Grouping], Account]:
    """Return the design columns of usable rows, and the account with any declared level orders."""
    encoder = Encoder(design, chunk)
    # The summary always holds a constant, so its columns are arranged as if for an intercept.
    formula, kinds = design.formula, {**chunk.kinds, **earlier.kinds}
    own = shapes(formula, kinds, True)
    large = seen.absorbed(encoder, (t for t, s in enumerate(own) if s.factors)) if seen else {}
    groupings = encoder.groupings((*formula.absorbed, *formula.pooled, *large.values()), kinds)
    dense, coded = encoder.predictors(own, large)
    weights = precisions(design, chunk)
    weights = None if weights is None else weights[None]
    rows = Rows([*dense, encoder.response()], coded, weights, design.formula.intercept or not coded)
    declared = dict(account.declared)
    for factor, (labels, _) in encoder.factors.items():
        order = labels.levels
        # Sorted levels are no choice, and a later level may sort before them. But categories
        # that look alike were meant to differ, and the order records that they were declared.
        chosen = labels.declared and Grouped((factor,)) not in large.values()
        if chosen and (list(order) != natural_order(order) or lookalikes(order)):
            declared[factor.label] = order
    return rows, groupings, replace(account, declared=declared) if declared else account


def _tally_chunk(design: Design, earlier: Account, seen: LevelsSeen, chunk: Chunk) -> Tally:
    def tallied(chunk: Chunk, account: Account) -> Tally:
        rows, groupings, account = encoded(design, chunk, account, earlier, seen)
        if not groupings:
            return Tally(summarise(rows), account)
        check_levels({g.label: len(g.levels) * len(g.values) for g in groupings})
        summary, levels = summarise_levels(rows, groupings, absorbed=not design.formula.pooled)
        return Tally(summary, account, None, levels)

    if not earlier.kinds:
        _refuse_identifiers(chunk)
    if _needs_no_scan(design, chunk):
        with suppress(NotFiniteError):
            return tallied(chunk, _account(chunk, Counter(), Counter()))
    chunk, account = cleaned(design, chunk)
    return tallied(chunk, account) if len(chunk) else Tally(None, account)


def _needs_no_scan(design: Design, chunk: Chunk) -> bool:
    """Say whether any unusable value would show up in the sums, so that they can be tried first."""
    computed = Applied | Transformed | HasLabel
    return (
        len(chunk) > 10_000
        and chunk.blank is None
        and not (design.formula.inputs or any(each.slopes for each in design.formula.pooled))
        and all(
            0 < v.min() <= v.max() < np.inf
            for v in map(chunk.numbers.__getitem__, design.noise_columns)
        )
        and all(len(term) == 1 for term in design.formula.terms)
        and not any(isinstance(node, computed) for root in design.roots for node in root.walk())
        and all(labels.codes.min() >= 0 for labels in chunk.labels.values())
    )


def _refuse_identifiers(chunk: Chunk) -> None:
    if len(chunk) < FEWEST_IDENTIFIERS or chunk.place.rows[0] > 200:  # the first rows tell
        return
    for name, labels in chunk.labels.items():
        many = chunk.kinds.get(name) == "label" and len(labels.levels) >= len(chunk)
        if many and len(np.unique(labels.codes)) == len(chunk):
            raise DataError(
                f"Column {name!r} has a different label in each of {len(chunk):,} rows, so it is "
                f"an identifier. Leave it out of the formula (after '.', with - {name}), "
                f"or write C({name}) if its levels repeat in other rows."
            )


def _account(chunk: Chunk, missing: Counter[str], dropped: Counter[str]) -> Account:
    dropped = dropped + Counter(chunk.skipped)
    return Account(chunk.kinds, {}, dict(missing), dict(dropped), chunk.notes)
