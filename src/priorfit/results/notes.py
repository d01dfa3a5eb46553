"""What a reader of the table must be told, in sentences."""

from collections.abc import Iterator

import numpy as np

from priorfit.design.design import Design
from priorfit.errors import listing, plural
from priorfit.estimate.posterior import Regime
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
    yield from _collinearity(model)
    yield from _noise(model)
    if model.beliefs.informative and model.regime is not Regime.UNKNOWABLE:
        yield from _disagreement(model)


def _collinearity(model: Model) -> Iterator[str]:
    fit, names = model.fit, np.array(model.coding.names, dtype=object)
    aliased = np.flatnonzero(fit.aliased[0])
    if not len(aliased):
        return
    if fit.count[0] < len(names):
        yield (
            f"With {plural(fit.count[0], 'row')} for {len(names):,} coefficients, least squares is "
            f"not unique. No MLE is given for {listing(names[aliased])}."
        )
    else:
        for j in aliased[:5]:
            twins = names[:j][fit.directions[0, :j, j] != 0]
            cause = f"collinear with {listing(twins)}" if len(twins) else "zero in every row"
            yield f"{names[j]!r} is {cause}, so it has no MLE."
        if len(aliased) > 5:
            yield f"Also collinear, with no MLE: {listing(names[aliased[5:]])}."
    if model.regime is not Regime.UNKNOWABLE and model.posterior.undetermined.any():
        yield "A column with no MLE and no MAP is left out. A proper prior gives it a MAP."


def _noise(model: Model) -> Iterator[str]:
    if model.regime is Regime.UNKNOWABLE:
        yield model.sigma_request()
        return
    if model.regime is Regime.PERFECT:
        yield (
            "Perfect fit: the residuals are zero but for rounding, so sigma is 0, there are no "
            "p-values, and priors cannot move the fit. If there is noise, give sigma."
        )
    if not model.fit.centred_ss[0] and model.fit.count[0] > 1 and model.design.formula.terms:
        yield "The response is constant, so R2 is undefined."
    noise = model.posterior.noise if model.fit.df[0] < 3 else None
    if noise and noise.exponential_mean is not None:
        yield (
            "The rows can be fitted exactly, which leaves no degrees of freedom for standard "
            "errors. For the posterior, sigma has an exponential prior with mean "
            f"{number(noise.exponential_mean[0], 4)} (the sd of the response), and the MAP is "
            "taken at sigma's posterior median."
        )
    elif noise and (tail := int(noise.tail[0])) < 3:
        yield (
            f"With {plural(tail, 'degree')} of freedom, sigma and coefficients with flat priors "
            f"have no posterior {'mean or ' * (tail < 2)}sd. The intervals hold."
        )


def _disagreement(model: Model) -> Iterator[str]:
    posterior, names = model.posterior, model.coding.names
    tails = posterior.conflict()[0]
    if clashes := [
        f"{names[j]} (p {'< 0.001' if tails[j] < 0.001 else f'= {tails[j]:.3f}'})"
        for j in np.flatnonzero(tails < CONFLICT_LEVEL)
    ]:
        more = f" and {len(clashes) - 5:,} more" if len(clashes) > 5 else ""
        yield f"! Prior and data conflict: {', '.join(clashes[:5])}{more}. Check both."
    if (count := len(posterior.peaks[1])) > 1:
        modes = posterior.mode_at(posterior.peaks[1][None])[0]
        j = int(np.nanargmax(np.ptp(modes, axis=1) / model.beliefs.sd))
        others = " and ".join(number(mode, 6) for mode in modes[j, 1:])
        yield (
            f"The posterior has {'two' if count == 2 else count} peaks. The MAP is the "
            f"{'higher' if count == 2 else 'highest'}, with {names[j]} = {number(modes[j, 0], 6)}; "
            f"{'the other is' if count == 2 else 'the others are'} at {others}."
        )
