"""Completing a design from the source: the columns behind ".", and the state of transforms."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from priorfit.data.columns import Chunk
from priorfit.data.names import tidy
from priorfit.data.source import Source
from priorfit.design.design import Design
from priorfit.design.expressions import Transformed
from priorfit.design.formula import columns_for_dot, parse
from priorfit.errors import DataError
from priorfit.scan.summarising import cleaned
from priorfit.scan.tally import Account

_Sketches = tuple[Mapping[str, Any], Account]


def with_dot(
    design: Design, source: Source, reserved: Iterable[str] = ()
) -> tuple[Design, Account]:
    """Let "." stand for the source's other columns."""
    formula = design.formula
    if formula.dot is None:
        return design, Account()
    names = source.names([name for name, _ in design.requests({})])
    dot = columns_for_dot(formula, names, [*design.noise_columns, *design.clusters, *reserved])
    unnamed = not all(map(tidy, names[:-1]))  # a last one comes from a trailing separator
    notes = ("A column without a name is not part of '.'.",) * unnamed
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
        design, pending = replace(design, states=states), [n for n in pending if n not in ready]
    return design


def _sketch(design: Design, nodes: list[Transformed], chunk: Chunk) -> _Sketches:
    chunk, account = cleaned(design, chunk)
    if not len(chunk):
        return {}, account
    return {n.label: n.transform.sketch(n.input(chunk, design.states)) for n in nodes}, account


def _merged(first: _Sketches, second: _Sketches) -> _Sketches:
    a, b = first[0], second[0]
    return {label: a[label].merge(b[label]) for label in a} if a and b else a or b, first[1].merge(
        second[1]
    )
