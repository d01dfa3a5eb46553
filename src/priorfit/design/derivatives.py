"""The derivative of an expression in one of its columns, by the chain rule."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from priorfit.data.columns import Chunk
from priorfit.design.expressions import Applied, Column, Expression, Transformed
from priorfit.design.transforms import Standardise, State
from priorfit.numerics import Floats

# For each function, its derivative in each argument. Comparisons and // are flat.
_PARTIALS: dict[Any, tuple[Callable[..., Any], ...]] = {
    np.add: (lambda a, b: 1.0, lambda a, b: 1.0),
    np.subtract: (lambda a, b: 1.0, lambda a, b: -1.0),
    np.multiply: (lambda a, b: b, lambda a, b: a),
    np.divide: (lambda a, b: 1 / b, lambda a, b: -a / b / b),
    np.mod: (lambda a, b: 1.0, lambda a, b: -np.floor(a / b)),
    operator.pow: (lambda a, b: b * a ** (b - 1), lambda a, b: a**b * np.log(a)),
    np.positive: (lambda a: 1.0,),
    np.negative: (lambda a: -1.0,),
    np.log: (lambda a: 1 / a,),
    np.log2: (lambda a: 1 / (a * np.log(2)),),
    np.log10: (lambda a: 1 / (a * np.log(10)),),
    np.log1p: (lambda a: 1 / (1 + a),),
    np.exp: (np.exp,),
    np.sqrt: (lambda a: 0.5 / np.sqrt(a),),
    np.abs: (np.sign,),
    np.sin: (np.cos,),
    np.cos: (lambda a: -np.sin(a),),
}
_STEP = 1e-6  # of a basis's own range


def depends_on(node: Expression, column: str) -> bool:
    return (column, "numbers") in node.requests()


def derivative(node: Expression, column: str, chunk: Chunk, states: Mapping[str, State]) -> Floats:
    """Return (rows, the node's columns). It is not finite where there is no derivative."""
    with np.errstate(all="ignore"):
        if isinstance(node, Column) and node.label == column:
            return np.ones((len(chunk), 1))
        if isinstance(node, Transformed) and depends_on(node, column):
            inner = derivative(node.arguments[0], column, chunk, states)
            return inner * _of_transform(node, node.input(chunk, states), states[node.label])
        total = np.zeros((len(chunk), 1))
        if isinstance(node, Applied) and node.function in _PARTIALS:
            inputs = [argument.value(chunk, states) for argument in node.arguments]
            for argument, partial in zip(node.arguments, _PARTIALS[node.function], strict=True):
                if depends_on(argument, column):
                    outer = np.reshape(partial(*inputs), (-1, 1))
                    total += outer * derivative(argument, column, chunk, states)
        return total


def _of_transform(node: Transformed, x: Floats, state: State) -> Floats:
    """Bases are piecewise polynomials, whose central differences are good to about 1e-10."""
    if isinstance(node.transform, Standardise):
        return np.full((len(x), 1), 1 / state["scale"][0])
    if knots := state.get("knots"):
        step = _STEP * (knots[-1] - knots[0])
        lower = np.where(x >= knots[0], np.maximum(x - step, knots[0]), x - step)
        upper = np.where(x <= knots[-1], np.minimum(x + step, knots[-1]), x + step)
    else:
        size = state["spreads"][1] if state else np.where(x == 0, _STEP, np.abs(x))
        lower, upper = x - _STEP * size, x + _STEP * size
    rise = node.transform.apply(upper, state) - node.transform.apply(lower, state)
    return rise / (upper - lower)[:, None]
