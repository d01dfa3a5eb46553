"""The MLE and the posterior of an expression, and which of its moments exist."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from priorfit.design.expressions import LOGICAL, Applied, Column, Expression
from priorfit.errors import EstimateError, listing
from priorfit.inference.wald import tail_levels
from priorfit.model.groups import Groups
from priorfit.model.model import Model
from priorfit.numerics import Flags, Floats
from priorfit.numerics.mixture import Marginals
from priorfit.questions.draws import as_marginals, joint_points
from priorfit.questions.expression import Question, constant, summands
from priorfit.report.sheet import wrapped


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


_NEGLIGIBLE = 1e-3  # the share of the posterior in which an expression may be undefined


class NotedSeries(pd.Series):  # type: ignore[misc]
    """A Series that prints its `attrs["note"]`, which says why some values are NaN."""

    def __repr__(self) -> str:
        return "\n".join([pd.Series(self).__repr__(), *wrapped(self.attrs.get("note", ""))])


def noted(values: dict[str, float], name: str, note: str | None) -> "pd.Series[float]":
    if not note:
        return pd.Series(values, name=name, dtype=float)
    found = NotedSeries(values, name=name, dtype=float)
    found.attrs["note"] = note
    return found


def question_of(model: Model, text: str) -> Question:
    return Question.read(text, [*model.coefficient_names, *model.parameter_names])


def quantity_of(model: Model, text: str) -> Question:
    if (question := question_of(model, text)).is_event:
        raise EstimateError(f"{text[:80]!r} is an inequality. Ask for its probability instead.")
    return question


def _named(model: Model, question: Question, flags: Flags) -> list[str]:
    """Return the flagged coefficients that a question names."""
    count = len(model.coefficient_names)
    return [question.names[j] for j in question.used if j < count and flags[j]]


def posterior_of(model: Model, question: Question) -> Marginals:
    """Return the distribution of a quantity. It is exact if that is linear in the coefficients."""
    posterior, count = model.posterior, len(model.coefficient_names)
    if absent := _named(model, question, posterior.undetermined):
        raise EstimateError(f"Nothing determines {listing(absent)}. Give it a proper prior.")
    if (weights := question.weights) is not None and not weights[count:-1].any():
        return _of_coefficients(model, weights[:count], weights[-1])
    own = [j for j in question.used if j < count]
    points, chances = joint_points(posterior, own, [j - count for j in question.used[len(own) :]])
    values = question.values(points)
    defined = np.isfinite(values)
    if (lost := chances[~defined].sum()) > _NEGLIGIBLE:
        raise EstimateError(
            f"{question.text[:80]!r} is undefined or infinite in {100 * lost:.3g}% of the "
            "posterior, as the log of a negative number or a division by zero is. Ask something "
            "that is always defined, or bound the coefficient with a prior such as Flat(lower=0)."
        )
    leaves = {j: _tails(model, j, own) for j, own in zip(question.used, points.T, strict=True)}
    return as_marginals(values[defined], chances[defined], tails_of(question.tree, leaves).large)


def _of_coefficients(model: Model, weights: Floats, constant: float = 0.0) -> Marginals:
    combined = weights[None] @ model.posterior.basis[:, : len(weights)]
    each = model.posterior.marginals(combined)
    return replace(each, centre=each.centre + constant)


def _tails(model: Model, j: int, values: Floats) -> Tails:
    """Describe coefficient j, or the parameter that many places after the first coefficient."""
    beliefs, count = model.beliefs, len(model.coefficient_names)
    if not np.ptp(values):
        return Tails(values[0], values[0])
    if j >= count:
        name = model.parameter_names[j - count]
        if name.startswith("cor("):
            return Tails(-1.0, 1.0)
        large = model.posterior.tail[0] if name == model.parameter_names[-1] else inf
        may_vanish = name.startswith("sd(") or name.strip("()") == "tau"
        return Tails(0.0, inf, large, 1.0 if may_vanish else inf)
    low, high = next((own.prior.bounds for own in beliefs.sampled if j in own.members), (-inf, inf))
    normal = beliefs.by_unit.get("data")
    light = has_normal_tails(model) or (normal is not None and np.isfinite(normal.sd[j]))
    large = np.min(_of_coefficients(model, np.eye(1, count, j)[0]).tail)
    return Tails(low, high, float(large), growth=1.0 if light else inf)


def has_normal_tails(model: Model) -> bool:
    """Say whether the likelihood is normal. An unknown scale gives it the tails of Student's t."""
    return bool(model.known_sigma and not (model.term or model.robust))


