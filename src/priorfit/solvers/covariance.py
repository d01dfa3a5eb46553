"""A kernel bound to some inputs: its hyperparameters with their priors, and its matrices."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from math import hypot, log
from operator import add, mul

import numpy as np

from priorfit.errors import PriorError, suggestion
from priorfit.numerics import Floats, Ints
from priorfit.priors.assignment import prior_key
from priorfit.priors.kernels import Basic, Combined, Hyperparameters, Kernel, Setting
from priorfit.priors.positive import LogNormal
from priorfit.priors.prior import Univariate, on_positives
from priorfit.solvers.solver import Scale


@dataclass(frozen=True)
class Scales:
    """What makes the default priors and the search independent of units."""

    response: float  # the sd that the mean leaves
    noise: float  # the same in the units of sigma, which weights change
    middle: tuple[float, ...]  # of each input
    span: tuple[float, ...]
    extent: tuple[float, ...]  # the span with any wide gaps between the rows closed


@dataclass(frozen=True)
class Hyperparameter:
    name: str
    kind: str  # amplitude, length_scale, smoothness (a periodic length), period, shape or sigma
    column: int | None
    unit: float  # a typical size
    setting: float | Univariate  # its value if fixed, or its prior
    default: bool
    doubt: float = 1.0  # the factor by which gaps in the input make the unit uncertain, either way

    @property
    def limits(self) -> tuple[float, float]:
        """The range that is searched."""
        low, high = _KINDS[self.kind][1]
        return self.unit * low / self.doubt, self.unit * high * self.doubt


# The log sd of the default prior, and the limits in units.
_KINDS = {
    "amplitude": (2.0, (1e-6, 1e4)),
    "length_scale": (2.0, (1e-6, 1e5)),
    "smoothness": (1.5, (1e-2, 1e3)),
    "period": (2.5, (1e-6, 1e3)),
    "shape": (1.5, (1e-3, 1e4)),
    "sigma": (2.5, (3e-6, 1e3)),
}


@dataclass(frozen=True, eq=False)
class Part:
    kernel: Basic
    columns: Ints  # of the inputs
    slots: Mapping[str, Ints]  # where each hyperparameter stands among the values

    def own(self, values: Floats) -> Hyperparameters:
        return {name: values[:, None, at] for name, at in self.slots.items()}


class Covariance:
    """`terms` lists the parts of each product. A line on its own is kept apart, in `lines`.

    It is solved as coefficients of the mean, which stays accurate far from the origin.
    """

    def __init__(
        self, kernel: Kernel, inputs: Sequence[str], scales: Scales, given: Mapping[str, Setting]
    ) -> None:
        self.kernel, self.inputs, self.scales = kernel, list(inputs), scales
        self.given, self.known = {prior_key(k): v for k, v in given.items()}, dict[str, None]()
        self.parameters: list[Hyperparameter] = []
        self.parts: list[Part] = []
        self.counts = Counter(part.short_name for part in kernel.parts())
        products = self._bind(kernel, scaled=True)
        alone = [t for t in products if len(t) == 1 and self.parts[t[0]].kernel.is_line]
        self.terms = [t for t in products if t not in alone]
        lines = [self.parts[t[0]] for t in alone]
        self.lines = np.array([c for part in lines for c in part.columns], np.intp)
        self.line_slots = np.array([s for part in lines for s in part.slots["amplitude"]], np.intp)
        self._add(["sigma"], "sigma", None, scales.noise / 3, None)
        self.names = [each.name for each in self.parameters]
        settings = [each.setting for each in self.parameters]
        self.free = np.flatnonzero([isinstance(own, Univariate) for own in settings])
        self._fixed = np.array([0.0 if isinstance(own, Univariate) else own for own in settings])

    @cached_property
    def scales_of_x(self) -> list[Scale]:
        """The logs of the hyperparameters that are not fixed."""
        found = []
        for each in self.parameters:
            if isinstance(prior := each.setting, Univariate):
                low, high = map(log, each.limits)
                if each.default:
                    found.append(Scale(each.name, low, high, prior))
                else:
                    found.append(Scale.within(each.name, prior, low, high))
        return found

    def values(self, x: Floats) -> Floats:
        """Return all the hyperparameters (K, names), given the logs (K, d) of the free ones."""
        values = np.tile(self._fixed, (len(x), 1))
        values[:, self.free] = np.exp(x)
        return values

    def _bind(self, kernel: Kernel, scaled: bool) -> list[list[int]]:
        """Return the products that a kernel multiplies out to. Each learns only one amplitude."""
        if isinstance(kernel, Basic):
            self.parts.append(self._part(kernel, scaled))
            return [[len(self.parts) - 1]]
        assert isinstance(kernel, Combined)
        if kernel.sign == "+":
            return self._bind(kernel.left, scaled) + self._bind(kernel.right, scaled)
        on_right = kernel.right.needs_amplitude and not kernel.left.needs_amplitude
        left = self._bind(kernel.left, scaled and not on_right)
        return [a + b for a, b in product(left, self._bind(kernel.right, scaled and on_right))]

    def _part(self, kernel: Basic, scaled: bool) -> Part:
        keys = list(map(prior_key, self.inputs))
        for name in kernel.inputs:
            if prior_key(name) not in keys:
                raise PriorError(
                    f"The kernel's {name!r} is not in the formula. {suggestion(name, self.inputs)}"
                )
        columns = [keys.index(prior_key(name)) for name in kernel.inputs or self.inputs]
        own, slots = kernel.short_name, {}
        if self.counts[own] > 1:
            own += str(1 + sum(part.kernel.short_name == own for part in self.parts))
        prefix = f"{own}." if self.counts.total() > 1 else ""
        for name, setting in kernel.settings.items():
            if name == "amplitude" and not (scaled or kernel.needs_amplitude):
                continue
            each: list[int | None] = [*columns] if name in kernel.per_input else [None]
            settings = setting if isinstance(setting, tuple) else [setting] * len(each)
            if len(settings) != len(each):
                raise PriorError(f"{kernel!r} has {len(each)} inputs. Give one {name} for each.")
            slots[name] = len(self.parameters) + np.arange(len(each))
            for column, value in zip(each, settings, strict=True):
                suffix = "" if column is None else f"[{self.inputs[column]}]"
                names = [prefix + name + suffix, prefix + name, name + suffix, name]
                kind = kernel.kinds.get(name, name if name in _KINDS else "shape")
                unit = self._unit(kind, column, len(columns), scaled)
                self._add(names if len(each) > 1 else [names[1], *names], kind, column, unit, value)
        return Part(kernel, np.array(columns), slots)

    def _unit(self, kind: str, column: int | None, inputs: int, scaled: bool) -> float:
        span = 1.0 if column is None else self.scales.span[column]
        if kind == "amplitude":
            return (self.scales.response if scaled else 1.0) * (1 if column is None else 4 / span)
        return {"length_scale": span * inputs**0.5 / 4, "period": span / 10}.get(kind, 1.0)

    def _add(
        self, names: list[str], kind: str, column: int | None, unit: float, setting: Setting
    ) -> None:
        """The first name is shown, and the most specific one that was given a setting counts."""
        keys = list(map(prior_key, names))
        self.known.update(dict.fromkeys(names))
        setting = next(
            (self.given[key] for key in keys if self.given.get(key) is not None), setting
        )
        own, doubt = on_positives(setting) or setting, 1.0
        if column is not None and kind in ("length_scale", "period"):
            # The function may change within the clusters of rows, or only between them.
            doubt = (self.scales.span[column] / self.scales.extent[column]) ** 0.5
        default = LogNormal(log(unit / doubt), hypot(_KINDS[kind][0], log(doubt)))
        self.parameters.append(
            Hyperparameter(names[0], kind, column, unit / doubt, own or default, own is None, doubt)
        )

    def evaluated(self, A: Floats, B: Floats, values: Floats) -> dict[int, Floats]:
        """Return the matrices (K, rows of A, rows of B) of the parts that are in some term."""
        used = {i: self.parts[i] for term in self.terms for i in term}
        return {
            i: part.kernel.matrix(A[:, part.columns], B[:, part.columns], part.own(values))
            for i, part in used.items()
        }

    def total(self, each: Mapping[int, Floats], shape: tuple[int, ...]) -> Floats:
        """Add up the products of the parts' matrices. The result may be one of those."""
        products = [reduce(mul, (each[i] for i in term)) for term in self.terms]
        return reduce(add, products) if products else np.zeros(shape)

    def matrix(self, A: Floats, B: Floats, values: Floats) -> Floats:
        return self.total(self.evaluated(A, B, values[None]), (1, len(A), len(B)))[0]

    def diagonal(self, X: Floats, values: Floats) -> Floats:
        each = [
            part.kernel.diagonal(X[:, part.columns], part.own(values[None])) for part in self.parts
        ]
        return self.total(dict(enumerate(each)), (len(X),))

    def slopes(
        self, X: Floats, values: Floats, each: Mapping[int, Floats], W: Floats, alpha: Floats
    ) -> tuple[Floats, Floats]:
        """Return sum(W * D) and D @ alpha (n, k), for the derivative D in each log value."""
        traces, vectors = np.zeros(len(self.names)), np.zeros((len(alpha), len(self.names)))
        for term in self.terms:
            for i in term:
                part, rest = self.parts[i], [each[other] for other in term if other != i]
                others = reduce(mul, rest) if rest else None
                own = X[:, part.columns], part.own(values), each[i], others
                for name, trace, vector in part.kernel.slopes(*own, W, alpha):
                    traces[part.slots[name]] += trace
                    vectors[:, part.slots[name]] += vector
        return traces, vectors
