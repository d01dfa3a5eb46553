"""Fits compared: by nested tests, evidence and prediction, if they are of the same rows."""

import math
from collections.abc import Iterable, Mapping
from itertools import pairwise, permutations
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import chdtrc, softmax

from priorfit.design.design import SIGMAS, WEIGHTS
from priorfit.design.expressions import Column, Expression, Factor, Transformed
from priorfit.design.formula import Term
from priorfit.errors import DataError, EstimateError
from priorfit.fits.fit import Fit
from priorfit.inference.wald import restricted, tail_probability
from priorfit.model.model import Model
from priorfit.results.scores import sum_error
from priorfit.scan.fingerprints import Fingerprint, same_moments
from priorfit.scan.inputs import Data


def require_same_rows(first: Model, second: Model) -> None:
    if reason := difference(first, second):
        raise DataError(f"Fits can be compared only on the same rows and response, but {reason}")


def difference(first: Model, second: Model) -> str | None:
    """Say how they differ and what to do, if they do."""
    a, b = (model.design.formula.response.label for model in (first, second))
    if first.n != second.n:
        return (
            f"one has {first.n:,} rows of {a} and another {second.n:,} of {b}. "
            "Drop rows with missing values first, so that each fit uses the same."
        )
    if _same_response(first, second) and _same_pairing(first, second):
        return None
    if a != b:
        return f"one is of {a} and another of {b}. Fit the same response in each."
    return f"two have different values of {a} in their {first.n:,} rows. Fit the same rows in each."


def _same_response(first: Model, second: Model) -> bool:
    one, other = _moments(first), _moments(second)
    same_name = first.design.formula.response.label == second.design.formula.response.label
    if not (one and other):  # a weighted fit of one group, or one saved without these sums
        if not _weighted_alike(first, second):
            return same_name
        one, other = _summarised(first), _summarised(second)
    states = _states(first), _states(second)
    if any(states):  # scale(y) has the moments of scale(v), but not its constants
        if len(states[0]) != len(states[1]) or not np.allclose(*states, 1e-9, 1e-9 * one[1]):
            return False
    elif not same_name and abs(one[0]) < 1e-7 and 1 - 1 / first.n < one[1] < 1 + 1e-7:
        # So have any two columns that were standardised beforehand.
        return all(m.design.entry != "formula" for m in (first, second)) and same_moments(
            one, other
        )
    return same_moments(one, other)


def _moments(model: Model) -> tuple[float, float] | None:
    """Return the mean and the sd of the response, with no weights and no offset."""
    own = model.regression.account.unweighted
    if own and own.rows == model.n:
        return own.mean, math.sqrt(own.squares / own.rows)
    if model.design.noise_columns or model.design.formula.offsets:
        return None
    return _summarised(model)


def _summarised(model: Model) -> tuple[float, float]:
    found = Fingerprint.of(model.regression.summary)
    return found.means[0], found.sds[0]


def _weighted_alike(first: Model, second: Model) -> bool:
    """Say whether the same named columns give their weights and offsets."""
    a, b = first.design, second.design
    alike = (a.weights, a.sigmas, a.formula.offsets) == (b.weights, b.sigmas, b.formula.offsets)
    return alike and not {WEIGHTS, SIGMAS}.intersection(a.noise_columns)


def _states(model: Model) -> list[float]:
    nodes = (n for n in model.design.formula.response.walk() if isinstance(n, Transformed))
    states = (model.design.states[node.label] for node in nodes)
    return [value for state in states for values in state.values() for value in values]


def _same_pairing(first: Model, second: Model) -> bool:
    """A column that both have must go with the response alike, which tells ranks of y from v's."""
    one, other = _columns(first), _columns(second)
    return all(
        abs(one[name][2] - other[name][2]) < 1e-6
        for name in one.keys() & other.keys()
        if same_moments(one[name], other[name])
    )


def _columns(model: Model) -> dict[str, tuple[float, float, float]]:
    """Return the mean, the sd and the correlation with y of each numeric column."""
    design, coding, moments = model.design, model.coding, model.regression.overall
    if design.noise_columns or design.formula.offsets or design.entry != "formula":
        return {}
    gram, (means, sds) = moments.gram.high[0], moments.means_and_sds()
    with_y = (gram[-1] - gram[0] * gram[0, -1] / model.n)[1 - moments.intercept :]
    return {
        coding.names[j]: (means[j], sds[j], with_y[j] / sds[j] / sds[-1] / (model.n - 1))
        for j in coding.dense
        if sds[j] and sds[-1]
    }


