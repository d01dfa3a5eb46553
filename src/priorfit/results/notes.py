"""What a reader of the table must be told, in sentences."""

from collections.abc import Iterator

import numpy as np

from priorfit.design.design import Design
from priorfit.errors import listing, plural
from priorfit.inference.conflict import conflict
from priorfit.inference.gibbs import FEWEST_DRAWS, HIGHEST_R_HAT
from priorfit.inference.noise import has_mode
from priorfit.inference.regimes import Regime, stand_in_means
from priorfit.model.model import Model
from priorfit.report.coefficients import CONFLICT_LEVEL
from priorfit.report.sheet import number
from priorfit.results.peaks import Peaks, mass_text
from priorfit.results.scatter import scatter_notes
from priorfit.scan.tally import Account


def data_notes(design: Design, account: Account) -> Iterator[str]:
    if losses := account.losses():
        yield losses
    yield from account.notes
    if dates := sorted(name for name, kind in account.kinds.items() if kind == "date"):
        yield f"Dates count days from 1970-01-01: {', '.join(dates)}."
    if design.weights:
        yield f"Precision weights: each row's variance is sigma^2 / {design.weights.strip('()')}."


def all_notes(model: Model) -> Iterator[str]:
    yield from data_notes(model.design, model.regression.account)
    for factor, levels in model.coding.levels.items():
        if len(levels) == 1:
            yield f"{factor.label} has only the level {levels[0]!r}, so it explains nothing."
    yield from _effects(model)
    yield from collinearity(model)
    yield from _robustness(model)
    if model.obstacle:
        yield model.obstacle
    elif model.term:
        yield from model.term.notes(model.term_mode)
    else:
        yield from _noise(model)
    yield from scatter_notes(model)
    yield from _priors(model)
    if (model.beliefs.informative or model.term) and not model.obstacle:
        yield from _method(model)
        yield from disagreement(model)


def _effects(model: Model) -> Iterator[str]:
    if model.regression.effects:
        counts = model.regression.effects.sums.counts
        each = ", ".join(f"{f} ({plural(len(own), 'level')})" for f, own in sorted(counts.items()))
        yield f"Absorbed as fixed effects: {each}. The intercept is their mean."


def _robustness(model: Model) -> Iterator[str]:
    if not (robust := model.robust):
        return
    likelihood = None if model.obstacle else model.robust_likelihood
    if likelihood and likelihood.filled:
        yield (
            "The robust errors give some combinations of coefficients no variance. The posterior "
            "gives those at least their classical one, so that priors do not take them as known."
        )
    if likelihood and (tail := model.posterior.inner.tail[0]) <= 2 < model.posterior.tail[0]:
        yield (
            f"With {tail:g} degree{'' if tail == 1 else 's'} of freedom, coefficients with flat "
            f"priors have no posterior {'mean or ' if tail <= 1 else ''}sd."
        )
    if robust.filled:
        yield (
            "Clustered errors cannot see a cluster's own effect, so that part of an error, as in "
            "the intercept's, is classical."
        )
    if robust.clusters and robust.df < 20:
        yield f"! With only {robust.df + 1} clusters, clustered errors tend to be too small."
    lacking = np.isnan(model.wald.se[0]) & ~model.fit.aliased[0]
    if lacking.any():
        cause = (
            "a row of leverage 1 decides the estimate"
            if robust.blind.any()
            else "the residuals give it no positive variance"
        )
        names = np.array(model.coding.names, dtype=object)[lacking]
        yield f"There is no robust error for {listing(names)}, and so no interval, because {cause}."


def collinearity(model: Model) -> Iterator[str]:
    fit, names = model.fit, np.array(model.coding.names, dtype=object)
    aliased = np.flatnonzero(fit.aliased[0])
    if not (len(aliased) and model.coefficient_names):
        return
    if model.n < len(names):
        yield (
            f"With {plural(model.n, 'row')} for {len(names):,} coefficients, least squares is "
            f"not unique. No MLE is given for {listing(names[aliased])}."
        )
    else:
        for j in aliased[:5]:
            twins = names[:j][fit.directions[0, :j, j] != 0]
            cause = f"collinear with {listing(twins)}" if len(twins) else "zero in every row"
            if model.regression.effects and not model.regression.whole.aliased[0, j]:
                others = [twin for twin in twins if twin != "Intercept"]
                cause = "explained by the fixed effects"
                if others:
                    cause += f" and {listing(others)}"
            yield f"{names[j]!r} is {cause}, so it has no MLE."
        if len(aliased) > 5:
            yield f"Also collinear, with no MLE: {listing(names[aliased[5:]])}."
    if not model.obstacle and model.posterior.undetermined.any():
        yield "A column with no MLE and no MAP is left out. A proper prior gives it a MAP."


