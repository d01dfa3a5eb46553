"""The residuals of the fitted rows: each row's influence, and the sums that the checks need."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from priorfit.data.source import Source
from priorfit.inference.assumptions import (
    EXACT_ROWS,
    CurvatureSums,
    ResidualSums,
    Suspects,
    largest,
)
from priorfit.model.groups import Groups
from priorfit.model.model import Model
from priorfit.model.process import Process, inputs_of
from priorfit.model.runs import Projection, Run, least_squares_basis
from priorfit.numerics import Floats, Ints
from priorfit.results.prediction import given_states, own_state, row_map
from priorfit.results.row_names import RowName

COLUMNS = ["fitted", "residual", "leverage", "standardised", "studentised", "cooks_distance"]


def _basis(model: Model) -> Floats:
    return model.term.basis if model.term else least_squares_basis(model.regression)


def projection_of(model: Model) -> Projection:
    """Return the projection whose runs `Residuals` takes."""
    projection = Projection(model.regression, _basis(model), None)
    if model.term:
        projection.step = model.term.rows_per_run
    elif effects := model.regression.effects:  # the checks sum each run by level
        projection.step = max(projection.step, len(effects.weights))
    return projection


@dataclass(frozen=True, eq=False)
class Residuals:
    """The fitted values include any group effects or function, at the MLE's parameters."""

    model: Model
    run: Run
    fitted: Floats  # less the offset
    values: Floats
    leverage: Floats

    @classmethod
    def of(cls, model: Model, run: Run) -> "Residuals":
        if not model.term:
            return cls(model, run, run.combined[:, 0], run.residuals, run.leverage)
        _, means, variances, sigma = given_states(
            model.term, [own_state(model.term.maximum.state)], run
        )
        leverage = variances[:, 0] / (run.noise * sigma**2)
        leverage = np.where(leverage > 1 - 1e-11, 1.0, leverage)
        return cls(model, run, means[:, 0], run.response - means[:, 0], leverage)

    @cached_property
    def sds(self) -> Floats:
        """Of each residual. A row of leverage 1 has none."""
        spare = np.where(self.leverage < 1, 1 - self.leverage, np.nan)
        return np.sqrt(self.run.noise * spare) * (self.model.wald.scale[0] or np.nan)

    def influence(self) -> list[Floats]:
        """Return the COLUMNS. Leaving a row out lowers the RSS by w e^2 / (1 - leverage)."""
        model, leverage, df = self.model, self.leverage, self.model.fit.df[0]
        residual = np.where(leverage < 1, self.values, 0.0)
        standardised = studentised = residual / self.sds
        with np.errstate(divide="ignore", invalid="ignore"):
            if not model.known_sigma:
                left = df - standardised**2  # (df - 1) s^2 without the row, over s^2
                studentised = standardised * np.sqrt(
                    (df - 1) / np.where(left > 1e-13 * df, left, 0.0)
                )
            cook = standardised**2 * leverage / ((1 - leverage) * (model.n - df))
        return [self.fitted + self.run.offset, residual, leverage, standardised, studentised, cook]


def _influence(model: Model, run: Run) -> list[Floats]:
    return Residuals.of(model, run).influence()


def influence_runs(model: Model, source: Source) -> Iterator[Floats]:
    """Yield the COLUMNS (6, rows) for every row of the source, with NaN for the unused."""
    nothing = np.zeros(len(model.coding.names), dtype=bool)
    rows = row_map(model, _basis(model), nothing, partial(_influence, model), len(COLUMNS))
    return rows.of_fitted(source)


FITTED = "the fitted value"
_MOST_CUBES = 3  # with more columns than this, only their squares are tried
_MANY_ROWS, _STRIDE = 250_000, 13  # a prime, which few designs repeat by


@dataclass(frozen=True, slots=True, eq=False)
class Findings:
    sums: ResidualSums
    curvature: CurvatureSums
    suspects: Suspects[RowName]
    spare: float  # the sum of 1 - leverage

    def merge(self, later: "Findings") -> "Findings":
        return Findings(
            self.sums.merge(later.sums),
            self.curvature.merge(later.curvature),
            self.suspects.merge(later.suspects),
            self.spare + later.spare,
        )


