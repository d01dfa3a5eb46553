"""Priors and kernels written as text, on the command line and in saved fits."""

import ast
import inspect
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from priorfit.errors import PriorError, PriorfitError, suggestion
from priorfit.priors import distributions, joint, kernels, positive  # noqa: F401 (they define the families)
from priorfit.priors.kernels import Basic, Combined, Kernel
from priorfit.priors.prior import Prior, families

_MATERNS = {"matern12": 0.5, "matern32": 1.5, "matern52": 2.5}
_SHORT = {"n": "normal", "t": "studentt", "gaussian": "normal"}
_NUMBER = r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"
_GIVE_OR_TAKE = re.compile(rf"\s*({_NUMBER})\s*(?:±|\+ ?/? ?-)\s*({_NUMBER})\s*(%?)\s*")
_EXAMPLES = "Write it as in '6 +- 0.1', 'normal(6, 0.1)' or 'between(5.8, 6.2)'."


def is_prior(text: str) -> bool:
    """Say whether the text spells a prior with its numbers, and so is no column's name."""
    name, arguments = _split(text)
    return name in _priors() and bool(arguments)


def read_if_text(value: Any) -> Any:
    return parse_prior(value) if isinstance(value, str) else value


def parse_prior(text: str) -> Prior:
    """Read a mean and an sd, or a prior spelt as in Python in any letter case. Nothing is run.

    >>> parse_prior("student_t(3, 0, scale=2.5, lower=0)"), parse_prior("6 +- 0.1")
    (StudentT(df=3.0, loc=0.0, scale=2.5, lower=0.0), Normal(mean=6.0, sd=0.1))
    """
    (name, arguments), known = _split(text), _priors()
    if name not in known:
        advice = suggestion(name, _built_in(known), most=20) if name.isalpha() else ""
        raise PriorError(f"Cannot read the prior {text[:60]!r}. {_EXAMPLES} {advice}".strip())
    family = known[name]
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
            f"Cannot read the prior {text[:60]!r}. Write it as {name}({', '.join(needed)}), "
            "with a number for each, as in 'normal(6, 0.1)'."
        ) from None


def _priors() -> dict[str, Any]:
    return _by_name(Prior) | {"between": distributions.Between}


def _by_name(base: type[Any]) -> dict[str, Any]:
    """A built-in family keeps its names. Of two others with one name, the last found has it."""
    built_in: dict[str, Any] = {}
    others: dict[str, Any] = {}
    for family in families(base):
        found = built_in if _is_built_in(family) else others
        # An inherited short name is the parent's.
        short = vars(family).get("short_name") if base is Basic else None
        for name in (short or family.__name__, family.__name__):
            found[_key(str(name))] = family
    return built_in | {name: family for name, family in others.items() if name not in built_in}


def _is_built_in(family: type[Any]) -> bool:
    return family.__module__.startswith("priorfit.")


def _built_in(known: dict[str, Any]) -> list[str]:
    return [name for name, family in known.items() if _is_built_in(family)]


def _key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


def require_spelling(values: Iterable[object]) -> None:
    """Refuse priors and kernels of a user's own that would be read back as something else."""
    for value in values:
        if isinstance(value, Kernel):
            for part in value.parts():
                for setting in part.settings.values():
                    require_spelling(setting if isinstance(setting, tuple) else [setting])
                _require_same(part, parse_kernel)
        elif isinstance(value, Prior):
            _require_same(value, parse_prior)


def _require_same(value: object, parse: Callable[[str], object]) -> None:
    if _is_built_in(family := type(value)):
        return
    with suppress(PriorError):
        read = parse(repr(value))
        # A class that was defined again, as in a notebook, counts as the same.
        names = {(each.__module__, each.__qualname__) for each in (family, type(read))}
        if len(names) == 1 and repr(read) == repr(value):
            return
    raise PriorError(
        f"{family.__name__} cannot be saved, because the text {repr(value)[:60]!r} would not "
        "bring it back. Give the class a name of its own, and a repr that calls it with literals."
    )


def _split(text: str) -> tuple[str, str]:
    text = text.replace("\N{MINUS SIGN}", "-")
    if match := _GIVE_OR_TAKE.fullmatch(text):
        mean, sd = float(match[1]), float(match[2])
        return "normal", f"({mean}, {abs(mean) * sd / 100 if match[3] else sd})"
    name, bracket, rest = text.strip().partition("(")
    name = _key(name)
    return _SHORT.get(name, name), bracket + rest


def parse_kernel(text: str) -> Kernel:
    """Read a kernel spelt as in Python, in any letter case. Only literal values are read.

    >>> parse_kernel("matern32(t) + periodic(period=1) * se")
    Matern(1.5, 't') + Periodic(period=1.0) * SquaredExponential()
    """
    try:
        return _kernel(ast.parse(text.strip(), mode="eval").body)
    except PriorfitError:
        raise
    except (
        SyntaxError,
        TypeError,
        ValueError,
        OverflowError,
        RecursionError,
        MemoryError,
    ) as error:
        detail = f" ({str(error).rpartition('() ')[2]})" if isinstance(error, TypeError) else ""
        raise PriorError(
            f"Cannot read the kernel {text[:60]!r}{detail}. Write sums and products such as "
            "se(length_scale=2) + periodic(period=1) * matern32."
        ) from None


def _kernel(node: ast.expr) -> Kernel:
    match node:
        case ast.BinOp(left, ast.Add() | ast.Mult() as sign, right):
            return Combined(
                "+" if isinstance(sign, ast.Add) else "*", _kernel(left), _kernel(right)
            )
        case ast.Name():
            return _kernel(ast.Call(node, [], []))
        case ast.Call(ast.Name(spelt), arguments, keywords):
            name, known = _key(spelt), _by_name(Basic)
            known["rbf"] = known["se"]
            if name not in known | _MATERNS:
                advice = suggestion(name, [*_built_in(known), *_MATERNS])
                raise PriorError(f"There is no kernel {spelt!r}. {advice}")
            given = [a.id if isinstance(a, ast.Name) else _value(a) for a in arguments]
            options = {str(keyword.arg).lower(): _value(keyword.value) for keyword in keywords}
            if name in _MATERNS:
                name, given = "matern", [_MATERNS[name], *given]
            return known[name](*given, **options)
    raise ValueError


def _value(node: ast.expr) -> Any:
    match node:
        case ast.List(items) | ast.Tuple(items):
            return list(map(_value, items))
        case ast.Call():
            return parse_prior(ast.unparse(node))
        case ast.BinOp(ast.Constant(int(a)), ast.Div(), ast.Constant(int(b))) if b:
            return a / b
    return ast.literal_eval(node)
