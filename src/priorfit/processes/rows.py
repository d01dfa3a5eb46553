"""The rows of a Gaussian process: holding some, and turning them into inputs and mean columns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from priorfit.data.columns import Chunk, stacked
from priorfit.data.source import Held, Source
from priorfit.design.design import Design
from priorfit.design.expressions import finite_values
from priorfit.numerics import Floats
from priorfit.processes.covariance import Covariance
from priorfit.processes.evidence import Observations
from priorfit.results.model import Model
from priorfit.results.runs import Projection, Run, observed_rows
from priorfit.scan.passes import cleaned, tally_source
from priorfit.scan.tally import Tally


def inputs_of(design: Design, chunk: Chunk) -> Floats:
    return np.column_stack([finite_values(v, chunk, design.states) for v in design.formula.inputs])


@dataclass(frozen=True, eq=False)
class Survey:
    """What the first pass finds: the mean's summary, the inputs' range, and a random sample."""

    tally: Tally
    ends: Floats  # (2, inputs)
    sample: Chunk | None
    keys: Floats  # the sample holds the rows with the lowest of these random numbers
    most: int

    @classmethod
    def of(cls, design: Design, source: Source, most: int) -> "Survey":
        return source.reduce(design.requests({}), partial(_survey, design, most), cls.merge)

    def merge(self, other: "Survey") -> "Survey":
        tally = self.tally.merge(other.tally)
        if self.sample is None or other.sample is None:
            return replace(other if self.sample is None else self, tally=tally)
        ends = np.array(
            [np.minimum(self.ends, other.ends)[0], np.maximum(self.ends, other.ends)[1]]
        )
        keys = np.append(self.keys, other.keys)
        return Survey(tally, ends, stacked(self.sample, other.sample), keys, self.most).thinned()

    def thinned(self) -> "Survey":
        if self.sample is None or len(self.keys) <= self.most:
            return self
        at = np.sort(np.argpartition(self.keys, self.most)[: self.most])
        return replace(self, sample=self.sample.take(at), keys=self.keys[at])


def _survey(design: Design, most: int, chunk: Chunk) -> Survey:
    tally, (chunk, _) = tally_source(design, Held([chunk])), cleaned(design, chunk)
    if not len(chunk):
        return Survey(tally, np.empty(0), None, np.empty(0), most)
    X = inputs_of(design, chunk)
    keys = np.random.default_rng([chunk.place.rows[0], len(X)]).random(len(X))
    return Survey(tally, np.array([X.min(axis=0), X.max(axis=0)]), chunk, keys, most).thinned()


@dataclass(frozen=True, eq=False)
class Layout:
    """The mean's coefficients are its least squares ones plus `basis` @ c, for whitened c."""

    model: Model
    cov: Covariance
    has_mean: bool

    @cached_property
    def basis(self) -> Floats:
        """(p + 1, 1 + k): the starting coefficients, the kernel's lines, and the mean's columns."""
        fit, lines = self.model.fit, np.zeros((self.model.moments.width + 1, len(self.cov.lines)))
        if not self.has_mean:
            return np.column_stack([0 * fit.coef[0], lines])
        lines[0] = -self._pivots  # the intercept takes up the centring of the lines
        return np.column_stack([fit.coef[0], lines, fit.inverse_root[0][:, ~fit.aliased[0]]])

    @cached_property
    def _pivots(self) -> Floats:
        centred = self.has_mean and self.model.coding.intercept
        return np.array(self.cov.scales.middle)[self.cov.lines] * centred

    def columns(self, run: Run) -> tuple[Floats, Floats]:
        """Return the inputs less their middle, and the columns H."""
        X = inputs_of(self.model.design, run.chunk.run(run.rows.start, run.rows.stop))
        H = np.array(run.combined[:, 1:])
        H[:, : len(self._pivots)] = X[:, self.cov.lines] - self._pivots
        return X - self.cov.scales.middle, H

    @cached_property
    def prior(self) -> Floats:
        return self.model.prior_rows(self.basis)

    def runs(self, chunk: Chunk, rows: int = 100_000) -> Iterator[Run]:
        projection = Projection(self.model, self.basis, None)
        projection.step = min(rows, 100 * projection.step)
        return projection.runs(chunk, observed_rows(self.model, chunk)[1], observed=True)

    def exact(self, chunk: Chunk) -> Observations:
        each = [
            (*self.columns(r), r.response - r.combined[:, 0], r.noise) for r in self.runs(chunk)
        ]
        X, H, y, noise = map(np.concatenate, zip(*each, strict=True))
        return Observations(X, None, H, y, noise, self.prior)
