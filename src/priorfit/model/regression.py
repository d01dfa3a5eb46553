"""A design and the summary of its rows, solved by least squares. No prior enters here."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from priorfit.design.coding import Coding, coding_of
from priorfit.design.design import Design
from priorfit.design.expressions import Factor
from priorfit.design.factors import lookalikes
from priorfit.design.formula import Grouped
from priorfit.errors import DataError
from priorfit.numerics import Flags, Floats
from priorfit.priors.prior import Spread
from priorfit.scan.tally import Account, Tally
from priorfit.solvers.absorbed import FixedEffects
from priorfit.solvers.least_squares import LeastSquares, Moments, column_sizes
from priorfit.summary.levels import LevelSums
from priorfit.summary.summary import Summary


class Lazy:
    """A dataclass that works things out on first use, and is pickled without them."""

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Regression(Lazy):
    """One or more groups whose rows have the same levels, and so the same coefficients."""

    design: Design
    tally: Tally
    imagined: Moments | None = None  # replaces the rows' own, to plan for more of them

    @cached_property
    def summary(self) -> Summary:
        if self.tally.summary is None:
            raise self.tally.account.no_rows()
        return self.tally.summary

    @property
    def account(self) -> Account:
        return self.tally.account

    @property
    def levels(self) -> LevelSums | None:
        return self.tally.levels

    @property
    def n(self) -> int:
        """A whole number, unless frequency weights count fractions of rows."""
        return self.summary.count[0].item()

    @property
    def weight(self) -> float:
        return float(self.summary.gram.high[0, 0, 0])

    @cached_property
    def groupings(self) -> list[Grouped]:
        """The factors that are summed by level."""
        if not self.levels:
            return []
        return [each for each in self.design.groupings if each.label in self.levels.levels]

    @cached_property
    def coding(self) -> Coding:
        design, account, summary = self.design, self.account, self.summary
        large = self.levels.levels if self.levels else {}
        absorbed = [t for t in design.absorbable if design.formula.terms[t][0].label in large]
        coding = coding_of(design, account.kinds, summary.cells_used(), account.declared, absorbed)
        if len(coding.dense) + 2 != summary.shift.shape[1] or not coding.names:
            raise DataError("The summary does not match the formula, which needs a coefficient.")
        return coding

    @cached_property
    def effects(self) -> FixedEffects | None:
        fixed = not self.design.formula.pooled
        return FixedEffects(self.summary, self.levels) if self.levels and fixed else None

    def effects_on(self, combinations: Floats) -> Floats:
        """Return (m, k + 1): the fixed effects on combinations (p, k) of columns, and on y."""
        assert self.effects
        matrix = np.pad(self.coding.on_summary(self.summary, combinations), ((0, 0), (0, 1)))
        matrix[self.summary.shift.shape[1] - 1, -1] = 1.0
        return self.effects.of_columns(matrix)

    @cached_property
    def overall(self) -> Moments:
        """The cross-products before any fixed effects are taken out."""
        gram, origin = self.coding.cross_products(self.summary)
        return Moments(gram, origin, self.summary.count, self.coding.intercept)

    @cached_property
    def moments(self) -> Moments:
        if self.imagined or not self.effects:
            return self.imagined or self.overall
        within, least = self.effects.within, self.effects.least_sizes
        gram, origin = self.coding.cross_products(within)
        slopes = self.coding.on_summary(within, np.eye(len(self.coding.names)))
        floor = np.append(np.sqrt(least**2 @ slopes**2), least[within.shift.shape[1] - 1])
        sizes = np.maximum(floor, column_sizes(self.overall.gram, origin))
        return Moments(gram, origin, within.count, True, sizes)

    @property
    def fit(self) -> LeastSquares:
        return self.moments.solved

    @property
    def whole(self) -> LeastSquares:
        """What holds the sums of squares of y itself."""
        return self.overall.solved

    def spread(self) -> Spread:
        return Spread(*self.moments.means_and_sds(), self.coding.intercept, self.weight / self.n)

    @cached_property
    def term_columns(self) -> dict[str, Flags]:
        terms = np.array(self.coding.terms)
        return {
            term: terms == term for term in dict.fromkeys(self.coding.terms) if term != "Intercept"
        }


def refuse_slips(regression: Regression) -> None:
    for factor, levels in regression.coding.levels.items():
        _refuse_lookalikes(regression, factor, levels)
    for each in regression.groupings:
        own = regression.levels.levels[each.label] if regression.levels else ()
        if regression.effects and len(own) == regression.n > 1:
            raise DataError(
                f"{each.label} has a different level in each of {regression.n:,} rows, so it is an "
                "identifier, and its effects would leave nothing to fit. Leave it out."
            )
        if all(factor.options.ignore_case is None for factor in each.factors):
            _refuse_lookalikes(regression, each.factors[0], own)
    _refuse_underflow(regression.summary)


def _refuse_lookalikes(regression: Regression, factor: Factor, levels: Sequence[str]) -> None:
    settled = factor.options.ignore_case is not None or factor.options.levels is not None
    if not (settled or factor.label in regression.account.declared) and (
        pair := lookalikes(levels)
    ):
        name = factor.arguments[0].label
        raise DataError(
            f"Column {name!r} has the labels {pair[0]!r} and {pair[1]!r}, which differ "
            f"only in letter case, spacing or a final period. Merge such labels with "
            f"C({name}, ignore_case=True), or keep them with C({name}, ignore_case=False)."
        )


def _refuse_underflow(summary: Summary) -> None:
    gram, shift = summary.gram.high, summary.shift
    total = gram[:, 0, 0].sum()
    if gram.diagonal(0, 1, 2).min() > 1e-200 * total:
        return
    size = np.einsum("gi->i", np.abs(gram[:, 0])) / total
    size[: shift.shape[1]] += np.einsum("gi->i", np.abs(shift))
    if np.any((size > 0) & (size < 0.999e-100) & (np.einsum("gii->i", gram) < 0.999e-200 * total)):
        raise DataError(
            "A column is too small to square in floating point. "
            "Rescale it to above 1e-100, for example with I(x * 1e100)."
        )
