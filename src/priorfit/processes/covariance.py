"""A kernel bound to some inputs: its hyperparameters with their priors, and its matrices."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import log
from operator import add, mul

import numpy as np

from priorfit.errors import PriorError, suggestion
from priorfit.numerics import Floats
from priorfit.priors.assignment import prior_key
from priorfit.priors.distributions import Univariate
from priorfit.priors.kernels import Basic, Combined, Kernel, Linear, Periodic, Setting
from priorfit.priors.positive import LogNormal, restricted_to_positive
from priorfit.processes.shapes import Evaluated, Part


@dataclass(frozen=True)
class Scales:
    """What makes the default priors and the search independent of units."""

    response: float  # the sd that the mean leaves
    noise: float  # the same in the units of sigma, which weights change
    middle: tuple[float, ...]  # of each input
    span: tuple[float, ...]


@dataclass(frozen=True)
class Hyperparameter:
    name: str
    kind: str  # amplitude, length_scale, smoothness (a periodic length), period, shape or sigma
    column: int | None
    unit: float  # a typical size
    setting: float | Univariate  # its value if fixed, or its prior
    default: bool

    @property
    def limits(self) -> tuple[float, float]:
        """The range that is searched."""
        low, high = _KINDS[self.kind][1]
        return self.unit * low, self.unit * high


# The log sd of the default prior, and the limits in units.
_KINDS = {
    "amplitude": (2.0, (1e-6, 1e4)),
    "length_scale": (2.0, (1e-6, 1e5)),
    "smoothness": (1.5, (1e-2, 1e3)),
    "period": (2.5, (1e-6, 1e3)),
    "shape": (1.5, (1e-3, 1e4)),
    "sigma": (2.5, (3e-6, 1e3)),
}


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
        alone = [t for t in products if len(t) == 1 and isinstance(self.parts[t[0]].kernel, Linear)]
        self.terms, lines = (
            [t for t in products if t not in alone],
            [self.parts[t[0]] for t in alone],
        )
        self.lines = np.array([c for part in lines for c in part.columns], np.intp)
        self.line_slots = np.array([s for part in lines for s in part.slots["amplitude"]], np.intp)
        self._add(["sigma"], "sigma", None, scales.noise / 3, None)
        self.names = [each.name for each in self.parameters]

    def _bind(self, kernel: Kernel, scaled: bool) -> list[list[int]]:
        """Return the products that a kernel multiplies out to. Each learns only one amplitude."""
        if isinstance(kernel, Basic):
            self.parts.append(self._part(kernel, scaled))
            return [[len(self.parts) - 1]]
        assert isinstance(kernel, Combined)
        if kernel.sign == "+":
            return self._bind(kernel.left, scaled) + self._bind(kernel.right, scaled)
        on_right = _has_scale(kernel.right) and not _has_scale(kernel.left)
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
        prefix = f"{own}." * (self.counts.total() > 1)
        for name, setting in kernel.settings.items():
            if name == "amplitude" and not (scaled or _has_scale(kernel)):
                continue
            each: list[int | None] = [*columns] if name in kernel.per_input else [None]
            settings = setting if isinstance(setting, tuple) else [setting] * len(each)
            if len(settings) != len(each):
                raise PriorError(f"{kernel!r} has {len(each)} inputs. Give one {name} for each.")
            slots[name] = len(self.parameters) + np.arange(len(each))
            for column, value in zip(each, settings, strict=True):
                suffix = "" if column is None else f"[{self.inputs[column]}]"
                names = [prefix + name + suffix, prefix + name, name + suffix, name]
                kind = (
                    "smoothness"
                    if isinstance(kernel, Periodic) and name == "length_scale"
                    else name
                )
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
        own = restricted_to_positive(setting) if isinstance(setting, Univariate) else setting
        default = LogNormal(log(unit), _KINDS[kind][0])
        self.parameters.append(
            Hyperparameter(names[0], kind, column, unit, own or default, own is None)
        )

    def evaluated(self, A: Floats, B: Floats, values: Floats) -> dict[int, Evaluated]:
        used = {i for term in self.terms for i in term}
        return {i: Evaluated(self.parts[i], A, B, values) for i in used}

    def total(self, each: Mapping[int, Floats], shape: tuple[int, ...]) -> Floats:
        """Add up the products of the parts' matrices. The result may be one of those."""
        products = [reduce(mul, (each[i] for i in term)) for term in self.terms]
        return reduce(add, products) if products else np.zeros(shape)

    def matrix(self, A: Floats, B: Floats, values: Floats) -> Floats:
        each = {i: own.matrix for i, own in self.evaluated(A, B, values).items()}
        return self.total(each, (len(A), len(B)))

    def diagonal(self, X: Floats, values: Floats) -> Floats:
        return self.total({i: p.diagonal(X, values) for i, p in enumerate(self.parts)}, (len(X),))

    def slopes(
        self, each: Mapping[int, Evaluated], W: Floats, alpha: Floats
    ) -> tuple[Floats, Floats]:
        """Return sum(W * D) and D @ alpha (n, k), for the derivative D in each log value."""
        traces, vectors = np.zeros(len(self.names)), np.zeros((len(self.names), len(alpha)))
        for term in self.terms:
            for i in term:
                rest = [each[other].matrix for other in term if other != i]
                for at, trace, vector in each[i].slopes(
                    reduce(mul, rest) if rest else None, W, alpha
                ):
                    np.add.at(traces, at, trace)
                    for slot, column in zip(at, vector.T, strict=True):
                        vectors[slot] += column
        return traces, vectors.T


def _has_scale(kernel: Kernel) -> bool:
    """Say whether a factor of a product needs amplitudes of its own."""
    if isinstance(kernel, Combined):
        return kernel.sign == "+" or _has_scale(kernel.left) or _has_scale(kernel.right)
    return isinstance(kernel, Linear) or kernel.parts()[0].settings["amplitude"] is not None
