"""One model of the rows of several parts, which must be distinct and should agree."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from priorfit.data.columns import Chunk
from priorfit.data.source import Held, Source
from priorfit.errors import DataError
from priorfit.fits.agreement import OPENING, disagreements
from priorfit.fits.repeats import REMEDY, repeat_notes, with_own_batch
from priorfit.model.model import Model
from priorfit.model.process import Process
from priorfit.model.regression import Regression
from priorfit.model.survey import process_of_rows
from priorfit.numerics.parallel import fold
from priorfit.scan.passes import tally_source, with_fixed_states
from priorfit.scan.tally import Account, Tally, merged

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
