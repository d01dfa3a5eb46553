"""The fit against its rows: a random sample of them and the most extreme, from one pass."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from priorfit.data.columns import Chunk, Kind
from priorfit.data.source import Source
from priorfit.design.design import Design
from priorfit.errors import EstimateError
from priorfit.model.model import Model
from priorfit.model.runs import Run, observed_rows
from priorfit.numerics.parallel import fold
from priorfit.report import style
from priorfit.report.style import GUIDE, MAP, MLE, PRIOR, Axes, scatter
from priorfit.results.checks import Checks, checks_of
from priorfit.results.estimate import generator
from priorfit.results.posterior import PosteriorEstimate
from priorfit.results.prediction import prior_draws_of_rows
from priorfit.results.residuals import COLUMNS, Examiner, Findings, Residuals, projection_of
from priorfit.studies.curve import Curve, Span, as_given

SAMPLE = 20_000
EXTREME = 100  # rows kept at each end of the residuals, and for leverage and Cook's distance


@dataclass(frozen=True, slots=True, eq=False)
class Kept:
    """`found` has the diagnostics, `noise` and `random`. `inputs` has the rows' own columns."""

    found: dict[str, NDArray[Any]]
    inputs: dict[str, NDArray[Any]]
    findings: Findings

    def merge(self, later: "Kept") -> "Kept":
        found, inputs = (
            {key: np.concatenate([a[key], b[key]]) for key in a}
            for a, b in ((self.found, later.found), (self.inputs, later.inputs))
        )
        at = _chosen(found)
        found, inputs = ({key: own[at] for key, own in each.items()} for each in (found, inputs))
        return Kept(found, inputs, self.findings.merge(later.findings))

    def frames(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return pd.DataFrame(self.found), pd.DataFrame(self.inputs, range(len(self.found["noise"])))


def keep_rows(model: Model, source: Source) -> Kept:
    projection = projection_of(model)
    if not model.term:
        projection.step = max(projection.step, 2_000_000 // (40 + projection.width))
    return projection.reduce(source, partial(_kept, Examiner(model), SAMPLE / model.n), Kept.merge)


def keep_held_rows(model: Model, rows: Chunk) -> Kept:
    """Keep the rows that a term holds, which may be only a sample."""
    runs = projection_of(model).runs(rows, observed_rows(model.regression, rows)[1], observed=True)
    return fold(Kept.merge, map(partial(_kept, Examiner(model), 1.0), runs))


def _kept(examiner: Examiner, share: float, run: Run) -> Kept:
    model = examiner.model
    residuals, chunk = Residuals.of(model, run), run.chunk
    found: dict[str, NDArray[Any]] = dict(zip(COLUMNS, residuals.influence(), strict=True))
    random = np.random.default_rng(chunk.place.rows[run.rows.start])
    found |= {"noise": run.noise, "random": random.random(len(run.noise)) < share}
    at = _chosen(found)
    inputs = columns_of(
        model.design, chunk.take(at + run.rows.start), model.regression.account.kinds
    )
    return Kept({key: own[at] for key, own in found.items()}, inputs, examiner.findings(residuals))


def columns_of(design: Design, chunk: Chunk, kinds: Mapping[str, Kind]) -> dict[str, NDArray[Any]]:
    """Return the columns that a prediction needs, as floats or as text."""
    columns: dict[str, NDArray[Any]] = {}
    for name, _ in design.requests(kinds, fitting=False):
        if name in chunk.numbers:
            columns[name] = chunk.numbers[name].astype(float)
        else:
            levels, codes = chunk.labels[name].levels, chunk.labels[name].codes.tolist()
            columns[name] = np.array([levels[code] for code in codes], dtype=object)
    return columns


def _chosen(found: dict[str, NDArray[Any]]) -> NDArray[np.intp]:
    chosen = found["random"].copy()
    for values in (
        found["standardised"],
        -found["standardised"],
        found["leverage"],
        found["cooks_distance"],
    ):
        chosen[np.argpartition(-values, min(EXTREME, len(values) - 1))[:EXTREME]] = True
    return np.flatnonzero(chosen)


_REPLICATED_ROWS = 2_000


@dataclass(frozen=True, eq=False, repr=False)
class Inspection:
    """The result of `Fit.inspect`. Past 20,000 rows it holds a sample and the extremes."""

    _model: Model
    _kept: Kept

    @cached_property
    def _frames(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return self._kept.frames()

    @property
    def table(self) -> pd.DataFrame:
        """The diagnostics of the rows held. `random` is false for those held as extremes."""
        return self._frames[0].drop(columns="noise")

    @property
    def checks(self) -> Checks:
        """The checks of the assumptions, from all the rows."""
        return checks_of(self._model, self._kept.findings)

    def curve(self, x: str | None = None, level: float = 0.95, span: Span | None = None) -> Curve:
        """Return the fitted values along one column, with the others at their median or mode.

        `span` gives the ends of that column, by default those of the rows.
        """
        return Curve.along(self._model, *self._frames, x, level, span)

    def quantiles(self) -> pd.DataFrame:
        """Return the `standardised` residuals in order, beside the `normal` quantiles."""
        found = self._frames[0].dropna(subset="standardised")
        fair, ordered = (
            np.sort(found["standardised"][found["random"]]),
            np.sort(found["standardised"]),
        )
        levels = (np.arange(len(fair)) + 0.5) / len(fair)
        if not found["random"].all():  # the ends are known exactly, and the sample fills the middle
            ends = (np.arange(EXTREME) + 0.5) / self._model.n
            inside = (ordered[EXTREME - 1] < fair) & (fair < ordered[-EXTREME])
            middle = EXTREME / self._model.n + (np.arange(inside.sum()) + 0.5) / inside.sum() * (
                1 - 2 * EXTREME / self._model.n
            )
            levels = np.concatenate([ends, middle, 1 - ends[::-1]])
            fair = np.concatenate([ordered[:EXTREME], fair[inside], ordered[-EXTREME:]])
        return pd.DataFrame({"normal": ndtri(levels), "standardised": fair})

    def replicates(self, prior: bool = False, n: int = 30, seed: int | None = 0) -> pd.DataFrame:
        """Return the `observed` response of up to 2,000 rows, and n simulated copies of it."""
        found, inputs = self._frames
        at = np.flatnonzero(found["random"])
        at = at[:: -(-len(at) // _REPLICATED_ROWS)]
        found, rows = found.iloc[at], as_given(self._model, inputs.iloc[at])
        model, random = self._model, generator(n, seed)
        draw = partial(prior_draws_of_rows, model) if prior else PosteriorEstimate(model)._row_draws
        copies = (
            draw(n, random)
            .jointly(rows, True, 1 / found["noise"].to_numpy())
            .T.set_axis(found.index)
        )
        copies.insert(0, "observed", found["fitted"] + found["residual"])
        return copies

    def plot_residuals(self, ax: "Axes | None" = None) -> Axes:
        """Draw the standardised residuals against the fitted values."""
        found, ax = (
            self._with_residuals(),
            style.axes(ax, "fitted value (MLE)", "standardised residual"),
        )
        scatter(ax, found["fitted"], found["standardised"], found["random"])
        fair = found[found["random"]].sort_values("fitted")
        if len(fair) >= 60 and fair["fitted"].nunique() > 10:
            parts = min(len(fair) // 20, 20)
            means = (
                fair[["fitted", "standardised"]]
                .groupby(np.arange(len(fair)) * parts // len(fair))
                .mean()
            )
            ax.plot(means["fitted"], means["standardised"], label="local mean", **MLE)
        ax.axhline(0, **GUIDE)
        return style.legend(ax)

    def plot_qq(self, ax: "Axes | None" = None) -> Axes:
        """Draw the standardised residuals against normal quantiles."""
        self._with_residuals()
        table, ax = self.quantiles(), style.axes(ax, "normal quantile", "standardised residual")
        apart = np.diff(np.floor(table["normal"] * 100), prepend=np.nan) != 0  # the rest overlap
        scatter(ax, table["normal"][apart], table["standardised"][apart])
        ax.axline((0, 0), slope=1, **GUIDE)
        return ax

    def plot_leverage(self, ax: "Axes | None" = None) -> Axes:
        """Draw the standardised residuals against leverage."""
        found, ax = self._with_residuals(), style.axes(ax, "leverage", "standardised residual")
        scatter(ax, found["leverage"], found["standardised"], found["random"])
        ax.axhline(0, **GUIDE)
        (low, high), right = ax.get_ylim(), min(ax.get_xlim()[1], 0.999)
        leverage, rank = np.linspace(right / 100, right, 100), self._model.n - self._model.fit.df[0]
        limit = np.sqrt(0.5 * rank * (1 - leverage) / leverage)
        if limit[-1] < 1.5 * max(-low, high):
            ax.plot(leverage, limit, label="Cook's distance 0.5", **MLE)
            ax.plot(leverage, -limit, **MLE)
        ax.set(xlim=(0, right * 1.02), ylim=(low, high))
        return style.legend(ax)

    def plot_predictive(self, ax: "Axes | None" = None, prior: bool = False) -> Axes:
        """Draw the response's distribution over those that the posterior, or the prior, expects."""
        ordered = np.sort(self.replicates(prior).dropna().to_numpy(), axis=0)
        ax = style.axes(ax, self._model.design.formula.response.label, "share of rows below")
        at = np.unique(np.linspace(0, len(ordered) - 1, 80).round().astype(int))
        x, share = ordered[[0, *at]], np.append(0, at + 1) / len(ordered)
        look: dict[str, Any] = (PRIOR if prior else MAP) | {
            "linewidth": 0.7,
            "linestyle": "-",
            "alpha": 0.3,
        }
        steps = "steps-post" if len(ordered) <= 80 else "default"
        lines = ax.plot(x[:, 1:], share, drawstyle=steps, **look)
        lines[0].set_label(f"simulated from the {'prior' if prior else 'posterior'}")
        ax.plot(x[:, 0], share, drawstyle=steps, color="black", linewidth=1.8, label="observed")
        return style.legend(ax)

    def _with_residuals(self) -> pd.DataFrame:
        if (found := self._frames[0].dropna(subset="standardised")).empty:
            raise EstimateError("The rows are fitted exactly, so there are no residuals to draw.")
        return found

    def __repr__(self) -> str:
        return repr(self.checks)
