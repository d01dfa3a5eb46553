"""Rows as a fit sees them: their design columns times a basis, in runs that stay in cache."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import compress
from operator import iadd
from typing import Any, NoReturn, TypeVar

import numpy as np

from priorfit.data.columns import Chunk, Labels, Numbers
from priorfit.data.source import Source
from priorfit.design.cleaning import precisions, usable
from priorfit.design.design import merged_kinds
from priorfit.design.encoding import Encoder
from priorfit.errors import DataError, suggestion
from priorfit.model.regression import Regression
from priorfit.numerics import Flags, Floats, Ints
from priorfit.numerics.parallel import fold
from priorfit.solvers.least_squares import column_sizes
from priorfit.summary.levels import ONE

T = TypeVar("T")

_RUN_VALUES = 100_000


@dataclass(frozen=True, eq=False)
class Run:
    regression: Regression
    chunk: Chunk
    rows: slice  # of the chunk
    combined: Floats  # (rows, k) their design columns times a basis
    noise: Floats  # the multiple of sigma^2 that is each one's variance
    offset: Floats  # with any fixed effects
    response: Floats  # less the offset; only for observed rows, as the next is
    residuals: Floats  # of least squares, not weighted
    places: dict[str, Ints]  # each row's fixed effects, by factor
    undetermined: Flags | None  # rows that break a relation among the fitted columns
    numeric: Sequence[Numbers] = ()  # blocks (rows, any) of the design's numeric columns
    groups: bool = True  # whether pooled effects count

    @cached_property
    def effect_variance(self) -> Floats | float:
        """What the fixed effects add to the variance of each fitted value, over sigma^2."""
        return self.regression.effects.variance(self.places) if self.regression.effects else 0.0

    @property
    def own(self) -> Chunk:
        """Just these rows."""
        return self.chunk.run(self.rows.start, self.rows.stop)

    @property
    def squares(self) -> float:
        return float(np.einsum("i,i", self.residuals, self.residuals / self.noise))

    def scores(self) -> Floats:
        """For the basis of `least_squares_basis`, as `leverage` is."""
        return self.combined[:, 1:] * (self.residuals / self.noise)[:, None]

    @cached_property
    def leverage(self) -> Floats:
        loadings = self.combined[:, 1:]
        found = (np.einsum("ij,ij->i", loadings, loadings) + self.effect_variance) / self.noise
        return np.where(found > 1 - 1e-10, 1.0, found)


def least_squares_basis(regression: Regression) -> Floats:
    """Return the basis that gives a row's fitted value, and then its whitened columns."""
    return np.column_stack([regression.fit.coef[0], regression.fit.inverse_root[0]])