@dataclass(frozen=True)
class _OfSigma:
    """constant + weight * sigma. Its quantiles are known better than its few nodes tell."""

    model: Model
    weight: float
    constant: float

    @classmethod
    def of(cls, model: Model, weights: Floats | None) -> "_OfSigma | None":
        if weights is None or weights[:-2].any() or not weights[-2] or model.learns:
            return None
        return cls(model, weights[-2], weights[-1])

    def quantile(self, level: float) -> float:
        sigma = self.model.posterior.sigma_quantile(level if self.weight > 0 else 1 - level)
        return float(self.constant + self.weight * sigma[0])

    def below(self, value: float) -> float:
        low, high = 0.0, 1.0
        for _ in range(36 if np.isfinite(value) else 0):
            middle = (low + high) / 2
            low, high = (middle, high) if self.quantile(middle) < value else (low, middle)
        return round(low, 10) if np.isfinite(value) else float(value > 0)

    def moments(self) -> tuple[float, float]:
        (sigma, chances), tail = self.model.posterior.grid, self.model.posterior.tail[0]
        each = as_marginals(self.constant + self.weight * sigma[0], chances[0], tail)
        return each.mean().item(), each.sd().item()


def posterior_summary(model: Model, text: str, level: float) -> "pd.Series[float]":
    question, levels = quantity_of(model, text), (*tail_levels(level), 0.5)
    if of_sigma := _OfSigma.of(model, question.weights):
        (mean, sd), ends = of_sigma.moments(), list(map(of_sigma.quantile, levels))
    else:
        each = posterior_of(model, question)
        mean, sd = each.mean().item(), each.sd().item()
        ends = [own.item() for own in each.quantiles(levels)]
    found, note = {"mean": mean, "sd": sd, "lower": ends[0], "upper": ends[1]}, None
    if question.weights is None or np.isnan(sd):
        found["median"] = ends[2]
    if np.isnan(sd):
        note = (
            f"It has no {'mean or sd' if np.isnan(mean) else 'sd'}, because its tails are too "
            "heavy, as those of most ratios are. Use the median and the interval."
        )
    return noted(found, text, note)


def probability(model: Model, text: str) -> float:
    question, count = question_of(model, text), len(model.coefficient_names)
    if not question.is_event:
        raise EstimateError(f"Cannot use {text[:80]!r}. Write 'a > 0.05', 'a > b' or '0 < a < 1'.")
    if (line := question.interval()) and not _named(model, question, model.posterior.undetermined):
        weights, low, high = line
        if of_sigma := _OfSigma.of(model, np.append(weights, 0.0)):
            return max(of_sigma.below(high) - of_sigma.below(low), 0.0)
        if not weights[count:].any():
            each = _of_coefficients(model, weights[:count])
            return max((each.below(high) - each.below(low)).item(), 0.0)
    return min(posterior_of(model, question).mean().item(), 1.0)


def wald_errors(model: Model, loadings: Floats) -> tuple[Floats, Floats]:
    """Return the variance and the degrees of freedom of combinations (r, k) of `wald.root`."""
    wald, moving = model.wald, loadings.any(axis=1)
    variances, df = np.zeros(len(loadings)), np.full(len(loadings), wald.df[0])
    variances[moving] = wald.variances(loadings[moving])
    if model.term:
        df[moving] = [wald.joint_df(row[None]) for row in loadings[moving]]
    return variances, df


def two_sided_p(estimate: Floats, se: Floats, df: Floats) -> Floats:
    return 2 * stdtr(df, -np.abs(estimate) / np.where(se > 0, se, np.nan))


