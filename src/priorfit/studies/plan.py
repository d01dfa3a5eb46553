"""What more rows would do, if they were like those so far."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real

import numpy as np
import pandas as pd
from scipy.special import ndtr

from priorfit.errors import EstimateError, plural
from priorfit.numerics.digits import percent, typed
from priorfit.numerics.double import Double
from priorfit.report import style
from priorfit.report.sheet import number
from priorfit.report.style import MAP, MLE, PRIOR, Axes
from priorfit.studies.study import Coefficient, Study

_MOST_ROWS = 10**13


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Study):
    """`table` has the total `rows`, the prior's `share`, the interval's `width` and `mle_width`.

    Further rows are taken to have the same predictors, MLE and residual sd. Under clustered errors
    they come in new clusters like those so far.
    """

    of: Coefficient
    share: float
    width: float | None
    level: float
    points: int
    _found: dict[int, Coefficient] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.of.model.require("plan")
        if not (isinstance(self.share, Real) and 0 < self.share < 1):
            raise EstimateError(f"share must lie between 0 and 1, such as 0.1, not {self.share!r}.")
        if not (self.width is None or (isinstance(self.width, Real) and self.width > 0)):
            raise EstimateError(f"width must be a positive number, not {self.width!r}.")
        if not self._se > 0:
            raise EstimateError(
                f"Planning needs a standard error for {self.of.name!r}. Give sigma, or add rows."
            )

    @property
    def _se(self) -> float:
        return self.of.se

    @property
    def worth(self) -> float:
        """How many rows would give the MLE a standard error as small as the prior's sd."""
        if self.of.prior is None:
            return 0.0 if self.of.model.beliefs.labels[self.of.j] == "flat" else math.nan
        low, high = self.of.prior.quantile(ndtr(np.array([-1.0, 1.0])))
        return float(self.of.model.n * (2 * self._se / (high - low)) ** 2)

    def _with(self, more: int) -> Coefficient:
        if more not in self._found:
            model = self.of.model
            moments, fit, ratio = model.regression.moments, model.fit, 1 + more / model.n
            gram = moments.gram * np.array(ratio)
            # Each new row adds a whole s^2 to the RSS, where a copy of the old ones adds RSS / n.
            rss = fit.rss[0] * (1 + more / fit.df[0]) if fit.df[0] else 0.0
            gram[:, -1, -1] = gram[:, -1, -1] + Double.of(np.array([rss - ratio * fit.rss[0]]))
            grown = replace(moments, gram=gram, count=moments.count + more)
            regression = replace(model.regression, imagined=grown)
            robust = model.robust and model.robust.for_rows(ratio, int(fit.df[0]) + more)
            larger = replace(model, regression=regression, robust=robust, stated=model.beliefs)
            self._found[more] = Coefficient(larger, self.of.j)
        return self._found[more]

    def _width(self, more: int) -> float:
        return float(np.ptp(self._with(more).interval(self.level)))

    @cached_property
    def rows_for_share(self) -> int:
        """The further rows that bring the prior's share to the target or below."""
        guess = self.worth * (1 / self.share - 1)
        return self._fewest(lambda more: self._with(more).share <= self.share * (1 + 1e-12), guess)

    @cached_property
    def rows_for_width(self) -> int | None:
        """The further rows that bring the interval's width to the target or below."""
        if (width := self.width) is None:
            return None
        guess = self.of.model.n * (self._width(0) / width) ** 2
        return self._fewest(lambda more: self._width(more) <= width, guess)

    def _fewest(self, enough: Callable[[int], bool], guess: float) -> int:
        if enough(0):
            return 0
        low, high = 0, max(int(min(np.nan_to_num(guess), _MOST_ROWS)), 1)
        while not enough(high):
            if high > _MOST_ROWS:
                raise EstimateError("No number of such rows reaches that target. Ask for less.")
            low, high = high, 2 * high
        # Sampled posteriors are too noisy to settle the last rows.
        while high - low > max(1, high // 20 if self.of.model.beliefs.sampled else 0):
            middle = (low + high) // 2
            low, high = (low, middle) if enough(middle) else (middle, high)
        return high

    @cached_property
    def table(self) -> pd.DataFrame:
        n, rows = self.of.model.n, []
        last = 2 * (n + max(self.rows_for_share, self.rows_for_width or 0, 4 * n))
        for total in np.unique(np.geomspace(n, last, self.points).round()).astype(int).tolist():
            grown = self._with(total - n)
            own = np.ptp([end[0, grown.j] for end in grown.model.wald.interval(self.level)])
            rows.append((total, grown.share, self._width(total - n), own))
        return pd.DataFrame(rows, columns=["rows", "share", "width", "mle_width"])

    def plot(self, ax: "Axes | None" = None) -> Axes:
        table = self.table
        ax = style.axes(ax, "rows in all", f"width of the {percent(self.level)} interval")
        ax.plot(table["rows"], table["mle_width"], label="MLE", **MLE)
        ax.plot(table["rows"], table["width"], label="posterior", **MAP)
        if self.rows_for_share:
            at = self.of.model.n + self.rows_for_share
            ax.axvline(at, label=f"prior's share {percent(self.share)}", **PRIOR)
        if self.rows_for_width is not None:
            ax.plot(self.of.model.n + self.rows_for_width, self.width or 0, "kx", label="target")
        ax.set_ylim(bottom=0)
        style.log_scale(ax)
        return style.legend(ax)

    def sentences(self) -> str:
        def needed(more: int, goal: str) -> str:
            if not more:
                return f"No more rows are needed to bring {goal}."
            robust = self.of.model.robust
            like = "in new clusters like these" if robust and robust.clusters else "like these"
            return f"It takes {plural(more, 'more row')} {like} to bring {goal}."

        parts = []
        if self.of.prior:
            worth = f"{self.worth:,.0f}" if self.worth >= 10 else number(self.worth, 2)
            parts.append(f"The prior is worth {worth} rows, beside the {self.of.model.n:,} fitted.")
            parts.append(needed(self.rows_for_share, f"its share down to {percent(self.share)}"))
        if self.rows_for_width is not None:
            parts.append(
                needed(
                    self.rows_for_width, f"the interval's width down to {typed(self.width or 0)}"
                )
            )
        return " ".join(parts) or "The prior is flat. Pass width= to plan for a narrower interval."
