"""The pictures and the report of a Gaussian process."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from priorfit.data.columns import Chunk
from priorfit.data.source import Held, Source
from priorfit.errors import DataError
from priorfit.processes import presenting
from priorfit.processes.estimates import ProcessEstimate
from priorfit.processes.fitting import Fitted
from priorfit.processes.rows import Survey
from priorfit.report.page import Page, Picture
from priorfit.report.sheet import number
from priorfit.report.style import GUIDE, Axes, axes, scatter
from priorfit.results.record import record
from priorfit.studies.curve import Curve
from priorfit.studies.inspection import columns_of

_MOST_CURVES = 6
_NO_ROWS = "A saved approximate process holds no rows to draw. Pass them as data (--data FILE)."


class Drawn:
    """`source` stands in for the rows that a saved approximate process lacks."""

    def __init__(
        self, fitted: Fitted, mle: ProcessEstimate, mode: ProcessEstimate, source: Source | None
    ) -> None:
        self.fitted, self.mle, self.mode, self.source = fitted, mle, mode, source
        self.layout = fitted.spec.layout

    @cached_property
    def rows(self) -> Chunk:
        rows = self.fitted.rows or (
            self.source and Survey.of(self.fitted.spec.design, self.source, 5_000).sample
        )
        if not rows:
            raise DataError(_NO_ROWS)
        return rows

    def columns(self) -> list[str]:
        """Return the inputs' columns, those along which the function changes fastest first."""
        cov, inputs = self.layout.cov, self.fitted.spec.design.formula.inputs
        shortest = np.full(len(inputs), np.inf)
        for each, value in zip(cov.parameters, self.mode.hyperparameters, strict=True):
            if each.column is not None and each.kind in ("length_scale", "period"):
                shortest[each.column] = min(shortest[each.column], value)
        order = np.argsort(shortest / cov.scales.span, kind="stable")
        return list(dict.fromkeys(name for i in order for name, _ in inputs[i].requests()))

    def curve(
        self, x: str | None, span: tuple[Any, Any] | None = None, level: float = 0.95
    ) -> Curve:
        model, own = self.layout.model, self.layout.exact(self.rows)
        inputs = pd.DataFrame(columns_of(model.design, self.rows, model.account.kinds))
        residual = own.y - self.mode._conditioned.marginals(own.nodes, own.H)[0]
        found = pd.DataFrame({"residual": residual, "noise": own.noise, "random": True})
        views = {"mle": self.mle, "map": self.mode}
        return Curve.along(model, views, "map", found, inputs, x or self.columns()[0], level, span)

    def page(self, more: Mapping[str, str]) -> Page:
        spec, sheet = self.fitted.spec, presenting.sheet(self.fitted, self.mle, self.mode, 0.95)
        given: dict[Any, object] = {**spec.settings, **spec.priors}
        facts = record(
            spec.design, spec.tally.account, self.layout.model.n, given, spec.settings.get("sigma")
        )
        facts |= {"Model": spec.text, "Kernel": repr(spec.kernel), "Mean": spec.mean, **more}
        pictures = list(self._pictures()) if self.fitted.rows or self.source else []
        sentences = [*self._opening(), *(note for note in sheet.notes if note.startswith("!"))]
        return Page(
            sheet.title[0], sentences, [sheet], pictures, [_NO_ROWS] * (not pictures), facts
        )

    def _opening(self) -> Iterator[str]:
        table = presenting.table(self.fitted, self.mle, self.mode, 0.95)
        table = table[table.index.isin(self.layout.cov.names) & (table["prior"] != "fixed")]
        if scales := ", ".join(
            f"{name} {number(value, 3)}" for name, value in table["map"].items()
        ):
            yield f"The most probable values, in the data's units, are {scales}."
        if len(known := table.dropna()):
            name = np.log(known["map"] / known["mle"]).abs().idxmax()
            mle, mode = (number(known.loc[name, key], 3) for key in ("mle", "map"))
            yield f"The priors moved {name} most, from its MLE of {mle} to {mode}."

    def _pictures(self) -> Iterator[Picture]:
        for name in self.columns()[:_MOST_CURVES]:
            curve = self.curve(name)
            yield Picture(f"The function along {name}", curve.sentences(), curve.plot)
        caption = "Each row as the others predict it. Most should lie within 2, with no pattern."
        yield Picture("Leave-one-out residuals", caption, self._plot_left_out)

    def _plot_left_out(self, ax: Axes) -> None:
        if self.fitted.resolution:
            residual, variance = np.hstack(list(self.mode._left_out(Held([self.rows]))))
        else:
            residual, variance = self.mode._conditioned.left_out()
        x = self.layout.exact(self.rows).nodes[:, 0] + self.layout.cov.scales.middle[0]
        axes(ax, self.layout.cov.inputs[0], "standardised residual")
        scatter(ax, x, residual / np.sqrt(variance))
        for level in (-2, 0, 2):
            ax.axhline(level, **GUIDE)
