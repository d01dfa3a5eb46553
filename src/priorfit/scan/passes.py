"""The passes over a source: learning the design's transforms, and then summarising the rows."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from priorfit.data.columns import Chunk, Request, combined
from priorfit.data.names import folded, tidy
from priorfit.data.source import Held, Source
from priorfit.design.calls import tokenize
from priorfit.design.cleaning import precisions, usable
from priorfit.design.design import Design
from priorfit.design.encoding import Encoder
from priorfit.design.expressions import Applied, HasLabel, Transformed, finite_values
from priorfit.design.factors import lookalikes, natural_order
from priorfit.design.formula import Grouped, columns_for_dot, parse
from priorfit.design.limits import FEWEST_IDENTIFIERS, LARGEST_VALUE, check_groups, check_levels
from priorfit.design.structure import shapes
from priorfit.errors import DataError, PriorfitError
from priorfit.numerics import Flags, Ints
from priorfit.scan.fingerprints import Fingerprint, Unweighted
from priorfit.scan.tally import Account, LevelsSeen, Tally, merged
from priorfit.summary.level_pass import Grouping, summarise_levels
from priorfit.summary.rows import Rows
from priorfit.summary.summarise import NotFiniteError, group_order, summarise, summarise_groups
from priorfit.summary.summary import Summary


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
    formula = design.formula
    kinds = {**chunk.kinds, **earlier.kinds}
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


def _ranges(design: Design, chunk: Chunk) -> dict[str, tuple[int, float, float]]:
    others = {name for name, _ in design.formula.response.requests()} | {*design.noise_columns}
    columns = ((name, own) for name, own in chunk.numbers.items() if name not in others)
    return {name: (len(own), float(own.min()), float(own.max())) for name, own in columns}


def _tally_chunk(design: Design, earlier: Account, seen: LevelsSeen, chunk: Chunk) -> Tally:
    def tallied(chunk: Chunk, account: Account) -> Tally:
        rows, groupings, account = encoded(design, chunk, account, earlier, seen)
        if names := design.indirect_columns.intersection(chunk.numbers):
            sums = {name: float(chunk.numbers[name].sum(dtype=float)) for name in sorted(names)}
            account = replace(account, totals={name: (len(chunk), v) for name, v in sums.items()})
        if len(chunk.numbers) * (len(chunk) + 5_000) < 200_000:  # more would slow the pass
            account = replace(account, ranges=_ranges(design, chunk))
        if groupings:
            check_levels({g.label: len(g.levels) * len(g.values) for g in groupings})
            summary, levels = summarise_levels(rows, groupings, absorbed=not design.formula.pooled)
        else:
            summary, levels = summarise(rows), None
        if chunk.place.origin.file:  # so that a file is known again among others
            account = replace(account, batches=(Fingerprint.of(summary, levels),))
        if design.noise_columns or design.formula.offsets:
            *blocks, y = (block[0] for block in rows.dense)
            if design.formula.offsets:
                y = finite_values(design.formula.response, chunk, design.states)
            account = replace(account, unweighted=Unweighted.of(y.reshape(-1), blocks))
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
            1 / LARGEST_VALUE <= float(v.min()) <= float(v.max()) <= LARGEST_VALUE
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


_Sketches = tuple[Mapping[str, Any], Account]


def with_dot(
    design: Design, source: Source, reserved: Iterable[str] = ()
) -> tuple[Design, Account]:
    """Let "." stand for the source's other columns."""
    formula = design.formula
    if formula.dot is None:
        return design, Account()
    expected = [name for name, _ in design.requests({})]
    names = source.names(expected)
    # Labels that the formula spells out stay in ".", so that ". - id" has them to remove.
    spelt = {folded(token.column) for token in tokenize(formula.text)}
    labels = [name for name in source.row_labels(expected) if folded(name) not in spelt]
    taken = [*design.noise_columns, *design.clusters, *reserved, *labels]
    dot = columns_for_dot(formula, names, taken)
    unnamed = not all(map(tidy, names[:-1]))  # a last one comes from a trailing separator
    notes = ("A column without a name is not part of '.'.",) if unnamed else ()
    return replace(design, formula=parse(formula.text, dot)), Account(notes=notes)


def with_fixed_states(design: Design) -> tuple[Design, list[Transformed]]:
    """Return the design with the states that need no rows, and the transforms that need them."""
    states = {node.label: node.transform.fixed_state() for node in design.transforms}
    known = {label: state for label, state in states.items() if state is not None}
    pending = [node for node in design.transforms if node.label not in known]
    return (replace(design, states=known) if known else design), pending


