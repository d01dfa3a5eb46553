"""Whether later rows agree with earlier ones, from their summaries."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, chdtrc, fdtr, fdtrc, ndtr

from priorfit.errors import PriorfitError
from priorfit.model.groups import Groups
from priorfit.model.model import Model
from priorfit.model.process import Process
from priorfit.model.regression import Regression
from priorfit.report.sheet import number
from priorfit.scan.tally import Tally, merged
from priorfit.solvers.deviance import Deviance
from priorfit.solvers.kernel import Factorised
from priorfit.solvers.variances import GroupMaximum

LEVEL = 0.001  # low, since a fit may be updated many times and the note stays
_SLIGHT = 0.2  # of sigma: with many rows every difference is significant
_SPREAD = 3.0  # the least ratio of scatters; their F test is too keen on heavy tails

OPENING = "! Rows that were added"


class Difference(NamedTuple):
    p: float
    text: str


def disagreements(parts: Sequence[Tally], whole: Model) -> Iterator[str]:
    """Test each part against all those before it."""
    design, earlier, tests = whole.design, parts[0], len(parts) - 1
    for i, later in enumerate(parts[1:], start=1):
        both = whole.regression
        if i < tests:
            both = Regression(design, merged(design, earlier, later))
        old, new, found = Regression(design, earlier), Regression(design, later), None
        with suppress(PriorfitError):  # too few rows to be fitted, so nothing to compare
            if isinstance(whole.term, Process):
                found = _of_process(whole.term, old.n, both.n)
            elif whole.term:
                found = _of_groups(old, new, both, whole.known_sigma)
            else:
                found = _of_lines(old, new, both, whole.known_sigma)
        if found and (p := found.p * tests) < LEVEL:
            yield (
                f"{OPENING} disagree with the first {old.n:,}: the next {new.n:,} {found.text}, "
                f"p {'< 0.0001' if p < 1e-4 else f'= {p:.4f}'}). Look for a change of units, "
                "instrument or conditions. If it is real, fit them apart or add a term for it."
            )
        earlier = both.tally


def _of_lines(
    old: Regression, new: Regression, both: Regression, sigma: float | None
) -> Difference | None:
    """Chow's test, of one fit against one for each part; and a test of their scatters."""
    rss, df = np.array([old.fit.rss[0], 0.0]), np.array([old.fit.df[0], 0])
    with suppress(PriorfitError):  # as when the new rows lack the reference level
        rss[1], df[1] = new.fit.rss[0], new.fit.df[0]
    gain, count = max(both.fit.rss[0] - rss.sum(), 0.0), int(both.fit.df[0] - df.sum())
    variance, found = rss.sum() / max(df.sum(), 1), []
    if sigma and variance <= sigma**2:
        variance = sigma**2
        p, test = chdtrc(count, gain / variance), f"chi-squared({count:,}) = {gain / variance:.1f}"
    elif variance:
        f = gain / max(count, 1) / variance
        p, test = fdtrc(count, df.sum(), f), f"F({count:,}, {df.sum():,}) = {f:.1f}"
    else:  # rounded readings may be all equal by chance, which gives no measure of the noise
        return None
    size = np.sqrt(max(gain / variance - count, 0.0) * (1 / old.n + 1 / new.n))
    if count > 0 and size > _SLIGHT:
        found.append(Difference(p, f"lie about {number(size, 2)} sds of the noise away ({test}"))
    if rss.all() and df.all():
        f = (rss[1] / df[1]) / (rss[0] / df[0])
        if not _SPREAD**-2 < f < _SPREAD**2:
            p = 2 * min(fdtr(df[1], df[0], f), fdtrc(df[1], df[0], f))
            test = f"F({df[1]:,}, {df[0]:,}) = {number(f, 3)}"
            found.append(Difference(p, f"scatter {number(f**0.5, 2)} times as much ({test}"))
    return min(found, default=None)


def _of_groups(
    old: Regression, new: Regression, both: Regression, sigma: float | None
) -> Difference | None:
    """A likelihood ratio test of a shift in the new rows, which leaves new groups their effects."""

    def shifted(amount: float) -> Groups:
        summary, levels = new.summary, new.levels
        assert levels
        shift = summary.shift.copy()
        shift[0, -1] -= amount
        later = replace(
            new.tally, summary=replace(summary, shift=shift), levels=replace(levels, shift=shift[0])
        )
        return Groups(Regression(both.design, merged(both.design, old.tally, later)), sigma)

    def best_shift(state: Deviance) -> tuple[float, float]:
        """At given variances the log likelihood is a parabola in the shift. Also return z^2."""
        low, middle, high = (
            Deviance(system, state.roots, state.sigma, True).value[0] for system in systems
        )
        bend = low + high - 2 * middle
        if not bend > 1e-6:  # the fixed terms already tell the parts apart
            return 0.0, 0.0
        return step * (low - high) / (2 * bend), (low - high) ** 2 / (4 * bend)

    if both.fit.df[0] < 3:
        return None
    groups, step = Groups(both, sigma), float(np.sqrt(both.fit.rss[0] / both.weight))
    systems = [shifted(-step).system, groups.system, shifted(step).system]
    null = GroupMaximum(groups.system, True, 0.0)
    amount, score = best_shift(null.state)
    if score < 2:
        return None
    free = GroupMaximum(shifted(amount).system, True, 0.0)
    ratio = max(2 * (free.loglik - null.loglik), 0.0)
    if abs(amount) < _SLIGHT * free.state.sigma[0] * np.sqrt(both.n / both.weight):
        return None
    # Where the parts have different groups, this is in effect a t test between those.
    df = max(min(min(each.size for each in groups.factors) - 2, both.fit.df[0] - 1), 1)
    p = betainc(df / 2, 0.5, np.exp(-ratio / (df + 1)))
    return Difference(p, f"{_shift(amount)} (likelihood ratio {ratio:.1f}")


def _of_process(process: Process, start: int, stop: int) -> Difference | None:
    """Add a column that marks the new rows, at the most probable hyperparameters."""
    data, marks = process.observations, np.zeros(process.regression.n)
    marks[start:stop] = 1.0
    H = np.column_stack([data.H, marks])
    plain = H[:, len(process.cov.lines) :]
    if process.reduced or np.linalg.matrix_rank(plain) < plain.shape[1]:
        return None
    state = Factorised(replace(data, H=H), process.cov, process.cov.values(process.modes[0][None]))
    amount = state.mean[0, -1]
    z = amount / np.linalg.norm(state.root[0, -1])
    return Difference(2 * ndtr(-abs(z)), f"{_shift(amount)} (z = {abs(z):.1f}")


def _shift(amount: float) -> str:
    return f"lie {number(abs(amount), 3)} {'higher' if amount > 0 else 'lower'}"
