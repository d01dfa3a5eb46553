"""Deciding which factors are too large for a column per level, and become fixed effects.

A factor is absorbed exactly when all the rows together give it more than MOST_SHOWN_LEVELS, so the
outcome does not depend on chunks, updates or workers.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from priorfit.design.design import Design
from priorfit.design.encoding import Encoder
from priorfit.design.expressions import Column, Factor, as_factor
from priorfit.design.factors import FactorOptions
from priorfit.design.formula import Grouped
from priorfit.design.limits import MOST_SHOWN_LEVELS
from priorfit.scan.tally import Tally
from priorfit.summary.levels import moved_to_levels


def with_absorbable(design: Design, having_priors: Iterable[str]) -> Design:
    """Allow main effects that are in no interaction and have no contrasts and no prior."""
    formula, named = design.formula, list(having_priors)
    if design.entry != "formula" or formula.pooled or {"*", "Intercept"}.intersection(named):
        return design
    uses = Counter(variable for term in formula.terms for variable in term)
    written = {each.label for each in formula.absorbed}
    own = {name.partition("[")[0] for name in named} | written
    terms = [
        t
        for t, (variable, *others) in enumerate(formula.terms)
        if not others and uses[variable] == 1 and variable.label not in own and _is_plain(variable)
    ]
    return replace(design, absorbable=tuple(terms))


def _is_plain(variable: object) -> bool:
    if isinstance(variable, Factor):
        return replace(variable.options, ignore_case=None) == FactorOptions()
    return isinstance(variable, Column)


class LevelsSeen:
    """Counts levels across the chunks of one pass, so that later ones are absorbed at once."""

    def __init__(self, earlier: Tally) -> None:
        self.large = set(earlier.levels.levels if earlier.levels else ())
        self.seen: dict[str, set[str]] = {}

    def absorbed(self, encoder: Encoder, factor_terms: Iterable[int]) -> dict[int, Grouped]:
        found = {}
        for term in set(encoder.design.absorbable).intersection(factor_terms):
            factor = as_factor(encoder.design.formula.terms[term][0])
            if factor.label not in self.large:
                labels, counts = encoder.factor(factor)
                seen, present = self.seen.setdefault(factor.label, set()), counts.nonzero()[0]
                seen.update(labels.levels[i] for i in present[: MOST_SHOWN_LEVELS + 1].tolist())
                if len(seen) <= MOST_SHOWN_LEVELS:
                    continue
                self.large.add(factor.label)
            found[term] = Grouped((factor,))
        return found


def merged(design: Design, first: Tally, second: Tally) -> Tally:
    """Merge tallies, absorbing each factor that either has absorbed or that now grows too large."""
    parts = [first, second]
    cells = {cell for part in parts if part.summary for cell in part.summary.cells}
    for term, size in sorted(Counter(cell[0] for cell in cells).items()):
        label = design.formula.terms[term][0].label
        already = any(part.levels and label in part.levels.levels for part in parts)
        if term in design.absorbable and (already or size > MOST_SHOWN_LEVELS):
            parts = [_absorbed(part, term, label) for part in parts]
    return parts[0].merge(parts[1])


def _absorbed(tally: Tally, term: int, label: str) -> Tally:
    if tally.summary is None or (tally.levels and label in tally.levels.levels):
        return tally
    summary, levels = moved_to_levels(tally.summary, tally.levels, term, label)
    return replace(tally, summary=summary, levels=levels)
