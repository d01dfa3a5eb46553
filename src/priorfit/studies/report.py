"""The report of a fit."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from priorfit.data.source import Source
from priorfit.errors import EstimateError
from priorfit.model.groups import Groups
from priorfit.model.model import Model
from priorfit.model.process import Process
from priorfit.numerics.digits import typed, with_interval
from priorfit.report.page import Page, Picture
from priorfit.results import table
from priorfit.results.heterogeneity import Heterogeneity
from priorfit.results.notes import disagreement
from priorfit.studies.convergence import Convergence
from priorfit.studies.densities import Densities, Forest
from priorfit.studies.inspection import Inspection, keep_held_rows, keep_rows
from priorfit.studies.plan import Plan
from priorfit.studies.pooling import MetaAnalysis, Shrinkage
from priorfit.studies.risk import Risk
from priorfit.studies.sensitivity import Sensitivity
from priorfit.studies.study import Coefficient, Component, Quantity, Study, by_interest, points_for

_MOST_PICTURES = 6  # of a term

_Maker = Callable[[], Iterable[Picture]]


def held_rows(model: Model) -> Inspection | None:
    held = model.term and model.term.held
    return Inspection(model, keep_held_rows(model, held)) if held else None


def main_study(model: Model) -> Study:
    """Return the picture that says most, of those that need no rows."""
    if studies := Heterogeneity.of(model):
        return MetaAnalysis(studies, 0.95)
    if isinstance(model.term, Groups):
        return Shrinkage.of(model, None, None, 0.95)
    slopes = sum(term != "Intercept" for term in model.coding.terms)
    with_priors = sum(label != "flat" for label in model.beliefs.labels)
    one = slopes <= 1 or with_priors == 1
    return Densities(Coefficient.named(model, None)) if one else Forest.of(model, None, 0.95)


def report_page(model: Model, source: Source | None, more: Mapping[str, str]) -> Page:
    """A picture that does not exist for this fit is left out, with the reason."""
    rows = Inspection(model, keep_rows(model, source)) if source else held_rows(model)
    checked = rows if source or model.holds_its_rows else None
    makers: dict[str, _Maker] = {}
    if Heterogeneity.of(model):
        makers["the studies"] = lambda: [_picture("The studies", main_study(model))]
    if isinstance(model.term, Groups):
        makers["the groups"] = partial(_shrinkage, model, model.term)
    if rows and isinstance(model.term, Process):
        makers["the function"] = partial(_functions, model, model.term, rows)
    if model.coefficient_names or Component.all_of(model):
        of = Quantity.named(model, None)
        makers["prior, likelihood and posterior"] = partial(_estimates, of)
    studies = Heterogeneity.of(model)  # each row has an effect of its own, so it has no residual
    if rows and not (studies or isinstance(model.term, Process)):
        makers["the fitted curve"] = partial(_curve, rows)
    if not model.term:
        makers |= _of_the_prior(Coefficient.named(model, None), source)
    if rows and not studies:
        makers["residuals"] = partial(_residuals, model, rows)
    if rows:
        makers["the posterior predictive check"] = partial(_predictive, rows, False)
        if model.beliefs.informative and not model.term:
            makers["the prior predictive check"] = partial(_predictive, rows, True)
    pictures, left_out = list[Picture](), []
    for name, make in makers.items():
        try:
            pictures += make()
        except EstimateError as error:
            left_out.append(f"No picture of {name}. {error}")
    if not checked:
        left_out.append("The rows were not passed, so the assumptions are not checked.")
    sheets = [table.sheet(model, 0.95), *([checked.checks.sheet()] if checked else [])]
    sentences = _opening(model, sheets[0].notes, checked)
    return Page(
        table.heading(model), sentences, sheets, pictures, left_out, {**table.record(model), **more}
    )


def _of_the_prior(of: Coefficient, source: Source | None) -> dict[str, _Maker]:
    makers: dict[str, _Maker] = {}
    if source and source.repeatable:
        makers["convergence"] = partial(_convergence, of, source)
    if of.prior:
        makers |= {"sensitivity": partial(_sensitivity, of), "errors": partial(_risk, of)}
    return makers | {"further rows": partial(_plan, of)}


def _opening(model: Model, notes: Sequence[str], rows: Inspection | None) -> list[str]:
    order = by_interest(model) if model.coefficient_names else []
    leading = [j for j in order[:3] if model.beliefs.labels[j] != "flat"]
    if not (model.term and model.term.leads):
        leading = leading or order[:1]
    sentences = [Densities(Coefficient(model, j)).sentences() for j in leading]
    if values := [_with_interval(each) for each in Component.all_of(model)[:_MOST_PICTURES]]:
        sentences.append(f"The most probable values, with 95% intervals, are {', '.join(values)}.")
    if model.beliefs.on_coefficients:
        warnings = [f"! {text.removeprefix('! ')}" for text in disagreement(model)]
        sentences += warnings or ["The rows do not conflict with the priors."]
    sentences += [n for n in notes if n.startswith("!") and n not in sentences]
    if rows:
        broken = [f"! {check.advice}" for check in rows.checks.each if check.holds is False]
        sound = rows.checks.normality.holds is not None and not rows.checks.stated_sigma
        sentences += broken or (["The residuals show no broken assumption."] if sound else [])
    return sentences


def _with_interval(of: Quantity) -> str:
    estimate, lower, upper = with_interval(of.estimate, *of.interval(0.95), digits=3)
    return f"{of.name} {estimate} ({lower} to {upper})"


def _shrinkage(model: Model, groups: Groups) -> Iterator[Picture]:
    varying = [(each.label, name) for each in groups.factors for name in each.names]
    for factor, term in varying[:_MOST_PICTURES]:
        yield _picture(f"Pooling {term}", Shrinkage.of(model, factor, term, 0.95))


def _functions(model: Model, process: Process, rows: Inspection) -> Iterator[Picture]:
    for name in process.ranked_columns(model.posterior.mode)[:_MOST_PICTURES]:
        yield _picture(f"The function along {name}", rows.curve(name))


def _picture(title: str, study: Study, caption: str | None = None) -> Picture:
    study.table  # noqa: B018 (what does not exist is refused here, before any drawing)
    return Picture(title, caption or study.sentences(), study.plot)


def _estimates(of: Quantity) -> Iterator[Picture]:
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
    median = of.prior.quantile(np.array([0.5]))[0] if level and of.prior else 0.0
    threshold = float(typed(median, error=np.ptp(of.interval(0.95)) / 40))
    study = Sensitivity(of, threshold, 0.95, points_for(of.model, 13), tolerance=3e-4)
    yield _picture("With a narrower or wider prior", study)
    yield Picture("With the prior centred elsewhere", "", partial(study.plot, varied="centre"))


def _risk(of: Coefficient) -> Iterator[Picture]:
    yield _picture("When the prior helps", Risk.at_mode(of, None))


def _plan(of: Coefficient) -> Iterator[Picture]:
    _require_exact(of, "plan")
    of.require_spread()
    half = float(f"{np.ptp(of.interval(0.95)) / 2:.2g}")
    yield _picture("Whether to measure more", Plan(of, 0.1, half, 0.95, points_for(of.model, 10)))


def _residuals(model: Model, rows: Inspection) -> Iterator[Picture]:
    rows._with_residuals()
    shown = rows.table["random"].sum()
    sample = f" Shown are {shown:,} random rows and the most extreme." if shown < model.n else ""
    if model.design.formula.terms or model.term:
        yield Picture("Residuals", f"Look for a bend or a funnel.{sample}", rows.plot_residuals)
        yield Picture(
            "Leverage", "Rows far out in both directions sway the fit.", rows.plot_leverage
        )
    yield Picture("Normality", "Normal errors follow the line.", rows.plot_qq)


def _predictive(rows: Inspection, prior: bool) -> Iterator[Picture]:
    if prior:
        rows._model.require("proper priors")
    title = f"What the {'prior' if prior else 'posterior'} expects"
    caption = "The observed rows should look like one of the simulated sets."
    yield Picture(title, caption, partial(rows.plot_predictive, prior=prior))
