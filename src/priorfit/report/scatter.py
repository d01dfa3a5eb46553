"""Rows as points, or as a density where they are too many to tell apart."""

from typing import Any

import numpy as np

from priorfit.report.style import ROWS, Axes

MOST_POINTS = 3_000


def scatter(ax: Axes, x: Any, y: Any, random: Any = None) -> None:
    """`random` marks a fair sample. The other rows were chosen for being extreme."""
    x, y = np.asarray(x), np.asarray(y)
    alone = np.ones(len(x), dtype=bool)
    if len(x) > MOST_POINTS and np.isfinite(y).any():
        from matplotlib import colors  # noqa: PLC0415

        axis: Any = ax.xaxis
        axis.update_units(x)
        at = np.asarray(axis.convert_units(x), np.float64)
        fair = np.isfinite(y) & (True if random is None else np.asarray(random))
        counts, across, up = np.histogram2d(at[fair], y[fair], (70, 45))
        greys = colors.LinearSegmentedColormap.from_list("rows", ["#e4e4e4", "#777777"])
        dense = np.where(counts > 2, counts, np.nan).T
        ax.pcolormesh(across, up, np.sqrt(dense), cmap=greys, rasterized=True, zorder=0)
        ax.use_sticky_edges = False
        cell = np.searchsorted(across[1:-1], at, "right"), np.searchsorted(up[1:-1], y, "right")
        alone = counts[cell] <= 2
    size = 5.0 if len(x) <= 60 else 3.0 if len(x) <= 600 else 1.8
    look: dict[str, Any] = {"color": ROWS, "markeredgewidth": 0, "alpha": 0.55, "zorder": 1.5}
    ax.plot(x[alone], y[alone], "o", markersize=size, rasterized=alone.sum() > 600, **look)
