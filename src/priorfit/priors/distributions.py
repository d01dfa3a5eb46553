"""The priors that a coefficient can have, and their spelling as text."""

import math
import re
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from priorfit.errors import PriorError, suggestion


@dataclass(frozen=True, slots=True)
class Flat:
    """No prior knowledge: every value is equally plausible. With it, the MAP is the MLE."""

    def __str__(self) -> str:
        return "flat"


@dataclass(frozen=True, slots=True)
class Normal:
    """A normal prior with a mean and a standard deviation, both in the coefficient's own units.

    >>> print(Normal(6, 0.1))
    N(6, 0.1)
    """

    mean: float
    sd: float

    def __post_init__(self) -> None:
        for name in ("mean", "sd"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not math.isfinite(value):
                raise PriorError(
                    f"The {name} of a Normal prior must be a finite number, not {value!r}. "
                    "For no prior knowledge, use Flat()."
                )
            object.__setattr__(self, name, float(value))
        if not 1e-100 <= self.sd <= 1e100:
            raise PriorError(
                f"The sd of a Normal prior must be positive (1e-100 to 1e100), not {self.sd:g}. "
                "Give a small sd for a value you are sure of, or Flat() for no prior knowledge."
            )

    def __str__(self) -> str:
        return f"N({self.mean:.6g}, {self.sd:.6g})"


Prior = Flat | Normal

_FAMILIES: dict[str, type[Prior]] = {"flat": Flat, "normal": Normal, "n": Normal}


def parse_prior(text: str) -> Prior:
    """Read a prior spelt as in Python, in any letter case.

    >>> parse_prior("normal(6, sd=0.1)")
    Normal(mean=6.0, sd=0.1)
    """
    advice = "Write it as normal(MEAN, SD), such as normal(6, 0.1), or as flat."
    match = re.fullmatch(r"([a-z_]+)\s*(?:\((.*)\))?", text.strip().lower())
    if not match:
        raise PriorError(f"Cannot read the prior {text!r}. {advice}")
    if match[1] not in _FAMILIES:
        raise PriorError(
            f"There is no prior called {match[1]!r}. {suggestion(match[1], ['normal', 'flat'])}"
        )
    family = _FAMILIES[match[1]]
    names = [field.name for field in fields(family)]
    arguments = [part.rpartition("=") for part in (match[2] or "").split(",") if part.strip()]
    try:
        values: dict[str, Any] = {
            key.strip() or name: float(value)
            for name, (key, _, value) in zip(names, arguments, strict=True)
        }
    except ValueError:
        raise PriorError(f"Cannot read the prior {text!r}. {advice}") from None
    if values.keys() != set(names):
        raise PriorError(f"Cannot read the prior {text!r}. {advice}")
    return family(**values)
