"""How the estimate follows the centre and the width of its prior."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise, product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from priorfit.errors import EstimateError, PriorfitError, listing
from priorfit.numerics import Floats
from priorfit.numerics.digits import percent, typed
from priorfit.numerics.quadrature import crossing_between
from priorfit.priors.distributions import Normal
from priorfit.priors.prior import Symmetric
from priorfit.report import style
from priorfit.report.sheet import number
from priorfit.report.style import MAP, MLE, PRIOR, Axes
from priorfit.studies.study import Quantity, Study

_ESTIMATES = ["map", "lower", "upper"]
_VARIED = ("centre", "width")


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Study):
    """`table` has what was `varied`, the prior's `centre` and `width`, `map`, `lower` and `upper`.

    A flat prior is varied as a normal one, about the threshold and as wide as the estimate is far.
    A prior that was given for a term or for every slope moves for all of their coefficients.
    """

    of: Quantity
    threshold: float
    level: float
    points: int
    centres: Sequence[float] | None = None
    widths: Sequence[float] | None = None
    tolerance: float = 1e-9  # of a flip, in steps
    _found: dict[tuple[float, float], Floats] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (isinstance(self.threshold, Real) and np.isfinite(float(self.threshold))):
            raise EstimateError(f"threshold must be a number, not {self.threshold!r}.")
        self.of.require_spread()
        self.of.under(*self._start)

    @cached_property
    def _spread(self) -> float:
        """What the rows can resolve."""
        se = self.of.se
        return float(se if se > 0 else np.ptp(self.of.interval(0.68)) / 2)

    @cached_property
    def _start(self) -> tuple[float, float]:
        if isinstance(prior := self.of.prior, Symmetric):
            return prior.loc, prior.scale
        return self.threshold, float(np.hypot(self.of.estimate - self.threshold, self._spread))

    def _at(self, centre: float, width: float) -> Floats:
        if (centre, width) not in self._found:
            self._found[centre, width] = np.full(3, np.nan)
            with suppress(PriorfitError):  # the bounds may hold none of such a prior
                other = self.of.under(centre, width)
                self._found[centre, width][:] = other.estimate, *other.interval(self.level)
        return self._found[centre, width]

    def _prior(self, varied: str, step: float) -> tuple[float, float]:
        """Steps from -1 to 1 cover what matters, and larger ones soon reach extremes."""
        (centre, width), estimate = self._start, np.nan_to_num(self.of.mle, nan=self.of.estimate)
        if varied == "width":
            return centre, width * (15 * max(width / self._spread, self._spread / width)) ** step
        reach = max(3 * np.hypot(width, self._spread), 1.3 * abs(estimate - centre))
        return centre + reach * (
            step if abs(step) <= 1 else np.sign(step) * 30 ** (abs(step) - 1)
        ), width

    @cached_property
    def _steps(self) -> Floats:
        return np.linspace(-1, 1, self.points | 1)

    @cached_property
    def table(self) -> pd.DataFrame:
        (centre, width), centres, widths = self._start, self.centres, self.widths
        if centres is None and widths is None:
            priors: list[Any] = [
                (v, *self._prior(v, step)) for v in _VARIED for step in self._steps
            ]
        else:
            varied = "centre" if widths is None else "width" if centres is None else "both"
            given = (
                np.ravel(own if v is None else v) for v, own in ((centres, centre), (widths, width))
            )
            priors = [(varied, *pair) for pair in product(*given)]
            for _, *pair in priors:
                Normal(*pair)  # refuses what is no centre or no width
        rows = [(*prior, *self._at(*prior[1:])) for prior in priors]
        return pd.DataFrame(rows, columns=["varied", *_VARIED, *_ESTIMATES])

    @property
    def conclusion(self) -> str:
        """Whether the interval is "above" the threshold, "below" it, or "undecided"."""
        lower, upper = self.of.interval(self.level)
        return (
            "above"
            if lower > self.threshold
            else "below"
            if upper < self.threshold
            else "undecided"
        )

    @cached_property
    def flips(self) -> pd.DataFrame:
        """The nearest `value` on each side at which the `map`, `lower` or `upper` crosses over."""
        rows = [
            (varied, crossing, value)
            for varied, crossing, side in product(_VARIED, _ESTIMATES, (-1, 1))
            if (value := self._flip(varied, crossing, side)) is not None
        ]
        return pd.DataFrame(rows, columns=["varied", "crossing", "value"])

    def _flip(self, varied: str, crossing: str, side: int) -> float | None:
        def excess(step: float) -> float:
            return self._at(*self._prior(varied, step))[_ESTIMATES.index(crossing)] - self.threshold

        inner = self._steps[self._steps * side >= 0][::side]
        # Where the prior's centre is the threshold, narrow priors give only rounding noise.
        noise = 1e-9 * self._spread
        for a, b in pairwise([*inner, *(side * np.array([1.5, 2.0, 3.0]))]):
            if excess(a) * excess(b) <= 0 and abs(excess(a) - excess(b)) > noise:
                step = crossing_between(
                    excess, a, b, 1e-2 if self.of.model.slow else self.tolerance
                )
                return self._prior(varied, step)[_VARIED.index(varied)]
        return None

    def plot(self, ax: "Axes | None" = None, varied: str = "width") -> Axes:
        """Draw the sweep of the prior's "width" or of its "centre"."""
        if varied not in _VARIED:
            raise EstimateError(f"varied must be 'centre' or 'width', not {varied!r}.")
        table, other = self.table, _VARIED[varied == "centre"]
        varied, other = (varied, other) if table[varied].nunique() > 1 else (other, varied)
        ax = style.axes(ax, f"{varied} of the prior", self.of.label)
        for i, (_, own) in enumerate(table[table["varied"] != other].groupby(other)):
            style.band(ax, own[varied], own["lower"], own["upper"], MAP)
            ax.plot(own[varied], own["map"], label=None if i else "MAP and interval", **MAP)
        if np.isfinite(self.of.mle):
            ax.axhline(self.of.mle, label="MLE", **MLE)
        if self.of.prior:
            ax.axvline(self._start[_VARIED.index(varied)], label="your prior", **PRIOR)
        if varied == "width":
            style.log_scale(ax)
        (low, high), (left, right) = ax.get_ylim(), ax.get_xlim()
        if low - (high - low) < self.threshold < high + (high - low):
            ax.axhline(self.threshold, **style.GUIDE)
            if marks := [v for v in self._decisive(varied) if left < v < right]:
                ax.plot(marks, [self.threshold] * len(marks), "kx", label="conclusion flips")
        return style.legend(ax)

    def _decisive(self, varied: str) -> list[float]:
        ends = {"above": ["lower"], "below": ["upper"]}.get(self.conclusion, ["lower", "upper"])
        found = (self._flip(varied, end, side) for end in ends for side in (-1, 1))
        return sorted(value for value in found if value is not None)

    def sentences(self) -> str:
        mark = typed(self.threshold, error=self._spread)
        state = (
            f"includes {mark}" if self.conclusion == "undecided" else f"is {self.conclusion} {mark}"
        )
        parts = [f"The {percent(self.level)} interval {state}."]
        if not isinstance(self.of.prior, Symmetric):
            parts.append(f"Here the prior is varied from {Normal(*self._start).text(3)}.")
        if len(members := self.of.sharing) > 1:
            names = listing(self.of.model.coding.names[j] for j in members)
            parts.append(f"One prior was given for {names}, so they are varied together.")
        for varied in _VARIED:
            values = " or ".join(number(value, 3, self._spread) for value in self._decisive(varied))
            parts.append(
                f"That changes if the prior's {varied} passes {values}."
                if values
                else f"No {varied} of the prior changes that."
            )
        return " ".join(parts)
