"""A mixed model as tables and notes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from priorfit.errors import listing, plural
from priorfit.inference.wald import tail_levels
from priorfit.numerics.importance import weighted_quantile
from priorfit.pooling.model import NOT_CONVERGED, PooledModel
from priorfit.pooling.views import PooledLikelihood, PooledMode, PooledPosterior
from priorfit.report.coefficients import coefficient_sheet
from priorfit.report.sheet import Sheet, number, probability
from priorfit.results import presentation
from priorfit.results.notes import collinearity, data_notes, disagreement

_FEW_GROUPS = 5


def table(model: PooledModel, level: float) -> pd.DataFrame:
    frame = presentation.table(model, level)
    frame.insert(3, "df", model.inference.df)
    return frame


def components(model: PooledModel, level: float) -> pd.DataFrame:
    solution, mle, mode = model.solution, PooledLikelihood(model), PooledMode(model)
    priors = {name: prior.text(3) for name, prior in model.sd_priors.items()}
    frame = pd.DataFrame({"mle": mle.components, "map": mode.components})
    frame.insert(0, "prior", [priors.get(name, "uniform") for name in frame.index])
    values, weights = solution.components(solution.points), solution.weights
    if not model.known_sigma:
        prior = model.beliefs.noise_prior
        frame.loc["sigma"] = [prior.text(3) if prior else "1/sigma", mle.sigma, mode.sigma]
        values = np.column_stack([values, solution.grid[0][0]])
    frame["mean"], frame["sd"] = (mean := weights @ values), np.sqrt(weights @ (values - mean) ** 2)
    for key, q in zip(("lower", "upper"), tail_levels(level), strict=True):
        frame[key] = [weighted_quantile(column, weights, q) for column in values.T]
    return frame


def sheet(model: PooledModel, level: float) -> Sheet:
    mle, fixed, informed = (
        PooledLikelihood(model),
        table(model, level),
        len(model.beliefs.normal.rows),
    )
    facts = [plural(model.n, "row"), *(f"{each.size:,} of {each.label}" for each in model.factors)]
    if model.design.sigmas:
        facts.append(f"known errors from {model.design.sigmas.strip('()')}")
    elif model.known_sigma:
        facts.append(f"sigma {model.known_sigma:.6g} (known)")
    scores = f"log likelihood {mle.loglik:.2f}, AIC {mle.aic:.1f}, BIC {mle.bic:.1f}"
    title = [model.design.formula.text, ", ".join(facts), f"MLE by {mle.method}: {scores}"]
    legend = (
        presentation.LEGEND
        if informed
        else "The intervals are the posterior's; df and p are Satterthwaite's."
    )
    first = coefficient_sheet(title, fixed, [legend, *notes(model)], level, True, False)
    if not informed:  # the tests take the place of the flat priors and their shares
        tests = [
            ["df", "p"],
            *([number(df, 3), probability(p)] for df, p in fixed[["df", "p"]].to_numpy()),
        ]
        header, *rows = (
            [row[0], *row[2:4], *own, *row[4:-1]]
            for row, own in zip([first.header, *first.rows], tests, strict=True)
        )
        first = replace(first, header=header, rows=rows)
    rows = [
        [
            name,
            row["prior"],
            *(number(row[k], 4, row["sd"]) for k in ("mle", "map", "lower", "upper")),
        ]
        for name, row in components(model, level).iterrows()
    ]
    tails = [text for text in first.header if text.endswith("%")]
    return replace(first, second=Sheet([], ["", "prior", "MLE", "MAP", *tails], rows, []))


def notes(model: PooledModel) -> Iterator[str]:
    yield from data_notes(model.design, model.account)
    yield from collinearity(model)
    if not model.maximum.converged:
        yield f"! {NOT_CONVERGED}"
    found = PooledLikelihood(model).components
    if zero := [name for name, value in found.items() if name.startswith("sd(") and not value]:
        yield (
            f"! The MLE of {listing(zero)} collapses to zero: the groups differ no more than by "
            "chance. The MAP and the posterior allow that they differ a little."
        )
    for each, root in zip(model.factors, model.maximum.deviance.roots, strict=True):
        varying = root[0].any(axis=1)
        if np.count_nonzero(root[0].any(axis=0)) < varying.sum():
            yield (
                f"! At the MLE the effects by {each.label} are perfectly correlated, because "
                "the rows cannot tell. Use the MAP, or write || for no correlation."
            )
        if each.size < _FEW_GROUPS:
            yield (
                f"! {each.label} has only {each.size} groups, too few to learn their spread well. "
                f"The prior on {each.sd_names[0]} matters, and the MLE's errors may be too small."
            )
    for each, pivot in zip(model.factors, model.pivots, strict=True):
        if np.triu(pivot, 1).any():
            yield f"The priors of sd({each.label}) and its correlations are for the mean x."
    solution = model.solution
    yield (
        "The posterior is exact given the variances, and covers them by importance sampling "
        f"({solution.effective:,.0f} effective points)."
    )
    if not PooledPosterior(model).converged:
        yield "! The posterior has NOT converged, so distrust it. Let fewer effects vary."
    yield from disagreement(model)
