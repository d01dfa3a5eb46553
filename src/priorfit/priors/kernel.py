"""Priors on functions: what every kernel offers, and their sums and products."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from priorfit.errors import PriorError
from priorfit.numerics import Floats
from priorfit.priors.prior import Univariate, on_positives

Setting = float | Univariate | None  # fixed, given a prior, or given the default prior
PerInput = Setting | Sequence[Setting]
Hyperparameters = Mapping[
    str, Floats
]  # each (K, 1, 1), or (K, 1, inputs) if there is one per input
Slope = tuple[str, Floats, Floats]  # a name, and sum(W * D) and D @ alpha for each of its values

_MOST_PARTS = 16


class Kernel(ABC):
    """Kernels add and multiply, as in `SquaredExponential() + Periodic(period=1)`."""

    def __add__(self, other: "Kernel") -> "Kernel":
        return Combined("+", self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel") -> "Kernel":
        return Combined("*", self, other) if isinstance(other, Kernel) else NotImplemented

    @abstractmethod
    def parts(self) -> list["Basic"]: ...

    @property
    @abstractmethod
    def needs_amplitude(self) -> bool:
        """Whether, as a factor of a product, it has amplitudes of its own."""


@dataclass(frozen=True, repr=False)
class Combined(Kernel):
    sign: str
    left: Kernel
    right: Kernel

    def __post_init__(self) -> None:
        if len(self.parts()) > _MOST_PARTS:
            raise PriorError(f"A kernel can have at most {_MOST_PARTS} parts. Use fewer.")

    def parts(self) -> list["Basic"]:
        return [*self.left.parts(), *self.right.parts()]

    @property
    def needs_amplitude(self) -> bool:
        return self.sign == "+" or self.left.needs_amplitude or self.right.needs_amplitude

    def __repr__(self) -> str:
        sides = (
            f"({side!r})"
            if isinstance(side, Combined) and side.sign == "+" != self.sign
            else repr(side)
            for side in (self.left, self.right)
        )
        return f" {self.sign} ".join(sides)


class Basic(Kernel):
    """`inputs` names the inputs that it uses, by default all.

    Each hyperparameter is a number, which fixes it, or a prior, or is left to the default prior.
    One that exists for each input can also be a list.
    """

    short_name: ClassVar[str]
    per_input: ClassVar[tuple[str, ...]] = ("length_scale",)
    kinds: ClassVar[Mapping[str, str]] = {}  # where a name does not mean what it usually does
    is_line: ClassVar[bool] = False  # on its own, it is then solved as coefficients

    def __init__(self, inputs: Sequence[str], **settings: PerInput) -> None:
        if not hasattr(self, "short_name"):
            raise TypeError(f"{type(self).__name__} needs a short_name, by which text can call it.")
        if not all(isinstance(name, str) for name in inputs):
            raise PriorError(
                f"{type(self).__name__} takes the names of inputs, and then hyperparameters by "
                f"name: {', '.join(settings)}."
            )
        self.inputs = tuple(dict.fromkeys(inputs))
        self.settings = {
            name: tuple(checked_setting(name, each) for each in value)
            if name in self.per_input and isinstance(value, list | tuple | np.ndarray)
            else checked_setting(name, value)
            for name, value in settings.items()
        }

    def parts(self) -> list["Basic"]:
        return [self]

    @property
    def needs_amplitude(self) -> bool:
        return self.is_line or self.settings["amplitude"] is not None

    @abstractmethod
    def matrix(self, A: Floats, B: Floats, own: Hyperparameters) -> Floats:
        """Return (K, rows of A, rows of B). Inside a product, `own` may lack the amplitude."""

    @abstractmethod
    def diagonal(self, X: Floats, own: Hyperparameters) -> Floats:
        """Return (rows,): the variance at each row, for K = 1."""

    @abstractmethod
    def slopes(
        self,
        X: Floats,
        own: Hyperparameters,
        matrix: Floats,
        others: Floats | None,
        W: Floats,
        alpha: Floats,
    ) -> Iterator[Slope]:
        """Differentiate matrix * others in the log of each hyperparameter, for K = 1."""

    def _arguments(self) -> list[str]:
        given = (f"{name}={value!r}" for name, value in self.settings.items() if value is not None)
        return [*map(repr, self.inputs), *given]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._arguments())})"


def checked_setting(name: str, value: Any) -> Setting:
    if value is None or on_positives(value):
        return value
    if not (isinstance(value, Real) and 0 < float(value) < np.inf):
        raise PriorError(
            f"{name} must be a positive number, which fixes it, or a prior such as "
            f"LogNormal(0, 1), not {value!r}."
        )
    return float(value)
