"""A stated sigma, tested against the scatter of the rows. No row is read."""

from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import chdtr, chdtrc

from priorfit.errors import EstimateError
from priorfit.model.groups import Groups
from priorfit.model.model import Model
from priorfit.model.process import Process
from priorfit.numerics import Flags, Floats, Ints
from priorfit.priors.prior import Univariate
from priorfit.report.sheet import number
from priorfit.solvers.deviance import Deviance

LEVEL = 0.01
SLIGHT = 1.1  # with many rows every difference is significant, so a smaller ratio is let pass


class Scatter(NamedTuple):
    ratio: float  # of the scatter to the stated sigma
    p: float
    df: int | None = None  # if the test is chi-squared


def chi_squared(squares: Floats, df: Ints) -> tuple[Floats, Floats]:
    """Return the ratio and the two-sided p, for sums of squares in units of the stated sigma."""
    spare = np.where(df > 0, df, np.nan)
    return np.sqrt(squares / spare), 2 * np.minimum(chdtr(spare, squares), chdtrc(spare, squares))


def contradicted(model: Model) -> tuple[Flags, Flags]:
    """Mark the groups of a linear model whose stated sigma is too small, and too large."""
    if not model.known_sigma:
        return (np.zeros(len(model.fit.df), dtype=bool),) * 2
    ratio, p = chi_squared(model.fit.rss / model.known_sigma**2, model.fit.df)
    return (p < LEVEL) & (ratio > SLIGHT), (p < LEVEL) & (ratio < 1 / SLIGHT)


def scatter_notes(model: Model) -> Iterator[str]:
    yield from _contradicted_priors(model)
    if not (sigma := model.known_sigma) or not (found := _scatter(model, sigma)):
        return
    ratio, p, df = found
    if not p < LEVEL or 1 / SLIGHT <= ratio <= SLIGHT:
        return
    test = "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
    if df:
        test = f"reduced chi-squared {number(ratio**2, 5 if ratio > 10 else 3)}, {df:,} df, {test}"
    if model.design.sigmas:
        fault = f"The rows scatter {number(ratio, 3)} times as much as their stated errors"
        remedy = "To learn the errors' scale, give weights of 1 / error^2 instead of sigma."
    else:
        fault = f"The rows scatter by {number(ratio * sigma, 3)}, but sigma is stated as {sigma!r}"
        remedy = "Leave sigma out to learn it from the rows."
    if model.robust:
        cause = "which affects predictions of new rows, and not the robust intervals."
    elif ratio > 1:
        cause = (
            "so the intervals are too narrow. A source of noise or a term may be missing, or a "
            "row may be wrong."
        )
    else:
        cause = (
            "so the intervals may be too wide. What was stated may be a tolerance or in other "
            "units, or the rows may be rounded or share an error."
        )
    yield f"! {fault} ({test}), {cause} {remedy}"


def _contradicted_priors(model: Model) -> Iterator[str]:
    """Test the priors that were given for sigma and for components."""
    term, df = model.term, model.fit.df[0]
    given = isinstance(model.sigma, Univariate) and model.sigma.proper
    if not term and given and df > 0 and (prior := model.beliefs.noise_prior):
        # How often that prior expects a sum of squares this far out.
        sigmas = prior.quantile((np.arange(2000) + 0.5) / 2000)
        with np.errstate(divide="ignore", invalid="ignore"):
            below = np.mean(chdtr(df, model.fit.rss[0] / sigmas**2))
        if 2 * min(below, 1 - below) < LEVEL:
            yield (
                "! Prior and data conflict: the rows scatter by "
                f"{number((model.fit.rss[0] / df) ** 0.5, 3)}, but sigma has the prior {prior}. "
                "Check both, since every interval depends on it."
            )
    if not term or model.obstacle or model.too_little or term.likelihood:
        return
    names = [name for name, own in term.given.items() if isinstance(own, Univariate)]
    if not (names := [*names, "sigma"] if given else names):
        return
    mode = model.term_mode
    # The likelihood ratio between the MLE and where those priors leave the parameters.
    if chdtrc(len(mode), max(2 * (term.maximum.loglik - term.maximum.loglik_at(mode)), 0)) < LEVEL:
        yield (
            f"! Prior and data conflict: the priors hold {' or '.join(names)} far from the MLE. "
            "Check both, since every interval depends on it."
        )


def _scatter(model: Model, sigma: float) -> Scatter | None:
    if not model.term:
        return _of_squares(model.fit.rss[0] / sigma**2, int(model.fit.df[0]))
    if model.too_little or model.term.likelihood:
        return None
    if isinstance(model.term, Groups):
        return _within_groups(model, model.term, sigma)
    assert isinstance(model.term, Process)
    if model.term not in _of_processes:
        _of_processes[model.term] = _about_function(model.term, sigma)
    return _of_processes[model.term]


def _of_squares(squares: float, df: int) -> Scatter:
    ratio, p = chi_squared(np.array(squares), np.array(df))
    return Scatter(float(ratio), float(p), df)


def _within_groups(model: Model, groups: Groups, sigma: float) -> Scatter | None:
    """Test what the effects would leave if they were fixed: the sds rightly take up the rest."""
    system = groups.system
    if all(each.size < model.n for each in groups.factors):
        # Effects whose sds are t sigma leave RSS + c / t^2, and each that the rows determine adds
        # log(t) to minus the log likelihood. A vast sigma leaves only that part of it.
        sizes = np.array([1e3, 1e4])
        roots = [sizes[:, None, None] * np.eye(len(each.names)) for each in groups.factors]
        state = Deviance(system, roots, np.full(2, 1e100), restricted=True)
        rank = (state.value[1] - state.value[0]) / np.log(10)
        if np.isfinite(rank) and (df := int(model.fit.df[0]) - round(rank)) > 0:
            squares = (100 * state.misfit[1] - state.misfit[0]) / 99
            return _of_squares(max(squares, 0.0) / sigma**2, df)
    # With a row for each effect, as in a meta-analysis, only too little scatter can show.
    found = _of_squares(model.fit.rss[0] / sigma**2, int(model.fit.df[0]))
    return found if found.ratio < 1 else None


_of_processes = WeakKeyDictionary[Process, Scatter | None]()  # each costs a search


def _about_function(process: Process, sigma: float) -> Scatter | None:
    """Compare with the fit that learns sigma, since a kernel can bend to hide a wrong one."""
    try:
        free = process.under(process.given, None)[0].maximum
    except EstimateError:  # the basis of an approximate process does not reach that far
        return None
    ratio = float(free.state.sigma[0] / sigma)
    if ratio < 1 and sigma < 1e-3 * process.scales.noise:  # a sigma that stands for no noise
        return None
    return Scatter(ratio, float(chdtrc(1, max(2 * (free.loglik - process.maximum.loglik), 0.0))))
