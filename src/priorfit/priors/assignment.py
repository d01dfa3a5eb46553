"""Which prior belongs to which coefficients."""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from numbers import Real
from typing import Any

from priorfit.errors import PriorError, listing, suggestion
from priorfit.priors.joint import Joint, NormalInverseGamma, Weak
from priorfit.priors.prior import Prior, Univariate, on_positives
from priorfit.priors.text import read_if_text

Name = str | tuple[str, ...]
Named = Mapping[Name, Prior]
# Text spells a prior, and a number fixes a kernel's hyperparameter.
Priors = Prior | str | Mapping[Any, Prior | str | float] | None
Sigma = float | Univariate | Weak | None  # known, a prior, or the default 1 / sigma
Block = tuple[Prior, list[int]]  # a prior, and its coefficients in order

EVERY_SLOPE = "*"
_CODED = re.compile(r"\bC\((`[^`]*`|[^,()]++)(?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")  # C(g, ...)


def by_name(priors: Priors) -> dict[Name, Prior]:
    """Check what was passed as `priors=` and return it as {name: prior}."""
    if priors is None:
        return {}
    given = priors if isinstance(priors, Mapping) else {EVERY_SLOPE: priors}
    named = {name: read_if_text(prior) for name, prior in given.items()}
    for name, prior in named.items():
        if not (isinstance(prior, Prior) and name and all(isinstance(n, str) for n in parts(name))):
            raise PriorError(
                f"Cannot use {name!r}: {prior!r} as a prior. Give one name and one distribution "
                "for each, such as priors={'educ': Normal(0.06, 0.005)}."
            )
        if not prior.for_coefficients and not parts(name)[0].startswith("sd("):
            raise PriorError(
                f"{type(prior).__name__} is a prior for sigma: pass it as sigma=. For a positive "
                "coefficient, bound its prior, as in Normal(0, 1, lower=0)."
            )
    return named


def checked_sigma(sigma: object) -> Sigma:
    """Check a value of `sigma=` that is not a column."""
    sigma = read_if_text(sigma)
    if sigma is None or isinstance(sigma, Weak):
        return sigma
    if prior := on_positives(sigma):
        return prior
    if isinstance(sigma, bool) or not isinstance(sigma, Real) or not 0 < float(sigma) < math.inf:
        raise PriorError(
            "sigma must be a positive number, a column of known errors, or a prior such as "
            f"Exponential(1), not {sigma!r}. Leave it out to estimate it from the rows."
        )
    return float(sigma)


def solved_together(priors: Named, sigma: Sigma) -> bool:
    """Say whether many groups can share one solver call, which needs plain normal priors."""
    plain = all(prior.is_plain_normal for prior in priors.values())
    return plain and not isinstance(sigma, Prior)


def with_default_sigma(priors: Named, sigma: Sigma, everything: str) -> Sigma:
    """Weak() under the name that stands for `everything` is also the default for sigma."""
    conjugate = any(isinstance(prior, NormalInverseGamma) for prior in priors.values())
    weak = isinstance(priors.get(everything), Weak)
    return Weak() if sigma is None and weak and not conjugate else sigma


def parts(name: Name) -> tuple[str, ...]:
    return name if isinstance(name, tuple) else (name,)


def check_names(priors: Named, names: Sequence[str]) -> None:
    """Refuse priors that would reach no coefficient, and two priors under one name."""
    known = {prior_key(name): name for name in names} if priors else {}
    given, key_of = set(), keys_among(names)
    for key, prior in priors.items():
        if (
            key == EVERY_SLOPE
            and names[1:] == ["Intercept"]
            and not isinstance(prior, Weak | Joint)
        ):
            raise PriorError(
                "One prior for every slope was given, but the formula has no slopes. "
                f"Name the coefficient: {names[0]!r}."
            )
        for name in parts(key):
            if key != EVERY_SLOPE and key_of(name) not in known:
                advice = (
                    "Pass it as sigma=." if name == "sigma" else suggestion(name, known.values())
                )
                raise PriorError(
                    f"A prior was given for {name!r}, which is not a coefficient or term of the "
                    f"model. {advice}"
                )
            if key_of(name) in given:
                raise PriorError(f"Two priors were given for {name!r}. Keep one.")
            given.add(key_of(name))


def assign(priors: Named, names: Sequence[str], terms: Sequence[str]) -> list[Block]:
    """Give each coefficient its own prior, or else its term's, or else that of every slope."""
    if not priors:
        return []
    members: dict[str, list[int]] = {}
    for j, term in enumerate(terms):
        members.setdefault(prior_key(term), []).append(j)
    own = {prior_key(name): j for j, name in enumerate(names)}
    key_of = keys_among([*names, *terms])
    named = {own.get(key_of(name)) for key in priors for name in parts(key)}
    blocks, taken = [], set()
    for key, prior in priors.items():
        chosen: list[int] = []
        for name in map(key_of, parts(key)):
            chosen += (
                [own[name]] if name in own else [j for j in members.get(name, ()) if j not in named]
            )
        blocks.append((prior, chosen))
        taken.update(chosen)
    if (every := priors.get(EVERY_SLOPE)) is not None:
        rest = [j for j in range(len(names)) if j not in taken]
        slopes = [j for j in rest if terms[j] != "Intercept"]
        whole = isinstance(every, Joint) and (every.size == len(rest) or not slopes)
        blocks.append((every, rest if whole or every.covers_intercept else slopes))
    return [(prior, _in_label_order(prior, chosen, own)) for prior, chosen in blocks if chosen]


def _in_label_order(prior: Prior, chosen: list[int], own: Mapping[str, int]) -> list[int]:
    """Arrange the coefficients of a joint prior as its labels name them, if they name any."""
    labels = prior.names or () if isinstance(prior, Joint) else ()
    if not (named := [own[key] for key in map(prior_key, labels) if key in own]):
        return chosen
    if len(named) < len(labels) or set(named) != set(chosen):
        raise PriorError(
            f"A joint prior is labelled {listing(labels)}, but was given for other coefficients. "
            "Use its labels as the key, or pass plain arrays."
        )
    return named


def prior_key(name: str) -> str:
    """Ignore how a call was spaced or quoted, so that I(x**2) finds I(x ** 2)."""
    name = unicodedata.normalize("NFC", name).replace("`", "").strip()
    call, bracket, rest = name.rpartition(")")
    return "".join(call.replace('"', "'").split()) + bracket + rest


def short_key(name: str) -> str:
    """Call a coded factor by its column, so that C(g, ref='a')[T.b] becomes g[b]."""
    return prior_key(_CODED.sub(r"\1", name).replace("[T.", "["))


def keys_among(names: Sequence[str]) -> Callable[[str], str]:
    """Return `prior_key`, extended to the short forms that stand for only one of these names."""
    keys = cache(lambda: set(map(prior_key, names)))

    def key_of(name: str) -> str:
        if (key := prior_key(name)) == EVERY_SLOPE or key in keys():
            return key
        alike = {prior_key(other) for other in names if short_key(other) == short_key(name)}
        return alike.pop() if len(alike) == 1 else key

    return key_of