def _noise(model: Model) -> Iterator[str]:
    if model.regime is Regime.PERFECT:
        yield (
            "Perfect fit: the residuals are zero but for rounding, so sigma is 0, there are no "
            "p-values, and priors cannot move the fit. If there is noise, give sigma."
        )
    if not model.regression.whole.centred_ss[0] and model.n > 1 and model.design.formula.terms:
        yield "The response is constant, so R2 is undefined."
    if model.fit.df[0] > 3:  # every moment below exists
        return
    posterior = model.posterior
    at_median = "The MAP is taken at sigma's posterior median."
    if model.learns or has_mode(posterior.fit, model.beliefs.noise_prior):
        at_median = ""
    if model.regime is Regime.SATURATED:
        yield (
            "The rows can be fitted exactly, which leaves no degrees of freedom for standard "
            "errors. For the posterior, sigma has an exponential prior with mean "
            f"{number(stand_in_means(posterior.fit)[0], 4)} (the sd of the response). {at_median}"
        ).strip()
    elif not (model.fit.df[0] or model.known_sigma):
        yield f"The rows leave no degrees of freedom for standard errors. {at_median}".strip()
    if (tail := model.posterior.tail[0]) <= 2:
        yield (
            f"With {tail:g} degree{'' if tail == 1 else 's'} of freedom, sigma and coefficients "
            f"with flat priors have no posterior {'mean or ' if tail <= 1 else ''}sd. "
            "The intervals hold."
        )


def _priors(model: Model) -> Iterator[str]:
    beliefs = model.beliefs
    if beliefs.centre:
        yield "Weak priors were scaled to these rows. The intercept's is for the fit at the mean x."
    if beliefs.has_pole:
        yield "The horseshoe has no finite mode, so there is no MAP. Use the posterior mean."
    if (prior := beliefs.noise_prior) and not (model.obstacle or model.learns):
        median = number(model.posterior.sigma_quantile(0.5)[0], 4)
        yield f"Sigma has the prior {prior.text(4)}, and the posterior median {median}."


def _method(model: Model) -> Iterator[str]:
    posterior = model.posterior
    if posterior.method == "sampled" and posterior.converged:
        yield f"The posterior is sampled: {posterior.accuracy}."
    elif posterior.method == "sampled":
        yield (
            f"! The sampler has NOT converged: {posterior.accuracy}, where it needs "
            f"{HIGHEST_R_HAT} and {FEWEST_DRAWS}. Do not trust the intervals. Try Normal priors, "
            "which are exact."
        )
    elif posterior.accuracy:
        how = "is exact given the parameters in components(), and covers those"
        if model.term and model.term.likelihood:
            how = "is found"
        yield f"The posterior {how} by importance sampling ({posterior.accuracy})."
        if not posterior.converged:
            yield (
                "! The posterior has NOT converged, so its intervals may be off. Fit a simpler "
                "model, or give narrower priors to the parameters that the rows leave vague."
            )


def disagreement(model: Model) -> Iterator[str]:
    posterior, names = model.posterior, model.coding.names
    tails = conflict(model.fit, model.wald, posterior)[0]
    if clashes := [
        f"{names[j]} (p {'< 0.001' if tails[j] < 0.001 else f'= {tails[j]:.3f}'})"
        for j in np.flatnonzero(tails < CONFLICT_LEVEL)
    ]:
        more = f" and {len(clashes) - 5:,} more" if len(clashes) > 5 else ""
        yield f"! Prior and data conflict: {', '.join(clashes[:5])}{more}. Check both."
    if peaks := Peaks.of(model):
        yield _peaks(peaks)


def _peaks(peaks: Peaks) -> str:
    count, name, gap = len(peaks.values), peaks.name, np.ptp(peaks.values[:2])
    first, *others = (
        f"{number(value, 6, gap)} ({mass_text(mass)} of the mass)"
        for value, mass in zip(peaks.values[:5], peaks.masses, strict=False)
    )
    text = (
        f"The posterior has {'two' if count == 2 else count} peaks. The MAP is the "
        f"{'higher' if count == 2 else 'highest'}, with {name} = {first}; "
        f"{'the other is' if count == 2 else 'the others are'} at {' and '.join(others)}."
    )
    if peaks.misleads:
        return f"! Use the posterior median, {name} = {number(peaks.median, 6, gap)}. {text}"
    return text