@dataclass(frozen=True, eq=False)
class Examiner:
    """Turns runs of a model's residuals into `Findings`."""

    model: Model

    @cached_property
    def _columns(self) -> tuple[list[str], Floats, Floats]:
        """The numeric columns and any inputs of a kernel, with a centre and a size for each."""
        model, dense = self.model, self.model.coding.dense
        means, sds = (own[dense] for own in model.regression.overall.means_and_sds())
        names = [model.coding.terms[j] for j in dense]
        if isinstance(term := model.term, Process):
            names += term.cov.inputs
            means, sds = np.append(means, term.scales.middle), np.append(sds, term.scales.span)
        return names, means, np.where(sds > 0, sds, 1.0)

    @cached_property
    def candidates(self) -> list[str]:
        """What each candidate is a power of. The fitted value's square shows interactions."""
        names = self._columns[0]
        cubes = names if len(names) <= _MOST_CUBES else []
        several = len(set(self.model.coding.terms) - {"Intercept"}) > 1
        return [*names, *cubes, *([FITTED] if several else [])]

    @cached_property
    def one_row_each(self) -> bool:
        """Whether each row has an effect to itself, which leaves the residuals independent."""
        term = self.model.term
        return isinstance(term, Groups) and any(f.size == self.model.n for f in term.factors)

    @cached_property
    def factor(self) -> tuple[int, int, float]:
        """The largest factor of intercepts: its number, its levels, and sigma^2 / its sd^2."""
        term, effects = self.model.term, self.model.regression.effects
        if effects:
            return 0, len(effects.weights), 0.0
        if isinstance(term, Groups):
            sds = dict(zip(term.names, term.maximum.components, strict=True))
            for i, each in sorted(enumerate(term.factors), key=lambda pair: -pair[1].size):
                if each.names == ["Intercept"] and (sd := sds[each.sd_names[0]]) > 0:
                    return i, each.size, float(term.maximum.state.sigma[0] / sd) ** 2
        return 0, 0, 0.0

    @cached_property
    def stride(self) -> int:
        """Among very many rows, a sample shows every bend that is large enough to matter."""
        model = self.model
        return _STRIDE if model.n >= _MANY_ROWS and not model.regression.levels else 1

    def findings(self, residuals: Residuals) -> Findings:
        model, run = self.model, residuals.run
        root, spare = run.noise**-0.5, 1 - residuals.leverage
        if model.term:
            e = residuals.values * root / model.term.maximum.state.sigma[0]
            rows, sums, level = self._standardised(residuals)
            variances = np.ones(len(e))
        else:
            e = residuals.values * root / (np.sqrt(model.fit.rss[0] / model.n) or 1.0)
            rows, level = self._weighted(run, e, root)
            sums = ResidualSums.of(rows, run.combined[:, 1:], self._is_exact)
            variances = np.where(spare > 0, spare, np.inf)
        at = largest(rows[0] ** 2 / variances)
        names = [RowName.of(run.chunk, run.rows.start + i) for i in at.tolist()]
        suspects = Suspects(rows[:, at], variances[at], names)
        return Findings(sums, self._curvature(run, e, root, level), suspects, float(spare.sum()))

    @property
    def _is_exact(self) -> bool:
        """Whether the rows are few, and `hat_matrix` is exact for them."""
        regression = self.model.regression
        return regression.n <= EXACT_ROWS and len(regression.groupings) <= 1

    def _weighted(self, run: Run, e: Floats, root: Floats) -> tuple[Floats, Ints | None]:
        u, effects, level = run.combined[:, 1:], self.model.regression.effects, None
        rows = np.empty((3 + u.shape[1], len(e)))
        rows[0], rows[1:3] = e, 0.0
        np.multiply(u.T, root, out=rows[3:])
        if effects:
            rows[1] = level = run.places[effects.largest] - effects.first.start
            rows[2] = np.sqrt(run.effect_variance + 1 / effects.total[0]) * root
            rows[3] = 0.0  # the levels span the constant
        return rows, level

    def _standardised(self, residuals: Residuals) -> tuple[Floats, ResidualSums, Ints | None]:
        """With a term, leverages are large and unequal, so each residual is put in its own sds."""
        term, run, sds = self.model.term, residuals.run, residuals.sds
        assert term
        state, columns = term.maximum.state, term.columns(run.own, run.combined[:, 1:])
        spread = state.rows(columns).loadings @ state.root[0]
        shared = state.neighbours(columns) + np.einsum("rm,rm->r", spread[:-1], spread[1:])
        predictors = run.combined[:, 1:]
        if not self.one_row_each:  # or else each effect would be a multiple of its residual
            predictors = np.column_stack([predictors, residuals.fitted - run.combined[:, 0]])
        if isinstance(term, Process):  # the spread can change with an input, as the function does
            z = (inputs_of(self.model.design, run.own) - term.scales.middle) / term.scales.span
            predictors = np.column_stack([predictors, z, z**2])
        rows = np.zeros((3, len(sds)))
        rows[0] = np.nan_to_num(residuals.values / sds)
        hat = float(np.nansum(shared / (sds[:-1] * sds[1:])))
        which, levels, _ = self.factor
        level = columns.levels[which] if levels else None
        return rows, ResidualSums.of_standardised(rows, predictors, hat), level

    def _curvature(self, run: Run, e: Floats, root: Floats, level: Ints | None) -> CurvatureSums:
        model, (names, centres, sizes), count = self.model, self._columns, len(self.candidates)
        at = slice(None, None, self.stride)
        u, k, e = run.combined[at, 1:].T, len(names), e[at]
        columns = np.empty((len(u) + count + 1, len(e)))
        columns[: len(u)], z = u, columns[len(u) : -1]
        blocks = run.numeric
        if isinstance(model.term, Process):
            blocks = [*blocks, inputs_of(model.design, run.own)]
        if k:
            np.concatenate([block[at].T for block in blocks], out=z[:k])
            z[:k] -= centres[:, None]
            z[:k] *= 1 / sizes[:, None]
            if k <= _MOST_CUBES:
                z[k : 2 * k] = z[:k] * z[:k] * z[:k]
            z[:k] *= z[:k]
        if FITTED in self.candidates:
            z[-1] = ((self._fixed_part(run)[at] - self._response[0]) / self._response[1]) ** 2
        if model.design.noise_columns:
            columns[:-1] *= root[at]
        columns[-1] = e
        return CurvatureSums.of(columns, count, root, level, self.factor[1])

    def _fixed_part(self, run: Run) -> Floats:
        """The fitted values, without pooled effects: those follow the rows' own noise."""
        if term := self.model.term:
            return run.combined @ np.append(1.0, term.maximum.state.mean[0])
        return run.combined[:, 0]

    @cached_property
    def _response(self) -> tuple[float, float]:
        means, sds = self.model.regression.overall.means_and_sds()
        return means[-1], sds[-1] or 1.0