def likelihood_summary(
    model: Model, text: str, level: float, parameters: Floats
) -> "pd.Series[float]":
    """The delta method, which is exact for a sum of coefficients. `parameters` are the MLE's."""
    question, wald, count = quantity_of(model, text), model.wald, len(model.coefficient_names)
    tail = tail_levels(level)[1]
    point = np.append(wald.coef[0, :count], parameters)[question.used]
    if absent := [question.names[j] for j in np.compress(np.isnan(point), question.used)]:
        raise EstimateError(f"There is no MLE of {listing(absent)}. Leave it out.")
    estimate, gradient = question.values(point[None]), question.gradient(point)
    if not np.isfinite(estimate[0]):
        raise EstimateError(f"{text[:80]!r} is undefined or infinite at the MLE. Ask another.")
    se, df = np.full(1, np.nan), wald.df
    rest, note = _parameter_variance(model, gradient[count:], parameters, question)
    if not np.isfinite(gradient).all():
        note = "It has no derivative at the MLE, and so no standard error."
    elif not note:
        variance, df = wald_errors(model, gradient[None, :count] @ wald.root[0, :count])
        se = np.sqrt(variance + rest)
        if model.term and rest:  # Satterthwaite's, with the components' errors taken as known
            df = df * (1 + rest / variance) ** 2 if variance[0] else np.full(1, inf)
    half = stdtrit(df, tail) * se
    found = {
        "estimate": estimate,
        "se": se,
        "lower": estimate - half,
        "upper": estimate + half,
        "p": two_sided_p(estimate, se, df),
    }
    if not note and min(question.used, default=-1) >= count:
        leaves = {j: _range_of(question.names[j]) for j in question.used}
        possible = tails_of(question.tree, leaves)
        found |= {end: found[end].clip(possible.low, possible.high) for end in ("lower", "upper")}
        if not possible.low < 0 < possible.high:  # zero is no value that errors scatter around
            found["p"] = np.full(1, np.nan)
        note = "The errors of sds are skewed, which the posterior's interval allows for."
    return noted({name: value.item() for name, value in found.items()}, text, note)


def _range_of(parameter: str) -> Tails:
    return Tails(-1.0, 1.0) if parameter.startswith("cor(") else Tails(0.0, inf)


def _parameter_variance(
    model: Model, gradient: Floats, values: Floats, question: Question
) -> tuple[float, str | None]:
    """Return what the components and sigma add, or why that is not known.

    Their errors are independent of the coefficients'.
    """
    names, term = np.array(model.parameter_names), model.term
    used = np.isin(names, [question.names[j] for j in question.used])
    used[-1] &= not model.known_sigma
    if not used.any():
        return 0.0, None
    if isinstance(term, Groups):
        errors = _group_errors(term)
        at_edge = np.array([name.startswith("cor(") for name in names]) & (abs(values) > 1 - 1e-9)
        errors[:, : len(term.names)][:, ((values == 0) | at_edge)[: len(term.names)]] = np.nan
    elif term:
        fixed = [isinstance(term.priors[name], float) for name in term.names]
        errors = np.diag(np.where([*fixed, False], 0.0, term.maximum.log_sds))
        errors = errors * np.append(values[: len(fixed)], values[-1])
    else:
        errors = np.array([[values[-1] / np.sqrt(2 * model.fit.df[0])]])
    errors = np.insert(errors, [-1] * (len(names) - errors.shape[1]), np.nan, axis=1)  # for tau
    if len(vague := names[used & np.isnan(errors).any(axis=0)]):
        return np.nan, (
            f"There is no standard error, because the MLE of {listing(vague.tolist())} has none. "
            "Use the posterior."
        )
    if term and term.leads and errors[:, used].any(axis=0).sum() > 1:
        return np.nan, (
            "There is no standard error, because the MLE's covariance between hyperparameters is "
            "not estimated. Use the posterior."
        )
    return float(np.sum((errors[:, used] @ gradient[used]) ** 2)), None


def _group_errors(term: Groups) -> Floats:
    """Return (d, components + 1): how they and sigma move along each independent error."""
    maximum, system, found = term.maximum, term.system, []
    for state in (maximum.state, *maximum.nearby):
        each = zip(system.factors, system.whitenings, state.roots, strict=True)
        parts = [f.components(own.matrix @ root * state.sigma[0])[0] for f, own, root in each]
        found.append(np.concatenate([*parts, state.sigma]))
    return (np.array(found)[1:] - found[0]) / maximum.STEP
