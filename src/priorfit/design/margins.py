"""A term beside the interactions that contain it."""

from collections.abc import Collection, Iterator

import numpy as np
from scipy.linalg import helmert

from priorfit.design.coding import Coding
from priorfit.design.expressions import Expression, Factor
from priorfit.design.formula import term_label
from priorfit.design.structure import Shape, column_names
from priorfit.numerics import Floats


def averaged_effect(coding: Coding, term: str) -> Floats:
    """Return the rows L of the type 3 hypothesis L b = 0.

    They are the term's contrasts of the fitted cells, averaged with equal weights over the levels
    of all other factors. That is a statement about the fit, so no coding of the factors changes it.
    """
    shape = next(each for each in coding.shapes if term_label(each.variables) == term)
    alike = [t for t, other in enumerate(coding.shapes) if {*other.numbers} == {*shape.numbers}]
    blocks = []
    for subset in shape.owned:
        count = shape.width * np.prod([len(coding.levels[f]) - 1 for f in subset], dtype=int)
        rows = np.zeros((count, len(coding.names)))
        for t in alike if count else ():
            own = np.array(coding.terms) == term_label(coding.shapes[t].variables)
            if own.any() and {*subset} <= {*coding.shapes[t].factors}:
                rows[:, own] = np.hstack(list(_contrasts_of_parts(coding, t, subset)))
        blocks.append(rows)
    return np.vstack([np.zeros((0, len(coding.names))), *blocks])


def _contrasts_of_parts(coding: Coding, term: int, subset: tuple[Factor, ...]) -> Iterator[Floats]:
    """Yield how each part of a term enters the contrasts of these factors."""
    shape = coding.shapes[term]
    if term not in coding.coded:
        parts: list[list[Floats | None]] = [[None] * len(shape.variables)]
    else:
        parts = coding.coded[term].parts
    # The first variable varies fastest, and terms may list the same variables in another order.
    variables = shape.variables[::-1]
    order = np.argsort([variable.label for variable in variables])
    for matrices in parts:
        each = [
            _contrasts(coding, variable, matrix, variable in subset)
            for variable, matrix in zip(variables, matrices[::-1], strict=True)
        ]
        block: Floats = np.ones((1, 1))
        for factor in each:
            block = np.asarray(np.kron(block, factor), np.float64)
        rows = np.arange(len(block)).reshape([len(own) for own in each])
        yield block[rows.transpose(order).ravel()]


def _contrasts(coding: Coding, variable: Expression, matrix: Floats | None, tested: bool) -> Floats:
    if not isinstance(variable, Factor):
        return np.eye(len(column_names(variable)))
    count = len(coding.levels[variable])
    if matrix is None:  # the part is the same at every level
        return np.zeros((count - 1, 1)) if tested else np.ones((1, 1))
    return helmert(count) @ matrix if tested else matrix.mean(axis=0, keepdims=True)


def held_at(coding: Coding, tested: Collection[str]) -> dict[str, list[str]]:
    """Return where each tested term's coefficients hold, if an untested term contains it."""
    shapes: dict[str, Shape] = {term_label(shape.variables): shape for shape in coding.shapes}
    found = {}
    for term in (term for term in shapes if term in tested):
        own, places = set(shapes[term].variables), list[str]()
        for label, other in shapes.items():
            if label not in tested and own < set(other.variables):
                places += [_place(coding, v) for v in other.variables if v not in own]
        if places := [place for place in dict.fromkeys(places) if place]:
            found[term] = places
    return found


def _place(coding: Coding, variable: Expression) -> str:
    """Say where a variable's columns are zero, unless that is the average of its levels."""
    if not isinstance(variable, Factor):
        return f"where {variable.label} is zero"
    levels = coding.levels[variable]
    matrix = variable.options.coding(variable.label, levels, True)[0]
    if np.allclose(matrix.mean(axis=0), 0):
        return ""
    if len(zero := np.flatnonzero(~matrix.any(axis=1))):
        return f"at the reference level of {variable.label}, {levels[zero[0]]!r}"
    return f"where the contrasts of {variable.label} are zero"
