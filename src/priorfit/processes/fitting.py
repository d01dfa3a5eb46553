"""From a formula, rows and a kernel to a fitted process."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from priorfit.data.columns import Chunk
from priorfit.data.source import Source
from priorfit.design.design import Design
from priorfit.design.expressions import Factor
from priorfit.design.formula import Formula, parse
from priorfit.design.structure import column_names
from priorfit.errors import DataError, EstimateError, FormulaError, PriorError, suggestion
from priorfit.numerics import Floats
from priorfit.priors.assignment import Name, Named, by_name, check_names, prior_key
from priorfit.priors.distributions import Prior
from priorfit.priors.kernels import Kernel, Setting, checked_setting
from priorfit.processes.approximation import Resolution, approximate
from priorfit.processes.covariance import Covariance, Scales
from priorfit.processes.evidence import Observations
from priorfit.processes.rows import Layout, Survey
from priorfit.processes.search import Objective, search
from priorfit.results.model import Model
from priorfit.results.slips import refuse_slips
from priorfit.scan.tally import Tally

EXACT_ROWS = (3_000, 5_000)  # by default, with up to two inputs and with more
MOST_EXACT_ROWS = 12_000
MOST_INPUTS = 100
_SAMPLE = 8_000


@dataclass(frozen=True, eq=False)
class Specification:
    """All that was decided before the search. The design's formula is that of the mean."""

    text: str
    mean: str
    design: Design
    tally: Tally
    kernel: Kernel
    scales: Scales
    settings: Mapping[str, Setting]  # of hyperparameters, sigma among them
    priors: Named  # of the mean's coefficients

    @cached_property
    def layout(self) -> Layout:
        model = Model(self.design, self.tally, self.priors, 1.0)
        inputs = [variable.label for variable in self.design.formula.inputs]
        return Layout(
            model, Covariance(self.kernel, inputs, self.scales, self.settings), self.mean != "0"
        )


@dataclass(frozen=True, eq=False)
class Fitted:
    spec: Specification
    data: Observations
    rows: Chunk | None  # all of them if exact; otherwise a sample for pictures, which is not saved
    modes: list[Floats]  # the logs of the free hyperparameters: at the MAP, then at lesser peaks
    converged: bool
    resolution: Resolution | None  # None if exact


def mean_formula(formula: Formula, mean: str) -> Formula:
    """Return the formula of the mean, which also holds the inputs."""
    if not isinstance(mean, str):
        raise FormulaError("mean is the right side of a formula, such as '1', '0' or 'x + g'.")
    inputs = [term[0] for term in formula.terms if len(term) == 1]
    plain = all(not isinstance(v, Factor) and len(column_names(v)) == 1 for v in inputs)
    if (
        not (inputs and plain and len(inputs) == len(formula.terms))
        or formula.absorbed
        or formula.pooled
    ):
        raise FormulaError(
            "The formula of a Gaussian process lists its numeric inputs, as in y ~ x + log(z). "
            "They interact by themselves. Factors and other terms belong in mean= (--mean)."
        )
    if not formula.intercept:
        raise FormulaError("For a mean of zero, pass mean='0' (--mean 0).")
    if len(inputs) > MOST_INPUTS:
        raise FormulaError(f"A Gaussian process takes up to {MOST_INPUTS} inputs. Use fewer.")
    own = parse(f"`(response)` ~ {'1' if mean == '0' else mean}")
    if own.absorbed or own.pooled or own.dot is not None or (formula.response,) in own.terms:
        raise FormulaError("The mean takes no '.', no | and not the response. Name its terms.")
    offsets = formula.offsets + own.offsets
    return replace(own, response=formula.response, offsets=offsets, inputs=tuple(inputs))


def fit_process(
    text: str,
    mean: str,
    design: Design,
    source: Source,
    kernel: Kernel,
    given: Mapping[Name, Prior | float],
    method: str,
) -> Fitted:
    if method not in ("auto", "exact", "approximate"):
        raise EstimateError(f"method is 'auto', 'exact' or 'approximate', not {method!r}.")
    most = MOST_EXACT_ROWS if method == "exact" else EXACT_ROWS[len(design.formula.inputs) > 2]
    survey = Survey.of(design, source, max(most, _SAMPLE))
    spec = _specified(text, mean, design, survey, kernel, given)
    layout, n = spec.layout, spec.layout.model.n
    assert survey.sample
    sample = layout.exact(survey.sample)
    if n <= most and method != "approximate":
        best, others = search(Objective(sample, layout.cov, True))
        return Fitted(spec, sample, survey.sample, [best.x, *others], best.converged, None)
    if method == "exact":
        raise DataError(f"The exact method takes up to {most:,} rows, not {n:,}. Leave method out.")
    if not source.repeatable:
        raise DataError(
            f"With {n:,} rows a Gaussian process needs them twice, and this source can be read "
            "only once. Pass a file, a frame or a list of frames."
        )
    data, best, resolution = approximate(layout, source, sample)
    return Fitted(spec, data, survey.sample, [best.x], best.converged, resolution)


def _specified(
    text: str,
    mean: str,
    design: Design,
    survey: Survey,
    kernel: Kernel,
    given: Mapping[Name, Prior | float],
) -> Specification:
    model = Model(design, survey.tally, {}, None)
    refuse_slips(model)
    fit, weight = model.fit, model.summary.gram.high[0, 0, 0]
    squares = fit.total_ss[0] if mean == "0" else fit.rss[0] or fit.centred_ss[0]
    if model.n < 3 or not squares:
        raise DataError("A Gaussian process needs 3 or more rows, and a response that varies.")
    spans = np.ptp(survey.ends, axis=0)
    if not spans.all():
        name = design.formula.inputs[spans.argmin()].label
        raise DataError(f"The input {name!r} has one value in all the rows. Leave it out.")
    sizes = float(np.sqrt(squares / weight)), float(np.sqrt(squares / model.n))
    scales = Scales(*sizes, tuple(survey.ends.mean(axis=0).tolist()), tuple(spans.tolist()))
    bare = Specification(text, mean, design, survey.tally, kernel, scales, {}, {})
    own, settings, priors = bare.layout.cov.known, {}, {}
    coefficients = model.coding.prior_names() * (mean != "0")
    for name, value in given.items():
        if isinstance(name, str) and prior_key(name) in map(prior_key, own):
            settings[name] = checked_setting(name, value)
        elif isinstance(name, tuple) or (
            coefficients and prior_key(str(name)) in map(prior_key, ["*", *coefficients])
        ):
            priors[name] = value
        else:
            known = [*bare.layout.cov.names, *coefficients]
            raise PriorError(
                f"No hyperparameter or coefficient is {name!r}. {suggestion(str(name), known)}"
            )
    check_names(named := by_name(priors), coefficients)  # type: ignore[arg-type]
    return replace(bare, settings=settings, priors=named)
