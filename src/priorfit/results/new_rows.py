"""Work done on each of some rows, in order, given their design columns."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from priorfit.data.columns import Chunk, Request
from priorfit.data.frames import Frame
from priorfit.data.names import folded
from priorfit.data.source import Source
from priorfit.data.sources import is_path, open_source
from priorfit.design.cleaning import precisions, usable
from priorfit.design.design import WEIGHTS, Design, merged_kinds
from priorfit.errors import DataError
from priorfit.numerics import Flags, Floats
from priorfit.results.model import Model
from priorfit.results.runs import Projection, Run, observed_rows
from priorfit.scan.inputs import named_frame, predictor_columns, with_arrays
from priorfit.scan.tally import Account


class RowMap:
    """Yields work(run) as arrays (width, rows), with NaN for rows that have no answer.

    `basis` (p + 1, k) has a row per coefficient. `cost` is the values that work needs per row.
    """

    def __init__(
        self,
        model: Model,
        basis: Floats,
        left_out: Flags | None,
        work: Callable[[Run], Any],
        width: int,
        cost: int = 1,
    ) -> None:
        self.model, self.work, self.width = model, work, width
        self.skipped = Account()  # rows of files that were not data, and got no answer
        self.projection = Projection(model, basis, left_out, cost)

    def of_new(self, new: Any, noisy: bool, weights: Any = None) -> Iterator[Floats]:
        design, source = self.model.design, _new_source(self.model.design, new)
        requests = design.requests(self.model.account.kinds, fitting=False)
        if weights is not None and noisy:
            source = with_arrays(source, {WEIGHTS: weights})
            design = replace(design, weights=WEIGHTS, sigmas=None)
        else:  # weights that came as an array are 1 for new rows
            design = replace(design, weights=None if design.weights == WEIGHTS else design.weights)
            design = design if noisy else replace(design, weights=None, sigmas=None)
            _require_noise_columns(design, source, requests)

        def answer(chunk: Chunk) -> Floats:
            own = {name: chunk.numbers[name] for name in design.noise_columns}
            errors = replace(chunk, numbers=own, labels={})
            inputs = {name: chunk.numbers[name] for name, _ in requests if name in chunk.numbers}
            keep = usable(replace(design, weights=None), replace(chunk, numbers=inputs))[0]
            known, noise = usable(design, errors)[0], np.full(len(chunk), np.nan)
            precision = precisions(design, errors.take(known)) if own else None
            noise[known] = noisy if precision is None else 1 / precision  # else just a mean
            return self._answers(chunk, keep, noise, observed=False)

        wanted = dict.fromkeys([*requests, *((name, "numbers") for name in design.noise_columns)])
        return self._stream(source, list(wanted), answer)

    def of_observed(self, source: Source) -> Iterator[Floats]:
        design = self.model.design

        def answer(chunk: Chunk) -> Floats:
            return self._answers(chunk, *observed_rows(self.model, chunk), observed=True)

        return self._stream(source, design.requests(self.model.account.kinds), answer)

    def _stream(
        self, source: Source, requests: list[Request], answer: Callable[[Chunk], Floats]
    ) -> Iterator[Floats]:
        def checked(chunk: Chunk) -> tuple[Floats, Account]:
            merged_kinds(self.model.account.kinds, chunk.kinds)
            return answer(chunk), Account(dropped=chunk.skipped)

        for result, skipped in source.map(requests, checked):
            self.skipped = self.skipped.merge(skipped)
            yield result

    def _answers(self, chunk: Chunk, keep: Flags, noise: Floats, observed: bool) -> Floats:
        if not (len(chunk) and keep.all()):
            result = np.full((self.width, len(chunk)), np.nan)
            if keep.any():
                result[:, keep] = self._answers(chunk.take(keep), keep[keep], noise[keep], observed)
            return result
        result = np.empty((self.width, len(chunk)))
        for run in self.projection.runs(chunk, noise, observed):
            result[:, run.rows] = self.work(run)
            if run.undetermined is not None:
                result[:, run.rows][:, run.undetermined] = np.nan
        return result


def _new_source(design: Design, new: Any) -> Source:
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


def _require_noise_columns(design: Design, source: Source, requests: list[Request]) -> None:
    if design.noise_columns:
        present = set(map(folded, source.names([name for name, _ in requests])))
        if lacking := [name for name in design.noise_columns if folded(name) not in present]:
            raise DataError(
                f"A prediction interval depends on each new row's {lacking[0].strip('()')!r}. "
                "Add that column, pass weights= (1 / error**2 for known errors), or ask for "
                "interval='confidence'."
            )
