"""One fit per group."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from priorfit.design.design import Design
from priorfit.design.factors import lookalikes
from priorfit.errors import DataError, PriorfitError, plural
from priorfit.fits.fit import Fit
from priorfit.fits.group_table import group_table, key_frame, printed_rows
from priorfit.model.model import Model
from priorfit.model.regression import Regression
from priorfit.model.slips import refuse_slips
from priorfit.numerics import Ints
from priorfit.priors.assignment import Named, Sigma, check_names, keys_among, parts, prior_key
from priorfit.report.coefficients import CLASSICAL, COMPARED, estimate_sheet
from priorfit.report.sheet import Sheet
from priorfit.results.notes import data_notes
from priorfit.results.table import LEGEND, json_ready
from priorfit.scan.groups import NO_ROWS
from priorfit.scan.tally import Account, Tally
from priorfit.summary.summary import Summary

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
