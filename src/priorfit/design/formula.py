"""The algebra of terms: y ~ a * b - 1."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import NoReturn

from priorfit.data.names import folded, tidy
from priorfit.design.calls import Token, read_call, tokenize
from priorfit.design.expressions import Column, Expression, Factor, Transformed, as_factor
from priorfit.design.limits import MOST_COLUMNS, MOST_IN_INTERACTION, check_columns
from priorfit.errors import FormulaError

Term = tuple[Expression, ...]  # a product; the empty one is the intercept
_Terms = dict[frozenset[Expression], Term]  # an ordered set in which a:b is b:a
_INTERCEPT: frozenset[Expression] = frozenset()


@dataclass(frozen=True)
class Grouped:
    """Effects for each level of a factor, or of each combination of several."""

    factors: tuple[Factor, ...]
    intercept: bool = True
    slopes: tuple[Term, ...] = ()
    correlated: bool = True

    @property
    def label(self) -> str:
        return term_label(self.factors)

    @property
    def within(self) -> "Formula":
        """The formula of what varies between the levels."""
        text = " + ".join([str(int(self.intercept)), *map(term_label, self.slopes)])
        return Formula(text, None, Column(""), self.intercept, self.slopes)

    def spelt_out(self) -> str:
        return f"({self.within.text} {'|' if self.correlated else '||'} {self.label})"


@dataclass(frozen=True, eq=False)
class Formula:
    text: str
    dot: tuple[str, ...] | None  # the columns that "." stands for, if it is used
    response: Expression
    intercept: bool
    terms: tuple[Term, ...]  # main effects first, as in R
    offsets: tuple[Expression, ...] = ()
    absorbed: tuple[Grouped, ...] = ()  # fixed effects, written after a |
    pooled: tuple[Grouped, ...] = ()  # group effects with a learnt prior, such as (1 | g)
    inputs: tuple[Expression, ...] = ()  # of a Gaussian process whose mean this is

    @cached_property
    def variables(self) -> tuple[Expression, ...]:
        terms = (*self.terms, *(term for each in self.pooled for term in each.slopes))
        return tuple(dict.fromkeys(variable for term in terms for variable in term))

    def spelt_out(self) -> str:
        """Return one spelling for all the ways of writing this formula."""
        parts = [*map(term_label, self.terms), *(offset.label for offset in self.offsets)]
        parts += [each.spelt_out() for each in self.pooled]
        text = f"{self.response.label} ~ {' + '.join([str(int(self.intercept)), *parts])}"
        effects = " + ".join(sorted(each.label for each in self.absorbed))
        return f"{text} | {effects}" if effects else text


def term_label(term: Term) -> str:
    return ":".join(variable.label for variable in term)


@lru_cache(maxsize=16)
def plain_formula(response: str, dot: tuple[str, ...], intercept: bool) -> Formula:
    """Return the formula of a regression on these columns as they are."""
    check_columns(len(dot), "The model")
    right = "." if dot else "1"
    text = f"{response} ~ {right}" if intercept else f"{response} ~ 0 + {right}"
    return Formula(text, dot, Column(response), intercept, tuple((Column(name),) for name in dot))


@lru_cache(maxsize=64)
def parse(text: str, dot: tuple[str, ...] | None = None) -> Formula:
    """Parse a formula. Until `dot` is given, a "." stands for nothing and sets dot=()."""
    return _Parser(text, dot).formula()


def columns_for_dot(
    formula: Formula, names: Iterable[str], reserved: Iterable[str]
) -> tuple[str, ...]:
    """Return the named columns that have no other part to play."""
    factors = [factor for each in (*formula.absorbed, *formula.pooled) for factor in each.factors]
    nodes = (formula.response, *formula.offsets, *factors)
    used = [name for node in nodes for name, _ in node.requests()]
    # pandas and Dask store an unnamed index under these names, which outlive their metadata.
    unnamed = ("__index_level_", "__null_dask_index__")
    names = [name for name in map(tidy, names) if name and not name.startswith(unnamed)]
    taken = {name if name in names else folded(name) for name in (*used, *reserved)}
    loose = taken.difference(names)
    return tuple(name for name in names if name not in taken and folded(name) not in loose)


class _Parser:
    """Recursive descent. From loosest to tightest: + and -, * and /, :, **."""

    def __init__(self, text: str, dot: tuple[str, ...] | None) -> None:
        self.text, self.dot = text, dot
        self.tokens = tokenize(text)
        self.at = 0  # the next token
        self.has_dot = False
        self.work = 0  # pairs of terms crossed so far
        self.offsets: dict[Expression, None] = {}
        self.pooled: dict[Grouped, None] = {}

    def formula(self) -> Formula:
        first = self.tokens[0]
        if not any(token.text == "~" for token in self.tokens) or first.text == "~":
            first.refuse("A formula needs a response, a ~ and predictors, as in 'y ~ x + z'.")
        left = list(self.atom().values())
        if not self.accept("~") or len(left) != 1 or len(left[0]) != 1 or self.has_dot:
            first.refuse(
                "The response must be one column or one function, such as log(y) or I(y / n). "
                "Put a name with spaces or signs in `backticks`."
            )
        ((response,),) = left
        if isinstance(response, Factor) or (
            isinstance(response, Transformed) and response.transform.fields()
        ):
            first.refuse("The response must be one column of numbers.")
        terms = self.sum({_INTERCEPT: ()}, outermost=True)
        absorbed = self.groupings(bar) if (bar := self.accept("|")) else ()
        if self.tokens[self.at].kind != "end":
            self.unexpected()
        if bar and self.pooled:
            bar.refuse("Fixed effects after | do not combine with (1 | g). Write them as terms.")
        if absorbed:
            terms[_INTERCEPT] = ()  # the effects span it
        if frozenset({response}) in terms:
            first.refuse(f"{response.label} is on both sides of the ~. Remove it from the right.")
        if not terms and not (self.has_dot and self.dot is None):
            first.refuse("The formula has no terms. For just a mean, write 'y ~ 1'.")
        ordered = tuple(sorted(filter(None, terms.values()), key=len))
        dot = (self.dot or ()) if self.has_dot else None
        return Formula(
            self.text,
            dot,
            response,
            intercept=_INTERCEPT in terms,
            terms=ordered,
            offsets=tuple(self.offsets),
            absorbed=absorbed,
            pooled=tuple(self.pooled),
        )

    def at_group_term(self) -> bool:
        """Say whether a bracket opens here that holds a | of its own."""
        depth = 0
        for token in islice(self.tokens, self.at, None):
            depth += (token.text == "(") - (token.text == ")")
            if depth <= 0 or (depth == 1 and token.text == "|"):
                return depth == 1
        return False

    def group_term(self) -> None:
        self.at += 1
        had_dot, self.has_dot = self.has_dot, False
        varying = self.sum({_INTERCEPT: ()})
        if not (bar := self.accept("|")):
            self.unexpected()
        if self.has_dot or not varying:
            bar.refuse("Before | name what varies between the groups, as in (1 | g) or (x | g).")
        correlated = not self.accept("|")
        slopes = tuple(sorted(filter(None, varying.values()), key=len))
        for each in self.groupings(bar):
            self.pooled[Grouped(each.factors, _INTERCEPT in varying, slopes, correlated)] = None
        if not self.accept(")"):
            self.unexpected()
        self.has_dot = had_dot

    def groupings(self, bar: Token) -> tuple[Grouped, ...]:
        """Read the factors after a |. A column there is a factor whatever it holds."""
        had_dot, self.has_dot = self.has_dot, False
        terms = list(self.sum({}).values())
        plain = all(isinstance(v, Column | Factor) for term in terms for v in term)
        if self.has_dot or not (terms and all(terms) and plain):
            bar.refuse("After | come columns that name groups, as in | firm + year or | a:b.")
        self.has_dot = had_dot
        return tuple(Grouped(tuple(map(as_factor, term))) for term in terms)

    def accept(self, *signs: str) -> Token | None:
        token = self.tokens[self.at]
        if token.text not in signs:
            return None
        self.at += 1
        return token

    def sum(self, terms: _Terms, outermost: bool = False) -> _Terms:
        sign = self.accept("+", "-")
        while True:
            adding = not sign or sign.text == "+"
            token = self.tokens[self.at]
            if token.text == "offset" and self.tokens[self.at + 1].text == "(":
                if not (adding and outermost):
                    token.refuse("Add an offset as a term of its own: + offset(z) or + offset(-z).")
                self.offsets[self.call()] = None
            elif adding and outermost and token.text == "(" and self.at_group_term():
                self.group_term()
            else:
                more: _Terms = {_INTERCEPT: ()}
                if self.accept("0"):  # + 0 is - 1
                    adding = not adding
                else:
                    more = self.product()
                for key, term in more.items():
                    if adding:
                        terms.setdefault(key, term)
                    elif terms.pop(key, None) is None and key and self.dot:
                        token.refuse(
                            f"There is no term {term_label(term)!r} to remove. Check its spelling."
                        )
                check_columns(len(terms) - (_INTERCEPT in terms), "The formula")
            if not (sign := self.accept("+", "-")):
                return terms

    def product(self) -> _Terms:
        terms = self.interaction()
        while sign := self.accept("*", "/"):
            right = self.interaction()
            whole = tuple(dict.fromkeys(variable for term in terms.values() for variable in term))
            if sign.text == "/":  # a / b is b within a
                terms = _union(terms, self.crossed({frozenset(whole): whole}, right, sign))
            else:
                terms = _union(terms, right, self.crossed(terms, right, sign))
        return terms

    def interaction(self) -> _Terms:
        terms = self.power()
        while sign := self.accept(":"):
            terms = self.crossed(terms, self.power(), sign)
        return terms

    def power(self) -> _Terms:
        terms = base = self.atom()
        if sign := self.accept("**", "^"):
            exponent = self.tokens[self.at].text
            whole = exponent.isdecimal() and len(exponent) < 4 and int(exponent) > 0
            if (len(base) < 2 and not (self.has_dot and self.dot is None)) or not whole:
                name = term_label(next(iter(base.values()), ())) or "x"
                sign.refuse(
                    f"Here {sign.text} crosses terms, as in (a + b + c)**2, and adds no power of a "
                    f"column. For a power, write I({name}**{exponent if whole else 2})."
                )
            self.at += 1
            for _ in range(min(int(exponent), len(base)) - 1):
                terms = _union(terms, self.crossed(terms, base, sign, squares=True))
        return terms

    def crossed(self, left: _Terms, right: _Terms, sign: Token, squares: bool = False) -> _Terms:
        self.work += len(left) * len(right)
        if self.work > 40 * MOST_COLUMNS:
            check_columns(self.work, "The formula")
        if not squares and len(left) == 1 and left.keys() == right.keys():
            name = term_label(next(iter(left.values())))
            sign.refuse(
                f"Crossing {name} with itself adds nothing. For a square, write I({name}**2)."
            )
        terms: _Terms = {}
        for a in left.values():
            for b in right.values():
                term = tuple(dict.fromkeys(a + b))
                if len(term) > MOST_IN_INTERACTION:
                    sign.refuse(
                        f"The limit is {MOST_IN_INTERACTION} variables in one term. Use fewer."
                    )
                terms.setdefault(frozenset(term), term)
            check_columns(len(terms), "The formula")
        return terms

    def atom(self) -> _Terms:
        token = self.tokens[self.at]
        if self.accept("("):
            terms = self.sum({})
            if not self.accept(")"):
                self.unexpected()
            return terms
        if self.accept("1"):
            return {_INTERCEPT: ()}
        if self.accept("."):
            self.has_dot = True
            return _singles(map(Column, self.dot or ()))
        if token.kind == "name" and self.tokens[self.at + 1].text == "(":
            if token.text == "offset":
                token.refuse("Add an offset as a term of its own: + offset(z).")
            return _singles([self.call()])
        if token.kind not in ("name", "quoted"):
            self.unexpected()
        self.at += 1
        return _singles([Column(token.column)])

    def call(self) -> Expression:
        start = self.at
        depth = 0
        for end in range(start, len(self.tokens)):
            text = self.tokens[end].text
            depth += (text == "(") - (text == ")")
            if not depth and end > start:
                self.at = end + 1
                return read_call(self.tokens[start : self.at])
        self.tokens[start].refuse("This bracket is never closed. Add the closing one.")

    def unexpected(self) -> NoReturn:
        token = self.tokens[self.at]
        if token.kind == "end":
            token.refuse("The formula ends too early. Add the missing term or bracket.")
        if token.text == "|":
            token.refuse("Add group effects as a term of their own, as in y ~ x + (1 | g).")
        token.refuse(
            f"Did not expect {token.text!r}. Join terms with + or *, put arithmetic inside I(), "
            "and put a name with spaces or signs in `backticks`."
        )


def _singles(variables: Iterable[Expression]) -> _Terms:
    terms: _Terms = {frozenset({variable}): (variable,) for variable in variables}
    if frozenset({Column("Intercept")}) in terms:
        raise FormulaError("A column cannot be called Intercept. Rename it, or write I(Intercept).")
    return terms


def _union(*sets: _Terms) -> _Terms:
    terms: _Terms = {}
    for each in sets:
        for key, term in each.items():
            terms.setdefault(key, term)
    return terms
