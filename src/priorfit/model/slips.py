"""Slips in the data that show only once all the rows are summarised."""

from collections.abc import Sequence

import numpy as np

from priorfit.design.expressions import Factor
from priorfit.design.factors import lookalikes
from priorfit.errors import DataError
from priorfit.model.regression import Regression
from priorfit.summary.summary import Summary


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
