"""Work done on each of some rows, in order, given their design columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from priorfit.data.columns import Chunk, Request, stacked
from priorfit.data.frames import Frame
from priorfit.data.names import folded
from priorfit.data.source import Source
from priorfit.data.sources import is_path, open_source, with_index
from priorfit.design.cleaning import precisions, usable
from priorfit.design.design import WEIGHTS, Design, merged_kinds
from priorfit.errors import DataError
from priorfit.model.regression import Regression
from priorfit.model.runs import Projection, Run, observed_rows, require_fitted_rows
from priorfit.model.term import Term
from priorfit.numerics import Flags, Floats
from priorfit.results.extrapolation import FarRows, Reach
from priorfit.scan.inputs import Data, PerRow, named_frame, predictor_columns, with_arrays
from priorfit.scan.tally import Account

T = TypeVar("T")


class RowMap:
    """Yields work(run) as arrays (width, rows), with NaN for rows that have no answer.

    `basis` (p + 1, k) has a row per coefficient. `cost` is the values that work needs per row.
    """

    def __init__(
        self,
        regression: Regression,
        basis: Floats,
        left_out: Flags | None,
        work: Callable[[Run], Any],
        width: int,
        cost: int = 1,
    ) -> None:
        self.regression, self.work, self.width = regression, work, width
        self.design = regression.design  # which says what new rows must have
        self.skipped = Account()  # rows of files that were not data, and got no answer
        self.term: Term | None = None  # if the model has one
        self.projection = Projection(regression, basis, left_out, cost)

    def beside_inputs(
        self, new: "Data | None", noisy: bool, weights: PerRow, keep: Sequence[str]
    ) -> Iterator[tuple[Floats, dict[str, pa.Array]]]:
        """Yield the work on new rows with some of their columns, and then warn of far rows."""
        reach, far = Reach.of(self.regression, self.term), FarRows()
        more = kept_requests(self.regression, keep)

        def answer(chunk: Chunk, known: Flags, noise: Floats) -> tuple[Floats, FarRows, Any]:
            own = FarRows()
            found = self.answers(chunk, known, noise, partial(own.look, reach))
            return found, own, kept_columns(chunk, more)

        for found, own, columns in self._new(new, noisy, weights, answer, more):
            far.add(own.count, own.first, own.columns)
            yield found, columns
        far.warn()

    def for_population(self) -> None:
        """Hold the effects of pooled groups at zero, so that rows need not name their groups."""
        if self.regression.effects:
            raise DataError(
                "Absorbed effects come from no population, so groups=False does not apply. For "
                "their average, use means(), or pool them with (1 | g)."
            )
        work, self.design = self.work, self.design.population
        self.work = lambda run: work(replace(run, groups=False))

    def jointly(self, new: "Data | None", noisy: bool, weights: PerRow = None) -> pd.DataFrame:
        """Do the work on all the new rows at once. The result has a column for each."""
        parts, index = with_index(self._new(new, noisy, weights, lambda *each: each), new)
        keep = np.concatenate([own for _, own, _ in parts])
        result = np.full((self.width, len(keep)), np.nan)
        if keep.any():
            whole = reduce(stacked, (chunk.take(own) for chunk, own, _ in parts if own.any()))
            self.projection.step = len(whole)
            noise = np.concatenate([own for *_, own in parts])[keep]
            result[:, keep] = self.answers(whole, keep[keep], noise)
        return pd.DataFrame(result, columns=index, copy=False)

    def _new(
        self,
        new: "Data | None",
        noisy: bool,
        weights: PerRow,
        work: Callable[[Chunk, Flags, Floats], T],
        more: Sequence[Request] = (),
    ) -> Iterator[T]:
        design, source = self.design, new_source(self.design, new)
        requests = design.requests(self.regression.account.kinds, fitting=False)
        _require_group_columns(design, source, requests)
        if weights is not None and noisy:
            source = with_arrays(source, {WEIGHTS: weights})
            design = replace(design, weights=WEIGHTS, sigmas=None)
        else:  # weights that came as an array are 1 for new rows
            design = replace(design, weights=None if design.weights == WEIGHTS else design.weights)
            design = design if noisy else replace(design, weights=None, sigmas=None)
            _require_noise_columns(design, source, requests)

        def answer(chunk: Chunk) -> T:
            own = {name: chunk.numbers[name] for name in design.noise_columns}
            errors = replace(chunk, numbers=own, labels={})
            inputs = {name: chunk.numbers[name] for name, _ in requests if name in chunk.numbers}
            keep = usable(replace(design, weights=None), replace(chunk, numbers=inputs))[0]
            known, noise = usable(design, errors)[0], np.full(len(chunk), np.nan)
            precision = precisions(design, errors.take(known)) if own else None
            noise[known] = noisy if precision is None else 1 / precision  # else just a mean
            return work(chunk, keep, noise)

        wanted = dict.fromkeys([*requests, *((name, "numbers") for name in design.noise_columns)])
        return self._stream(source, list(wanted | dict.fromkeys(more)), answer)

    def of_fitted(self, source: Source) -> Iterator[Floats]:
        """Do the work on the fitted rows, and refuse other rows at the end."""
        regression, count, rss = self.regression, 0, 0.0

        def answer(chunk: Chunk) -> tuple[Floats, int, float]:
            squares: list[float] = []
            keep, noise = observed_rows(regression, chunk)
            found = self.answers(chunk, keep, noise, lambda run: squares.append(run.squares), True)
            return found, int(keep.sum()), sum(squares)

        requests = regression.design.requests(regression.account.kinds)
        for found, rows, squares in self._stream(source, requests, answer):
            count, rss = count + rows, rss + squares
            yield found
        require_fitted_rows(regression, count, rss)

    def _stream(
        self, source: Source, requests: list[Request], answer: Callable[[Chunk], T]
    ) -> Iterator[T]:
        def checked(chunk: Chunk) -> tuple[T, Account]:
            merged_kinds(self.regression.account.kinds, chunk.kinds)
            return answer(chunk), Account(dropped=chunk.skipped)

        for result, skipped in source.map(requests, checked):
            self.skipped = self.skipped.merge(skipped)
            yield result

    def answers(
        self,
        chunk: Chunk,
        keep: Flags,
        noise: Floats,
        watch: Callable[[Run], None] | None = None,
        observed: bool = False,
    ) -> Floats:
        """`watch` is shown each run. Rows that are `observed` have a response."""
        if not (len(chunk) and keep.all()):
            result = np.full((self.width, len(chunk)), np.nan)
            if keep.any():
                usable_rows = chunk.take(keep), keep[keep], noise[keep]
                result[:, keep] = self.answers(*usable_rows, watch, observed)
            return result
        result = np.empty((self.width, len(chunk)))
        for run in self.projection.runs(chunk, noise, observed):
            if watch:
                watch(run)
            result[:, run.rows] = self.work(run)
            if run.undetermined is not None:
                result[:, run.rows][:, run.undetermined] = np.nan
        return result


def far_columns(regression: Regression, term: Term | None, new: Data) -> "pd.Series[str]":
    reach = Reach.of(regression, term)

    def work(run: Run) -> object:
        marks = reach.marks(run)
        return -1 if marks is None else marks

    rows = RowMap(regression, regression.fit.coef[0, :, None], None, work, 1)
    codes = per_row(rows._new(new, False, None, rows.answers), new, ["far"])["far"]
    names = np.array([*reach.names, ""], dtype=object)[codes.fillna(-1).to_numpy(int)]
    return pd.Series(names, codes.index, name="extrapolation")


def new_source(design: Design, new: Any) -> Source:
    if new is None:
        if design.requests({}, fitting=False):
            raise DataError("Pass the rows to predict, such as predict({'x': [1, 2]}).")
        return Frame({"row": [0]})
    if design.entry == "arrays" and not (
        named_frame(new) or is_path(new) or isinstance(new, Source)
    ):
        single = np.ndim(new) == 1 and len(new) == len(design.formula.terms) > 1
        return Frame(predictor_columns(design, [new] if single else new))
    return open_source(new.to_dict() if isinstance(new, pd.Series) else new)


def _require_group_columns(design: Design, source: Source, requests: list[Request]) -> None:
    factors = (factor for each in design.formula.pooled for factor in each.factors)
    if names := [name for factor in factors for name, _ in factor.requests()]:
        present = set(map(folded, source.names([name for name, _ in requests])))
        if lacking := [name for name in names if folded(name) not in present]:
            raise DataError(
                f"The rows have no column {lacking[0]!r} to say which group each is in. Add it, "
                "with a new label for a new group, or pass groups=False (--no-groups) to predict "
                "for the population."
            )


def _require_noise_columns(design: Design, source: Source, requests: list[Request]) -> None:
    if design.noise_columns:
        present = set(map(folded, source.names([name for name, _ in requests])))
        if lacking := [name for name in design.noise_columns if folded(name) not in present]:
            raise DataError(
                f"A prediction interval depends on each new row's {lacking[0].strip('()')!r}. "
                "Add that column, pass weights= (1 / error**2 for known errors), or ask for "
                "interval='confidence'."
            )


def per_row(runs: Iterable[Floats], rows: object, columns: list[str]) -> pd.DataFrame:
    """Join results, keeping the index of the rows if they have one."""
    found, index = with_index(runs, rows)
    return pd.DataFrame(np.concatenate(found, axis=1).T, index, columns, copy=False)


def kept_requests(regression: Regression, keep: object) -> list[Request]:
    """Columns are carried as they are, so 007 stays 007, unless the fit knows them as numbers."""
    names = [keep] if isinstance(keep, str) else keep
    if not (isinstance(names, Iterable) and all(isinstance(name, str) for name in names)):
        raise DataError("keep names columns of the rows, as in keep=['id', 'x'].")
    kinds = regression.account.kinds
    return [(name, "numbers" if kinds.get(name) == "number" else "raw") for name in names]


def kept_columns(chunk: Chunk, requests: Sequence[Request]) -> dict[str, pa.Array]:
    own = {name: (chunk.raw if role == "raw" else chunk.numbers)[name] for name, role in requests}
    return {
        name: pa.array(values, from_pandas=True) if isinstance(values, np.ndarray) else values
        for name, values in own.items()
    }


def beside(kept: Mapping[str, pa.Array], columns: Mapping[str, Any]) -> pa.Table:
    """Put carried columns before results. One that has a result's name gets brackets."""
    first = {f"({name})" if name in columns else name: own for name, own in kept.items()}
    return pa.table(first | {k: pa.array(own, from_pandas=True) for k, own in columns.items()})


def with_kept(kept: Sequence[Mapping[str, pa.Array]], found: pd.DataFrame) -> pd.DataFrame:
    """Do the same for a whole frame, given the carried columns of each piece."""
    if not kept[0]:
        return found
    first = pd.concat([pa.table(own).to_pandas() for own in kept]).set_axis(found.index)
    return pd.concat([first.rename(columns={name: f"({name})" for name in found}), found], axis=1)
