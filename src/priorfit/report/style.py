"""What all pictures share. Importing this module does not load Matplotlib."""

import io
import os
import threading
import warnings
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from priorfit.data.output import replacing
from priorfit.errors import DataError
from priorfit.numerics.digits import magnitude, together
from priorfit.report.sheet import printable

if TYPE_CHECKING:
    import matplotlib.axes

Axes: TypeAlias = "matplotlib.axes.Axes"
Drawing = Callable[[Axes], object]

# Okabe and Ito's colours. The dashes keep the three apart in grey too.
PRIOR: dict[str, Any] = {"color": "#009E73", "linestyle": ":", "linewidth": 2}
MLE: dict[str, Any] = {"color": "#D55E00", "linestyle": "--", "linewidth": 1.6}
MAP: dict[str, Any] = {"color": "#0072B2", "linestyle": "-", "linewidth": 1.8}
GUIDE: dict[str, Any] = {"color": "#777777", "linewidth": 0.8, "zorder": 1}
ROWS = "#444444"
SIZE = (5.4, 3.6)
_DRAWING = threading.Lock()  # Matplotlib's settings and fonts are shared by all threads
PICTURE_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")


def axes(ax: "Axes | None", x: str, y: str) -> Axes:
    """Label the given axes, or new ones."""
    from matplotlib.ticker import AutoLocator, ScalarFormatter  # noqa: PLC0415

    if ax is None:
        from matplotlib import pyplot  # noqa: PLC0415

        ax = pyplot.subplots(figsize=SIZE, layout="constrained")[1]
    ax.set_xlabel(text(x, 56))
    ax.set_ylabel(text(y, 38))
    ax.spines[["top", "right"]].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(locator := axis.get_major_locator(), AutoLocator):
            locator.set_params(nbins=5)
        if isinstance(formatter := axis.get_major_formatter(), ScalarFormatter):
            formatter.set_useOffset(False)
    return ax


def text(label: object, most: int = 32) -> str:
    """Shorten a label in the middle, and keep Matplotlib from reading $ as mathematics."""
    shown = printable(str(label))
    if len(shown) > most:
        shown = f"{shown[: most // 2 - 1]}…{shown[-(most // 2) :]}"
    return shown.replace("$", r"\$")


def band(ax: Axes, x: Any, lower: Any, upper: Any, style: dict[str, Any], **options: Any) -> None:
    ax.fill_between(
        x, lower, upper, color=style["color"], linewidth=0, **{"alpha": 0.16, **options}
    )


def legend(ax: Axes) -> Axes:
    """Put the legend above the axes, where it hides nothing."""
    _whole_ticks(ax)
    count = len(ax.get_legend_handles_labels()[1])
    options: dict[str, Any] = {"frameon": False, "fontsize": "small", "columnspacing": 1.2}
    if count:
        columns = count if count <= 3 else -(-count // 2)
        ax.legend(
            loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, borderaxespad=0, **options
        )
    return ax


def _whole_ticks(ax: Axes) -> None:
    """Write each tick in full. A common factor would lie under the legend or the axis's label."""
    from matplotlib.ticker import AutoLocator, ScalarFormatter  # noqa: PLC0415

    for axis in (ax.xaxis, ax.yaxis):
        if not isinstance(axis.get_major_formatter(), ScalarFormatter):
            continue
        ends = axis.get_view_interval()
        size, reach = np.abs(ends).max(), np.ptp(ends)
        if not 1e-4 < size < 1e6:
            axis.set_major_formatter(partial(_tick, axis))
        locator = axis.get_major_locator()
        if axis is ax.xaxis and size > 1e5 * reach and isinstance(locator, AutoLocator):
            locator.set_params(nbins=3)  # long labels would run into each other


def _tick(axis: Any, value: float, _: int | None) -> str:
    """Write a tick down to the last digit of the step between ticks."""
    ticks = axis.get_majorticklocs()
    if len(ticks) < 2 or not (step := abs(ticks[1] - ticks[0])):
        return f"{value:.15g}"
    last = magnitude(1.01 * step)
    if round(step / 10.0**last, 1) % 1:  # a step of 2.5
        last -= 1
    largest = np.abs(ticks).max()
    return together([largest, value], magnitude(largest) - last + 1)[1] if value else "0"


def curves(ax: Axes, table: Any) -> None:
    """Draw `mle` and `posterior` along `x` with their bands, and the band for new rows."""
    band(ax, table["x"], table["new_lower"], table["new_upper"], MAP, alpha=0.08, label="new rows")
    for key, label, look in (("mle", "MLE", MLE), ("posterior", "posterior", MAP)):
        band(ax, table["x"], table[f"{key}_lower"], table[f"{key}_upper"], look, alpha=0.2)
        ax.plot(table["x"], table[key], label=label, zorder=3 if key == "mle" else 2, **look)
    if table["x"].dtype.kind == "M":
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter  # noqa: PLC0415

        ax.xaxis.set_major_locator(ticks := AutoDateLocator(minticks=3, maxticks=7))  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ticks))  # type: ignore[no-untyped-call]