def with_states(design: Design, source: Source) -> Design:
    """Learn each transform from all the usable rows, in one pass per level of nesting."""
    design, pending = with_fixed_states(design)
    if pending and not source.repeatable:
        raise DataError(
            f"{pending[0].label} depends on all the rows, so they must be read twice, and this "
            "source can be read only once. Pass a file, a frame or a list of frames, or write the "
            "constants into the formula, as in I(x - 3.5)."
        )
    while pending:
        ready = [
            node for node in pending if not any(n in pending for n in node.arguments[0].walk())
        ]
        work = partial(_sketch, design, ready)
        sketches, account = source.reduce(design.requests({}), work, _merged)
        if not sketches:
            raise account.no_rows()
        states = dict(design.states)
        for node in ready:
            try:
                states[node.label] = node.transform.learn(sketches[node.label])
            except ValueError as error:
                raise DataError(f"Cannot compute {node.label}: {error}.") from None
        design = replace(design, states=states)
        pending = [node for node in pending if node not in ready]
    return design


def _sketch(design: Design, nodes: list[Transformed], chunk: Chunk) -> _Sketches:
    chunk, account = cleaned(design, chunk)
    if not len(chunk):
        return {}, account
    return {n.label: n.transform.sketch(n.input(chunk, design.states)) for n in nodes}, account


def _merged(first: _Sketches, second: _Sketches) -> _Sketches:
    (earlier, account), (later, other) = first, second
    if earlier and later:
        earlier = {label: sketch.merge(later[label]) for label, sketch in earlier.items()}
    return earlier or later, account.merge(other)


NO_ROWS = "no usable rows"


def tally_groups(design: Design, source: Source, by: Sequence[str]) -> Tally:
    """Summarise every group in one pass. The design's transforms must need no rows."""
    work = partial(_tally_groups_of, design, by)  # each piece costs time for every group in it
    return source.in_long_runs().reduce(_requests(design, by), work, Tally.merge)


def tally_each(
    design: Design, source: Source, by: Sequence[str]
) -> tuple[pd.Index, list[tuple[Design, Summary | str]], Account]:
    """Hold the rows in memory, and learn and summarise each group apart, or say why not."""
    held: dict[object, list[Chunk]] = {}
    accounts = []
    for chunk in source.map(_requests(design, by), lambda chunk: chunk):
        keys = _keys(chunk, by)[1]
        chunk, account = cleaned(design, chunk)
        accounts.append(account)
        codes, own = _keys(chunk, by)
        for key in keys:
            held.setdefault(key, [])
        order, starts = group_order(codes, len(own))
        for key, rows in zip(own, np.split(order, starts[1:-1]), strict=False):
            if len(rows):
                held[key].append(chunk.take(rows))
    account = reduce(Account.merge, accounts)
    if not any(held.values()):
        raise account.no_rows()
    results: list[tuple[Design, Summary | str]] = []
    for chunks in held.values():
        if not chunks:
            results.append((design, NO_ROWS))
            continue
        try:
            learnt = with_states(design, Held(chunks))
            summary = tally_source(learnt, Held(chunks), Tally(None, account)).summary
            results.append((learnt, NO_ROWS if summary is None else summary))
        except PriorfitError as error:
            results.append((design, str(error)))
    return pd.Index(list(held), dtype=object, tupleize_cols=False), results, account


def _requests(design: Design, by: Sequence[str]) -> list[Request]:
    return list(dict.fromkeys([*design.requests({}), *((name, "keys") for name in by)]))


def _tally_groups_of(design: Design, by: Sequence[str], chunk: Chunk) -> Tally:
    codes, keys = _keys(chunk, by)  # before cleaning, so that a group with no usable row is known
    keep, account = usable_rows(design, chunk)
    declared = {
        f"by {name}": chunk.labels[name].levels for name in by if chunk.labels[name].declared
    }
    account = replace(account, declared=declared)
    if not keep.any():
        return Tally(None, account, keys)
    if not keep.all():
        chunk, codes = chunk.take(keep), codes[keep]
    rows, _, account = encoded(design, chunk, account, Account())
    check_groups(len(keys), rows.shape[2] + sum(len(column.cells) for column in rows.coded))
    return Tally(summarise_groups(rows, codes, len(keys)), account, keys)


def _keys(chunk: Chunk, by: Sequence[str]) -> tuple[Ints, pd.Index]:
    """Return each row's group, or -1, and the groups' keys: labels, or tuples of labels."""
    columns = [chunk.labels[name] for name in by]
    codes, table = combined(columns)
    parts = [np.array(c.levels, dtype=object)[own] for c, own in zip(columns, table.T, strict=True)]
    keys = parts[0] if len(by) == 1 else list(zip(*parts, strict=True))
    return codes, pd.Index(keys, dtype=object, tupleize_cols=False)
