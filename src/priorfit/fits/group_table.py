"""The tidy table of many groups' fits, with their keys as the values that they were."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from priorfit.errors import plural
from priorfit.model.model import Model
from priorfit.numerics import Ints
from priorfit.numerics.parallel import in_threads
from priorfit.results.scatter import contradicted

NUMBERS = ("mle", "se", "map", "sd", "lower", "upper", "share", "conflict")
COLUMNS = ("term", "n", "prior", *NUMBERS, "note")
_MARKS = (
    "",
    "sigma too small",
    "sigma too large",
    "two peaks",
    "perfect fit",
    "collinear",
    "too few rows",
    "not converged",
)
_SHOWN_ROWS = 60


def group_table(
    keys: pd.DataFrame, batches: Sequence[Ints], models: Sequence[Model | str], level: float
) -> pd.DataFrame:
    """Return rows in the order of `keys`, whose index numbers the groups as `batches` does.

    Each batch has its model, or the reason why it has none.
    """
    by = list(keys.columns)
    rank = np.empty(len(keys), np.intp)
    rank[keys.index] = np.arange(len(keys))
    widths = np.empty(len(keys), np.intp)
    for groups, model in zip(batches, models, strict=True):
        widths[rank[groups]] = 1 if isinstance(model, str) else len(model.beliefs.labels)
    starts, size = np.cumsum(widths) - widths, widths.sum()
    numbers = {name: np.full(size, np.nan) for name in NUMBERS}
    counts, texts = (
        np.zeros(size, np.int64),
        {name: _Texts(size) for name in ("term", "prior", "note")},
    )
    solved = in_threads(lambda model: _solved(model, level), models)
    for groups, model, found in zip(batches, models, solved, strict=True):
        first = starts[rank[groups], None]
        if isinstance(model, str):
            texts["note"].put(first, [model])
            continue
        rows = first + np.arange(len(model.beliefs.labels))
        for name, column in numbers.items():
            column[rows] = found[name]
        counts[rows] = model.regression.summary.count[:, None]
        texts["term"].put(rows, model.coding.names)
        texts["prior"].put(rows, model.beliefs.labels)
        texts["note"].put(rows, _MARKS, found["mark"])
    own = {name: text.column() for name, text in texts.items()} | numbers | {"n": counts}
    repeated = {name: keys[name].array.repeat(widths) for name in by}
    return pd.DataFrame(repeated | {_free(name, by): own[name] for name in COLUMNS}, copy=False)


def printed_rows(table: pd.DataFrame, by: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    """Return the first rows, labelled by group and term, and notes on the marked groups."""
    keys, table = table[list(by)], table.iloc[:, len(by) :].set_axis(COLUMNS, axis=1)
    notes, marked = [], table["note"] != ""
    for note, rows in keys[marked].groupby(table["note"][marked]):
        groups = rows.drop_duplicates()
        names = "; ".join(_spelt(groups[:5])) + "; ..." * (len(groups) > 5)
        text = f"{plural(len(groups), 'group')} marked {note!r}: {names}"
        if note.startswith("sigma"):
            text = f"! {text}. Their scatter contradicts sigma. Leave sigma out to learn it."
        notes.append(text)
    if len(table) > _SHOWN_ROWS:
        notes.append(
            f"Showing {_SHOWN_ROWS} of {len(table):,} rows; table(), --json and --out give all."
        )
    shown = table[:_SHOWN_ROWS].replace({"prior": {"": "flat"}})
    labels = zip(_spelt(keys[:_SHOWN_ROWS]), shown["term"], strict=True)
    return shown.set_axis([f"{key}: {term}" for key, term in labels]), notes


def _solved(model: Model | str, level: float) -> dict[str, Any]:
    if isinstance(model, str):
        return {}
    fit = model.fit
    found = model.columns(level)
    perfect = (fit.rss == 0) & (not model.known_sigma)
    solved = (model.beliefs.sampled or len(model.beliefs.learnt)) and not model.obstacle
    stuck = np.full(len(perfect), bool(solved) and not model.posterior.converged)
    if model.beliefs.has_pole and not model.obstacle:  # there is no mode, so the mean stands in
        found["map"] = model.posterior.blanked(model.posterior.coefficients.mean())
    few = fit.count < fit.aliased.shape[1] if model.known_sigma else fit.df <= 0
    problems = [
        *contradicted(model),
        found["peaks"][:, 0] > 1,
        perfect,
        fit.aliased.any(axis=1),
        few,
        stuck,
    ]
    return found | {"mark": np.select(problems[::-1], range(len(problems), 0, -1))[:, None]}


class _Texts:
    """A long column of few distinct texts, built from codes."""

    def __init__(self, size: int) -> None:
        self.codes, self.texts = np.zeros(size, np.intp), [""]

    def put(self, rows: Ints, texts: Sequence[str], which: Ints | None = None) -> None:
        self.codes[rows] = len(self.texts) + (np.arange(len(texts)) if which is None else which)
        self.texts += texts

    def column(self) -> Any:
        return pd.Index(self.texts).array.take(self.codes)


def _free(name: str, by: Sequence[str]) -> str:
    """Return the name of a result column, with an underscore if a key has that name."""
    return _free(name + "_", by) if name in by else name


def _spelt(keys: pd.DataFrame) -> list[str]:
    return [", ".join(row) for row in keys.astype(str).itertuples(index=False)]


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
