"""The result of `gp`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from priorfit.data.source import Source
from priorfit.errors import DataError
from priorfit.fits.storage import write_archive
from priorfit.processes import presenting
from priorfit.processes.drawing import Drawn
from priorfit.processes.estimates import ProcessEstimate
from priorfit.processes.fitting import Fitted
from priorfit.processes.storing import process_contents
from priorfit.report.page import Page
from priorfit.report.sheet import Sheet
from priorfit.report.style import Axes
from priorfit.results.draws import Seed
from priorfit.results.new_rows import RowMap
from priorfit.results.prediction import Interval, Predicting, per_row
from priorfit.results.presentation import json_ready
from priorfit.results.scores import LeaveOneOut
from priorfit.scan.inputs import source_for
from priorfit.studies.curve import Curve


@dataclass(frozen=True, eq=False, repr=False)
class GaussianProcess(Predicting):
    """Print it to see the table. `predict` and `sample` use the MAP."""

    _fitted: Fitted

    def __reduce__(self) -> tuple[Any, ...]:
        return GaussianProcess, (self._fitted,)

    @cached_property
    def mle(self) -> ProcessEstimate:
        """The maximum of the marginal likelihood, which ignores the priors. Found on first use."""
        return ProcessEstimate(self._fitted, bayes=False)

    @cached_property
    def map(self) -> ProcessEstimate:
        return ProcessEstimate(self._fitted, bayes=True)

    @property
    def n(self) -> int:
        return self._fitted.spec.layout.model.n

    @property
    def formula(self) -> str:
        return self._fitted.spec.text

    @property
    def method(self) -> str:
        """Either "exact" or "approximate"; `notes` tells more."""
        return "approximate" if self._fitted.resolution else "exact"

    @property
    def dropped(self) -> dict[str, int]:
        return dict(self._fitted.spec.tally.account.dropped)

    @property
    def notes(self) -> list[str]:
        return list(presenting.notes(self._fitted, self.mle, self.map))

    def _predictor(self, level: float) -> RowMap:
        return self.map._predictor(level)

    def sample(
        self,
        new: Any,
        n: int = 1000,
        seed: Seed = None,
        *,
        interval: Interval = "confidence",
        weights: Any = None,
    ) -> pd.DataFrame:
        """Return joint draws; see `map.sample`."""
        return self.map.sample(new, n, seed, interval=interval, weights=weights)

    def loo(self, data: Any = None, *, weights: Any = None, sigma: Any = None) -> LeaveOneOut:
        """Return leave-one-out accuracy at the MAP. Only an approximate process needs its rows."""
        if not self._fitted.resolution:
            residual, variance = map(pd.Series, self.map._conditioned.left_out())
        elif data is None:
            raise DataError("An approximate process does not hold its rows. Pass them to loo.")
        else:
            source = source_for(self._fitted.spec.design, data, None, weights, sigma)
            found = per_row(self.map._left_out(source), data)
            residual, variance = found[0], found[1]
            if residual.count() != self.n:
                raise DataError(f"These are not the {self.n:,} fitted rows. Pass the same rows.")
        scores = -(np.log(2 * np.pi * variance) + residual**2 / variance) / 2
        return LeaveOneOut(scores.rename("elpd"), int(self.n - scores.count()), 0)

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Return `prior`, `mle`, `mle_lower`, `mle_upper`, `map`, `lower` and `upper`."""
        return presenting.table(self._fitted, self.mle, self.map, level)

    def _sheet(self, level: float = 0.95) -> Sheet:
        return presenting.sheet(self._fitted, self.mle, self.map, level)

    def to_text(self, level: float = 0.95) -> str:
        return self._sheet(level).text()

    def to_dict(self, level: float = 0.95) -> dict[str, Any]:
        spec, table = self._fitted.spec, self.table(level)
        head = {"formula": spec.text, "kernel": repr(spec.kernel), "mean": spec.mean, "n": self.n}
        estimates = {
            name: {"coef": own.coef, **dict(own.interval(level).items())}
            | {key: getattr(own, key) for key in ("loglik", "jitter", "converged")}
            for name, own in (("mle", self.mle), ("map", self.map))
        }
        rest = {"dropped": self.dropped, "notes": self.notes}
        return json_ready(
            head
            | {"method": self.method, "level": level, "priors": table["prior"]}
            | estimates
            | rest
        )

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self._sheet().html()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `load` reads. That of an exact process holds the fitted rows."""
        write_archive(path, *process_contents(self._fitted))

    def curve(
        self,
        x: str | None = None,
        span: tuple[Any, Any] | None = None,
        level: float = 0.95,
        data: Any = None,
    ) -> Curve:
        """Return the function along one column, over its range or `span`, with the others typical.

        `data` is needed only by an approximate process that was loaded from a file.
        """
        source = None if data is None else source_for(self._fitted.spec.design, data)
        return Drawn(self._fitted, self.mle, self.map, source).curve(x, span, level)

    def plot(
        self, ax: "Axes | None" = None, x: str | None = None, span: tuple[Any, Any] | None = None
    ) -> Axes:
        """Draw the function with its bands over the rows; see `curve`."""
        return self.curve(x, span).plot(ax)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page that works offline."""
        self._page(None, {}).save(path)

    def _page(self, source: Source | None, more: Mapping[str, str]) -> Page:
        return Drawn(self._fitted, self.mle, self.map, source).page(more)
