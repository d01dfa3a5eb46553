"""Kernels: the priors on a Gaussian process's function."""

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


_FARTHEST = 100.0  # exp(-100) is as good as 0, and smaller numbers slow the arithmetic down
_STEP = 1e-5


class Stationary(Basic):
    """amplitude^2 times a function of the distance. A new one needs only `correlation`."""

    def __init__(
        self, *inputs: str, amplitude: Setting = None, length_scale: PerInput = None
    ) -> None:
        super().__init__(inputs, amplitude=amplitude, length_scale=length_scale)

    @abstractmethod
    def correlation(self, squares: Floats, own: Hyperparameters) -> Floats:
        """Return it at squared distances (K, n, m), in length scales. It may overwrite them."""

    def fall(self, scaled: Floats, own: Hyperparameters) -> Floats | None:
        """Return -2 d log(correlation) / d squares between these rows, or None where that is 1."""
        squares = _squares(scaled, scaled)
        nearer, farther = (self.correlation(squares * (1 + h), own) for h in (-_STEP, _STEP))
        size = _STEP * squares * (nearer + farther) / 2
        return np.divide(nearer - farther, size, out=np.zeros(size.shape), where=size != 0)[0]

    def embedded(self, X: Floats, own: Hyperparameters) -> Floats:
        """Return (K, rows, any): points whose plain distances are those in length scales."""
        return X / own["length_scale"]

    def matrix(self, A: Floats, B: Floats, own: Hyperparameters) -> Floats:
        matrix = self.correlation(_squares(self.embedded(A, own), self.embedded(B, own)), own)
        if "amplitude" in own:
            matrix *= own["amplitude"] ** 2
        return matrix

    def diagonal(self, X: Floats, own: Hyperparameters) -> Floats:
        return np.full(len(X), own["amplitude"].item() ** 2 if "amplitude" in own else 1.0)

    def slopes(
        self,
        X: Floats,
        own: Hyperparameters,
        matrix: Floats,
        others: Floats | None,
        W: Floats,
        alpha: Floats,
    ) -> Iterator[Slope]:
        K = matrix if others is None else matrix * others
        if "amplitude" in own:
            _, trace, vector = _whole("amplitude", K, W, alpha)
            yield "amplitude", 2 * trace, 2 * vector
        for name in own.keys() - {"amplitude", *self.per_input}:
            less, more = (
                self.matrix(X, X, {**own, name: own[name] * np.exp(h)}) for h in (-_STEP, _STEP)
            )
            D = (more[0] - less[0]) / (2 * _STEP)
            yield _whole(name, D if others is None else D * others, W, alpha)
        scaled = self.embedded(X, own)
        fall = self.fall(scaled, own)
        G = K if fall is None else K * fall
        weighted = W * G
        for name, moves in self._moves(X, scaled[0], own):
            traces, vectors = _pairwise(weighted, G, scaled[0], moves, alpha)
            inputs = X.shape[1]  # an input may have several coordinates
            by_input = vectors.reshape(len(X), -1, inputs).sum(axis=1)
            yield name, traces.reshape(-1, inputs).sum(axis=0), by_input

    def _moves(
        self, X: Floats, scaled: Floats, own: Hyperparameters
    ) -> Iterator[tuple[str, Floats]]:
        """Yield minus the derivative of the embedded points in the log of each hyperparameter."""
        yield "length_scale", scaled


class SquaredExponential(Stationary):
    """amplitude^2 exp(-r^2 / 2), where r is the distance in length scales. Very smooth.

    Args:
        inputs: the names of the inputs that it uses; by default all.
        amplitude, length_scale: a number, which fixes it, or a prior. Each input has its own
            length scale, so that can also be a list.

    >>> SquaredExponential("t", length_scale=2) + Linear()
    SquaredExponential('t', length_scale=2.0) + Linear()
    """

    short_name = "se"

    def correlation(self, squares: Floats, own: Hyperparameters) -> Floats:
        np.minimum(squares, 2 * _FARTHEST, out=squares)
        squares *= -0.5
        return np.exp(squares, out=squares)

    def fall(self, scaled: Floats, own: Hyperparameters) -> None:
        return None


class Matern(Stationary):
    """Rougher functions: `nu` is 0.5 (as a random walk), 1.5 or 2.5 (twice differentiable).

    The other arguments are those of `SquaredExponential`.
    """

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
        super().__init__(*inputs, amplitude=amplitude, length_scale=length_scale)

    def _arguments(self) -> list[str]:
        return [repr(self.nu), *super()._arguments()]

    def _reach(self, squares: Floats) -> Floats:
        squares *= 2 * self.nu
        np.minimum(squares, _FARTHEST**2, out=squares)
        return np.sqrt(squares, out=squares)

    def correlation(self, squares: Floats, own: Hyperparameters) -> Floats:
        r = self._reach(squares)
        if self.nu == 0.5:
            return np.exp(-r)
        return np.exp(-r) * (1 + r if self.nu == 1.5 else 1 + r * (1 + r / 3))

    def fall(self, scaled: Floats, own: Hyperparameters) -> Floats:
        r = self._reach(_squares(scaled, scaled))[0]
        if self.nu == 0.5:
            return 1 / np.where(r > 1e-12, r, np.inf)
        return 3 / (1 + r) if self.nu == 1.5 else 5 * (1 + r) / (3 + r * (3 + r))


