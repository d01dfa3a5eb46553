"""Which prior belongs to which coefficient."""

import unicodedata
from collections.abc import Mapping, Sequence

from priorfit.errors import PriorError, suggestion
from priorfit.priors.distributions import Flat, Prior

Priors = Prior | Mapping[str, Prior] | None

EVERY_SLOPE = "*"


def by_name(priors: Priors) -> dict[str, Prior]:
    """Check what was passed as `priors=` and return it as {name: prior}."""
    if priors is None:
        return {}
    named = dict(priors) if isinstance(priors, Mapping) else {EVERY_SLOPE: priors}
    for name, prior in named.items():
        if not isinstance(name, str) or not isinstance(prior, Prior):
            raise PriorError(
                f"Cannot use {name!r}: {prior!r} as a prior. Give one name and one distribution "
                "for each, such as priors={'educ': Normal(0.06, 0.005)}."
            )
    return named


def check_names(priors: Mapping[str, Prior], names: Sequence[str]) -> None:
    """Refuse priors that would reach no coefficient, and two priors under one name."""
    known = {prior_key(name): name for name in names} if priors else {}
    given: dict[str, str] = {}
    for name in priors:
        if name == EVERY_SLOPE and names[1:] == ["Intercept"]:
            raise PriorError(
                "One prior for every slope was given, but the formula has no slopes. "
                f"Name the coefficient: {names[0]!r}."
            )
        if name != EVERY_SLOPE and prior_key(name) not in known:
            raise PriorError(
                f"A prior was given for {name!r}, which is not a coefficient or term of the "
                f"model. {suggestion(name, known.values())}"
            )
        if (first := given.setdefault(prior_key(name), name)) != name:
            raise PriorError(f"{first!r} and {name!r} are the same name. Keep one of the priors.")


def assign(priors: Mapping[str, Prior], names: Sequence[str], terms: Sequence[str]) -> list[Prior]:
    """Return each coefficient's prior: its own, or else its term's, or else that of every slope."""
    flat = Flat()
    if not priors:
        return [flat] * len(names)
    given = {prior_key(name): prior for name, prior in priors.items()}
    slopes = given.get(EVERY_SLOPE, flat)
    return [
        given.get(prior_key(name))
        or given.get(prior_key(term))
        or (flat if term == "Intercept" else slopes)
        for name, term in zip(names, terms, strict=True)
    ]


def prior_key(name: str) -> str:
    """Ignore how a call was spaced or quoted, so that I(x**2) finds I(x ** 2)."""
    name = unicodedata.normalize("NFC", name).replace("`", "").strip()
    call, bracket, rest = name.rpartition(")")
    return "".join(call.replace('"', "'").split()) + bracket + rest
