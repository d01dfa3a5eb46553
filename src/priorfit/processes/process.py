"""The result of `gp`."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from priorfit.data.source import Held, Source
from priorfit.errors import DataError
from priorfit.fits.archive import write_archive
from priorfit.numerics import Floats
from priorfit.processes import presenting
from priorfit.processes.estimates import ProcessEstimate
from priorfit.processes.fitting import Fitted
from priorfit.processes.rows import Survey
from priorfit.processes.storing import process_contents
from priorfit.report.page import Page, Picture
from priorfit.report.scatter import scatter
from priorfit.report.sheet import Sheet, number
from priorfit.report.style import GUIDE, Axes, axes
from priorfit.results.draws import Seed
from priorfit.results.new_rows import RowMap
from priorfit.results.prediction import Interval, Predicting, per_row
from priorfit.results.presentation import json_ready
from priorfit.results.record import record
from priorfit.results.runs import Run
from priorfit.results.scoring import LeaveOneOut
from priorfit.scan.inputs import source_for
from priorfit.studies.curve import Curve
from priorfit.studies.sampling_rows import columns_of

_MOST_CURVES = 6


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
        if self._fitted.resolution and data is None:
            raise DataError("An approximate process does not hold its rows. Pass them to loo.")
        residual, variance = self._left_out(data, weights, sigma)
        scores = -(np.log(2 * np.pi * variance) + residual**2 / variance) / 2
        return LeaveOneOut(scores.rename("elpd"), int(self.n - scores.count()), 0)

    def _left_out(self, data: Any, weights: Any = None, sigma: Any = None) -> tuple[Any, Any]:
        """Return each row's residual and variance when the others predict it."""
        if not self._fitted.resolution:
            return tuple(map(pd.Series, self.map._conditioned.left_out()))
        source = source_for(self._fitted.spec.design, data, None, weights, sigma)
        found = per_row(self.map._rows(self._residuals, 2).of_observed(source), data)
        if found[0].count() != self.n:
            raise DataError(
                f"These are not the {self.n:,} rows that were fitted. Pass the same rows."
            )
        return found[0], found[1]

    def _residuals(self, run: Run) -> list[Floats]:
        own = self.map._conditioned
        mean, variance = own.marginals(*self._fitted.spec.layout.columns(run))
        noise = own.values[-1] ** 2 * run.noise
        spare = np.maximum(1 - variance / noise, 1e-6)
        return [(run.response - run.combined[:, 0] - mean) / spare, noise / spare]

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
        layout, rows = self._fitted.spec.layout, self._fitted.rows
        if data is not None:
            rows = Survey.of(
                layout.model.design, source_for(layout.model.design, data), 5_000
            ).sample
        if rows is None:
            raise DataError("A saved approximate process holds no rows to draw. Pass them as data.")
        inputs = pd.DataFrame(columns_of(layout.model.design, rows, layout.model.account.kinds))
        own = layout.exact(rows)
        residual = own.y - self.map._conditioned.marginals(own.nodes, own.H)[0]
        found = pd.DataFrame({"residual": residual, "noise": own.noise, "random": True})
        views = {"mle": self.mle, "map": self.map}
        return Curve.along(
            layout.model, views, "map", found, inputs, x or self._columns()[0], level, span
        )

    def _columns(self) -> list[str]:
        """The inputs' columns, those along which the function changes fastest first."""
        cov, quickest = self._fitted.spec.layout.cov, dict[int, float]()
        for each, value in zip(cov.parameters, self.map.hyperparameters, strict=True):
            if each.column is not None and each.kind in ("length_scale", "period"):
                quickest[each.column] = min(
                    quickest.get(each.column, np.inf), value / cov.scales.span[each.column]
                )
        inputs = self._fitted.spec.design.formula.inputs
        order = sorted(range(len(inputs)), key=lambda i: quickest.get(i, np.inf))
        return list(dict.fromkeys(name for i in order for name, _ in inputs[i].requests()))

    def plot(
        self, ax: "Axes | None" = None, x: str | None = None, span: tuple[Any, Any] | None = None
    ) -> Axes:
        """Draw the function with its bands over the rows; see `curve`."""
        return self.curve(x, span).plot(ax)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page that works offline."""
        self._page(None, {}).save(path)

    def _page(self, source: Source | None, more: Mapping[str, str]) -> Page:
        if source and self._fitted.rows is None:
            rows = Survey.of(self._fitted.spec.design, source, 5_000).sample
            return GaussianProcess(replace(self._fitted, rows=rows))._page(None, more)
        spec = self._fitted.spec
        facts = record(
            spec.design, spec.tally.account, self.n, {**spec.settings, **spec.priors}, None
        )
        del facts["Sigma"]
        facts |= {"Model": spec.text, "Kernel": repr(spec.kernel), "Mean": spec.mean, **more}
        held = self._fitted.rows is not None
        absent = ["A saved approximate process holds no rows to draw."] * (not held)
        pictures = list(self._pictures()) if held else []
        return Page(
            f"Gaussian process: {spec.text}",
            self._opening(),
            [self._sheet()],
            pictures,
            absent,
            facts,
        )

    def _opening(self) -> list[str]:
        table = (
            self.table().iloc[: len(self._fitted.spec.layout.cov.names)].query("prior != 'fixed'")
        )
        scales = ", ".join(f"{name} {number(value, 3)}" for name, value in table["map"].items())
        sentences = [f"The most probable values, in the data's units, are {scales}."] * bool(scales)
        if len(known := table.dropna()):
            name = (np.log(known["map"].abs() / known["mle"].abs())).abs().idxmax()
            mle, mode = (number(known.loc[name, key], 3) for key in ("mle", "map"))
            sentences.append(f"The priors moved {name} most, from its MLE of {mle} to {mode}.")
        return sentences + [note for note in self.notes if note.startswith("!")]

    def _pictures(self) -> Iterator[Picture]:
        for name in self._columns()[:_MOST_CURVES]:
            curve = self.curve(name)
            yield Picture(f"The function along {name}", curve.sentences(), curve.plot)
        caption = (
            "Each row as the others predict it. About 95% should lie within 2, with no pattern."
        )
        yield Picture("Leave-one-out residuals", caption, self._plot_left_out)

    def _plot_left_out(self, ax: Axes) -> None:
        rows, layout = self._fitted.rows, self._fitted.spec.layout
        assert rows
        if self._fitted.resolution:
            residual, variance = np.hstack(
                list(self.map._rows(self._residuals, 2).of_observed(Held([rows])))
            )
        else:
            residual, variance = self._left_out(None)
        X = layout.exact(rows).nodes[:, 0] + layout.cov.scales.middle[0]
        scatter(
            axes(ax, layout.cov.inputs[0], "standardised residual"), X, residual / np.sqrt(variance)
        )
        for level in (-2, 0, 2):
            ax.axhline(level, **GUIDE)
