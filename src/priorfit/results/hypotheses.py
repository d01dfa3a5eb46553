"""Linear hypotheses written as text, their F tests, and the analysis of variance."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.linalg import null_space, solve_triangular

from priorfit.design.formula import term_label
from priorfit.design.margins import averaged_effect, held_at
from priorfit.errors import EstimateError, listing, suggestion
from priorfit.inference.wald import (
    Increments,
    Wald,
    estimable_part,
    given_others,
    increments,
    restricted,
    sequential,
    tail_probability,
)
from priorfit.model.model import Model
from priorfit.numerics import Flags, Floats
from priorfit.questions.expression import bare, spellings
from priorfit.report.sheet import number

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


_ALL = "all slopes = 0"


@dataclass(frozen=True)
class FTest:
    """`df_residual` is infinite for a known sigma, which makes `f * df` a chi-square."""

    hypothesis: str
    f: float
    df: int
    df_residual: float
    p: float
    sum_sq: float  # what the hypothesis adds to the RSS
    note: str = ""  # where the test holds, if a term in it is also part of an interaction

    @classmethod
    def of(cls, hypothesis: str, wald: Wald, found: Increments) -> "FTest":
        df, residual = len(found.squares), wald.joint_df(found.loadings)
        f = float(found.statistics.mean()) if df else math.nan
        p = tail_probability(f, df, residual)
        return cls(hypothesis, f, df, residual, p, float(found.squares.sum()))

    def __repr__(self) -> str:
        if math.isnan(self.f):
            return (
                f"{self.hypothesis}: no test, because the rows do not determine its variance. "
                "The fit is perfect, or has too few rows or clusters."
            )
        line = f"{self.hypothesis}: {self.outcome()}"
        return f"{line}. {self.note}" if self.note else line

    def outcome(self) -> str:
        p = "< 0.001" if self.p < 0.001 else f"= {self.p:.3f}"
        return f"F({self.df}, {round(self.df_residual, 1):.10g}) = {number(self.f, 4)}, p {p}"


def linear_test(model: Model, text: str) -> FTest:
    rows, values = restrictions(model, text)
    found = FTest.of(text, model.wald, restricted(model.wald, rows, values))
    return replace(found, note=_interaction_note(model, rows))


def _interaction_note(model: Model, rows: Floats) -> str:
    """Say where a term is tested, if the hypothesis leaves out an interaction that contains it."""
    tested = {model.coding.terms[j] for j in np.flatnonzero(rows.any(axis=0))}
    held = held_at(model.coding, tested)
    if not held:
        return ""
    each = "; ".join(f"{term} only {' and '.join(places)}" for term, places in held.items())
    return (
        f"Because of an interaction, this tests {each}. For an overall test, use mle.anova(2) "
        "(--anova 2), or test the interaction too."
    )


def restrictions(model: Model, text: str) -> tuple[Floats, Floats]:
    """Return independent equations rows @ b = values."""
    fit, names = model.fit, np.array(model.coding.names, dtype=object)
    terms = {term: own & ~fit.aliased[0] for term, own in model.regression.term_columns.items()}
    rows, values = equations(text, model.coefficient_names, terms)
    if len(absent := names[fit.aliased[0] & rows.any(axis=0)]):
        raise EstimateError(f"There is no MLE of {listing(absent)} to test. Leave it out.")
    kept = _independent(rows)
    if len(_independent(np.column_stack([rows, values]))) > len(kept) or not kept:
        raise EstimateError(f"{text[:80]!r} contradicts itself or says nothing. Correct it.")
    return rows[kept], values[kept]


def _independent(rows: Floats) -> list[int]:
    """Return the rows that are no combination of earlier ones."""
    rows = rows / np.maximum(np.abs(rows).max(axis=0, initial=0.0), 1e-300)
    basis, kept = np.zeros(rows.shape), list[int]()
    for i, row in enumerate(rows):
        rest = row - (basis[: len(kept)] @ row) @ basis[: len(kept)]
        if (length := np.linalg.norm(rest)) > 1e-10 * np.linalg.norm(row):
            basis[len(kept)] = rest / length
            kept.append(i)
    return kept


def overall_test(model: Model) -> FTest:
    """Test the model against a constant if its columns span one, and otherwise against zero."""
    fit, wald, whole = model.fit, model.wald, model.regression.whole
    centred, kept = bool(fit.spans_constant[0]), np.flatnonzero(~fit.aliased[0])
    if not wald.robust:
        df = round(model.n - fit.df[0]) - centred
        explained = max((whole.centred_ss if centred else whole.total_ss)[0] - fit.rss[0], 0.0)
        variance = wald.scale[0] ** 2 or np.nan
        f, residual = explained / variance / df if df else math.nan, float(wald.df[0])
        return FTest(_ALL, f, df, residual, tail_probability(f, df, residual), explained)
    if model.coding.intercept or not centred:
        parts = increments(wald, fit.inverse_root[0, kept[centred:]], fit.coef[0, kept[centred:]])
    else:  # whitened, the constant is W' X' 1, and the hypothesis is all that is across it
        root = fit.inverse_root[0][kept]
        across = null_space([model.regression.moments.means_and_sds()[0][kept] @ root[:, kept]]).T
        loadings = np.zeros((len(across), root.shape[1]))
        loadings[:, kept] = across
        gaps = across @ solve_triangular(root[:, kept], fit.coef[0, kept])
        parts = increments(wald, loadings, gaps)
    return FTest.of(_ALL, wald, parts)


def anova_table(model: Model, kind: int | str) -> pd.DataFrame:
    if (spelt := str(kind).upper()) not in ("1", "2", "3", "I", "II", "III"):
        raise EstimateError(
            "The type of an ANOVA is 1 (each term after those before it), 2 (after all that do "
            f"not contain it) or 3 (after all others), not {kind!r}. For other comparisons, use "
            "mle.test."
        )
    fit, wald, terms = model.fit, model.wald, model.regression.term_columns
    means, sds = model.regression.moments.means_and_sds()
    sizes = np.where(sds > 0, sds, np.where(means != 0, np.abs(means), 1.0))[:-1]
    if spelt in ("1", "I"):
        parts = sequential(wald, list(terms.values()))
    elif spelt in ("3", "III"):
        effects = (averaged_effect(model.coding, term) for term in terms)
        parts = [
            restricted(wald, estimable_part(fit, own[_independent(own)], sizes)) for own in effects
        ]
    else:
        variables = {term_label(term): set(term) for term in model.design.formula.terms}
        crossed, parts = [term for term in terms if len(variables[term]) > 1], []
        for term, own in terms.items():
            higher = [terms[other] for other in crossed if variables[other] > variables[term]]
            above = np.logical_or.reduce([own & False, *higher])
            parts.append(given_others(fit, wald, own, above, sizes))
    tests = [FTest.of(term, wald, own) for term, own in zip(terms, parts, strict=True)]
    labels, rows = [*terms], [(t.df, t.sum_sq, t.f, t.p) for t in tests]
    if not model.term:
        labels.append("Residuals")
        rows.append((fit.df[0], fit.rss[0], np.nan, np.nan))
    df, sum_sq, f, p = (np.array([row[i] for row in rows]) for i in range(4))
    mean_sq = sum_sq / np.where(df > 0, df, np.nan)
    columns = {"df": df, "sum_sq": sum_sq, "mean_sq": mean_sq, "f": f, "p": p}
    if model.term:  # each test has its own
        columns["df_residual"] = np.array([test.df_residual for test in tests])
    return pd.DataFrame(columns, pd.Index(labels, name="term"))


def inflation(model: Model) -> "pd.Series[float]":
    """Return 1 / (1 - R2) for each column regressed on the others, as the model weighs the rows."""
    fit, moments = model.fit, model.regression.overall
    slopes = np.flatnonzero(~fit.aliased[0])[int(moments.intercept) :]
    found = np.full(len(model.coding.names), np.nan)
    if not model.term:
        means, sds = moments.means_and_sds()
        variances = sds**2 * (model.n - 1) / model.n + (0 if moments.intercept else means**2)
        found = fit.unit_se()[0] ** 2 * variances[:-1] * moments.gram.high[0, 0, 0]
    elif len(slopes):
        root = model.wald.root[0, slopes]
        root = root / np.linalg.norm(root, axis=1, keepdims=True)
        found[slopes] = np.diag(np.linalg.inv(root @ root.T))
    found[fit.directions[0, :-1][:, fit.aliased[0]].any(axis=1)] = np.inf
    index = pd.Index(model.coding.names, name="term")
    return pd.Series(found, index, name="vif").iloc[int(moments.intercept) :]
