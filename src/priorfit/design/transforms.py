"""Functions of a column that depend on all of its rows: centring, polynomials, splines.

Each learns its state from a sketch: a small, mergeable stand-in for the whole column.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from priorfit.design.limits import MOST_IN_BASIS
from priorfit.numerics import EPSILON, Flags, Floats
from priorfit.numerics.digits import typed
from priorfit.numerics.quadrature import gauss_rule, recurrence

MOST_DISTINCT = 1 << 20


@dataclass(frozen=True, slots=True, eq=False)
class GaussRule:
    """A few weighted points with the column's moments up to order 2 size - 1."""

    origin: float  # one of the values, so that a large offset costs no digits
    points: Floats
    weights: Floats
    size: int

    @classmethod
    def of(cls, values: Floats, size: int) -> "GaussRule":
        origin = float(values[0])
        return cls(origin, *gauss_rule(values - origin, np.ones(len(values)), size), size)

    def merge(self, other: "GaussRule") -> "GaussRule":
        points = np.concatenate([self.points, other.points + (other.origin - self.origin)])
        weights = np.concatenate([self.weights, other.weights])
        return GaussRule(self.origin, *gauss_rule(points, weights, self.size), self.size)


@dataclass(frozen=True, slots=True, eq=False)
class Counts:
    """The distinct values and how often each occurs.

    Past MOST_DISTINCT of them, the fewest low bits are dropped that bring their number back
    under it. That keeps memory flat, and gives the same result however the rows were cut.
    """

    values: Floats
    counts: Floats
    lowest: float
    highest: float
    dropped_bits: int = 0

    @classmethod
    def of(cls, values: Floats) -> "Counts":
        distinct, counts = np.unique(values, return_counts=True)
        return cls(distinct, counts.astype(float), distinct[0], distinct[-1])._thinned()

    def merge(self, other: "Counts") -> "Counts":
        values = np.concatenate([self.values, other.values])
        order = np.argsort(values, kind="stable")
        return Counts(
            values[order],
            np.concatenate([self.counts, other.counts])[order],
            min(self.lowest, other.lowest),
            max(self.highest, other.highest),
            max(self.dropped_bits, other.dropped_bits),
        )._thinned()

    def _thinned(self) -> "Counts":
        bits = self.dropped_bits
        while True:
            values = (self.values.view(np.int64) >> bits << bits).view(np.float64)
            starts = np.concatenate([[True], values[1:] != values[:-1]])
            if np.count_nonzero(starts) <= MOST_DISTINCT:
                counts = np.add.reduceat(self.counts, np.flatnonzero(starts))
                return Counts(values[starts], counts, self.lowest, self.highest, bits)
            bits += 4

    def quantiles(self, count: int, low: float, high: float, distinct: bool) -> list[float]:
        """Return evenly spaced inner quantiles of the values from low to high, as NumPy's."""
        values = np.clip(self.values, self.lowest, self.highest)
        inside = (low <= values) & (values <= high)
        if not inside.any():
            return np.linspace(low, high, count + 2)[1:-1].tolist()
        values, counts = values[inside], self.counts[inside]
        below = np.cumsum(np.ones(len(counts)) if distinct and not self.dropped_bits else counts)
        ranks = np.linspace(0, 1, count + 2)[1:-1] * (below[-1] - 1)
        left, right = (
            values[np.searchsorted(below, f(ranks), "right")] for f in (np.floor, np.ceil)
        )
        return (left + (right - left) * (ranks % 1)).tolist()


State = dict[str, list[float]]
Sketch = TypeVar("Sketch", GaussRule, Counts)


@dataclass(frozen=True)
class Transform(ABC, Generic[Sketch]):
    """The fields are the options of the call. Bad options and unsuitable data raise ValueError."""

    def fields(self) -> list[str] | None:
        """Return the names of the columns, or None if there is just one."""
        return None

    def fixed_state(self) -> State | None:
        """Return the state if the options alone decide it."""
        return None

    @abstractmethod
    def sketch(self, x: Floats) -> Sketch: ...

    @abstractmethod
    def learn(self, sketch: Sketch) -> State: ...

    @abstractmethod
    def apply(self, x: Floats, state: State) -> Floats: ...

    def covers(self, x: Floats, state: State) -> Flags:
        """Mark the values that `apply` accepts."""
        return np.ones(len(x), dtype=bool)


