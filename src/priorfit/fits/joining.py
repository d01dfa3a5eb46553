"""Joining the rows of fits: refusing repeats, and testing new rows against earlier ones."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, chdtrc, fdtr, fdtrc, ndtr

from priorfit.data.columns import Chunk
from priorfit.data.source import Held, Source
from priorfit.errors import DataError, PriorfitError, plural
from priorfit.model.groups import Groups
from priorfit.model.model import Model
from priorfit.model.process import Process
from priorfit.model.regression import Regression
from priorfit.model.survey import process_of_rows
from priorfit.numerics.parallel import fold
from priorfit.report.sheet import number
from priorfit.scan.fingerprints import Fingerprint
from priorfit.scan.passes import tally_source, with_fixed_states
from priorfit.scan.tally import Account, Tally, merged
from priorfit.solvers.deviance import Deviance
from priorfit.solvers.kernel import Factorised
from priorfit.solvers.variances import GroupMaximum

_IMPOSSIBLE, _UNLIKELY = 1e-4, 0.02  # chances of a match

REMEDY = (
    "Counting them twice would make the errors too small. Leave them out, or if they really are "
    "new, pass allow_repeats=True (--allow-repeats)."
)


def with_own_batch(tally: Tally) -> Tally:
    """Record all its rows as one batch, beside the files and earlier batches that it knows."""
    if tally.summary is None:
        return tally
    own = Account(batches=(Fingerprint.of(tally.summary, tally.levels),))
    return replace(tally, account=tally.account.merge(own))


def repeat_notes(parts: Sequence[Tally], whole: Regression, names: Sequence[str]) -> list[str]:
    """Refuse a part with a batch that an earlier part has, unless chance can explain that."""
    seen: dict[int, list[Fingerprint]] = {}
    notes = []
    for part, name in zip(parts, names, strict=True):
        for batch in reversed(part.account.batches):
            rivals = seen.get(batch.rows, [])
            if not any(map(batch.matches, rivals)):
                continue
            chance = _chance(batch, whole) * len(rivals)
            fault = f"{name} {plural(batch.rows, 'row')} with exactly the sums of earlier rows"
            if chance < _IMPOSSIBLE:
                raise DataError(f"{fault}, so they are the same rows again. {REMEDY}")
            if chance < _UNLIKELY:
                notes.append(
                    f"! {fault}. That can be chance, but if they are the same rows, they now "
                    "count twice and the errors are too small."
                )
        for batch in part.account.batches:
            seen.setdefault(batch.rows, []).append(batch)
    return notes[:1]


def _chance(batch: Fingerprint, whole: Regression) -> float:
    """Values may be discrete in ways that their sums do not show, so few rows prove nothing."""
    design, fit = whole.design, whole.fit
    noise = np.sqrt(fit.rss[0] / max(fit.df[0], 1) * whole.n / whole.weight)
    per_row = 0.15 if design.noise_columns else 0.05
    if design.formula.offsets or design.formula.response.label not in design.plain_columns:
        per_row = 0.3
    return max(batch.chance(float(noise)), per_row**batch.rows)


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


_MOST_DISAGREEMENTS = 3  # notes, of which the first are kept


def updated(model: Model, source: Source, allow_repeats: bool) -> Model:
    design, earlier, held = model.design, model.regression.tally, None
    if model.term and model.term.held:
        chunks = list(source.map(design.requests(earlier.account.kinds), lambda chunk: chunk))
        source, held = Held(chunks), [model.term.held, *chunks]
    # Alone, the new rows must still be read with the kinds of column that the first ones showed.
    known = Tally(None, Account(earlier.account.kinds, earlier.account.declared))
    later = known.merge(tally_source(design, source, earlier))
    if learnt := with_fixed_states(design)[1]:
        labels = ", ".join(node.label for node in learnt)
        note = f"The first rows fixed the meaning of {labels}; later rows did not change it."
        later = later.merge(Tally(None, Account(notes=(note,))))
    return _joined(model, [earlier, later], ["", "The update has"], held, allow_repeats)


def merged_models(models: Sequence[Model], allow_repeats: bool) -> Model:
    summaries = [id(model.regression.summary) for model in models]
    if len(set(summaries)) < len(models) and not allow_repeats:
        raise DataError(f"The same fit is given twice, and so the same rows. {REMEDY}")
    first = models[0]
    absorbable = sorted({term for model in models for term in model.design.absorbable})
    design = replace(first.design, absorbable=tuple(absorbable))
    first = replace(first, regression=replace(first.regression, design=design))
    held = [model.term.held for model in models if model.term and model.term.held]
    names = [f"Fit {number} has" for number in range(1, len(models) + 1)]
    return _joined(first, [model.regression.tally for model in models], names, held, allow_repeats)


def _joined(
    model: Model,
    parts: Sequence[Tally],
    names: Sequence[str],
    held: list[Chunk] | None,
    allow_repeats: bool,
) -> Model:
    design, parts = model.design, list(map(with_own_batch, parts))
    regression = Regression(design, fold(partial(merged, design), parts))
    notes = [] if allow_repeats else repeat_notes(parts, regression, names)
    of_summary = partial(Model.of, priors=model.given, sigma=model.sigma)
    whole = process_of_rows(model, held) if held else of_summary(regression)
    notes += disagreements([part for part in parts if part.summary], whole)
    every = list(dict.fromkeys([*regression.account.notes, *notes]))
    surplus = [note for note in every if note.startswith(OPENING)][_MOST_DISAGREEMENTS:]
    account = replace(regression.account, notes=tuple(n for n in every if n not in surplus))
    regression = replace(whole.regression, tally=replace(whole.regression.tally, account=account))
    if isinstance(whole.term, Process):
        return replace(
            whole, regression=regression, term=replace(whole.term, regression=regression)
        )
    return of_summary(regression)
