"""The report of a fit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from priorfit.data.source import Source
from priorfit.errors import EstimateError
from priorfit.report.page import Page, Picture
from priorfit.results import presentation
from priorfit.results.model import Model
from priorfit.results.notes import disagreement
from priorfit.results.record import record
from priorfit.results.scores import require_proper
from priorfit.studies.convergence import Convergence
from priorfit.studies.densities import Densities, Forest
from priorfit.studies.inspection import SAMPLE, Inspection, keep_rows
from priorfit.studies.plan import Plan
from priorfit.studies.risk import Risk
from priorfit.studies.sensitivity import Sensitivity
from priorfit.studies.study import Coefficient, Study, by_interest, points_for

_Maker = Callable[[], Iterator[Picture]]


def main_study(model: Model) -> Study:
    slopes = sum(term != "Intercept" for term in model.coding.terms)
    with_priors = sum(label != "flat" for label in model.prior_labels)
    one = slopes <= 1 or with_priors == 1
    return Densities(Coefficient.named(model, None)) if one else Forest.of(model, None, 0.95)


def report_page(model: Model, source: Source | None, more: Mapping[str, str]) -> Page:
    """A picture that does not exist for this fit is left out, with the reason."""
    of = Coefficient.named(model, None)
    rows = Inspection(model, keep_rows(model, source)) if source else None
    makers: dict[str, _Maker] = {"prior, likelihood and posterior": partial(estimate_pictures, of)}
    if source and rows:
        makers["the fitted curve"] = partial(_curve, rows)
        if source.repeatable:
            makers["convergence"] = partial(_convergence, of, source)
    if of.prior:
        makers |= {"sensitivity": partial(_sensitivity, of), "errors": partial(_risk, of)}
    makers["further rows"] = partial(_plan, of)
    if rows:
        makers["residuals"] = partial(_residuals, model, rows)
        makers["the posterior predictive check"] = partial(_predictive, model, rows, False)
        if model.beliefs.informative:
            makers["the prior predictive check"] = partial(_predictive, model, rows, True)
    pictures, left_out = list[Picture](), []
    for name, make in makers.items():
        try:
            pictures += make()
        except EstimateError as error:
            left_out.append(f"No picture of {name}. {error}")
    if not rows:
        left_out.append("The rows were not passed, so the assumptions are not checked.")
    sheets = [presentation.sheet(model, 0.95), *([rows.checks.sheet()] if rows else [])]
    facts = record(model.design, model.account, model.n, *model.given, model.robust) | {**more}
    return Page(
        presentation.heading(model),
        opening(model, sheets[0].notes, rows),
        sheets,
        pictures,
        left_out,
        facts,
    )


def opening(model: Model, notes: Sequence[str], rows: Inspection | None) -> list[str]:
    order = by_interest(model)
    leading = [j for j in order[:3] if model.prior_labels[j] != "flat"] or order[:1]
    sentences = [Densities(Coefficient(model, j)).sentences() for j in leading]
    if model.beliefs.informative:
        warnings = [f"! {text.removeprefix('! ')}" for text in disagreement(model)]
        sentences += warnings or ["The rows do not conflict with the priors."]
    sentences += [n for n in notes if n.startswith("!") and n not in sentences]
    if rows:
        broken = [f"! {check.advice}" for check in rows.checks.each if check.holds is False]
        tested = rows.checks.normality.holds is not None
        sentences += broken or ["The residuals show no broken assumption."] * tested
    return sentences


def _picture(title: str, study: Study, caption: str | None = None) -> Picture:
    study.table  # noqa: B018 (what does not exist is refused here, before any drawing)
    return Picture(title, caption or study.sentences(), study.plot)


def estimate_pictures(of: Coefficient) -> Iterator[Picture]:
    if len(of.model.coding.names) > 2:
        yield _picture("All the slopes", Forest.of(of.model, None, 0.95))
    caption = "What was known, what the rows say, and the two together."
    yield _picture(f"What to believe about {of.phrase}", Densities(of), caption)


def _curve(rows: Inspection) -> Iterator[Picture]:
    yield _picture("The fit over the rows", rows.curve())


def _convergence(of: Coefficient, source: Source) -> Iterator[Picture]:
    _require_exact(of, "convergence")
    study = Convergence.over(of, source, 0.95, points_for(of.model, 14))
    if study.table["map"].count() > 1:
        yield _picture("As the rows arrived", study, "MLE and MAP with their intervals.")
        if of.prior:
            yield Picture("The prior fades", study.sentences(), study.plot_share)


def _require_exact(of: Coefficient, method: str) -> None:
    if of.model.slow:
        raise EstimateError(f"It needs many runs of the sampler. Fit.{method} makes it.")


def _sensitivity(of: Coefficient) -> Iterator[Picture]:
    _require_exact(of, "sensitivity")
    level = of.model.coding.terms[of.j] == "Intercept"  # whether a level exceeds 0 is seldom news
    threshold = float(f"{of.prior.quantile(np.array([0.5]))[0]:.6g}") if level and of.prior else 0.0
    study = Sensitivity(of, threshold, 0.95, points_for(of.model, 13), tolerance=3e-4)
    yield _picture("With a narrower or wider prior", study)
    yield Picture("With the prior centred elsewhere", "", partial(study.plot, varied="centre"))


def _risk(of: Coefficient) -> Iterator[Picture]:
    yield _picture("When the prior helps", Risk(of, None))


def _plan(of: Coefficient) -> Iterator[Picture]:
    _require_exact(of, "plan")
    of.require_spread()
    half = float(f"{np.ptp(of.interval(0.95)) / 2:.2g}")
    yield _picture("Whether to measure more", Plan(of, 0.1, half, 0.95, points_for(of.model, 10)))


def _residuals(model: Model, rows: Inspection) -> Iterator[Picture]:
    rows._with_residuals()
    sample = f" Shown are {SAMPLE:,} random rows and the most extreme." * (model.n > SAMPLE)
    if model.design.formula.terms:
        yield Picture("Residuals", f"Look for a bend or a funnel.{sample}", rows.plot_residuals)
        yield Picture(
            "Leverage", "Rows far out in both directions sway the fit.", rows.plot_leverage
        )
    yield Picture("Normality", "Normal errors follow the line.", rows.plot_qq)


def _predictive(model: Model, rows: Inspection, prior: bool) -> Iterator[Picture]:
    model.refuse_effects("Joint predictive draws")
    if prior:
        require_proper(model, "prior sample")
    title = f"What the {'prior' if prior else 'posterior'} expects"
    caption = "The observed rows should look like one of the simulated sets."
    yield Picture(title, caption, partial(rows.plot_predictive, prior=prior))