@dataclass(frozen=True)
class Standardise(Transform[GaussRule]):
    center: bool | float = True
    scale: bool | float = True
    ddof: float = 1

    def __post_init__(self) -> None:
        if not all(isinstance(v, int | float) for v in (self.center, self.scale, self.ddof)):
            raise ValueError("center, scale and ddof must be numbers, True or False")

    def fixed_state(self) -> State | None:
        if self.center is True or self.scale is True:
            return None
        return {"center": [float(self.center)], "scale": [float(self.scale) or 1.0]}

    def sketch(self, x: Floats) -> GaussRule:
        return GaussRule.of(x, 2)

    def learn(self, sketch: GaussRule) -> State:
        count = sketch.weights.sum()
        mean = sketch.points @ sketch.weights / count
        offset = mean if self.center is True else self.center - sketch.origin
        center = sketch.origin + mean if self.center is True else self.center
        scale = self.scale or 1.0
        if self.scale is True:
            squares = (sketch.points - offset) ** 2 @ sketch.weights
            if not squares or round(count) <= self.ddof:
                raise ValueError("its values are all the same, so they have no scale")
            scale = np.sqrt(squares / (round(count) - self.ddof))
        return {"center": [float(center)], "scale": [float(scale)]}

    def apply(self, x: Floats, state: State) -> Floats:
        return (x - state["center"][0]) / state["scale"][0]


@dataclass(frozen=True)
class Poly(Transform[GaussRule]):
    """Orthonormal polynomials, as R's poly, or raw powers."""

    degree: int = 1
    raw: bool = False

    def __post_init__(self) -> None:
        _check_whole("degree", self.degree, 1)

    def fields(self) -> list[str]:
        first = 0 if self.raw else 1
        return [str(first + k) for k in range(self.degree)]

    def fixed_state(self) -> State | None:
        return {} if self.raw else None

    def sketch(self, x: Floats) -> GaussRule:
        return GaussRule.of(x, self.degree + 1)

    def learn(self, sketch: GaussRule) -> State:
        centres, spreads = recurrence(sketch.points, sketch.weights, self.degree + 1)
        if len(spreads) < self.degree:
            raise ValueError(f"it has {len(centres)} distinct values, so the degree must be lower")
        norms = [float(np.sqrt(round(sketch.weights.sum()))), *spreads.tolist()]
        self._check_stable(sketch, {"centres": centres.tolist(), "spreads": norms})
        return {"centres": (centres[:-1] + sketch.origin).tolist(), "spreads": norms}

    def _check_stable(self, sketch: GaussRule, state: State) -> None:
        """The recurrence magnifies rounding at isolated values, until the columns are noise."""
        errors = np.zeros(self.degree)
        for nudge in (-2 * EPSILON, 2 * EPSILON):  # one set of points may round luckily
            with np.errstate(all="ignore"):
                q = self.apply(sketch.points * (1 + nudge), state)
                departures = np.abs(q.T * sketch.weights @ q - np.eye(self.degree))
            errors = np.maximum(errors, np.tril(departures).max(axis=1))
        if not errors.max() < 1e-5:
            raise ValueError(
                "its values are spread too unevenly for this degree. Use a degree of "
                f"{np.argmin(errors < 1e-6)} or less, a log, or a spline such as bs()"
            )

    def apply(self, x: Floats, state: State) -> Floats:
        if self.raw:
            return np.stack([x ** (k + 1) for k in range(self.degree)]).T
        centres, spreads = state["centres"], state["spreads"]
        q = np.zeros((self.degree + 2, len(x)))
        q[1] = 1 / spreads[0]
        for k in range(self.degree):
            q[k + 2] = ((x - centres[k]) * q[k + 1] - spreads[k] * q[k]) / spreads[k + 1]
        return q[2:].T


