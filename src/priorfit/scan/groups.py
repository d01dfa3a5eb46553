"""From a source to one summary per group."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import pandas as pd

from priorfit.data.columns import Chunk, Request, combined
from priorfit.data.source import Held, Source
from priorfit.design.design import Design
from priorfit.design.limits import check_groups
from priorfit.errors import PriorfitError
from priorfit.numerics import Ints
from priorfit.scan.passes import cleaned, encoded, tally_source, usable_rows, with_states
from priorfit.scan.tally import Account, Tally
from priorfit.summary.grouped import group_order, summarise_groups
from priorfit.summary.summary import Summary

NO_ROWS = "no usable rows"


def tally_groups(design: Design, source: Source, by: Sequence[str]) -> Tally:
    """Summarise every group in one pass. The design's transforms must need no rows."""
    work = partial(_tally_chunk, design, by)  # each piece costs time for every group in it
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


def _tally_chunk(design: Design, by: Sequence[str], chunk: Chunk) -> Tally:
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
