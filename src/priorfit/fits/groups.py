"""One fit per group, and the table of them all."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from priorfit.design.design import Design
from priorfit.design.factors import lookalikes
from priorfit.errors import DataError, PriorfitError, plural
from priorfit.fits.fit import Fit
from priorfit.model.model import Model
from priorfit.model.regression import Regression, refuse_slips
from priorfit.numerics import Ints
from priorfit.numerics.parallel import in_threads
from priorfit.priors.assignment import Named, Sigma, check_names, keys_among, parts, prior_key
from priorfit.report.coefficients import CLASSICAL, COMPARED, estimate_sheet
from priorfit.report.sheet import Sheet
from priorfit.results.notes import data_notes
from priorfit.results.scatter import contradicted
from priorfit.results.table import LEGEND, json_ready
from priorfit.scan.passes import NO_ROWS
from priorfit.scan.tally import Account, Tally
from priorfit.summary.summary import Summary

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


_BATCH_PRODUCTS = 500_000


@dataclass(frozen=True, slots=True, eq=False)
class Batch:
    """Groups that have the same coefficients, or one reason for having none."""

    groups: Ints
    design: Design
    summary: Summary | str


def batches_of(design: Design, summary: Summary, together: bool) -> list[Batch]:
    """Split groups by the levels that they have, since those decide their coefficients."""
    present = np.column_stack([summary.count > 0, summary.cell_counts > 0])
    order = np.lexsort(present.T)
    batches = []
    for alike in np.split(order, np.flatnonzero(np.diff(present[order], axis=0).any(axis=1)) + 1):
        step = max(_BATCH_PRODUCTS // summary.gram.shape[1] ** 2, 1) if together else 1
        for groups in (alike[i : i + step] for i in range(0, len(alike), step)):
            own = summary if len(groups) == len(order) else summary[groups]
            batches.append(Batch(groups, design, own if present[groups[0], 0] else NO_ROWS))
    return batches


@dataclass(frozen=True, eq=False, repr=False)
class GroupFits(Mapping[Any, Fit]):
    """The result of `fit_by`: a mapping from each group's key to its `Fit`, and one table."""

    _by: tuple[str, ...]
    _labels: pd.Index
    _batches: Sequence[Batch]
    _account: Account
    _priors: Named
    _sigma: Sigma

    __eq__, __hash__ = object.__eq__, object.__hash__

    @cached_property
    def _keys(self) -> pd.DataFrame:
        return key_frame(self._labels, self._by, self._account.declared)

    @cached_property
    def _models(self) -> list[Model | str]:
        def model(batch: Batch) -> Model | str:
            if isinstance(batch.summary, str):
                return batch.summary
            try:
                made = Model(
                    Regression(batch.design, Tally(batch.summary, self._account)),
                    self._priors,
                    self._sigma,
                )
                made.beliefs  # noqa: B018 (priors that do not suit these groups raise here)
                return made
            except PriorfitError as error:  # such as a reference level that these groups lack
                return str(error)

        return list(map(model, self._batches))

    def _checked(self) -> "GroupFits":
        """Check the model as a whole. A prior may name a level that only some groups have."""
        models = [model for model in self._models if isinstance(model, Model)]
        if not models:
            raise DataError(f"No group could be fitted. {self._models[0]}")
        check_names(self._priors, [n for model in models for n in model.coding.prior_names()])
        for model in models:
            refuse_slips(model.regression)
        return self

    def __len__(self) -> int:
        return len(self._labels)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._index)

    @cached_property
    def _index(self) -> pd.Index:
        return self._keys.set_index(list(self._by)).index

    @cached_property
    def _places(self) -> Ints:
        """For each group, its batch and its position there."""
        places = np.empty((len(self), 2), np.intp)
        for i, batch in enumerate(self._batches):
            places[batch.groups, 0], places[batch.groups, 1] = i, np.arange(len(batch.groups))
        return places

    def __contains__(self, key: object) -> bool:
        return key in self._index

    def __getitem__(self, key: Any) -> Fit:
        found = self._index.get_loc(key)
        if not isinstance(found, int | np.integer):
            raise KeyError(key)
        which, position = self._places[self._keys.index[found]]
        model = self._models[which]
        if isinstance(model, str):
            raise DataError(f"The group {key!r} has no fit: {model}")
        names = ["*", *model.coding.prior_names()]
        own, key_of = set(map(prior_key, names)), keys_among(names)
        priors = {
            name: prior
            for name, prior in self._priors.items()
            if own.issuperset(map(key_of, parts(name)))
        }
        account = replace(
            self._account, missing={}, dropped={}
        )  # those are counted over all groups
        tally = Tally(model.regression.summary[[position]], account)
        return Fit(Model(Regression(model.design, tally), priors, self._sigma))

    @property
    def n(self) -> int:
        """The number of rows used, over all groups."""
        return sum(
            int(m.regression.summary.count.sum()) for m in self._models if isinstance(m, Model)
        )

    @property
    def notes(self) -> list[str]:
        """The sentences under the table."""
        notes = list(data_notes(self._batches[0].design, self._account))
        for name, column in self._keys.select_dtypes(exclude=["number", "datetime"]).items():
            if pair := lookalikes(map(str, column.unique())):
                notes.append(f"! {name} has both {pair[0]!r} and {pair[1]!r}, as separate groups.")
        if self._has_pole:
            notes.append("The horseshoe has no finite mode, so `map` holds the posterior mean.")
        return notes

    @property
    def _has_pole(self) -> bool:
        return any(isinstance(m, Model) and m.beliefs.has_pole for m in self._models)

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Return one row per group and coefficient. `note` marks groups that have a problem."""
        groups = [batch.groups for batch in self._batches]
        return group_table(self._keys, groups, self._models, level)

    def _sheet(self, level: float) -> Sheet:
        informed = any(isinstance(m, Model) and m.beliefs.informative for m in self._models)
        title = [
            f"{self._batches[0].design.formula.text}, by {', '.join(self._by)}",
            f"{plural(self.n, 'row')} in {plural(len(self), 'group')}",
        ]
        notes = [LEGEND, *self.notes] if informed else self.notes
        shown, remarks = printed_rows(self.table(level), self._by)
        keys = COMPARED if informed else [key for key in CLASSICAL if key not in ("t", "p")]
        if self._has_pole:
            shown, keys = shown.assign(mean=shown["map"]), [k.replace("map", "mean") for k in keys]
        return estimate_sheet(title, shown, keys, notes + remarks, level)

    def to_text(self, level: float = 0.95) -> str:
        """Return what `print` shows, with intervals at this level."""
        return self._sheet(level).text()

    def to_dict(self, level: float = 0.95) -> dict[str, Any]:
        """Return the table and the notes as plain data that `json.dumps` accepts."""
        return {
            "formula": self._batches[0].design.formula.text,
            "by": list(self._by),
            "n": self.n,
            "level": level,
            "table": json_ready(self.table(level).to_dict("records")),
            "dropped": dict(self._account.dropped),
            "missing": dict(self._account.missing),
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self._sheet(0.95).html()
