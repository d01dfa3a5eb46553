"""From a formula, rows and a kernel to a fitted process. A first pass finds the scales of both."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from priorfit.data.columns import Chunk, stacked
from priorfit.data.source import Held, Source
from priorfit.design.design import Design
from priorfit.design.expressions import Factor
from priorfit.design.formula import Formula, parse
from priorfit.design.structure import column_names
from priorfit.errors import DataError, EstimateError, FormulaError
from priorfit.model.approximation import approximate
from priorfit.model.model import Model
from priorfit.model.process import Process, inputs_of
from priorfit.model.regression import Regression, refuse_slips
from priorfit.numerics import Floats
from priorfit.priors.assignment import Priors, Sigma
from priorfit.priors.kernels import Kernel
from priorfit.scan.passes import cleaned, tally_source
from priorfit.scan.tally import Tally
from priorfit.solvers.covariance import Scales

EXACT_ROWS = (3_000, 5_000)  # by default, with up to two inputs and with more
MOST_EXACT_ROWS = 12_000
MOST_INPUTS = 100
_SAMPLE = 8_000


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


@dataclass(frozen=True, eq=False)
class Survey:
    """What the first pass finds: the mean's summary, the inputs' range, and a random sample."""

    tally: Tally
    ends: Floats  # (2, inputs)
    sample: Chunk | None
    keys: Floats  # the sample holds the rows with the lowest of these random numbers
    most: int

    @classmethod
    def of(cls, design: Design, source: Source, most: int) -> "Survey":
        return source.reduce(design.requests({}), partial(_survey, design, most), cls.merge)

    def merge(self, other: "Survey") -> "Survey":
        tally = self.tally.merge(other.tally)
        if self.sample is None or other.sample is None:
            return replace(other if self.sample is None else self, tally=tally)
        ends = np.array(
            [np.minimum(self.ends, other.ends)[0], np.maximum(self.ends, other.ends)[1]]
        )
        keys = np.append(self.keys, other.keys)
        return Survey(tally, ends, stacked(self.sample, other.sample), keys, self.most).thinned()

    def thinned(self) -> "Survey":
        if self.sample is None or len(self.keys) <= self.most:
            return self
        at = np.sort(np.argpartition(self.keys, self.most)[: self.most])
        return replace(self, sample=self.sample.take(at), keys=self.keys[at])


def _survey(design: Design, most: int, chunk: Chunk) -> Survey:
    tally, (chunk, _) = tally_source(design, Held([chunk])), cleaned(design, chunk)
    if not len(chunk):
        return Survey(tally, np.empty(0), None, np.empty(0), most)
    X = inputs_of(design, chunk)
    keys = np.random.default_rng([chunk.place.rows[0], len(X)]).random(len(X))
    return Survey(tally, np.array([X.min(axis=0), X.max(axis=0)]), chunk, keys, most).thinned()


def process_model(
    text: str,
    mean: str,
    kernel: Kernel,
    design: Design,
    source: Source,
    priors: Priors,
    sigma: Sigma,
    method: str,
) -> Model:
    if method not in ("auto", "exact", "approximate"):
        raise EstimateError(f"method is 'auto', 'exact' or 'approximate', not {method!r}.")
    most = MOST_EXACT_ROWS if method == "exact" else EXACT_ROWS[len(design.formula.inputs) > 2]
    survey = Survey.of(design, source, max(most, _SAMPLE))
    regression = Regression(design, survey.tally)
    refuse_slips(regression)
    process = Process(
        regression, text, mean, kernel, _scales(regression, survey, mean), {}, survey.sample
    )
    process, named = process.with_settings(priors, 1.0 if design.sigmas else sigma)
    model, n = Model(regression, named, sigma, term=process).checked(), regression.n
    if n <= most and method != "approximate":
        return replace(model, term=process.searched())
    if method == "exact":
        raise DataError(f"The exact method takes up to {most:,} rows, not {n:,}. Leave method out.")
    if not source.repeatable:
        raise DataError(
            f"With {n:,} rows a Gaussian process needs them twice, and this source can be read "
            "only once. Pass a file, a frame or a list of frames."
        )
    return replace(model, term=approximate(process, source))


def process_of_rows(model: Model, chunks: list[Chunk]) -> Model:
    """Fit the same process, with the same transforms, to other rows."""
    process = model.term
    assert isinstance(process, Process)
    own = process.text, process.mean, process.kernel, model.design
    return process_model(*own, Held(chunks), model.given, model.sigma, "auto")


def _scales(regression: Regression, survey: Survey, mean: str) -> Scales:
    fit, design = regression.fit, regression.design
    squares = fit.total_ss[0] if mean == "0" else fit.rss[0] or fit.centred_ss[0]
    if regression.n < 3 or not squares:
        raise DataError("A Gaussian process needs 3 or more rows, and a response that varies.")
    spans = np.ptp(survey.ends, axis=0)
    if not spans.all():
        name = design.formula.inputs[spans.argmin()].label
        raise DataError(f"The input {name!r} has one value in all the rows. Leave it out.")
    assert survey.sample
    values = np.vstack([inputs_of(design, survey.sample), survey.ends])
    return Scales(
        response=float(np.sqrt(squares / regression.weight)),
        noise=float(np.sqrt(squares / regression.n)),
        middle=tuple(survey.ends.mean(axis=0).tolist()),
        span=tuple(spans.tolist()),
        extent=tuple(map(_extent, values.T)),
    )


def _extent(values: Floats) -> float:
    """Return the span without its wide gaps, if those make up most of it."""
    gaps, span = np.diff(np.unique(values)), float(np.ptp(values))
    wide = (gaps > 20 * np.median(gaps)) & (gaps > span / 50)
    rest = float(gaps[~wide].sum())
    return rest if len(gaps) >= 5 and rest < span / 4 else span
