"""What a model may have beside its coefficients: effects with a normal prior that is learnt."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Self

from priorfit.data.columns import Chunk
from priorfit.likelihoods.likelihood import Likelihood
from priorfit.model.regression import Lazy, Regression
from priorfit.numerics import Floats
from priorfit.priors.assignment import Named, Priors, Sigma
from priorfit.priors.prior import Univariate
from priorfit.solvers.solver import Maximum, Solver

Noise = float | Univariate | None  # sigma if it is known, or its prior; None stands for 1 / sigma


class Term(Lazy, ABC):
    kind: ClassVar[str]  # what messages call it
    # Whether its parameters are the estimates that people came for. They then lead the table, and
    # `mle` and `map` predict at their own values of them.
    leads: ClassVar[bool] = False

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """Its components: what is reported of its parameters, sigma aside."""

    @property
    @abstractmethod
    def basis(self) -> Floats:
        """(p + 1, 1 + m): the coefficients are basis @ [1, u]."""

    @property
    @abstractmethod
    def maximum(self) -> Maximum: ...

    @abstractmethod
    def solver(self, noise: Noise) -> Solver: ...

    @abstractmethod
    def columns(self, rows: Chunk, loadings: Floats) -> Any:
        """Return what its solver needs of some rows, whose loadings on u are given."""

    def population(self, rows: Chunk, loadings: Floats) -> Any:
        """Return `columns` with any effects of groups at zero."""
        return self.columns(rows, loadings)

    @abstractmethod
    def under(self, priors: Priors, sigma: Sigma) -> tuple[Self, Named]:
        """Return it under these priors, and those of them that are not its own."""

    @abstractmethod
    def without(self, row: Chunk, regression: Regression) -> Self | None:
        """Return it under the same priors for a regression without this row, if it can be."""

    @property
    @abstractmethod
    def given(self) -> dict[str, Univariate | float]:
        """Its own priors and fixed values, as they were given."""

    @property
    @abstractmethod
    def priors(self) -> dict[str, Univariate | float]:
        """The prior or the fixed value of each component that has one to itself."""

    @property
    @abstractmethod
    def rows_per_run(self) -> int: ...

    @property
    def likelihood(self) -> Likelihood | None:
        """The distribution of the response, unless that is normal."""
        return None

    @property
    def has_mean(self) -> bool:
        """Whether the coefficients are part of the model."""
        return True

    @property
    def held(self) -> Chunk | None:
        """The fitted rows, or a sample of them, if it holds any."""
        return None

    def noise(self, stated: Sigma) -> Sigma:
        """Return sigma or its prior, given what the other arguments say of it."""
        return stated

    def ml_loglik(self) -> float:
        return self.maximum.loglik

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """Return what describes it, as plain data."""

    @abstractmethod
    def heading(self) -> tuple[list[str], list[str]]:
        """Return the first lines of the table's title, and what to list beside the rows."""

    @abstractmethod
    def notes(self, mode: Floats) -> Iterator[str]:
        """Yield what a reader must be told. `mode` has its components and sigma at the MAP."""
