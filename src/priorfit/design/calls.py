"""The tokens of a formula, and calls such as log(x + 1), read into trees of allowed nodes only."""

import ast
import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from priorfit.data.names import tidy
from priorfit.design.expressions import (
    FUNCTIONS,
    LOGICAL,
    Applied,
    Column,
    Expression,
    Factor,
    HasLabel,
    Number,
    Transformed,
)
from priorfit.design.factors import CONTRASTS, Contrast, FactorOptions
from priorfit.design.limits import DEEPEST_NESTING, MOST_CHARACTERS
from priorfit.design.transforms import TRANSFORMS
from priorfit.errors import FormulaError, PriorfitError, suggestion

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
    tokens = []
    depth = 0
    for match in _TOKEN.finditer(formula.rstrip()):
        kind = match.lastgroup or ""
        token = Token(kind, match[kind], match.start(kind), formula)
        tokens.append(token)
        depth += (token.text in ("(", "[", "{")) - (token.text in (")", "]", "}"))
        if depth > DEEPEST_NESTING:
            token.refuse(f"Brackets nest more than {DEEPEST_NESTING} deep. Use fewer.")
    return [*tokens, Token("end", "", len(formula.rstrip()), formula)]


_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mult": np.multiply,
    "Div": np.divide,
    "FloorDiv": np.floor_divide,
    "Mod": np.mod,
    "Pow": operator.pow,
    "USub": np.negative,
    "UAdd": np.positive,
    **LOGICAL,
}
_WORDS = {"True": "True", "TRUE": "True", "False": "False", "FALSE": "False", "None": "None"}
_MOST_OPERATORS = 300  # in one call, counting inner calls, which bounds the depth of its tree


def read_call(tokens: Sequence[Token]) -> Expression:
    """Return the tree of the call that these tokens spell."""
    start = tokens[0]
    for token in tokens:
        if token.text == "^":
            token.refuse("Write a power with **, as in I(x**2). In Python, ^ is not a power.")
    if (
        sum(token.kind == "sign" and token.text not in ",)[]{}:=" for token in tokens[2:])
        > _MOST_OPERATORS
    ):
        start.refuse(
            f"This call has over {_MOST_OPERATORS} operators. Compute it as a column instead."
        )
    # Names are hidden from Python's parser, so that keywords and dots can be parts of them.
    code = " ".join(
        _WORDS.get(token.text, f"_{i}")
        if token.kind in ("name", "quoted")
        else token.text.replace("\\", "\\\\")
        for i, token in enumerate(tokens)
    )
    try:
        tree = ast.parse(code, mode="eval").body
    except (SyntaxError, ValueError):
        start.refuse("Cannot read this call. Put column names with spaces or signs in `backticks`.")
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = tokens[int(node.id[1:])].text
        elif isinstance(node, ast.keyword) and node.arg:
            node.arg = tokens[int(node.arg[1:])].text
    return _Reader(start).read(tree, outermost=True)


class _Reader:
    def __init__(self, token: Token) -> None:
        self.token = token

    def read(self, node: ast.expr, outermost: bool = False) -> Expression:
        label = ast.unparse(node)
        match node:
            case ast.Name(id="pi"):
                return Number(label, math.pi)
            case ast.Name(id=name):
                return Column(self.token._replace(text=name).column)
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e308:
                return Number(label, float(number))
            case ast.Compare(
                ast.Name(name), [ast.Eq() | ast.NotEq() as sign], [ast.Constant(str(text))]
            ):
                same = HasLabel(label, name.strip("`"), FactorOptions().level(text))
                differs = Applied(label, (same, Number("0", 0.0)), np.equal)
                return same if isinstance(sign, ast.Eq) else differs
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
                return self._operation(label, sign, left, right)
            case ast.UnaryOp(sign, operand):
                return self._operation(label, sign, operand)
            case ast.Call(func=ast.Name(id=name)):
                return self._call(label, name, node, outermost)
        self.token.refuse(
            f"Cannot use {label[:60]}: a formula may hold only columns, numbers, arithmetic, "
            "comparisons and the documented functions."
        )

    def _operation(self, label: str, sign: ast.AST, *operands: ast.expr) -> Expression:
        if type(sign).__name__ not in _OPERATORS:
            self.token.refuse(
                f"Cannot use {label[:60]}. The operators are + - * / // % ** & | and comparisons."
            )
        return Applied(label, tuple(map(self.read, operands)), _OPERATORS[type(sign).__name__])

    def _call(self, label: str, name: str, node: ast.Call, outermost: bool) -> Expression:
        known = [*FUNCTIONS, *TRANSFORMS, "C", "offset"]
        if name not in known:
            short = {"factor": "C", "mean": "center", "std": "scale", "ns": "cr", "ln": "log"}
            last = name.rpartition(".")[2]
            self.token.refuse(
                f"There is no function {name!r}. If this is a column's name, put all of it in "
                f"backticks, as in `Temp (°C)`. {suggestion(short.get(last, last), known)}"
            )
        if not node.args:
            self.token.refuse(f"{name}() needs a column, as in {name}(x).")
        inner = (self.read(node.args[0]),)
        if name in FUNCTIONS or name == "offset":
            if len(node.args) > 1 or node.keywords:
                self.token.refuse(f"{name}() takes one argument.")
            made: Expression = Applied(label, inner, FUNCTIONS.get(name, np.positive))
        else:
            try:
                arguments, options = self._literals(node.args[1:], node.keywords)
                if name == "C":
                    made = Factor(label, inner, FactorOptions(*arguments, **options))
                else:
                    made = Transformed(label, inner, TRANSFORMS[name](*arguments, **options))
                    made.transform.fixed_state()
            except PriorfitError:
                raise
            except (TypeError, ValueError) as error:
                self.token.refuse(f"Cannot use {label[:60]}: {str(error).rpartition('() ')[2]}.")
        several = isinstance(made, Transformed) and made.transform.fields()
        if not outermost and (several or name in ("C", "offset")):
            self.token.refuse(f"{name}() cannot stand inside another function. Make it a term.")
        return made

    def _literals(
        self, arguments: list[ast.expr], keywords: list[ast.keyword]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        options = {str(keyword.arg): self._literal(keyword.value) for keyword in keywords}
        return tuple(map(self._literal, arguments)), options

    def _literal(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(id=name) if name in CONTRASTS:
                return Contrast(CONTRASTS[name])
            case ast.Call(ast.Name(id=name), arguments, keywords) if name in CONTRASTS:
                return Contrast(CONTRASTS[name], *self._literals(arguments, keywords))
        try:
            return ast.literal_eval(node)
        except ValueError:
            raise ValueError(
                f"{ast.unparse(node)[:40]} is not a number, quoted text, a list of those, "
                "or a contrast such as contr.sum"
            ) from None
