"""Which factors of each term need contrasts, so that no term repeats what earlier ones span."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from math import prod

from priorfit.data.columns import Kind
from priorfit.design.expressions import Column, Expression, Factor, Transformed, as_factor
from priorfit.design.formula import Formula, Term

Part = dict[Factor, bool]  # the factors of some columns, and whether each is coded by contrasts


@dataclass(frozen=True, slots=True, eq=False)
class Shape:
    """A term whose factors are known.

    Crossing factors gives one independent space of contrasts for each subset of them. A term
    owns the subsets that no earlier term with the same numbers has.
    """

    variables: Term
    factors: tuple[Factor, ...]
    numbers: tuple[Expression, ...]
    owned: tuple[tuple[Factor, ...], ...]

    @property
    def width(self) -> int:
        """The numeric columns of the term, for each combination of its levels."""
        return prod(len(column_names(number)) for number in self.numbers)

    def parts(self) -> list[Part]:
        """Join the owned subsets where possible: contrasts of g plus no g are all levels of g."""
        parts: list[Part] = []
        for subset in self.owned:
            part = dict.fromkeys(subset, True)
            while smaller := [other for other in parts if _lacks_one(other, part)]:
                parts.remove(smaller[0])
                part = {factor: smaller[0].get(factor, False) for factor in part}
            parts.append(part)
        return parts


def shapes(formula: Formula, kinds: Mapping[str, Kind], intercept: bool) -> list[Shape]:
    nothing: frozenset[Expression] = frozenset()
    spanned = {nothing} if intercept else set()
    result = []
    for term in formula.terms:
        if len(term) == 1 and type(term[0]) is Column and kinds.get(term[0].label) != "label":
            # A plain column owns only itself. Saying so directly keeps wide models quick.
            spanned.add(frozenset(term))
            result.append(Shape(term, (), term, ((),)))
            continue
        variables = tuple(
            as_factor(v) if kinds.get(v.label) == "label" and isinstance(v, Column) else v
            for v in term
        )
        factors = tuple(v for v in variables if isinstance(v, Factor))
        numbers = tuple(v for v in variables if not isinstance(v, Factor))
        subsets = [s for size in range(len(factors) + 1) for s in combinations(factors, size)]
        owned = tuple(s for s in subsets if frozenset(numbers + s) not in spanned)
        # Custom contrasts need not span all levels, so they leave lower terms to others.
        custom = {factor for factor in factors if factor.options.contrasts.name == "custom"}
        owned = tuple(subset for subset in owned if custom.issubset(subset))
        spanned.update(frozenset(numbers + subset) for subset in owned)
        result.append(Shape(variables, factors, numbers, owned))
    return result


def column_names(variable: Expression) -> list[str]:
    """Return the names of the columns of a numeric variable."""
    fields = variable.transform.fields() if isinstance(variable, Transformed) else None
    return [f"{variable.label}[{field}]" for field in fields] if fields else [variable.label]


def _lacks_one(smaller: Part, part: Part) -> bool:
    return (
        len(smaller) + 1 == len(part)
        and smaller.items() <= part.items()
        and all(part[factor] for factor in part.keys() - smaller.keys())
    )
