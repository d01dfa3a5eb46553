"""A formula together with everything else that fixes how rows become design columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from priorfit.data.columns import Kind, Request
from priorfit.design.expressions import Column, Expression, Transformed, as_factor
from priorfit.design.formula import Formula, Grouped
from priorfit.design.transforms import State
from priorfit.errors import DataError

# The names under which arrays passed as `weights=`, `sigma=` and `cluster=` join the columns.
WEIGHTS, SIGMAS, CLUSTERS = "(weights)", "(sigma)", ("(cluster)", "(second cluster)")
VALUES = "values"  # the name of the response when `mean` is given a sequence

Entry = Literal["formula", "arrays", "mean"]  # the function that took the first rows

_KINDS = {"number": "numbers", "boolean": "numbers", "date": "dates", "label": "labels"}


@dataclass(frozen=True, eq=False)
class Design:
    formula: Formula
    weights: str | None = None  # a column of precision weights
    sigmas: str | None = None  # a column of known errors
    entry: Entry = "formula"  # how later rows are passed
    states: Mapping[str, State] = field(default_factory=dict)  # by the label of each transform
    clusters: tuple[str, ...] = ()  # columns that a row needs for clustered errors
    absorbable: tuple[int, ...] = ()  # terms that become fixed effects if they have many levels
    reml: bool = True  # whether the MLE of group effects' sds is the restricted one

    @property
    def groupings(self) -> list[Grouped]:
        """Whatever is summed by level, or may come to be."""
        automatic = [Grouped((as_factor(self.formula.terms[t][0]),)) for t in self.absorbable]
        return [*self.formula.absorbed, *self.formula.pooled, *automatic]

    @property
    def population(self) -> "Design":
        """The design without its pooled effects."""
        return replace(self, formula=replace(self.formula, pooled=()))

    @property
    def noise_columns(self) -> list[str]:
        return [name for name in (self.weights, self.sigmas) if name is not None]

    @cached_property
    def plain_columns(self) -> frozenset[str]:
        """The columns that are used as they are, and not only inside a function."""
        bare = (root.label for root in self.roots if isinstance(root, Column))
        return frozenset([*bare, *self.noise_columns])

    @cached_property
    def indirect_columns(self) -> frozenset[str]:
        """Predictors that are no term of their own, so that a summary lacks their means."""
        formula = self.formula
        direct = {
            term[0].label for term in formula.terms if len(term) == 1 and type(term[0]) is Column
        }
        nodes = (*formula.variables, *formula.offsets, *formula.inputs)
        others = (node for node in nodes if node.label not in direct)
        return frozenset(name for node in others for name, _ in node.requests()) - direct

    @cached_property
    def transforms(self) -> list[Transformed]:
        """Every transform, inner ones first."""
        nodes = (node for root in self.roots for node in root.walk())
        return list(dict.fromkeys(node for node in nodes if isinstance(node, Transformed)))

    @property
    def roots(self) -> tuple[Expression, ...]:
        formula = self.formula
        return (*formula.variables, *self._others, *formula.offsets, formula.response)

    @property
    def _others(self) -> list[Expression]:
        formula = self.formula
        return [
            *formula.inputs,
            *(f for g in (*formula.absorbed, *formula.pooled) for f in g.factors),
        ]

    def requests(self, kinds: Mapping[str, Kind], fitting: bool = True) -> list[Request]:
        """Return the columns to read. `kinds` holds what earlier rows have shown them to be."""
        requests: list[Request] = []
        for variable in self.formula.variables:
            if not isinstance(variable, Column):
                requests += variable.requests()
            elif variable.label in kinds:
                labelled = kinds[variable.label] == "label"
                requests.append((variable.label, "labels" if labelled else "numbers"))
            else:
                requests.append((variable.label, "numbers" if self.entry == "arrays" else "any"))
        others = [*self.formula.offsets, *self._others]
        if fitting:
            requests += [(name, "keys") for name in self.clusters]
            others += [self.formula.response, *map(Column, self.noise_columns)]
        unique = dict.fromkeys(requests + [r for node in others for r in node.requests()])
        return [
            (name, role)
            for name, role in unique
            if role != "any" or (name, "numbers") not in unique
        ]


def merged_kinds(first: Mapping[str, Kind], second: Mapping[str, Kind]) -> dict[str, Kind]:
    """Return the kinds of both sets of rows, which must mean the same by each column."""
    for name in first.keys() & second.keys():
        if _KINDS[first[name]] != _KINDS[second[name]]:
            raise DataError(
                f"Column {name!r} holds {_KINDS[first[name]]} in some rows and "
                f"{_KINDS[second[name]]} in others. Give it one type, or use it as C({name})."
            )
    return {**second, **first}
