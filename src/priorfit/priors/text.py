"""Priors written as text, on the command line and in saved fits."""

import ast
import inspect
import re
from typing import Any

from priorfit.errors import PriorError, PriorfitError, suggestion
from priorfit.priors.distributions import Cauchy, Flat, Horseshoe, Laplace, Normal, Prior, StudentT
from priorfit.priors.joint import EmpiricalBayes, MultivariateNormal, NormalInverseGamma, Weak
from priorfit.priors.positive import Exponential, Gamma, InverseGamma, LogNormal

_FAMILIES: dict[str, type[Prior]] = {
    family.__name__.lower(): family
    for family in (
        *(Flat, Normal, StudentT, Cauchy, Laplace, Horseshoe),
        *(MultivariateNormal, NormalInverseGamma, Weak, EmpiricalBayes),
        *(Exponential, Gamma, InverseGamma, LogNormal),
    )
}
_SHORT = {"n": "normal", "t": "studentt"}


def is_prior(text: str) -> bool:
    """Say whether the text begins with the name of a prior, and is not just a word."""
    name, arguments = _split(text)
    return name in _FAMILIES and (bool(arguments) or name in ("flat", "weak"))


def parse_prior(text: str) -> Prior:
    """Read a prior spelt as in Python, in any letter case. Only literal values are read.

    >>> parse_prior("student_t(3, 0, scale=2.5, lower=0)")
    StudentT(df=3.0, loc=0.0, scale=2.5, lower=0.0)
    """
    name, arguments = _split(text)
    if name not in _FAMILIES:
        raise PriorError(f"Cannot read the prior {text[:60]!r}. {suggestion(name, _FAMILIES)}")
    family = _FAMILIES[name]
    try:
        call = ast.parse("prior" + (arguments or "()"), mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise ValueError
        options: dict[Any, Any] = {
            str(k.arg).lower(): ast.literal_eval(k.value) for k in call.keywords
        }
        return family(*map(ast.literal_eval, call.args), **options)
    except PriorfitError:
        raise
    except (SyntaxError, TypeError, ValueError, OverflowError, RecursionError, MemoryError):
        needed = [
            p.name.upper()
            for p in inspect.signature(family).parameters.values()
            if p.kind != p.KEYWORD_ONLY
        ]
        raise PriorError(
            f"Cannot read the prior {text[:60]!r}. Write it as {name}({', '.join(needed)})."
        ) from None


def _split(text: str) -> tuple[str, str]:
    name, bracket, rest = text.strip().partition("(")
    name = re.sub(r"[\s_-]", "", name.lower())
    return _SHORT.get(name, name), bracket + rest
