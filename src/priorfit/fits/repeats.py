"""Rows that a fit already has."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from priorfit.errors import DataError, plural
from priorfit.model.regression import Regression
from priorfit.scan.fingerprints import Fingerprint
from priorfit.scan.tally import Account, Tally

_IMPOSSIBLE, _UNLIKELY = 1e-4, 0.02  # chances of a match

REMEDY = (
    "Counting them twice would make the errors too small. Leave them out, or if they really are "
    "new, pass allow_repeats=True (--allow-repeats)."
)


def with_own_batch(tally: Tally) -> Tally:
    """Record all its rows as one batch, beside the files and earlier batches that it knows."""
    if tally.summary is None:
        return tally
    own = Account(batches=(Fingerprint.of(tally.summary, tally.levels),))
    return replace(tally, account=tally.account.merge(own))


def repeat_notes(parts: Sequence[Tally], whole: Regression, names: Sequence[str]) -> list[str]:
    """Refuse a part with a batch that an earlier part has, unless chance can explain that."""
    seen: dict[int, list[Fingerprint]] = {}
    notes = []
    for part, name in zip(parts, names, strict=True):
        for batch in reversed(part.account.batches):
            rivals = seen.get(batch.rows, [])
            if not any(map(batch.matches, rivals)):
                continue
            chance = _chance(batch, whole) * len(rivals)
            fault = f"{name} {plural(batch.rows, 'row')} with exactly the sums of earlier rows"
            if chance < _IMPOSSIBLE:
                raise DataError(f"{fault}, so they are the same rows again. {REMEDY}")
            if chance < _UNLIKELY:
                notes.append(
                    f"! {fault}. That can be chance, but if they are the same rows, they now "
                    "count twice and the errors are too small."
                )
        for batch in part.account.batches:
            seen.setdefault(batch.rows, []).append(batch)
    return notes[:1]


def _chance(batch: Fingerprint, whole: Regression) -> float:
    """Values may be discrete in ways that their sums do not show, so few rows prove nothing."""
    design, fit = whole.design, whole.fit
    noise = np.sqrt(fit.rss[0] / max(fit.df[0], 1) * whole.n / whole.weight)
    per_row = 0.15 if design.noise_columns else 0.05
    if design.formula.offsets or design.formula.response.label not in design.plain_columns:
        per_row = 0.3
    return max(batch.chance(float(noise)), per_row**batch.rows)
