"""The words of a formula."""

import re
from typing import NamedTuple, NoReturn

from priorfit.data.names import tidy
from priorfit.design.limits import DEEPEST_NESTING, MOST_CHARACTERS
from priorfit.errors import FormulaError

_SIGNS = r"""\s`'"~+\-*/%:^|&=!<>,;()\[\]{}@#$?\\"""
_TOKEN = re.compile(
    r"""\s*(?:(?P<quoted>`[^`]+`)|(?P<text>'[^']*'|"[^"]*")"""
    rf"|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![^{_SIGNS}]))"
    rf"|(?P<name>[^{_SIGNS}]+)|(?P<sign>\*\*|//|[=!<>]=|\S))"
)


class Token(NamedTuple):
    kind: str  # quoted, text, number, name, sign or end
    text: str
    start: int
    formula: str

    @property
    def column(self) -> str:
        return tidy(self.text.strip("`"))

    def refuse(self, problem: str) -> NoReturn:
        """Raise an error that points at this token."""
        left = max(self.start - 40, 0)
        excerpt = re.sub(r"\s", " ", self.formula[left : left + 76])
        raise FormulaError(f"{problem}\n  {excerpt}\n  {' ' * (self.start - left)}^")


def tokenize(formula: str) -> list[Token]:
    if len(formula) > MOST_CHARACTERS:
        raise FormulaError(
            f"The formula has over {MOST_CHARACTERS:,} characters. Write '.' for all other columns."
        )
    tokens, depth = [], 0
    for match in _TOKEN.finditer(formula.rstrip()):
        kind = match.lastgroup or ""
        tokens.append(token := Token(kind, match[kind], match.start(kind), formula))
        depth += (token.text in ("(", "[", "{")) - (token.text in (")", "]", "}"))
        if depth > DEEPEST_NESTING:
            token.refuse(f"Brackets nest more than {DEEPEST_NESTING} deep. Use fewer.")
    return [*tokens, Token("end", "", len(formula.rstrip()), formula)]