class Projection:
    """`basis` (p + 1, k) has a row per coefficient. `cost` is the values needed per row."""

    def __init__(
        self, regression: Regression, basis: Floats, left_out: Flags | None, cost: int = 1
    ) -> None:
        self.regression, fit = regression, regression.fit
        blocks, self.slack = [basis], np.empty(0)
        if left_out is not None and left_out.any():
            # The same product gives each row's reach along the directions that nothing determines.
            blocks += [fit.directions[0][:, left_out], fit.inverse_root[0]]
            self.slack = fit.slack[0, left_out]
        self.plain = 0  # the column that gives the fit of least squares
        if not np.array_equal(basis[:, 0], fit.coef[0]):
            self.plain = sum(block.shape[1] for block in blocks)
            blocks.append(fit.coef[0, :, None])
        self.matrix, self.width = np.concatenate(blocks, axis=1), basis.shape[1]
        self.step = max(_RUN_VALUES // max(self.matrix.shape[1], cost), 32)
        self.effects = (
            np.ascontiguousarray(regression.effects_on(self.matrix[:-1]))
            if regression.effects
            else None
        )

    def runs(self, chunk: Chunk, noise: Floats, observed: bool) -> Iterator[Run]:
        """Yield the runs of a chunk whose rows are all usable."""
        regression, encoder = self.regression, Encoder(self.regression.design, chunk)
        dense, coded = encoder.predictors(regression.coding.shapes, regression.coding.absorbed)
        for factor, (labels, counts) in encoder.factors.items():
            levels = regression.coding.levels[factor]
            if unseen := set(compress(labels.levels, counts)).difference(levels):
                _refuse_unseen(factor.label, labels, min(unseen), levels, chunk)
        project = regression.coding.projector(
            dense, coded, regression.moments.origin[0], self.matrix
        )
        offsets, everywhere = np.broadcast_to(encoder.offset(), len(chunk)), self._places(encoder)
        responses = encoder.response()[0, :, 0] if observed else offsets
        for start in range(0, len(chunk), self.step):
            rows = slice(start, min(start + self.step, len(chunk)))
            product, offset, response = project(rows), offsets[rows], responses[rows]
            places, broken = {factor: at[rows] for factor, at in everywhere.items()}, None
            if self.effects is not None:
                effects = reduce(iadd, (self.effects.take(at, axis=0) for at in places.values()))
                product -= effects[:, :-1]
                offset, response = offset + effects[:, -1], response - effects[:, -1]
            if len(self.slack):
                reach, leverage = np.split(
                    product[:, self.width : self.plain or None], [len(self.slack)], axis=1
                )
                allowed = self.slack * (np.linalg.norm(leverage, axis=1, keepdims=True) + 1) * 100
                broken = (np.abs(reach) > allowed).any(axis=1)
            if regression.effects and len(places) > 1 and not observed:
                broken = regression.effects.unconnected(places) | (
                    False if broken is None else broken
                )
            combined = product[:, : self.width]
            residuals = np.zeros(len(combined))  # those of a perfect fit are only rounding
            if observed and regression.fit.rss[0]:
                residuals = response - product[:, self.plain]
            parts = combined, noise[rows], offset, response, residuals, places, broken
            yield Run(regression, chunk, rows, *parts, [block[0, rows] for block in dense])

    def _places(self, encoder: Encoder) -> dict[str, Ints]:
        sums, places = self.regression.levels, {}
        for own in (
            encoder.groupings(self.regression.groupings, {}) if self.regression.effects else ()
        ):
            assert sums
            known = sums.positions(own.label, own.levels)
            if known.min() < 0:
                labels, level = Labels(own.codes, own.levels), own.levels[known.argmin()]
                _refuse_unseen(own.label, labels, level, sums.levels[own.label], encoder.chunk)
            places[own.label] = (known + sums.spans[own.label, ONE].start).take(own.codes)
        return places

    def reduce(self, source: Source, work: Callable[[Run], T], merge: Callable[[T, T], T]) -> T:
        """Merge work(run) over the fitted rows, in order."""
        return self.reduce_chunks(source, partial(_folded, work, merge), merge)

    def reduce_chunks(
        self, source: Source, work: Callable[[Iterator[Run]], T], merge: Callable[[T, T], T]
    ) -> T:
        regression, both = self.regression, partial(_merged, merge)
        requests = regression.design.requests(regression.account.kinds)
        count, rss, result = source.reduce(requests, partial(self._reduced, work), both)
        require_fitted_rows(regression, count, rss)
        return result

    def _reduced(self, work: Callable[[Iterator[Run]], T], chunk: Chunk) -> tuple[int, float, Any]:
        merged_kinds(self.regression.account.kinds, chunk.kinds)
        keep, noise = observed_rows(self.regression, chunk)
        if not keep.all():
            chunk, noise = chunk.take(keep), noise[keep]
        if not len(chunk):
            return 0, 0.0, None
        squares = []

        def counted() -> Iterator[Run]:
            for run in self.runs(chunk, noise, observed=True):
                squares.append(run.squares)
                yield run

        result = work(counted())
        return len(chunk), sum(squares), result


def observed_rows(regression: Regression, chunk: Chunk) -> tuple[Flags, Floats]:
    """Return which rows a fit uses, and 1 / weight for each."""
    keep, noise = usable(regression.design, chunk)[0], np.ones(len(chunk))
    if regression.design.noise_columns:
        own = precisions(regression.design, chunk if keep.all() else chunk.take(keep))
        noise[keep] = 1.0 if own is None else 1 / own
    return keep, noise


def require_fitted_rows(regression: Regression, count: int, rss: float) -> None:
    """Check rows that were passed again by their number and their squared residuals."""
    fitted, moments = regression.fit.rss[0], regression.overall
    # A residual is rounded at the size of y and of the terms that are taken from it.
    terms = column_sizes(moments.gram, moments.origin)[0, 1 - moments.intercept :]
    allowed = 1e-6 * fitted + 1e-14 * np.sqrt(fitted) * (
        terms @ np.abs([*regression.fit.coef[0, :-1], 1])
    )
    if count != regression.n or not abs(rss - fitted) <= allowed:
        raise DataError(
            f"These {count:,} usable rows are not the {regression.n:,} that were fitted. "
            "Pass the same rows."
        )


def _folded(work: Callable[[Run], T], merge: Callable[[T, T], T], runs: Iterator[Run]) -> T:
    return fold(merge, map(work, runs))


def _merged(merge: Callable[[T, T], T], a: tuple[int, float, T], b: tuple[int, float, T]) -> Any:
    return (a[0] + b[0], a[1] + b[1], merge(a[2], b[2])) if a[0] and b[0] else a if a[0] else b


def _refuse_unseen(
    name: str, labels: Labels, level: str, known: Sequence[str], chunk: Chunk
) -> NoReturn:
    row = int(np.argmax(labels.codes == labels.levels.index(level)))
    raise DataError(
        f"{name} has the level {level!r} in {chunk.place.describe(row)}, which was not in the "
        f"fitted rows. {suggestion(level, known[:10_000])}"
    )
