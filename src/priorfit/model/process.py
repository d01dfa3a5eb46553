"""A Gaussian process: y = linear mean + a function drawn from a kernel + noise."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from priorfit.data.columns import Chunk
from priorfit.design.design import Design
from priorfit.design.expressions import finite_values
from priorfit.errors import EstimateError, PriorError, listing, suggestion
from priorfit.model.kernel_search import search
from priorfit.model.regression import Regression
from priorfit.model.runs import Projection, Run, observed_rows
from priorfit.model.term import Noise, Term
from priorfit.numerics import Floats
from priorfit.priors.assignment import (
    Named,
    Priors,
    Sigma,
    by_name,
    check_names,
    keys_among,
    prior_key,
)
from priorfit.priors.kernels import Kernel, Setting, checked_setting
from priorfit.priors.prior import Univariate
from priorfit.priors.text import read_if_text
from priorfit.report.sheet import number
from priorfit.solvers.covariance import Covariance, Scales
from priorfit.solvers.kernel import KernelColumns, KernelMaximum, KernelSolver, Observations

_TOO_COARSE = 0.02  # of the noise's variance


@dataclass(frozen=True)
class Resolution:
    """The basis of an approximate process."""

    basis: str
    nodes: int
    passes: int
    missed: float  # the variance that the basis cannot represent, over that of the noise


def inputs_of(design: Design, chunk: Chunk) -> Floats:
    return np.column_stack([finite_values(v, chunk, design.states) for v in design.formula.inputs])


@dataclass(frozen=True, eq=False)
class Process(Term):
    """The regression is that of the mean."""

    regression: Regression
    text: str
    mean: str
    kernel: Kernel
    scales: Scales
    settings: Mapping[str, Setting]  # of hyperparameters, sigma among them
    rows: Chunk | None  # all of them if exact; otherwise a sample for pictures, which is not saved
    reduced: Observations | None = None  # the few rows that stand for all, if it is approximate
    resolution: Resolution | None = None
    modes: tuple[Floats, ...] = ()  # the logs of the free hyperparameters at some peaks, best first

    kind = "a Gaussian process"
    leads = True

    @cached_property
    def cov(self) -> Covariance:
        inputs = [variable.label for variable in self.regression.design.formula.inputs]
        return Covariance(self.kernel, inputs, self.scales, self.settings)

    @property
    def names(self) -> list[str]:
        return self.cov.names[:-1]

    @property
    def has_mean(self) -> bool:
        return self.mean != "0"

    @property
    def held(self) -> Chunk | None:
        return self.rows

    @cached_property
    def _pivots(self) -> Floats:
        """Where the kernel's lines are measured from. An intercept takes up the difference."""
        middles = np.array(self.scales.middle)[self.cov.lines]
        return middles if self.has_mean and self.regression.coding.intercept else 0 * middles

    @cached_property
    def basis(self) -> Floats:
        """u holds the slopes of the kernel's lines, and then the mean's whitened coefficients."""
        plain = self.regression.fit.basis
        lines = np.zeros((len(plain), len(self.cov.lines)))
        if not self.has_mean:
            return np.column_stack([np.zeros(len(plain)), lines])
        lines[0] = -self._pivots
        return np.column_stack([plain[:, 0], lines, plain[:, 1:]])

    def columns(self, rows: Chunk, loadings: Floats) -> KernelColumns:
        X, H = inputs_of(self.regression.design, rows), np.array(loadings)
        H[:, : len(self._pivots)] = X[:, self.cov.lines] - self._pivots
        return KernelColumns(X - self.scales.middle, H)

    def line_columns(self, X: Floats) -> Floats:
        """Return the loadings on the kernel's lines, for inputs as `columns` gives them."""
        return (X + self.scales.middle)[:, self.cov.lines] - self._pivots

    @property
    def rows_per_run(self) -> int:
        return 25_000_000 // max(len(self.data.nodes), 300)

    def runs(self, chunk: Chunk, rows: int = 100_000) -> Iterator[Run]:
        projection = Projection(self.regression, self.basis, None)
        projection.step = min(rows, 100 * projection.step)
        return projection.runs(chunk, observed_rows(self.regression, chunk)[1], observed=True)

    @cached_property
    def observations(self) -> Observations:
        """The rows that it holds."""
        assert self.rows
        each = [
            (
                *self.columns(run.own, run.combined[:, 1:]),
                run.response - run.combined[:, 0],
                run.noise,
            )
            for run in self.runs(self.rows)
        ]
        X, H, y, noise = map(np.concatenate, zip(*each, strict=True))
        return Observations(X, None, H, y, noise)

    @property
    def data(self) -> Observations:
        return self.reduced or self.observations

    def solver(self, noise: Noise = None) -> KernelSolver:
        return KernelSolver(self.data, self.cov, self.basis, self.modes)

    @cached_property
    def maximum(self) -> KernelMaximum:
        return KernelMaximum(self.solver(), self.regression.summary.log_weight[0] / 2)

    def with_settings(self, priors: Priors, sigma: Sigma) -> tuple["Process", Named]:
        """Tell the settings of hyperparameters from the priors of coefficients, with no search."""
        if not isinstance(priors, Mapping):
            priors = {} if priors is None else {"*": priors}
        coefficients = self.regression.coding.prior_names() if self.has_mean else []
        own, settings, rest = set(map(prior_key, self.cov.known)), {}, {}
        for name, value in priors.items():
            if isinstance(name, str) and prior_key(name) in own:
                settings[name] = checked_setting(name, read_if_text(value))
            elif coefficients and (
                isinstance(name, tuple)
                or keys_among(coefficients)(str(name)) in map(prior_key, ["*", *coefficients])
            ):
                rest[name] = value
            else:
                advice = suggestion(str(name), [*self.cov.names, *coefficients])
                raise PriorError(f"No hyperparameter or coefficient is {name!r}. {advice}")
        if sigma is not None:
            settings["sigma"] = checked_setting("sigma", sigma)
        check_names(named := by_name(rest), coefficients)
        return self if settings == self.settings else replace(self, settings=settings), named

    def searched(self) -> "Process":
        """Return an exact process with the peaks of its hyperparameters' posterior."""
        return replace(self, modes=tuple(search(self.solver(), self.regression.fit)))

    def under(self, priors: Priors, sigma: Sigma) -> tuple["Process", Named]:
        other, named = self.with_settings(priors, sigma)
        if other is self or not self.reduced:
            return self if other is self else other.searched(), named
        before = self.cov.values(self.modes[0][None])[0]
        start = np.log(before[other.cov.free])
        other = replace(other, modes=(start,))
        other = replace(other, modes=tuple(search(other.solver(), self.regression.fit, start)))
        after = other.cov.values(other.modes[0][None])[0]
        shape = [each.kind not in ("amplitude", "sigma") for each in self.cov.parameters]
        if np.any((after < 0.7 * before)[shape]):
            raise EstimateError(
                "Under these priors the function has finer detail than the basis that its rows "
                "were summarised in. Fit the rows again."
            )
        return other, named

    def without(self, row: Chunk, regression: Regression) -> "Process | None":
        if self.reduced or not self.rows:
            return None
        same = [self.rows.numbers[name] == values[0] for name, values in row.numbers.items()]
        for name, labels in row.labels.items():
            own = self.rows.labels[name]
            same.append(own.codes == own.levels.index(labels.levels[labels.codes[0]]))
        others = np.delete(np.arange(len(self.rows)), np.logical_and.reduce(same).argmax())
        return replace(self, regression=regression, rows=self.rows.take(others)).searched()

    @property
    def given(self) -> dict[str, Any]:
        return {name: own for name, own in self.settings.items() if name != "sigma"}

    @property
    def priors(self) -> dict[str, Univariate | float]:
        return {each.name: each.setting for each in self.cov.parameters[:-1]}

    def noise(self, stated: Sigma) -> Sigma:
        return self.cov.parameters[-1].setting

    def ranked_columns(self, mode: Floats) -> list[str]:
        """Return the inputs' columns, those along which the function changes fastest first."""
        inputs = self.regression.design.formula.inputs
        shortest = np.full(len(inputs), np.inf)
        for each, value in zip(self.cov.parameters, mode, strict=False):
            if each.column is not None and each.kind in ("length_scale", "period"):
                shortest[each.column] = min(shortest[each.column], value)
        order = np.argsort(shortest / self.scales.span, kind="stable")
        return list(dict.fromkeys(name for i in order for name, _ in inputs[i].requests()))

    def facts(self) -> dict[str, Any]:
        method = "approximate" if self.resolution else "exact"
        return {
            "formula": self.text,
            "kernel": repr(self.kernel),
            "mean": self.mean,
            "method": method,
        }

    def heading(self) -> tuple[list[str], list[str]]:
        lines = [f"Gaussian process: {self.text}", f"kernel {self.kernel!r}, mean {self.mean}"]
        return lines, [self.facts()["method"]]

    def notes(self, mode: Floats) -> Iterator[str]:
        cov, maximum = self.cov, self.maximum
        if resolution := self.resolution:
            refined = ", after refining" if resolution.passes > 1 else ""
            yield (
                f"The function is approximated by {resolution.nodes:,} "
                f"{resolution.basis}{refined}. They miss {number(100 * resolution.missed, 2)}% as "
                "much variance as the noise has."
            )
            if resolution.missed > _TOO_COARSE:
                yield (
                    "! That is too coarse, and no finer basis is allowed. Fine detail counts as "
                    "noise, so sigma is too large. Fit a narrower range of the inputs, or fewer "
                    "rows exactly."
                )
        lengths: dict[int, list[float]] = {}
        for each, value in zip(
            cov.parameters, np.maximum(mode, maximum.state.values[0]), strict=True
        ):
            if each.column is not None:
                far = value / self.scales.span[each.column] if each.kind == "length_scale" else 0.0
                lengths.setdefault(each.column, []).append(far)
        if idle := [cov.inputs[i] for i, own in lengths.items() if min(own) > 5]:
            yield f"The function hardly bends along {listing(idle)} within the range of the rows."
        vague = np.isnan(maximum.log_sds) & np.isin(range(len(cov.names)), cov.free)
        if vague.any():
            names = listing(compress(cov.names, vague))
            yield f"The rows alone hardly determine {names}, so the MLE has no interval."
        if jitter := maximum.state.jitter:
            yield f"! The covariance needed a jitter of {jitter:.2g} on each row's variance."
        if not maximum.converged:
            yield "! The search for the MLE has NOT converged. Try a simpler kernel."
        if len(cov.names) - 1 in cov.free and mode[-1] < 1e-4 * self.scales.noise:
            yield "The rows show next to no noise, so sigma is only as small as rounding allows."
