"""A likelihood that is not normal, as a term: it reads the rows again for each question."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from operator import add
from typing import Any, Self

import numpy as np

from priorfit.data.columns import Chunk
from priorfit.data.source import Source
from priorfit.design.design import Design
from priorfit.design.expressions import finite_values
from priorfit.errors import DataError
from priorfit.likelihoods.likelihood import Likelihood
from priorfit.model.regression import Regression
from priorfit.model.runs import Projection
from priorfit.model.term import Noise, Term
from priorfit.numerics import Floats
from priorfit.priors.assignment import Named, Priors, Sigma, by_name
from priorfit.priors.prior import Univariate
from priorfit.scan.passes import cleaned
from priorfit.solvers.link import LinkMaximum, LinkSolver

_ROW_WORK = 30.0  # nanoseconds for one log density

_Work = Callable[[Floats, Floats, Floats], Floats]  # of y (r,), eta at the MLE, and the loadings


def observed(design: Design, chunk: Chunk) -> Floats:
    """Return the response of usable rows as it was given, with no offset taken from it."""
    values = finite_values(design.formula.response, chunk, design.states)
    return np.asarray(values, dtype=float).reshape(len(chunk))


@dataclass(frozen=True, eq=False)
class Link(Term):
    """`regression` is the weighted one of the working response at the MLE, whose sigma is 1."""

    kind = "a likelihood that is not normal"

    regression: Regression
    family: Likelihood
    source: Source
    loglik: float  # at the MLE

    @property
    def likelihood(self) -> Likelihood:
        return self.family

    @property
    def names(self) -> list[str]:
        return []

    @cached_property
    def basis(self) -> Floats:
        return self.regression.fit.basis

    @cached_property
    def maximum(self) -> LinkMaximum:
        return LinkMaximum(self.loglik, self.basis.shape[1] - 1)

    def solver(self, noise: Noise) -> LinkSolver:
        m, work = self.maximum.size, 1_000 + _ROW_WORK * self.regression.n
        return LinkSolver(
            self.basis, work, self._logliks, self._derivatives, np.zeros(m), np.eye(m)
        )

    def _logliks(self, u: Floats) -> Floats:
        # The MLE comes too, since its likelihood tells whether the rows are still the same.
        work = partial(_summed_density, self.likelihood, np.pad(u, ((1, 0), (0, 0))))
        found = self._summed(work, len(u))
        if not abs(found[0] - self.loglik) <= 1e-9 * (abs(self.loglik) + self.regression.n):
            raise DataError("The rows have changed since they were fitted. Fit them again.")
        return found[1:]

    def _derivatives(self, u: Floats) -> tuple[Floats, Floats]:
        found = self._summed(partial(_summed_derivatives, self.likelihood, u), 1)
        return found[0], found[1:]

    def _summed(self, work: _Work, cost: int) -> Floats:
        regression = self.regression
        each = partial(_of_chunk, Projection(regression, self.basis, None, cost), work)
        return self.source.reduce(regression.design.requests(regression.account.kinds), each, add)

    def columns(self, rows: Chunk, loadings: Floats) -> Floats:
        return loadings

    def under(self, priors: Priors, sigma: Sigma) -> tuple[Self, Named]:
        return self, by_name(priors)

    def without(self, row: Chunk, regression: Regression) -> None:
        return None

    @property
    def given(self) -> dict[str, Univariate | float]:
        return {}

    @property
    def priors(self) -> dict[str, Univariate | float]:
        return {}

    @property
    def rows_per_run(self) -> int:
        return 10_000

    def noise(self, stated: Sigma) -> Sigma:
        return 1.0

    def facts(self) -> dict[str, Any]:
        return {"likelihood": self.likelihood.name}

    def heading(self) -> tuple[list[str], list[str]]:
        return [self.regression.design.formula.text], [f"{self.likelihood.name} likelihood"]

    def notes(self, mode: Floats) -> Iterator[str]:
        yield "The coefficients are on the scale of the link. Predictions are on the response's."


def _of_chunk(projection: Projection, work: _Work, chunk: Chunk) -> Floats | float:
    chunk = cleaned(projection.regression.design, chunk)[0]
    if not len(chunk):
        return 0.0
    y = observed(projection.regression.design, chunk)
    runs = projection.runs(chunk, np.ones(len(chunk)), observed=False)
    return sum(work(y[r.rows], r.combined[:, 0] + r.offset, r.combined[:, 1:]) for r in runs)


def _summed_density(
    likelihood: Likelihood, u: Floats, y: Floats, eta: Floats, loadings: Floats
) -> Floats:
    with np.errstate(over="ignore"):  # a point so far out has no density
        return likelihood.log_density(y, eta + u @ loadings.T).sum(axis=1)


def _summed_derivatives(
    likelihood: Likelihood, u: Floats, y: Floats, eta: Floats, loadings: Floats
) -> Floats:
    """Return the score above the information."""
    eta = eta + loadings @ u
    z, w = likelihood.working(y, eta)
    return (np.column_stack([z - eta, loadings]).T * w) @ loadings
