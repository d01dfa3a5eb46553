"""New rows that lie far outside the fitted ones."""

import inspect
import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from priorfit.errors import ExtrapolationWarning, listing, plural
from priorfit.model.process import Process, inputs_of
from priorfit.model.regression import Regression
from priorfit.model.runs import Run
from priorfit.model.term import Term
from priorfit.numerics import Flags, Floats, Ints
from priorfit.results.row_names import RowName, listed_rows

_FEWEST_SDS, _MOST_SDS = 4.0, 10.0
_NAMED = 5

_wanted = ContextVar("extrapolation warnings", default=True)


@contextmanager
def unwarned() -> Iterator[None]:
    """Predict rows that are not the user's, such as the grid of a picture, with no warning."""
    token = _wanted.set(False)
    try:
        yield
    finally:
        _wanted.reset(token)


@dataclass(frozen=True, eq=False)
class Reach:
    """For each numeric column, the values beyond which a row is far outside."""

    names: list[str]
    lows: Floats
    highs: Floats
    process: Process | None

    @classmethod
    def of(cls, regression: Regression, term: Term | None) -> "Reach":
        """None of n rows lies over sqrt(n) sds from their mean, so that stands for their range."""
        coding, n, sampled = regression.coding, regression.n, regression.account.unweighted
        names = [coding.terms[j] for j in coding.dense]
        means, sds = (own[coding.dense] for own in regression.overall.means_and_sds())
        half = min(max(math.sqrt(n), _FEWEST_SDS), _MOST_SDS) * sds + 1e-9 * np.abs(means)
        lows, highs = means - half, means + half
        binary = np.isclose(sds**2 * (n - 1) / n, means * (1 - means), 1e-9, 0) & (sds > 0)
        lows[binary], highs[binary] = -1.0, 2.0  # a rare 1 is many sds from the mean
        if regression.design.noise_columns:  # a row of small weight can lie at any distance
            if sampled and sampled.rows == n and len(sampled.lows) == len(names):
                spare = np.subtract(sampled.highs, sampled.lows) / 2
                lows = np.minimum(lows, sampled.lows - spare)
                highs = np.maximum(highs, sampled.highs + spare)
            else:
                lows, highs = lows - 9 * half, highs + 9 * half
        if not isinstance(term, Process):
            return cls(names, lows, highs, None)
        middle, span = np.array(term.scales.middle), np.array(term.scales.span)
        ends = np.append(lows, middle - span), np.append(highs, middle + span)
        return cls([*names, *term.cov.inputs], *ends, term)

    def marks(self, run: Run) -> Ints | None:
        """Return each row's first column that is far outside, or -1; or None if no row has one."""
        blocks, found = list(run.numeric), None
        if self.process:
            blocks.append(inputs_of(run.regression.design, run.own))
        columns = [column for block in blocks for column in block.T]
        for j, column in reversed(list(enumerate(columns))):
            if column.min() < self.lows[j] or column.max() > self.highs[j]:
                found = np.full(len(column), -1) if found is None else found
                found[(column < self.lows[j]) | (column > self.highs[j])] = j
        if found is not None:
            found[_within_ranges(run)] = -1
        return found


def _within_ranges(run: Run) -> Flags:
    """Mark rows that are known to lie within the fitted ones, as a skewed column's largest does."""
    found, regression = np.ones(len(run.noise), dtype=bool), run.regression
    for name, _ in regression.design.requests(regression.account.kinds, fitting=False):
        if (values := run.own.numbers.get(name)) is not None:
            low, high = regression.account.range_of(name, regression.n) or (np.inf, -np.inf)
            found &= (low <= values) & (values <= high)
    return found


@dataclass
class FarRows:
    count: int = 0
    first: list[RowName] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)

    def look(self, reach: Reach, run: Run) -> None:
        if (marks := reach.marks(run)) is not None:
            at = np.flatnonzero(marks >= 0)
            names = [RowName.of(run.chunk, run.rows.start + i) for i in at[:_NAMED].tolist()]
            self.add(len(at), names, (reach.names[j] for j in np.unique(marks[at])))

    def add(self, count: int, names: list[RowName], columns: Iterable[str]) -> None:
        self.count += count
        self.first = [*self.first, *names][:_NAMED]
        self.columns = list(dict.fromkeys([*self.columns, *columns]))

    def warn(self) -> None:
        if not (self.count and _wanted.get()):
            return
        lies = "lies" if self.count == 1 else "lie"
        message = (
            f"{plural(self.count, 'row')} {lies} far outside the fitted range of "
            f"{listing(self.columns)}: {listed_rows(self.first, self.count)}. The interval assumes "
            "that the model still holds there. Check the units, or fit rows that reach that far."
        )
        warnings.warn(message, ExtrapolationWarning, stacklevel=_callers_level())


def _callers_level() -> int:
    """Return the stack level of the first frame outside this package."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith("priorfit."):
        frame, level = frame.f_back, level + 1
    return level
