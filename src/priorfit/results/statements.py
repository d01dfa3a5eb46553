"""Linear equations of coefficients, written as text."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from priorfit.errors import EstimateError, suggestion
from priorfit.numerics import Flags, Floats
from priorfit.questions.expression import bare, spellings

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_LONGEST = 20_000
_ADVICE = "Write sums of coefficients times numbers, such as 'a - 2*b' or 'a + b > 0.5'."


def read_statement(text: str, names: Sequence[str]) -> tuple[list[Floats], list[str]]:
    """Return each side as weights on the coefficients plus a constant, and the signs between."""
    if not isinstance(text, str) or len(text) > _LONGEST:
        raise EstimateError(f"A statement is text of at most {_LONGEST:,} characters. {_ADVICE}")
    column = spellings(names)
    known = "|".join(map(re.escape, sorted(column, key=len, reverse=True)))
    factor = rf"(?:{known})(?![\w\[(:.])|{_NUMBER}"
    term = re.compile(rf"([-+]?)({factor})(?:([*/])({factor}))?(?=[-+<>=,]|$)([<>=]=?|,)?")
    short, position = bare(text), 0
    sides, signs = [np.zeros(len(names) + 1)], []
    while position < len(short) or short[-1:] in "<>=,":  # a missing last side is an error too
        if not (match := term.match(short, position)):
            rest = re.sub(rf"^[-+]?({_NUMBER}\*)?", "", short[position:])
            word = re.split(r"[-+*/<>=,]", rest)[0]
            hint = suggestion(word, names) if word and word not in column else ""
            raise EstimateError(
                f"Cannot read {rest[:40]!r} in {text[:80]!r}. {_ADVICE} {hint}".strip()
            )
        minus, left, operator, right, sign = match.groups()
        variables = [part for part in (left, right) if part in column]
        if len(variables) > 1 or (operator == "/" and (right in column or not float(right))):
            raise EstimateError(f"{text[:80]!r} is not linear in the coefficients. {_ADVICE}")
        a, b = (1.0 if part is None or part in column else float(part) for part in (left, right))
        weight = (a / b if operator == "/" else a * b) * (-1 if minus == "-" else 1)
        sides[-1][column[variables[0]] if variables else -1] += weight
        if sign:
            sides.append(np.zeros(len(names) + 1))
            signs.append(sign[0])
        position = match.end()
    return sides, signs


def equations(text: str, names: Sequence[str], terms: Mapping[str, Flags]) -> tuple[Floats, Floats]:
    """Read "a = b, c = 0" as rows @ b = values. A term stands for each of its coefficients."""
    p, wide = len(names), [term for term in terms if term not in names]
    sides, signs = read_statement(text, [*names, *wide])
    if set(signs) - {"=", ","}:
        raise EstimateError(
            f"A hypothesis is made of equations, such as 'a = b, c = 0', and {text[:80]!r} is not. "
            "For an inequality, ask for posterior.probability."
        )
    rows, around = [np.empty((0, len(sides[0])))], [",", *signs, ","]
    for i, side in enumerate(sides):
        if around[i + 1] == "," and around[i] == "=":
            continue
        row = side - sides[i + 1] if around[i + 1] == "=" else side  # alone, it is said to be 0
        if not row[p:-1].any():
            rows.append(row[None])
            continue
        term = wide[int(np.flatnonzero(row[p:-1])[0])]
        if np.count_nonzero(row) > 1:
            raise EstimateError(f"{term} is a term. Write '{term} = 0', or name its coefficients.")
        rows.append(np.eye(p, len(row))[terms[term]])
    joined = np.concatenate(rows)
    return joined[:, :p], -joined[:, -1]
