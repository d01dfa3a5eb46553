"""Factors: the order of their levels, and the contrasts that turn levels into coefficients."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from priorfit.data.columns import Labels
from priorfit.data.names import folded, tidy
from priorfit.data.spelling import number_label
from priorfit.errors import DataError, FormulaError, listing, suggestion
from priorfit.numerics import Floats

CONTRASTS = {
    **{f"contr.{name}": name for name in ("treatment", "SAS", "sum", "helmert", "diff", "poly")},
    **{name.capitalize(): name for name in ("treatment", "sum", "helmert", "diff", "poly")},
    "contr.custom": "custom",
}


@dataclass(frozen=True)
class Contrast:
    """The name of one of formulaic's contrasts, and its literal arguments."""

    name: str = "treatment"
    arguments: tuple[Any, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class FactorOptions:
    """The options of C()."""

    contrasts: Any = Contrast()
    levels: Sequence[object] | None = None
    ref: object = None
    ignore_case: bool | None = None  # None refuses labels that differ only in case

    def __post_init__(self) -> None:
        if not isinstance(self.contrasts, Contrast):
            object.__setattr__(self, "contrasts", Contrast("custom", (self.contrasts,)))
        if self.ref is not None and self.contrasts != Contrast():
            raise ValueError("give ref or contrasts, not both")
        if self.levels is not None and not isinstance(self.levels, list | tuple):
            raise ValueError("levels must be a list, such as levels=['low', 'high']")

    def level(self, value: object) -> str:
        """Spell a level written in the formula as the data's levels are spelt."""
        text = number_label(tidy(str(value)))
        return plain(text) if self.ignore_case else text

    def applied(self, labels: Labels) -> Labels:
        return labels.renamed(list(map(plain, labels.levels))) if self.ignore_case else labels

    def ordered(
        self, name: str, present: Iterable[str], declared: Sequence[str] | None
    ) -> list[str]:
        """Return the levels that are present: in declared order if any, and otherwise sorted."""
        levels = natural_order(present)
        if self.levels is not None:
            declared = list(map(self.level, self.levels))
            if extra := [level for level in levels if level not in declared]:
                raise DataError(f"{name} does not list {listing(extra)}. Add to its levels.")
        rank = {level: i for i, level in enumerate(declared or ())}
        return sorted(levels, key=lambda level: rank.get(level, len(rank)))

    def coding(self, name: str, levels: list[str], reduced: bool) -> tuple[Floats, list[str]]:
        """Return the matrix from levels to columns, and the names of the columns."""
        shown = _shown(levels)
        contrast = self.contrasts
        if contrast.name != "custom" and not reduced:
            return np.eye(len(levels)), [f"{name}[{level}]" for level in shown]
        if contrast.name in ("treatment", "SAS"):
            base = self._reference(name, levels)
            kept = [i for i in range(len(levels)) if i != base]
            return np.eye(len(levels))[:, kept], [f"{name}[T.{shown[i]}]" for i in kept]
        if len(levels) == 1 and reduced:
            return np.empty((1, 0)), []
        from formulaic.transforms import ContrastsRegistry  # noqa: PLC0415 (slow to import)

        try:
            made = getattr(ContrastsRegistry, contrast.name)(
                *contrast.arguments, **contrast.options
            )
            matrix = made.get_coding_matrix(shown, reduced_rank=reduced)
            template = made.get_factor_format(shown, reduced_rank=reduced)
            names = [template.format(name=name, field=column) for column in matrix.columns]
            return matrix.to_numpy(dtype=float), names
        except (TypeError, ValueError, IndexError) as error:
            raise FormulaError(
                f"The contrasts of {name} do not suit its levels, {listing(levels)}: {error}"
            ) from None

    def _reference(self, name: str, levels: list[str]) -> int:
        contrast = self.contrasts
        given = (
            [*contrast.arguments, *contrast.options.values()] if self.ref is None else [self.ref]
        )
        if len(given) > 1 or contrast.options.keys() - {"base", "reference"}:
            raise FormulaError(f"{name} takes one reference level, such as contr.treatment('a').")
        if not given:
            return 0 if contrast.name == "treatment" else len(levels) - 1
        if (base := self.level(given[0])) not in levels:
            raise FormulaError(
                f"The reference level of {name} is in none of the rows used. "
                + suggestion(base, levels)
            )
        return levels.index(base)


def plain(label: str) -> str:
    return folded(unicodedata.normalize("NFKC", label)).removesuffix(".") or label


def natural_order(levels: Iterable[str]) -> list[str]:
    """Sort as numbers if all are numbers, and otherwise as text."""
    levels = sorted(levels)
    try:
        return sorted(levels, key=float)
    except ValueError:
        return levels


def lookalikes(levels: Iterable[str]) -> tuple[str, str] | None:
    """Return two levels that differ only in letter case, spacing or a final period."""
    levels = list(levels)
    text = "\0".join(levels)
    simple = text.isascii() and "." not in text and len(text.split()) < 2
    if simple and (text == text.lower() or len(set(text.lower().split("\0"))) == len(levels)):
        return None  # settled without a call per level, for factors with very many
    seen: dict[str, str] = {}
    pairs = ((seen.setdefault(plain(level), level), level) for level in levels)
    return next(((first, level) for first, level in pairs if first != level), None)


def _shown(levels: list[str]) -> list[str]:
    """Write whole numbers among fractions as Python does: 0.5, 1.0, 2.0."""
    try:
        spelt = [repr(float(level)) for level in levels]
    except ValueError:
        return levels
    fractional = any("." in level for level in levels)
    return spelt if fractional and list(map(number_label, spelt)) == levels else levels