def log_bayes_factor(first: Fit, second: Fit) -> float:
    """Return the log of how much more probable the rows are under the first fit's model."""
    require_same_rows(first._model, second._model)
    return first.log_evidence() - second.log_evidence()


def compare(fits: Mapping[Any, Fit] | Iterable[Fit], data: "Data | None" = None) -> pd.DataFrame:
    """Return one row per fit, best first.

    With the fitted rows as `data`, the columns are leave-one-out `elpd`, its `se`, and the
    `difference` from the best with `difference_se`. If every prior is proper, there are also
    `log_evidence`, `log_bayes_factor` against the best, and `probability` under equal prior odds.
    """
    named = dict(fits) if isinstance(fits, Mapping) else dict(enumerate(fits))
    if len(named) < 2 or not all(isinstance(fit, Fit) for fit in named.values()):
        raise DataError("compare takes two or more fits, as in compare({'a': first, 'b': second}).")
    models = [fit._model for fit in named.values()]
    for model in models:
        model.require("studies")
    for model in models[1:]:
        require_same_rows(models[0], model)
    table = pd.DataFrame(
        {"formula": [fit.formula for fit in named.values()]}, pd.Index(list(named), name="fit")
    )
    if data is not None:
        scores = [fit.loo(data) for fit in named.values()]
        best = max(scores, key=lambda score: (not score.unpredictable, score.elpd))
        table["elpd"], table["se"] = [s.elpd for s in scores], [s.se for s in scores]
        table["difference"] = table["elpd"] - best.elpd
        gaps = pd.Series([sum_error(s.pointwise - best.pointwise) for s in scores], table.index)
        table["difference_se"] = gaps.where(table["elpd"].notna())
        table["unreliable"] = [score.unreliable for score in scores]
    if data is None or not any(m.refusal("proper priors") or m.beliefs.has_pole for m in models):
        evidence = table["log_evidence"] = [fit.log_evidence() for fit in named.values()]
        table["log_bayes_factor"] = table["log_evidence"] - max(evidence)
        table["probability"] = softmax(evidence)
    return table.sort_values("log_evidence" if data is None else "elpd", ascending=False)


def anova(*fits: Fit, assume_nested: bool = False) -> pd.DataFrame:
    """Test each fit against the next smaller one, by the noise that the largest leaves, as R does.

    Fits with terms such as (1 | g) get likelihood ratio tests instead.
    Nesting is checked from the formulas. Where they cannot show it, as for I(a + b) within a + b,
    pass `assume_nested=True`.

    >>> from priorfit import fit
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [1, 3, 2, 5, 4, 7]}
    >>> anova(fit("y ~ 1", rows), fit("y ~ x", rows))["p"].round(4).tolist()
    [nan, 0.0172]
    """
    if len(fits) == 1 and isinstance(listed := cast(object, fits[0]), list | tuple):
        fits = tuple(listed)
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise EstimateError("anova takes two or more fits. For one, use fit.mle.anova().")
    for fit in fits:
        fit._model.require("studies")
    if any(fit._model.term for fit in fits):
        return _likelihood_ratios(sorted(fits, key=lambda fit: fit.mle._size), assume_nested)
    models = sorted((fit._model for fit in fits), key=lambda model: -model.fit.df[0])
    inference, rows = models[-1].wald, [(np.nan,) * 4]
    for small, large in pairwise(models):
        require_same_rows(small, large)
        worse = small.fit.rss[0] >= large.fit.rss[0] * (1 - 1e-9)
        _require_nested(small, large, assume_nested, small.fit.df[0] > large.fit.df[0] and worse)
        df, gain = small.fit.df[0] - large.fit.df[0], max(small.fit.rss[0] - large.fit.rss[0], 0.0)
        wald = _robust_wald(small, large, models[-1]) if inference.robust else None
        f = (gain / (inference.scale[0] ** 2 or np.nan) if wald is None else wald) / df
        rows.append((df, gain, f, tail_probability(f, df, inference.df[0])))
    labels = pd.Index([model.design.formula.text for model in models], name="formula")
    table = pd.DataFrame(rows, labels, ["df", "sum_sq", "f", "p"])
    table.insert(0, "df_residual", [model.fit.df[0] for model in models])
    table.insert(1, "rss", [model.fit.rss[0] for model in models])
    return table


