"""Text such as "log(2) / k" or "0 < a < 1", read by the formula's parser. It is never run."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from priorfit.data.columns import Chunk, Origin, Place
from priorfit.design.calls import Token, read_call, tokenize
from priorfit.design.derivatives import derivative
from priorfit.design.expressions import FUNCTIONS, LOGICAL, Applied, Column, Expression
from priorfit.errors import EstimateError, FormulaError, suggestion
from priorfit.numerics import Floats
from priorfit.priors.assignment import short_key

_LONGEST = 20_000
_ADVICE = "Write arithmetic on the fit's names, such as 'a - 2*b', 'a / b' or 'exp(a) > 1.5'."
_COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_WORD = re.compile(r"(?:[\w.:]|\[[^\]]*\]?|\([^)]*\)?)+")


@dataclass(frozen=True, eq=False)
class Question:
    """An expression in some `names`. Its columns are labelled by their place among them."""

    text: str
    names: Sequence[str]
    tree: Expression

    @classmethod
    def read(cls, text: str, names: Sequence[str]) -> "Question":
        if not isinstance(text, str) or len(text) > _LONGEST:
            raise EstimateError(f"A question is text of at most {_LONGEST:,} characters. {_ADVICE}")
        try:
            tree = _tree(_tokens(text, names), text)
        except FormulaError as error:
            reason = str(error).partition("\n")[0]
            advice = reason if re.match(r"Write a power|\w+\(\) |Brackets", reason) else _ADVICE
            raise EstimateError(f"Cannot read {text[:80]!r}. {advice}") from None
        divisions = (n for n in tree.walk() if isinstance(n, Applied) and n.function is np.divide)
        if any(constant(node.arguments[1]) == 0 for node in divisions):
            raise EstimateError(f"{text[:80]!r} divides by zero. Correct it.")
        return cls(text, names, tree)

    @cached_property
    def used(self) -> list[int]:
        """The places of the names that occur."""
        return sorted({int(label) for label, _ in self.tree.requests()})

    @property
    def is_event(self) -> bool:
        """Whether it is true or false, and not a quantity."""
        return _is_event(self.tree)

    def values(self, points: Floats) -> Floats:
        """Return its value at each of some points (n, used), and NaN where it has none."""
        with np.errstate(all="ignore"):
            return np.broadcast_to(self.tree.value(self._chunk(points), {}), len(points))

    def gradient(self, point: Floats) -> Floats:
        """Return its derivative in each of the names, at one point (used,)."""
        if (weights := self.weights) is not None:
            return weights[:-1]
        found, chunk = np.zeros(len(self.names)), self._chunk(point[None])
        found[self.used] = [derivative(self.tree, str(j), chunk, {}).item() for j in self.used]
        return found

    def _chunk(self, points: Floats) -> Chunk:
        numbers = dict(zip(map(str, self.used), points.T, strict=True))
        return Chunk(numbers, {}, {}, Place(Origin(), range(len(points))))

    @cached_property
    def weights(self) -> Floats | None:
        """If it is linear, the weight of each name, and then a constant."""
        return _weights(self.tree, len(self.names))

    def interval(self) -> tuple[Floats, float, float] | None:
        """Return it as low < weights @ values < high, if it can be written so."""
        line, low, high = None, -np.inf, np.inf
        for node in _joined_by(np.logical_and, self.tree):
            if not (isinstance(node, Applied) and node.function in _COMPARISONS.values()):
                return None
            gap = _weights(Applied("", node.arguments, np.subtract), len(self.names))
            if gap is None or not gap[:-1].any():
                return None
            scale = gap[np.flatnonzero(gap)[0]]
            own, bound = gap[:-1] / scale, -gap[-1] / scale
            line = own if line is None else line
            if not np.allclose(own, line, rtol=1e-14, atol=0):
                return None
            if (node.function in (np.less, np.less_equal)) == (scale > 0):
                high = min(high, bound)
            else:
                low = max(low, bound)
        return None if line is None else (line, low, high)


def _is_event(node: Expression) -> bool:
    return isinstance(node, Applied) and node.function in LOGICAL.values()


def summands(node: Expression) -> list[Expression]:
    return list(_joined_by(np.add, node))


def _joined_by(function: object, node: Expression) -> Iterator[Expression]:
    if isinstance(node, Applied) and node.function is function:
        for argument in node.arguments:
            yield from _joined_by(function, argument)
    else:
        yield node


def constant(node: Expression) -> float | None:
    """Return the value of a node without names."""
    if any(node.requests()):
        return None
    with np.errstate(all="ignore"):
        return float(node.value(Chunk({}, {}, {}, Place(Origin(), range(1))), {}))


def _weights(node: Expression, size: int) -> Floats | None:
    found = np.zeros(size + 1)
    if isinstance(node, Column):
        found[int(node.label)] = 1.0
        return found
    if (value := constant(node)) is not None:
        found[-1] = value
        return found if np.isfinite(value) else None
    assert isinstance(node, Applied)
    parts = [own for each in node.arguments if (own := _weights(each, size)) is not None]
    if len(parts) < len(node.arguments):
        return None
    if node.function in (np.add, np.subtract, np.positive, np.negative):
        return node.function(*parts)
    first, last = parts[0], parts[-1]
    if node.function is np.multiply and not first[:-1].any():
        return first[-1] * last
    if node.function in (np.multiply, np.divide) and not last[:-1].any() and last[-1]:
        return node.function(first, last[-1])
    return None


def _places_of_names(text: str, names: Sequence[str]) -> Iterator[tuple[int, int, int]]:
    """Yield the start, the end and the number of each name. Spaces and backticks do not count."""
    number = spellings(names)
    kept = [i for i, sign in enumerate(text) if bare(sign)]
    lengths, short, at = sorted(set(map(len, number)), reverse=True), bare(text), 0
    while at < len(short):
        step = 1
        if not re.match(r"[\w.]", text[max(kept[at] - 1, 0) : kept[at]]):
            for size in (n for n in lengths if n <= len(short) - at):
                end = kept[at + size - 1] + 1
                goes_on = re.match(r"[\w.]|[\s`]*[\[(:]", text[end : end + 20])
                if short[at : at + size] in number and not goes_on:
                    yield kept[at], end, number[short[at : at + size]]
                    step = size
                    break
        at += step


def spellings(names: Sequence[str]) -> dict[str, int]:
    """Number the names, and the short forms such as g[b] that stand for only one of them."""
    shorts = [bare(short_key(name)) for name in names]
    counts = Counter(shorts)
    found = {short: j for j, short in enumerate(shorts) if counts[short] == 1}
    return found | {bare(name): j for j, name in enumerate(names)}


def bare(text: str) -> str:
    return "".join(text.replace("`", "").replace('"', "'").split())


def _tokens(text: str, names: Sequence[str]) -> list[Token]:
    """Names hold brackets and signs, so each is found first, and becomes one quoted number."""
    masked, numbers = list(text.replace("`", " ")), {}
    for start, end, number in _places_of_names(text, names):
        masked[start:end], numbers[start] = "_" * (end - start), number
    tokens = []
    for token, following in pairwise(tokenize("".join(masked))):
        if token.start in numbers:
            token = token._replace(kind="quoted", text=f"`{numbers[token.start]}`")
        else:
            _check_word(token, following, text, names)
        tokens.append(token)
    return tokens


def _check_word(token: Token, following: Token, text: str, names: Sequence[str]) -> None:
    if token.text in ("=", "==", "!="):
        raise EstimateError(
            f"Cannot use {text[:80]!r}: an equation has probability zero. Write 'a > 0.05', or "
            "test it with mle.test (--test)."
        )
    called = following.text == "("
    if token.kind == "text":
        token.refuse(_ADVICE)
    if token.kind != "name" or token.text in (FUNCTIONS if called else ["pi"]):
        return
    match = _WORD.match(text, token.start)
    word = match[0] if match else token.text
    if token.text in ("and", "or"):
        advice = "Join statements with & or |."
    elif called and not any(name.startswith(f"{token.text}(") for name in names):
        word = token.text
        advice = "There is no such function. " + suggestion(word.replace("ln", "log"), FUNCTIONS)
    else:
        advice = suggestion(word, names)
    raise EstimateError(f"Cannot read {word[:60]!r} in {text[:80]!r}. {advice}")


def _split(tokens: list[Token], signs: Mapping[str, object]) -> tuple[list[list[Token]], list[str]]:
    """Cut at those of these signs that stand outside brackets and after an operand."""
    parts, found, depth = [list[Token]()], [], 0
    for token in tokens:
        depth += (token.text == "(") - (token.text == ")")
        last = parts[-1][-1] if parts[-1] else None
        if token.text in signs and not depth and last and (last.kind != "sign" or last.text == ")"):
            parts.append([])
            found.append(token.text)
        else:
            parts[-1].append(token)
    return parts, found


def _tree(tokens: list[Token], text: str) -> Expression:
    """Unlike Python's, these & and | bind loosest, and comparisons can be chained."""
    if not tokens:
        raise EstimateError(f"Cannot read {text[:80]!r}: something is missing. {_ADVICE}")
    for sign, function in (("|", np.logical_or), ("&", np.logical_and)):
        parts, signs = _split(tokens, {sign: function})
        if signs:
            nodes = [_tree(part, text) for part in parts]
            if not all(map(_is_event, nodes)):
                raise EstimateError(
                    f"Cannot use {text[:80]!r}. Put a comparison on each side of {sign}, as in "
                    f"'a > 0 {sign} b > 0'."
                )
            return _balanced(function, nodes)
    parts, signs = _split(tokens, _COMPARISONS)
    if signs:
        pairs = zip(pairwise(_tree(part, text) for part in parts), signs, strict=True)
        return _balanced(np.logical_and, [_node(_COMPARISONS[s], *pair) for pair, s in pairs])
    parts, signs = _split(tokens, {"+": np.add, "-": np.subtract})
    if signs:  # term by term, so that a sum may be longer than one call
        each = zip((_tree(part, text) for part in parts), ["+", *signs], strict=True)
        return _balanced(np.add, [_node(np.negative, t) if s == "-" else t for t, s in each])
    depths = np.cumsum([(token.text == "(") - (token.text == ")") for token in tokens])
    if len(tokens) > 1 and depths[:-1].min() > 0 and not depths[-1]:
        return _tree(tokens[1:-1], text)
    return read_call(tokens)


def _node(function: np.ufunc, *arguments: Expression) -> Applied:
    label = f"{function.__name__}({', '.join(each.label for each in arguments)})"
    return Applied(label, arguments, function)


def _balanced(function: np.ufunc, nodes: list[Expression]) -> Expression:
    """Join by halves, which keeps the tree shallow."""
    if len(nodes) == 1:
        return nodes[0]
    half = len(nodes) // 2
    return _node(function, _balanced(function, nodes[:half]), _balanced(function, nodes[half:]))
