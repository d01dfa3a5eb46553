"""Priors on functions: the kernels of a Gaussian process, and their sums and products."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from priorfit.errors import PriorError, PriorfitError, suggestion
from priorfit.priors.distributions import Horseshoe, Univariate
from priorfit.priors.text import parse_prior

Setting = float | Univariate | None  # fixed, given a prior, or given the default prior
PerInput = Setting | Sequence[Setting]
_MOST_PARTS = 16


class Kernel:
    """Kernels add and multiply, as in `SquaredExponential() + Periodic(period=1)`."""

    def __add__(self, other: "Kernel") -> "Kernel":
        return Combined("+", self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel") -> "Kernel":
        return Combined("*", self, other) if isinstance(other, Kernel) else NotImplemented

    def parts(self) -> list["Basic"]:
        raise NotImplementedError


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

    def __init__(self, inputs: Sequence[str], **settings: PerInput) -> None:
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

    def _arguments(self) -> list[str]:
        given = (f"{name}={value!r}" for name, value in self.settings.items() if value is not None)
        return [*map(repr, self.inputs), *given]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._arguments())})"


def checked_setting(name: str, value: Any) -> Setting:
    if value is None or (isinstance(value, Univariate) and not isinstance(value, Horseshoe)):
        return value
    if not (isinstance(value, Real) and 0 < float(value) < np.inf):
        raise PriorError(
            f"{name} must be a positive number, which fixes it, or a prior such as "
            f"LogNormal(0, 1), not {value!r}."
        )
    return float(value)


class SquaredExponential(Basic):
    """amplitude^2 exp(-r^2 / 2), where r is the distance in length scales. Very smooth."""

    short_name = "se"

    def __init__(
        self, *inputs: str, amplitude: Setting = None, length_scale: PerInput = None
    ) -> None:
        super().__init__(inputs, amplitude=amplitude, length_scale=length_scale)


class Matern(Basic):
    """Rougher functions: `nu` is 0.5 (as a random walk), 1.5 or 2.5 (twice differentiable)."""

    short_name = "matern"

    def __init__(
        self,
        nu: float = 2.5,
        *inputs: str,
        amplitude: Setting = None,
        length_scale: PerInput = None,
    ) -> None:
        if nu not in (0.5, 1.5, 2.5):
            raise PriorError(f"Matern's first argument, nu, is 0.5, 1.5 or 2.5, not {nu!r}.")
        self.nu = float(nu)
        super().__init__(inputs, amplitude=amplitude, length_scale=length_scale)

    def _arguments(self) -> list[str]:
        return [repr(self.nu), *super()._arguments()]


class RationalQuadratic(Basic):
    """amplitude^2 (1 + r^2 / (2 shape))^-shape: a mixture of length scales."""

    short_name = "rq"

    def __init__(
        self,
        *inputs: str,
        amplitude: Setting = None,
        length_scale: PerInput = None,
        shape: Setting = None,
    ) -> None:
        super().__init__(inputs, amplitude=amplitude, length_scale=length_scale, shape=shape)


class Periodic(Basic):
    """amplitude^2 exp(-2 sin^2(pi distance / period) / length_scale^2), multiplied over inputs."""

    short_name, per_input = "periodic", ("length_scale", "period")

    def __init__(
        self,
        *inputs: str,
        amplitude: Setting = None,
        length_scale: PerInput = None,
        period: PerInput = None,
    ) -> None:
        super().__init__(inputs, amplitude=amplitude, length_scale=length_scale, period=period)


class Linear(Basic):
    """A line whose slopes have the prior Normal(0, amplitude).

    It passes through the origin, or inside a product through the middle of the inputs.
    """

    short_name, per_input = "linear", ("amplitude",)

    def __init__(self, *inputs: str, amplitude: PerInput = None) -> None:
        super().__init__(inputs, amplitude=amplitude)


_FAMILIES: dict[str, Any] = {
    name: family
    for family in (SquaredExponential, Matern, RationalQuadratic, Periodic, Linear)
    for name in (family.short_name, family.__name__.lower())
} | {"rbf": SquaredExponential}
_MATERNS = {"matern12": 0.5, "matern32": 1.5, "matern52": 2.5}


def parse_kernel(text: str) -> Kernel:
    """Read a kernel spelt as in Python, in any letter case. Only literal values are read.

    >>> parse_kernel("matern32(t) + periodic(period=1) * se")
    Matern(1.5, 't') + Periodic(period=1.0) * SquaredExponential()
    """
    try:
        return _kernel(ast.parse(text.strip(), mode="eval").body)
    except PriorfitError:
        raise
    except (
        SyntaxError,
        TypeError,
        ValueError,
        OverflowError,
        RecursionError,
        MemoryError,
    ) as error:
        detail = f" ({str(error).rpartition('() ')[2]})" * isinstance(error, TypeError)
        raise PriorError(
            f"Cannot read the kernel {text[:60]!r}{detail}. Write sums and products such as "
            "se(length_scale=2) + periodic(period=1) * matern32."
        ) from None


def _kernel(node: ast.expr) -> Kernel:
    match node:
        case ast.BinOp(left, ast.Add() | ast.Mult() as sign, right):
            return Combined(
                "+" if isinstance(sign, ast.Add) else "*", _kernel(left), _kernel(right)
            )
        case ast.Name():
            return _kernel(ast.Call(node, [], []))
        case ast.Call(ast.Name(spelt), arguments, keywords):
            name = spelt.lower().replace("_", "")
            if name not in _FAMILIES | _MATERNS:
                raise PriorError(
                    f"There is no kernel {spelt!r}. {suggestion(name, _FAMILIES | _MATERNS)}"
                )
            given = [a.id if isinstance(a, ast.Name) else _value(a) for a in arguments]
            options = {str(keyword.arg).lower(): _value(keyword.value) for keyword in keywords}
            if name in _MATERNS:
                name, given = "matern", [_MATERNS[name], *given]
            return _FAMILIES[name](*given, **options)
    raise ValueError


def _value(node: ast.expr) -> Any:
    match node:
        case ast.List(items) | ast.Tuple(items):
            return list(map(_value, items))
        case ast.Call():
            return parse_prior(ast.unparse(node))
        case ast.BinOp(ast.Constant(int(a)), ast.Div(), ast.Constant(int(b))) if b:
            return a / b
    return ast.literal_eval(node)