class _Spline(Transform[Counts]):
    df: int | None
    knots: list[float] | None
    lower_bound: float | None
    upper_bound: float | None
    extrapolation: str
    distinct = False  # whether knots go at quantiles of the distinct values

    @abstractmethod
    def extra_columns(self) -> int:
        """Return how many more columns there are than inner knots."""

    def __post_init__(self) -> None:
        if self.df is not None and self.knots is not None:
            raise ValueError("give df or knots, not both")
        if self.df is not None:
            _check_whole("df", self.df, max(self.extra_columns(), 1))
        bounds = [v for v in (self.lower_bound, self.upper_bound) if v is not None]
        if not all(isinstance(v, int | float) for v in (*(self.knots or ()), *bounds)):
            raise ValueError("knots and bounds must be numbers")
        _check_whole("the number of columns", self.width(), 1)
        if self.extrapolation not in ("raise", "clip", "zero", "extend"):
            raise ValueError("extrapolation must be 'raise', 'clip', 'zero' or 'extend'")

    def width(self) -> int:
        return self.df or len(self.knots or ()) + self.extra_columns()

    def fields(self) -> list[str]:
        return [str(k + 1) for k in range(self.width())]

    def fixed_state(self) -> State | None:
        if self.df is not None or self.lower_bound is None or self.upper_bound is None:
            return None
        return self._state(self.lower_bound, list(self.knots or ()), self.upper_bound)

    def sketch(self, x: Floats) -> Counts:
        return Counts.of(x)

    def learn(self, sketch: Counts) -> State:
        low = sketch.lowest if self.lower_bound is None else self.lower_bound
        high = sketch.highest if self.upper_bound is None else self.upper_bound
        count = self.width() - self.extra_columns()
        return self._state(
            low, self.knots or sketch.quantiles(count, low, high, self.distinct), high
        )

    def _state(self, low: float, inner: list[float], high: float) -> State:
        if not (low < high and all(low <= knot <= high for knot in inner)):
            raise ValueError(
                f"the knots must lie inside a range, which is {typed(low)} to {typed(high)}"
            )
        return {"knots": [float(knot) for knot in (low, *sorted(inner), high)]}

    def covers(self, x: Floats, state: State) -> Flags:
        low, *_, high = state["knots"]
        return (self.extrapolation != "raise") | ((low <= x) & (x <= high))

    def _basis(
        self,
        function: Callable[..., Mapping[int, Floats]],
        x: Floats,
        knots: list[float],
        **options: Any,
    ) -> Floats:
        low, *inner, high = knots
        if self.extrapolation == "raise" and np.any(outside := (x < low) | (x > high)):
            raise ValueError(
                f"{typed(x[outside][0])} is outside the spline's range, {typed(low)} to "
                f"{typed(high)}. Widen lower_bound and upper_bound, or pass extrapolation='extend'"
            )
        options |= {"lower_bound": low, "upper_bound": high, "extrapolation": self.extrapolation}
        return np.stack(list(function(x, knots=inner, _state={}, **options).values())).T


@dataclass(frozen=True)
class BasisSpline(_Spline):
    df: int | None = None
    knots: list[float] | None = None
    degree: int = 3
    include_intercept: bool = False
    lower_bound: float | None = None
    upper_bound: float | None = None
    extrapolation: str = "raise"

    def extra_columns(self) -> int:
        _check_whole("degree", self.degree, 0)
        return self.degree + bool(self.include_intercept)

    def fields(self) -> list[str]:
        first = 0 if self.include_intercept else 1
        return [str(first + k) for k in range(self.width())]

    def apply(self, x: Floats, state: State) -> Floats:
        from formulaic.transforms import basis_spline  # noqa: PLC0415 (slow to import)

        options = {"degree": self.degree, "include_intercept": self.include_intercept}
        return self._basis(basis_spline, x, state["knots"], **options)


@dataclass(frozen=True)
class NaturalSpline(_Spline):
    df: int | None = None
    knots: list[float] | None = None
    lower_bound: float | None = None
    upper_bound: float | None = None
    constraints: str | None = None
    extrapolation: str = "extend"
    distinct = True
    cyclic = False

    def extra_columns(self) -> int:
        if self.constraints not in (None, "center") or (self.df is None and self.knots is None):
            raise ValueError("it needs df or knots, and constraints can only be 'center'")
        return 2 - self.cyclic - bool(self.constraints)

    def fixed_state(self) -> State | None:
        return None if self.constraints else super().fixed_state()

    def learn(self, sketch: Counts) -> State:
        state = super().learn(sketch)
        if self.constraints:
            values = np.clip(sketch.values, sketch.lowest, sketch.highest)
            runs = [slice(i, i + 65_536) for i in range(0, len(values), 65_536)]
            sums = [sketch.counts[run] @ self.apply(values[run], state) for run in runs]
            state["means"] = (np.sum(sums, axis=0) / sketch.counts.sum()).tolist()
        return state

    def apply(self, x: Floats, state: State) -> Floats:
        from formulaic.transforms import cyclic_cubic_spline, natural_cubic_spline  # noqa: PLC0415

        function = cyclic_cubic_spline if self.cyclic else natural_cubic_spline
        means = np.array([state["means"]]) if "means" in state else None
        return self._basis(function, x, state["knots"], constraints=means)


@dataclass(frozen=True)
class CyclicSpline(NaturalSpline):
    cyclic = True


def _check_whole(name: str, value: object, least: int) -> None:
    if not isinstance(value, int) or not least <= value <= MOST_IN_BASIS:
        raise ValueError(f"{name} must be a whole number from {least} to {MOST_IN_BASIS}")


TRANSFORMS: dict[str, Callable[..., Transform[Any]]] = {
    "center": lambda: Standardise(scale=False),
    "scale": Standardise,
    "poly": Poly,
    "bs": BasisSpline,
    "cr": NaturalSpline,
    "cs": NaturalSpline,
    "cc": CyclicSpline,
}
