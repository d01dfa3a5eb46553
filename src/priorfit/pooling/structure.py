"""Which effects vary by which factor, and what their sds and correlations are called."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from priorfit.design.coding import Coding
from priorfit.design.design import Design
from priorfit.design.formula import Grouped
from priorfit.errors import FormulaError
from priorfit.numerics import Floats
from priorfit.results.model import Model
from priorfit.summary.levels import ONE, LevelSums
from priorfit.summary.rows import Cell


@dataclass(frozen=True, eq=False)
class Varying:
    """The k effects of each level of one factor."""

    label: str
    size: int  # levels
    names: list[str]
    values: dict[Cell, Floats]  # how each value of the summary enters the k columns
    blocks: list[slice]  # effects that are correlated with each other

    @property
    def sd_names(self) -> list[str]:
        return [
            f"sd({self.label})" if n == "Intercept" else f"sd({n} | {self.label})"
            for n in self.names
        ]

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return [pair for own in self.blocks for pair in combinations(range(own.start, own.stop), 2)]

    @property
    def component_names(self) -> list[str]:
        names = self.names
        return [
            *self.sd_names,
            *(f"cor({names[i]}, {names[j]} | {self.label})" for i, j in self.pairs),
        ]

    def components(self, roots: Floats) -> Floats:
        """Return (K, components) for the roots (K, k, k) of covariance matrices."""
        cov, sds = roots @ roots.mT, np.linalg.norm(roots, axis=2)
        unit = np.where(sds > 0, sds, np.nan)
        each = [np.clip(cov[:, i, j] / (unit[:, i] * unit[:, j]), -1, 1) for i, j in self.pairs]
        return np.column_stack([sds, *each])


def structure_of(model: Model, sums: LevelSums) -> list[Varying]:
    """Return the factors in the order of the formula."""
    terms = model.design.formula.pooled
    labels = dict.fromkeys(each.label for each in terms)
    return [_varying(model, sums, [t for t in terms if t.label == label]) for label in labels]


def _varying(model: Model, sums: LevelSums, terms: list[Grouped]) -> Varying:
    label = terms[0].label
    values = [value for factor, value in sums.blocks if factor == label]
    names, blocks, matrices = list[str](), [], []
    for term in terms:
        own = {
            i: (t, j, levels[1:])
            for i, (t, j, levels) in enumerate(values)
            if levels[:1] == (term.within.text,)
        }
        cells = {i: cell for i, cell in own.items() if cell[0] >= 0}
        coding = Coding(
            Design(term.within), model.account.kinds, cells.values(), model.account.declared
        )
        matrix = np.zeros((len(values), len(coding.names)))
        if term.intercept:
            matrix[values.index(ONE), 0] = 1.0
        for i in own.keys() - cells.keys():
            matrix[i, coding.dense[own[i][1]]] = 1.0
        matrix[list(cells)] = coding.of_cells(list(cells.values()))
        start, stop = len(names), len(names) + len(coding.names)
        blocks += (
            [slice(start, stop)]
            if term.correlated
            else [slice(i, i + 1) for i in range(start, stop)]
        )
        names += coding.names
        matrices.append(matrix)
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise FormulaError(
            f"{twice} varies by {label} in two terms. For a slope alone, write (0 + x | {label})."
        )
    return Varying(
        label,
        len(sums.levels[label]),
        names,
        dict(zip(values, np.hstack(matrices), strict=True)),
        blocks,
    )
