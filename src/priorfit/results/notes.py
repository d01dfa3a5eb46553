"""What a reader of the table must be told, in sentences."""

from collections.abc import Iterator

import numpy as np

from priorfit.design.design import Design
from priorfit.errors import listing, plural
from priorfit.estimate.regimes import Regime
from priorfit.estimate.sampled import Sampled
from priorfit.estimate.sampling import FEWEST_DRAWS, HIGHEST_R_HAT
from priorfit.inference.noise import has_mode
from priorfit.report.coefficients import CONFLICT_LEVEL
from priorfit.report.sheet import number
from priorfit.results.model import Model
from priorfit.scan.tally import Account


def data_notes(design: Design, account: Account) -> Iterator[str]:
    if losses := account.losses():
        yield losses
    yield from account.notes
    if dates := sorted(name for name, kind in account.kinds.items() if kind == "date"):
        yield f"Dates count days from 1970-01-01: {', '.join(dates)}."
    if design.weights:
        yield f"Precision weights: each row's variance is sigma^2 / {design.weights.strip('()')}."


def model_notes(model: Model) -> Iterator[str]:
    for factor, levels in model.coding.levels.items():
        if len(levels) == 1:
            yield f"{factor.label} has only the level {levels[0]!r}, so it explains nothing."
    yield from _effects(model)
    yield from collinearity(model)
    yield from _robustness(model)
    yield from _noise(model)
    yield from _priors(model)
    if model.beliefs.informative and not model.obstacle:
        yield from disagreement(model)


def _effects(model: Model) -> Iterator[str]:
    if model.effects:
        counts = model.effects.sums.counts
        each = ", ".join(f"{f} ({plural(len(own), 'level')})" for f, own in sorted(counts.items()))
        yield f"Absorbed as fixed effects: {each}. The intercept is their mean."


def _robustness(model: Model) -> Iterator[str]:
    if not (robust := model.robust):
        return
    shown = "se" if model.beliefs.informative else "se, t, p and the interval"
    yield (
        f"Only {shown} {'is' if shown == 'se' else 'are'} robust. The posterior and its "
        "predictions still assume the model's own errors: independent, normal, and of one variance."
    )
    if robust.clusters and robust.df < 20:
        yield f"! With only {robust.df + 1} clusters, clustered errors tend to be too small."
    lacking = np.isnan(model.inference.se[0]) & ~model.fit.aliased[0]
    if lacking.any():
        cause = (
            "a row of leverage 1 decides the estimate"
            if robust.blind.any()
            else "the residuals give it no positive variance"
        )
        names = np.array(model.coding.names, dtype=object)[lacking]
        yield f"There is no robust error for {listing(names)}, because {cause}."


def collinearity(model: Model) -> Iterator[str]:
    fit, names = model.fit, np.array(model.coding.names, dtype=object)
    aliased = np.flatnonzero(fit.aliased[0])
    if not len(aliased):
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
            if model.effects and not model.whole.aliased[0, j]:
                others = [twin for twin in twins if twin != "Intercept"]
                cause = "explained by the fixed effects" + f" and {listing(others)}" * bool(others)
            yield f"{names[j]!r} is {cause}, so it has no MLE."
        if len(aliased) > 5:
            yield f"Also collinear, with no MLE: {listing(names[aliased[5:]])}."
    if not (model.obstacle or model.design.formula.pooled) and model.solution.undetermined.any():
        yield "A column with no MLE and no MAP is left out. A proper prior gives it a MAP."


def _noise(model: Model) -> Iterator[str]:
    if model.obstacle:
        yield model.obstacle
        return
    if model.regime is Regime.PERFECT:
        yield (
            "Perfect fit: the residuals are zero but for rounding, so sigma is 0, there are no "
            "p-values, and priors cannot move the fit. If there is noise, give sigma."
        )
    if not model.whole.centred_ss[0] and model.n > 1 and model.design.formula.terms:
        yield "The response is constant, so R2 is undefined."
    if model.fit.df[0] > 3:  # every moment below exists
        return
    if (mean := model.solution.stand_in_mean) is not None:
        yield (
            "The rows can be fitted exactly, which leaves no degrees of freedom for standard "
            "errors. For the posterior, sigma has an exponential prior with mean "
            f"{number(mean[0], 4)} (the sd of the response), and the MAP is "
            "taken at sigma's posterior median."
        )
    elif not (model.fit.df[0] or model.known_sigma):
        median = (
            ""
            if has_mode(model.solution.fit, model.beliefs.noise_prior)
            else " The MAP is taken at sigma's posterior median."
        )
        yield f"The rows leave no degrees of freedom for standard errors.{median}"
    if (tail := model.solution.tail[0]) <= 2:
        yield (
            f"With {tail:g} degree{'' if tail == 1 else 's'} of freedom, sigma and coefficients "
            f"with flat priors have no posterior {'mean or ' if tail <= 1 else ''}sd. "
            "The intervals hold."
        )


def _priors(model: Model) -> Iterator[str]:
    resolved = model.resolved
    if resolved.centred:
        yield "Weak priors were scaled to these rows. The intercept's is for the fit at the mean x."
    if resolved.tau is not None:
        yield f"The evidence is highest for prior sds of {number(resolved.tau, 3)} sd(y) / sd(x)."
    if model.has_pole:
        yield "The horseshoe has no finite mode, so there is no MAP. Use the posterior mean."
    if model.obstacle:
        return
    if prior := resolved.beliefs.noise_prior:
        median = number(model.solution.sigma_quantile(0.5)[0], 4)
        yield f"Sigma has the prior {prior.text(4)}, and the posterior median {median}."
    if isinstance(solution := model.solution, Sampled):
        run = solution.run
        worst, fewest = np.nanmax(run.r_hat), np.nanmin(run.effective)
        facts = f"worst R-hat {worst:.3f}, fewest effective draws {fewest:,.0f}"
        if run.converged:
            yield f"The posterior is sampled: {facts}."
        else:
            yield (
                f"! The sampler has NOT converged: {facts}, where it needs {HIGHEST_R_HAT} and "
                f"{FEWEST_DRAWS}. Do not trust the intervals. Try Normal priors, which are exact."
            )


def disagreement(model: Model) -> Iterator[str]:
    solution, names = model.solution, model.coding.names
    tails = model.conflict()[0]
    if clashes := [
        f"{names[j]} (p {'< 0.001' if tails[j] < 0.001 else f'= {tails[j]:.3f}'})"
        for j in np.flatnonzero(tails < CONFLICT_LEVEL)
    ]:
        more = f" and {len(clashes) - 5:,} more" if len(clashes) > 5 else ""
        yield f"! Prior and data conflict: {', '.join(clashes[:5])}{more}. Check both."
    modes = solution.peaks[1].T
    if (count := modes.shape[1]) > 1:
        # Name the coefficient that differs most between the peaks, preferring one with a prior.
        gaps = np.nan_to_num(np.ptp(modes, axis=1) / model.fit.unit_se()[0])
        j = int(np.lexsort((gaps, model.beliefs.pinned))[-1])
        others = " and ".join(number(mode, 6) for mode in modes[j, 1:5])
        yield (
            f"The posterior has {'two' if count == 2 else count} peaks. The MAP is the "
            f"{'higher' if count == 2 else 'highest'}, with {names[j]} = {number(modes[j, 0], 6)}; "
            f"{'the other is' if count == 2 else 'the others are'} at {others}."
        )
