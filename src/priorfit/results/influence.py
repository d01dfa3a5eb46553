"""Residuals and influence, row by row."""

from collections.abc import Iterator

import numpy as np

from priorfit.data.source import Source
from priorfit.numerics import Floats
from priorfit.results.model import Model
from priorfit.results.new_rows import RowMap
from priorfit.results.runs import Run, least_squares_basis, require_fitted_rows

COLUMNS = ["fitted", "residual", "leverage", "standardised", "studentised", "cooks_distance"]


def influence(run: Run) -> list[Floats]:
    """Return the COLUMNS. Leaving a row out lowers the RSS by w e^2 / (1 - leverage)."""
    model, leverage = run.model, run.leverage
    df, spare = model.fit.df[0], np.where(leverage < 1, 1 - leverage, np.nan)
    residual = run.residuals * (leverage < 1)
    standardised = studentised = residual / (
        np.sqrt(run.noise * spare) * (model.inference.scale[0] or np.nan)
    )
    if not model.known_sigma:
        left = df - standardised**2  # (df - 1) s^2 without the row, over s^2
        with np.errstate(divide="ignore", invalid="ignore"):
            studentised = standardised * np.sqrt((df - 1) / np.where(left > 1e-13 * df, left, 0.0))
    cook = standardised**2 * leverage / (spare * (model.n - df))
    return [run.combined[:, 0] + run.offset, residual, leverage, standardised, studentised, cook]


def influence_runs(model: Model, source: Source) -> Iterator[Floats]:
    """Yield the COLUMNS (6, rows) for every row of the source, with NaN for the unused."""
    rows = RowMap(model, least_squares_basis(model), None, _with_squares, len(COLUMNS) + 1)
    count, rss = 0, 0.0
    for found in rows.of_observed(source):
        used = ~np.isnan(found[-1])
        count, rss = count + int(used.sum()), rss + found[-1].sum(where=used)
        yield found[:-1]
    require_fitted_rows(model, count, rss)


def _with_squares(run: Run) -> list[Floats]:
    return [*influence(run), run.residuals**2 / run.noise]
