"""Predictions for new rows, from the MLE or from the posterior."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import Any, Literal

import numpy as np
import pandas as pd

from priorfit.data.columns import Chunk
from priorfit.data.frames import Frame
from priorfit.data.names import folded
from priorfit.data.source import Source
from priorfit.data.sources import is_path, open_source
from priorfit.design.cleaning import precisions, usable
from priorfit.design.design import SIGMAS, WEIGHTS, merged_kinds
from priorfit.design.encoding import Encoder
from priorfit.errors import DataError, EstimateError, suggestion
from priorfit.estimate.inference import tail_levels
from priorfit.estimate.marginals import Marginals
from priorfit.numerics import Floats
from priorfit.results.model import Model
from priorfit.scan.inputs import named_frame, predictor_columns, with_arrays
from priorfit.scan.tally import Account

Interval = Literal["prediction", "confidence"]
COLUMNS = ["mean", "sd", "lower", "upper"]
_RUN_VALUES = 100_000


class Predictor:
    """Turns chunks of new rows into arrays (4, rows) of COLUMNS."""

    def __init__(self, model: Model, use_priors: bool, interval: Interval, level: float) -> None:
        if interval not in ("prediction", "confidence"):
            raise EstimateError(f"interval must be 'prediction' or 'confidence', not {interval!r}.")
        self.model, self.noisy, self.levels = model, interval == "prediction", tail_levels(level)
        self.posterior = model.posterior if use_priors else None
        self.skipped = Account()  # rows of files that were not data, and got no prediction
        fit = model.fit
        if self.posterior:
            centre, loadings = self.posterior.parts.centre[0], self.posterior.parts.loadings[0]
            unseen, self.grid = self.posterior.undetermined, self.posterior.short_grid
        else:
            centre, loadings, unseen = fit.coef[0], fit.inverse_root[0], fit.aliased[0]
            self.critical = model.inference.critical(level)[0]
        # One product gives the mean, the loadings, and the reach along undetermined directions.
        blocks = [centre[:, None], loadings, fit.directions[0][:, unseen]]
        blocks += [fit.inverse_root[0]] * bool(unseen.any())
        self.matrix, self.slack = np.concatenate(blocks, axis=1), fit.slack[0, unseen]
        self.cuts = np.cumsum([1, loadings.shape[1], len(self.slack)])

    def frame(self, new: Any, weights: Any) -> pd.DataFrame:
        values = np.concatenate(list(self.stream(new, weights)), axis=1)
        index = new.index if isinstance(new, pd.DataFrame) else None
        return pd.DataFrame(values.T, index, COLUMNS, copy=False)

    def stream(self, new: Any, weights: Any = None) -> Iterator[Floats]:
        design, source = self.model.design, self._source(new)
        requests = design.requests(self.model.account.kinds, fitting=False)
        named = [n for n in design.noise_columns if n not in (WEIGHTS, SIGMAS) and self.noisy]
        if weights is not None:
            named, source = [WEIGHTS], with_arrays(source, {WEIGHTS: weights})
            design = replace(design, weights=WEIGHTS, sigmas=None)
        elif self.noisy and (named or design.sigmas):
            present = set(map(folded, source.names([name for name, _ in requests])))
            if lacking := [
                n for n in design.noise_columns if n != WEIGHTS and folded(n) not in present
            ]:
                raise DataError(
                    f"A prediction interval depends on each new row's {lacking[0].strip('()')!r}. "
                    "Add that column, pass weights= (1 / error**2 for known errors), or ask for "
                    "interval='confidence'."
                )

        def work(chunk: Chunk) -> tuple[Floats, Account]:
            merged_kinds(self.model.account.kinds, chunk.kinds)
            noise = replace(chunk, numbers={n: chunk.numbers[n] for n in named}, labels={})
            inputs = replace(
                chunk, numbers={n: chunk.numbers[n] for n, _ in requests if n in chunk.numbers}
            )
            keep, known = usable(replace(design, weights=None), inputs)[0], usable(design, noise)[0]
            factor = np.full(len(chunk), np.nan)  # without a weight, a row has just a mean
            precision = precisions(design, noise.take(known)) if named else None
            factor[known] = self.noisy if precision is None else 1 / precision
            result = np.full((len(COLUMNS), len(chunk)), np.nan)
            if keep.all() and len(chunk):
                self._fill(result, chunk, factor)
            elif keep.any():
                result[:, keep] = self._fill(result[:, keep], chunk.take(keep), factor[keep])
            return result, Account(dropped=chunk.skipped)

        wanted = dict.fromkeys([*requests, *((name, "numbers") for name in named)])
        for result, skipped in source.map(list(wanted), work):
            self.skipped = self.skipped.merge(skipped)
            yield result

    def _source(self, new: Any) -> Source:
        design = self.model.design
        if new is None:
            if design.formula.terms or design.formula.offsets:
                raise DataError("Pass the rows to predict, such as predict({'x': [1, 2]}).")
            return Frame({"row": [0]})
        if design.entry == "arrays" and not (
            named_frame(new) or is_path(new) or isinstance(new, Source)
        ):
            single = np.ndim(new) == 1 and len(new) == len(design.formula.terms) > 1
            return Frame(predictor_columns(design, [new] if single else new))
        return open_source(new.to_dict() if isinstance(new, pd.Series) else new)

    def _fill(self, result: Floats, chunk: Chunk, noise: Floats) -> Floats:
        model = self.model
        encoder = Encoder(model.design, chunk)
        dense, coded = encoder.predictors(model.coding.shapes)
        for factor, (labels, counts) in encoder.factors.items():
            levels = model.coding.levels[factor]
            if unseen := set(compress(labels.levels, counts)).difference(levels):
                level = min(unseen)
                row = int(np.argmax(labels.codes == labels.levels.index(level)))
                raise DataError(
                    f"{factor.label} has the level {level!r} in {chunk.place.describe(row)}, which "
                    f"was not in the fitted rows. {suggestion(level, levels)}"
                )
        project = model.coding.projector(dense, coded, model.origin[0], self.matrix)
        nodes = self.grid[0].size if self.posterior and self.posterior.parts.informed else 1
        step = max(_RUN_VALUES // max(self.matrix.shape[1], nodes), 256)
        for start in range(0, len(chunk), step):
            run = slice(start, min(start + step, len(chunk)))
            centre, loadings, reach, leverage = np.split(project(run), self.cuts, axis=1)
            result[:, run] = self._summaries(centre[:, 0], loadings, noise[run])
            if len(self.slack):  # a row that breaks a relation among the columns has no prediction
                allowed = self.slack * (np.linalg.norm(leverage, axis=1, keepdims=True) + 1) * 100
                result[:, run][:, (np.abs(reach) > allowed).any(axis=1)] = np.nan
        result[[0, 2, 3]] += encoder.offset()
        return result

    def _summaries(self, centre: Floats, loadings: Floats, noise: Floats) -> list[Floats]:
        if not self.posterior:
            sd = self.model.inference.scale * np.sqrt(
                np.einsum("ij,ij->i", loadings, loadings) + noise
            )
            return [centre, sd, centre - self.critical * sd, centre + self.critical * sd]
        parts, tail = self.posterior.parts, self.posterior.tail
        each = Marginals(parts, tail, centre[None], loadings[None], self.grid, noise[None])
        return [values[0] for values in (each.mean(), each.sd(), *each.quantiles(self.levels))]
