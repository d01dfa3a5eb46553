"""Whether an expression has a mean and an sd. Draws cannot tell: theirs are always finite."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from priorfit.design.expressions import LOGICAL, Applied, Column, Expression
from priorfit.questions.expression import constant, summands


@dataclass(frozen=True)
class Tails:
    """What is known of a quantity X: its range, and how often it is very large or very small."""

    low: float = -inf
    high: float = inf
    large: float = inf  # |X| has moments below this order
    small: float = 1.0  # 1 / |X| has moments below this order; 1 for a density that covers zero
    growth: float = inf  # |X| is at most about a normal variable to this power

    def settled(self) -> "Tails":
        """Add what follows from the range."""
        found = replace(self, small=inf) if self.low > 0 or self.high < 0 else self
        return replace(found, large=inf, growth=0.0) if self.high - self.low < inf else found


def tails_of(node: Expression, leaves: Mapping[int, Tails]) -> Tails:
    if isinstance(node, Column):
        return leaves[int(node.label)].settled()
    if (value := constant(node)) is not None:
        return Tails(value, value).settled()
    assert isinstance(node, Applied)
    with np.errstate(all="ignore"):
        return _applied(node, [tails_of(each, leaves) for each in node.arguments]).settled()


def _applied(node: Applied, arguments: list[Tails]) -> Tails:
    function, a, b = node.function, arguments[0], arguments[-1]
    if function is np.positive:
        return a
    if function is np.negative:
        return _negative(a)
    if function in (np.add, np.subtract):
        return _sum(a, b if function is np.add else _negative(b))
    if function is np.multiply:
        return _power(a, 2) if node.arguments[0] == node.arguments[1] else _product(a, b)
    if function in (np.divide, np.floor_divide):
        return Tails(0.0, 1.0) if _is_share(node, a, b) else _product(a, _power(b, -1).settled())
    if function is operator.pow:
        return (
            _power(a, b.low) if b.low == b.high else _exp(_product(b, _log(a).settled()).settled())
        )
    if function is np.sqrt:
        return _power(a, 0.5)
    if function is np.abs:
        return _absolute(a)
    if function is np.exp:
        return _exp(a)
    if function is np.log1p:
        return _log(_sum(a, Tails(1.0, 1.0).settled()))
    if function in (np.log, np.log2, np.log10):
        return _log(a, function)
    if function is np.mod:
        return replace(b, low=min(b.low, 0.0), high=max(b.high, 0.0), small=1.0)
    return Tails(0.0, 1.0, small=0.0) if function in LOGICAL.values() else Tails(-1.0, 1.0)


def _is_share(node: Applied, top: Tails, bottom: Tails) -> bool:
    """Say whether it is a part over a whole, as a**2 / (a**2 + b**2) is."""
    part, whole = (set(summands(each)) for each in node.arguments)
    return part <= whole and 0 <= top.low <= bottom.low


def _negative(a: Tails) -> Tails:
    return replace(a, low=-a.high, high=-a.low)


def _absolute(a: Tails) -> Tails:
    return replace(a, low=max(a.low, -a.high, 0.0), high=max(a.high, -a.low))


def _sum(a: Tails, b: Tails) -> Tails:
    same_sign = min(a.low, b.low) >= 0 or max(a.high, b.high) <= 0
    small = max(a.small, b.small) if same_sign else 1.0
    large, growth = min(a.large, b.large), max(a.growth, b.growth)
    return Tails(a.low + b.low, a.high + b.high, large, small, growth)


def _product(a: Tails, b: Tails) -> Tails:
    """By Hölder's inequality, the reciprocals of the orders add."""
    ends = [x * y if x and y else 0.0 for x in (a.low, a.high) for y in (b.low, b.high)]
    large, small = 1 / (1 / np.array([a.large, a.small]) + 1 / np.array([b.large, b.small]))
    return Tails(min(ends), max(ends), large, small, a.growth + b.growth)


def _power(a: Tails, power: float) -> Tails:
    if not power:
        return Tails(1.0, 1.0)
    size = _absolute(a)
    low, high = np.sort(np.array([size.low + 0.0, size.high]) ** power)
    if power % 2 == 1 and a.low < 0:
        low, high = -high, -low if a.high <= 0 else high
    if power > 0:
        return Tails(low, high, a.large / power, a.small / power, a.growth * power)
    return Tails(low, high, a.small / -power, a.large / -power)


def _exp(a: Tails) -> Tails:
    """The exponential of a normal variable has every moment, and that of Student's t has none."""
    large, small = (
        inf if a.growth < 2 or bounded else 0.0 for bounded in (a.high < inf, a.low > -inf)
    )
    return Tails(np.exp(a.low), np.exp(a.high), large, small)


def _log(a: Tails, function: np.ufunc = np.log) -> Tails:
    """If every moment of X and 1 / X exists, exp(c log X) has them all, as for a normal log."""
    growth = 1.0 if a.large == a.small == inf else inf
    return Tails(function(max(a.low, 0.0)), function(max(a.high, 0.0)), growth=growth)