class RationalQuadratic(Stationary):
    """amplitude^2 (1 + r^2 / (2 shape))^-shape: a mixture of length scales.

    The arguments are those of `SquaredExponential`, and `shape`.
    """

    short_name = "rq"

    def __init__(
        self,
        *inputs: str,
        amplitude: Setting = None,
        length_scale: PerInput = None,
        shape: Setting = None,
    ) -> None:
        Basic.__init__(self, inputs, amplitude=amplitude, length_scale=length_scale, shape=shape)

    def correlation(self, squares: Floats, own: Hyperparameters) -> Floats:
        shape = own["shape"]
        return np.exp(-np.minimum(shape * np.log1p(squares / (2 * shape)), _FARTHEST))

    def fall(self, scaled: Floats, own: Hyperparameters) -> Floats:
        return 1 / (1 + _squares(scaled, scaled) / (2 * own["shape"]))[0]


class Periodic(SquaredExponential):
    """amplitude^2 exp(-2 sin^2(pi distance / period) / length_scale^2), multiplied over inputs.

    The arguments are those of `SquaredExponential`, and `period`, in the input's units or in days.
    """

    short_name = "periodic"
    per_input = ("length_scale", "period")
    kinds: ClassVar[Mapping[str, str]] = {"length_scale": "smoothness"}

    def __init__(
        self,
        *inputs: str,
        amplitude: Setting = None,
        length_scale: PerInput = None,
        period: PerInput = None,
    ) -> None:
        Basic.__init__(self, inputs, amplitude=amplitude, length_scale=length_scale, period=period)

    def embedded(self, X: Floats, own: Hyperparameters) -> Floats:
        """It is a squared exponential on a circle."""
        angles, radius = 2 * np.pi * X / own["period"], 1 / own["length_scale"]
        return np.concatenate([radius * np.cos(angles), radius * np.sin(angles)], axis=2)

    def _moves(
        self, X: Floats, scaled: Floats, own: Hyperparameters
    ) -> Iterator[tuple[str, Floats]]:
        yield "length_scale", scaled
        cosines, sines = np.split(scaled, 2, axis=1)
        angles = 2 * np.pi * X / own["period"][0]
        yield "period", np.hstack([-sines * angles, cosines * angles])


class Linear(Basic):
    """A line whose slopes have the prior Normal(0, amplitude), with an amplitude for each input.

    It passes through the origin, or inside a product through the middle of the inputs.
    """

    short_name = "linear"
    per_input = ("amplitude",)
    is_line = True

    def __init__(self, *inputs: str, amplitude: PerInput = None) -> None:
        super().__init__(inputs, amplitude=amplitude)

    def matrix(self, A: Floats, B: Floats, own: Hyperparameters) -> Floats:
        return (A * own["amplitude"] ** 2) @ B.T

    def diagonal(self, X: Floats, own: Hyperparameters) -> Floats:
        return X**2 @ own["amplitude"].ravel() ** 2

    def slopes(
        self,
        X: Floats,
        own: Hyperparameters,
        matrix: Floats,
        others: Floats | None,
        W: Floats,
        alpha: Floats,
    ) -> Iterator[Slope]:
        # The derivative for an input is 2 s s' * others.
        s = X * own["amplitude"][0]
        others = np.ones(W.shape) if others is None else others
        traces = 2 * (s * ((W * others) @ s)).sum(axis=0)
        yield "amplitude", traces, 2 * s * (others @ (s * alpha[:, None]))


def _squares(A: Floats, B: Floats) -> Floats:
    """Return the squared distances (K, n, m) between the points (K, n, d) and (K, m, d)."""
    if len(A) == 1:
        from scipy.spatial.distance import cdist  # noqa: PLC0415 (slow to import)

        return cdist(A[0], B[0], "sqeuclidean")[None]
    total = np.zeros((len(A), A.shape[1], B.shape[1]))
    for i in range(A.shape[2]):
        total += (A[:, :, None, i] - B[:, None, :, i]) ** 2
    return total


def _whole(name: str, D: Floats, W: Floats, alpha: Floats) -> Slope:
    return name, np.einsum("ij,ij->", W, D)[None], (D @ alpha)[:, None]


def _pairwise(
    weighted: Floats, G: Floats, a: Floats, b: Floats, alpha: Floats
) -> tuple[Floats, Floats]:
    """Return sum(W * D) and D @ alpha for D_ij = G_ij (a_i - a_j) (b_i - b_j), column by column.

    Multiplying out the brackets leaves matrix products, and no array of n x n x inputs.
    """
    k = a.shape[1]
    columns = np.column_stack([a, b, a * b, np.ones(len(a))])

    def expanded(product: Floats) -> Floats:
        of_a, of_b, of_both, of_one = np.split(product, [k, 2 * k, 3 * k], axis=1)
        return a * b * of_one - a * of_b - b * of_a + of_both

    return expanded(weighted @ columns).sum(axis=0), expanded(G @ (columns * alpha[:, None]))