Series = tuple[str, str, dict[str, Any]]  # a column, its label and its look


def interval_rows(ax: Axes, table: Any, series: list[Series], wide: Series | None = None) -> None:
    """Draw each row's intervals one below another. Those of `wide` may run off the axes."""
    shown = [wide, *series] if wide and table[wide[0]].notna().any() else series
    for i, (key, label, look) in enumerate(shown):
        y = np.arange(len(table)) + 0.22 * (i - (len(shown) - 1) / 2)
        ax.hlines(
            y, table[f"{key}_lower"], table[f"{key}_upper"], color=look["color"], linewidth=1.6
        )
        ax.plot(
            table[key], y, "Dso"[i - len(shown)], color=look["color"], markersize=4, label=label
        )
    ends = table[[f"{key}_{end}" for key, *_ in series for end in ("lower", "upper")]].to_numpy()
    if np.isfinite(ends).any() and (reach := np.nanmax(ends) - np.nanmin(ends)) > 0:
        low, high = ax.get_xlim()
        ax.set_xlim(max(low, np.nanmin(ends) - reach), min(high, np.nanmax(ends) + reach))
    label_rows(ax, table.index, 0.3)


def label_rows(ax: Axes, labels: Any, inches: float) -> None:
    ax.set_yticks(range(len(labels)), [text(label, 24) for label in labels], fontsize="small")
    ax.set_ylim(len(labels) - 0.5, -0.5)
    figure: Any = ax.figure
    if tuple(figure.get_size_inches()) == SIZE:  # our own figure grows with the rows
        figure.set_figheight(max(SIZE[1], 1 + inches * len(labels)))


def log_scale(ax: Axes) -> None:
    """Give x a logarithmic scale with plain numbers."""
    from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator  # noqa: PLC0415

    ax.set_xscale("log")
    low, high = ax.get_xlim()
    if high < 5 * low:  # too short to hold two of the round ticks
        ax.set_xscale("linear")
        return
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,), numticks=6))
    ax.xaxis.set_major_formatter(
        FuncFormatter(lambda v, _: f"{v:,.0f}" if 1 <= v < 1e8 else f"{v:g}")
    )
    ax.xaxis.set_minor_locator(NullLocator())


def rendered(draw: Drawing, kind: str) -> bytes:
    """Return a picture in a file format, without a window and without pyplot's state."""
    import matplotlib as mpl  # noqa: PLC0415
    from matplotlib.figure import Figure  # noqa: PLC0415

    stream = io.BytesIO()
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "0", "text.usetex": False}
    with _DRAWING, mpl.rc_context(settings), warnings.catch_warnings():
        if kind == "svg":  # the browser's fonts draw its text
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(SIZE)
        draw(ax := figure.add_subplot())
        _fit_margins(ax)
        undated = (
            {"Date": None, "Creator": None, "Format": None, "Type": None} if kind == "svg" else None
        )
        figure.savefig(stream, format=kind, dpi=160, metadata=undated)
    return stream.getvalue()


def _fit_margins(ax: Axes) -> None:
    """Estimate the room for labels from their length. Measuring them draws everything twice."""
    figure: Any = ax.figure
    width, height = figure.get_size_inches()
    longest = [
        max((len(t.get_text()) for t in own), default=0)
        for own in (ax.get_yticklabels(), ax.get_xticklabels())
    ]
    upright = any(t.get_rotation() for t in ax.get_xticklabels())
    left = 0.4 + min(0.09 * longest[0], 0.2 + 0.075 * longest[0])
    bottom = 0.4 + (0.09 * longest[1] if upright else 0.18)
    figure.subplots_adjust(left / width, bottom / height, 1 - 0.2 / width, 1 - 0.5 / height)


def picture_format(path: str | os.PathLike[str]) -> str:
    kind = os.path.splitext(path)[1].lower().removeprefix(".")
    if kind not in PICTURE_FORMATS:
        raise DataError(f"Cannot tell the picture format of {path}. End it in .png, .svg or .pdf.")
    return kind


def save_picture(draw: Drawing, path: str | os.PathLike[str]) -> None:
    content = rendered(draw, picture_format(path))
    with replacing(path) as stream:
        stream.write(content)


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