def _likelihood_ratios(fits: list[Fit], assumed: bool) -> pd.DataFrame:
    """Fits with group effects are compared by ML, whichever way they were fitted."""
    sizes, heights = np.array([(fit.mle._size, fit.mle._ml_loglik) for fit in fits]).T
    for i, (small, large) in enumerate(pairwise(fit._model for fit in fits)):
        require_same_rows(small, large)
        _require_nested(
            small, large, assumed, sizes[i] < sizes[i + 1] and heights[i] < heights[i + 1] + 1e-6
        )
    df, gain = np.diff(sizes, prepend=np.nan), np.maximum(2 * np.diff(heights, prepend=np.nan), 0)
    columns = {
        "loglik": heights,
        "aic": 2 * (sizes - heights),
        "df": df,
        "chi2": gain,
        "p": chdtrc(df, gain),
    }
    return pd.DataFrame(columns, pd.Index([fit.formula for fit in fits], name="formula"))


def _require_nested(small: Model, large: Model, assumed: bool, fewer: bool) -> None:
    a, b = small.design.formula, large.design.formula
    weights = [model.regression.weight for model in (small, large)]
    if not np.isclose(weights[0], weights[1], rtol=1e-9, atol=0):
        raise EstimateError("The fits have different weights. Give them the same.")
    shown = (
        set(a.offsets) == set(b.offsets)
        and _varying(small) <= _varying(large)
        and _kernel(small) in (None, _kernel(large))
        and (not a.intercept or large.fit.spans_constant[0])
        and all(any(_spans(other, term) for other in _terms(large)) for term in _terms(small))
    )
    if not (fewer and (shown or assumed)):
        remedy = " If it is, pass assume_nested=True (--assume-nested)." * bool(fewer)
        raise EstimateError(
            f"{a.text!r} is not {'plainly ' * bool(fewer)}a smaller case of {b.text!r}, as the "
            f"test needs.{remedy} Models that are not nested can be compared by mle.aic."
        )


def _terms(model: Model) -> list[Term]:
    shapes = [shape.variables for shape in model.coding.shapes]
    return [*shapes, *(each.factors for each in model.design.formula.absorbed)]


def _kernel(model: Model) -> object:
    inputs = model.design.formula.inputs
    return (
        (inputs, model.term.facts()["kernel"], model.term.given) if inputs and model.term else None
    )


def _varying(model: Model) -> set[tuple[str, Term]]:
    pooled = model.design.formula.pooled
    return {
        (each.label, term) for each in pooled for term in (*each.slopes, *[()] * each.intercept)
    }


def _spans(large: Term, small: Term) -> bool:
    """Pair the variables off. Only factors, whose columns sum to 1, may be left over."""
    return any(
        all(map(_covers, chosen, small))
        and all(isinstance(variable, Factor) for variable in set(large) - set(chosen))
        for chosen in permutations(large, len(small))
    )


def _covers(large: Expression, small: Expression) -> bool:
    if large == small:
        return True
    if not (isinstance(large, Factor | Transformed) and len(large.arguments) == 1):
        return isinstance(small, Transformed) and _is_linear(small) and small.arguments[0] == large
    (argument,) = large.arguments
    if isinstance(large, Factor):  # it spans every function of its column
        inputs = {name for name, _ in small.requests()}
        full = large.options.contrasts.name != "custom" and not large.options.ignore_case
        return full and isinstance(argument, Column) and inputs == {argument.label}
    name = large.label.partition("(")[0]
    if isinstance(small, Transformed) and small.arguments[0] == argument:
        lower = len(small.transform.fields() or "x") <= len(large.transform.fields() or "x")
        return name != "cc" if _is_linear(small) else name == "poly" == small.label[:4] and lower
    return small == argument and name != "cc"


def _is_linear(node: Transformed) -> bool:
    return node.label.startswith(("center(", "scale("))


def _robust_wald(small: Model, large: Model, largest: Model) -> float:
    names, kept = np.array(large.coding.names), set(small.coding.names)
    added = ~np.isin(names, list(kept)) & ~large.fit.aliased[0]
    whole = kept <= set(names) and added.sum() == small.fit.df[0] - large.fit.df[0]
    if large is not largest or not whole:
        raise EstimateError(
            "With robust errors, anova takes two fits, where the larger only adds coefficients. "
            "Write the restriction for mle.test instead."
        )
    return float(restricted(large.wald, np.eye(len(names))[added]).statistics.sum())
