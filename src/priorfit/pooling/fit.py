"""A fit whose formula has terms such as (1 | g)."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn

import pandas as pd

from priorfit.data.source import Source
from priorfit.errors import EstimateError
from priorfit.fits.fit import Fit
from priorfit.pooling import presenting
from priorfit.pooling.groups import Shrinkage, group_table
from priorfit.pooling.model import PooledModel
from priorfit.pooling.views import PooledLikelihood, PooledMode, PooledPosterior
from priorfit.report.page import Page, Picture
from priorfit.report.sheet import Sheet, number
from priorfit.report.style import Axes
from priorfit.results import presentation
from priorfit.results.record import record
from priorfit.studies.report import estimate_pictures, opening
from priorfit.studies.study import Coefficient

_MOST_PICTURES = 6


class PooledFit(Fit):
    @cached_property
    def _model(self) -> PooledModel:
        return PooledModel(*self._saved)

    @property
    def mle(self) -> PooledLikelihood:
        return PooledLikelihood(self._model)

    @property
    def map(self) -> PooledMode:
        return PooledMode(self._model)

    @property
    def posterior(self) -> PooledPosterior:
        return PooledPosterior(self._model)

    @property
    def notes(self) -> list[str]:
        return list(presenting.notes(self._model))

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Return the fixed effects, with Satterthwaite's `df`."""
        return presenting.table(self._model, level)

    def components(self, level: float = 0.95) -> pd.DataFrame:
        """Return `prior`, `mle`, `map` and the posterior of each sd, correlation and sigma."""
        return presenting.components(self._model, level)

    def effects(self, level: float = 0.95) -> pd.DataFrame:
        """Return a row per group and varying term, which includes the fixed coefficient.

        `unpooled` is least squares on the group's rows, less the mean fixed effects.
        `mle` is the estimate at the MLE's variances. `pooled`, `sd`, `lower` and `upper` describe
        the posterior, in which the other groups have the weight `share`.
        """
        tables = (group_table(self._model, i, level) for i in range(len(self._model.factors)))
        return pd.concat(tables, ignore_index=True)

    def shrinkage(
        self, factor: str | None = None, term: str | None = None, level: float = 0.95
    ) -> Shrinkage:
        """Return the `effects` of one factor and term, by default the first, with their picture."""
        return Shrinkage.of(self._model, factor, term, level)

    def plot(self, ax: "Axes | None" = None) -> Axes:
        """Draw how each group is pulled toward the others."""
        return self.shrinkage().plot(ax)

    def _sheet(self, level: float) -> Sheet:
        return presenting.sheet(self._model, level)

    def to_dict(self, level: float = 0.95) -> dict[str, Any]:
        views = self.mle, self.map, self.posterior
        found = presentation.as_dict(self._model, level, views, self.notes)
        found["mle"] |= {"method": self.mle.method, "converged": self.mle.converged}
        return found | {
            "groups": {each.label: each.size for each in self._model.factors},
            "components": presentation.json_ready(self.components(level).to_dict("index")),
        }

    def _page(self, source: Source | None, more: Mapping[str, str]) -> Page:
        model, sheet = self._model, self._sheet(0.95)
        each = [self.shrinkage(f.label, name) for f in model.factors for name in f.names][
            :_MOST_PICTURES
        ]
        pictures = [Picture(f"Pooling {own.term}", own.sentences(), own.plot) for own in each]
        pictures += estimate_pictures(Coefficient.named(model, None))
        sentences, table = opening(model, sheet.notes, None), self.components()
        for factor in reversed(model.factors):
            sd, low, high = (
                number(v, 3) for v in table.loc[factor.sd_names[0], ["map", "lower", "upper"]]
            )
            text = f"Between levels of {factor.label}, {factor.names[0]} has an sd of {sd}"
            sentences.insert(1, f"{text} (95% interval {low} to {high}).")
        facts = record(model.design, model.account, model.n, *model.given) | {
            "MLE": self.mle.method
        }
        return Page(self.formula, sentences, [sheet], pictures, [], {**facts, **more})

    def _for_rows(self) -> NoReturn:
        raise EstimateError(
            "Diagnostics, checks, convergence and leave-one-out scores are not available with "
            "(1 | g). For residuals, subtract mle.predict(rows) from the response."
        )

    def risk(self, name: str | None = None, truths: Sequence[float] | None = None) -> NoReturn:
        raise EstimateError("The errors of MLE and MAP are not available with (1 | g).")

    def plan(self, name: str | None = None, **targets: Any) -> NoReturn:
        raise EstimateError("Planning is not available with (1 | g), where new groups matter most.")
