"""Quantities that are linear in a model's effects, with their MLE, MAP and posterior."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from priorfit.inference.posterior import State
from priorfit.inference.wald import tail_levels
from priorfit.model.model import Model
from priorfit.model.process import Process
from priorfit.numerics import Flags, Floats
from priorfit.numerics.mixture import Marginals
from priorfit.questions.combination import has_normal_tails, two_sided_p, wald_errors
from priorfit.questions.draws import as_marginals, even_points, with_sums
from priorfit.solvers.kernel import Factorised


class Estimates(NamedTuple):
    estimate: Floats
    se: Floats
    df: Floats


@dataclass(frozen=True, eq=False)
class Lines:
    """q quantities, each a row of `mix` times c cells.

    A cell is design @ b + offset + effects @ (absorbed effects) + shares @ f(sites), for the
    coefficients b and a Gaussian process f.
    """

    model: Model
    design: Floats  # (c, p + 1)
    offset: Floats  # (c,)
    effects: Floats  # (c, levels)
    shares: Floats  # (c, n)
    sites: Floats  # (n, inputs)
    absent: Flags  # (c,) cells of an absorbed interaction that no row fell into
    mix: Floats  # (q, c)

    @classmethod
    def of(
        cls,
        model: Model,
        design: Floats,
        offset: Floats,
        effects: Floats,
        shares: Floats,
        sites: Floats,
    ) -> "Lines":
        absent, effects = np.isnan(effects.sum(axis=1)), np.nan_to_num(effects)
        if effects.size:  # the effects are those on y, less those on each column times its slope
            taken = effects @ model.regression.effects_on(np.eye(design.shape[1] - 1))
            design, offset = design - np.pad(taken[:, :-1], ((0, 0), (0, 1))), offset + taken[:, -1]
        return cls(model, design, offset, effects, shares, sites, absent, np.eye(len(design)))

    def __len__(self) -> int:
        return len(self.mix)

    def combined(self, weights: Floats) -> "Lines":
        """Return weights @ these quantities."""
        return replace(self, mix=weights @ self.mix)

    def take(self, rows: slice) -> "Lines":
        return replace(self, mix=self.mix[rows])

    @cached_property
    def _rows(self) -> Floats:
        return self.mix @ self.design

    @cached_property
    def _offsets(self) -> Floats:
        return self.mix @ self.offset

    @cached_property
    def _noise(self) -> Floats:
        """What the absorbed effects add to each variance, over sigma^2."""
        effects = self.model.regression.effects
        if not (effects and self.effects.size):
            return np.zeros(len(self))
        return _variances(self.mix, effects.covariance_of_sums(self.effects))

    def undetermined(self, left_out: Flags) -> Flags:
        """Mark those that move along a direction in which the coefficients `left_out` are free."""
        fit, effects = self.model.fit, self.model.regression.effects
        found = (self.mix[:, self.absent] != 0).any(axis=1)
        if effects and self.effects.size:
            gaps = effects.gaps_of_sums(self.effects)
            found |= np.abs(self.mix @ gaps) > 1e-6 * np.abs(self.mix).max(axis=1)
        if left_out.any() and self.model.coefficient_names:
            directions = fit.directions[0][:, left_out]
            leverage = np.linalg.norm(self._rows @ fit.inverse_root[0], axis=1, keepdims=True)
            rounding = 1e-9 * np.abs(self.mix) @ np.abs(self.design) @ np.abs(directions)
            allowed = 100 * fit.slack[0, left_out] * (leverage + 1) + rounding
            found |= (np.abs(self._rows @ directions) > allowed).any(axis=1)
        return found

    def mle(self) -> Estimates:
        model, wald = self.model, self.model.wald
        if isinstance(process := model.term, Process):
            given = process.maximum.state
            state = State(given, np.ones(1), given.mean, given.root[0])
            (means, variances), df = self._given(state, process.basis), np.full(len(self), np.inf)
            estimate, variance = means[0], variances[0]
        else:
            estimate = self._rows @ wald.centre[0] + self._offsets
            variance, df = wald_errors(model, self._rows @ wald.root[0])
            variance = variance + wald.scale**2 * self._noise
        blank = self.undetermined(model.fit.aliased[0])
        return Estimates(*(np.where(blank, np.nan, v) for v in (estimate, np.sqrt(variance), df)))

    def map(self) -> Floats:
        posterior = self.model.posterior
        if isinstance(self.model.term, Process) and (state := posterior.state_at_mode):
            found = self._given(state, posterior.row_basis)[0][0]
        else:
            found = self._rows @ posterior.modes[1][0] + self._offsets
        return np.where(self.undetermined(posterior.undetermined), np.nan, found)

    def posterior(self) -> Marginals:
        """Return their distributions, which mean nothing for those that are `undetermined`."""
        posterior = self.model.posterior
        if isinstance(self.model.term, Process):
            each = zip(*self._at_states(posterior.states()), strict=True)
            weights, means, variances = map(np.concatenate, each)
            sds = np.sqrt(variances.T + 1e-300)
            centre = np.zeros((1, len(self)))
            return Marginals(centre, weights[None] / weights.sum(), means.T[None], sds[None])
        noise = self._noise[None] if self._noise.any() else None
        found = posterior.marginals(self._rows @ posterior.basis, noise)
        return replace(found, centre=found.centre + self._offsets)

    def _at_states(self, states: Iterable[State]) -> Iterator[tuple[Floats, Floats, Floats]]:
        for state in states:
            yield state.weights, *self._given(state, self.model.posterior.row_basis)

    def _given(self, state: State, basis: Floats) -> tuple[Floats, Floats]:
        """Return their means (J, q) and variances in a process with known hyperparameters."""
        process, solver = self.model.term, state.solver
        assert isinstance(process, Process) and isinstance(solver, Factorised)
        combined, variance = self._rows @ basis, np.zeros(len(self))
        base, loadings = combined[:, 0] + self._offsets, combined[:, 1 : 1 + state.means.shape[1]]
        if self.sites.size:
            weights, lines = self.mix @ self.shares, process.cov.lines
            explained, cov = solver.sums(self.sites, self.shares)
            explained, variance = self.mix @ explained, _variances(self.mix, cov)
            loadings[:, : len(lines)] = weights @ process.line_columns(self.sites)
            loadings[:, : explained.shape[1] - 1] -= explained[:, :-1]
            base = base + explained[:, -1]
        if state.root is not None:
            variance = variance + ((loadings @ state.root) ** 2).sum(axis=1)
        means = base + state.means @ loadings.T
        return means, np.broadcast_to(variance, means.shape)


def _variances(weights: Floats, cov: Floats) -> Floats:
    """Return those of weights @ z. What cancels exactly leaves only rounding, which is dropped."""
    found = np.einsum("qc,qc->q", weights @ cov, weights)
    return np.where(found > 1e-14 * weights**2 @ np.abs(np.diag(cov)), found, 0.0)


POSTERIOR = ["map", "mean", "sd", "lower", "upper"]
_AT_ONCE = 400  # a sampled posterior holds every draw of each


def of_lines(lines: Lines, level: float) -> pd.DataFrame:
    """Return `mle`, `se`, `df`, `p`, `mle_lower` and `mle_upper`, and the `POSTERIOR` columns."""
    estimate, se, df = lines.mle()
    found = _likelihood_columns(estimate, se, df, level)
    found["p"] = two_sided_p(estimate, se, df)
    found[[*POSTERIOR, "median"]] = np.nan
    if not lines.model.obstacle:
        runs = (lines.take(slice(i, i + _AT_ONCE)) for i in range(0, len(lines), _AT_ONCE))
        described = np.hstack([_described(run.posterior(), level) for run in runs])
        described[:, lines.undetermined(lines.model.posterior.undetermined)] = np.nan
        found[[*POSTERIOR, "median"]] = np.vstack([lines.map(), described]).T
    return found


def _likelihood_columns(estimate: Floats, se: Floats, df: Floats, level: float) -> pd.DataFrame:
    half = stdtrit(df, tail_levels(level)[1]) * se
    ends = {"mle_lower": estimate - half, "mle_upper": estimate + half}
    return pd.DataFrame({"mle": estimate, "se": se, "df": df, **ends})


def _described(each: Marginals, level: float) -> Floats:
    return np.vstack([each.mean(), each.sd(), *each.quantiles([*tail_levels(level), 0.5])])


def of_ratios(lines: Lines, first: Floats, second: Floats, level: float) -> pd.DataFrame:
    """Describe (first @ lines) / (second @ lines). `p` is for a ratio of 1.

    A denominator can be zero, so there is no posterior mean or sd.
    """
    tops, bottoms = lines.combined(first), lines.combined(second)
    top, bottom = tops.mle().estimate, _nonzero(bottoms.mle().estimate)
    ratio = top / bottom
    gradient = (first - ratio[:, None] * second) / bottom[:, None]
    _, se, df = lines.combined(np.nan_to_num(gradient)).mle()
    found = _likelihood_columns(ratio, np.where(np.isnan(ratio), np.nan, se), df, level)
    found["p"] = two_sided_p(*lines.combined(first - second).mle())
    found[[*POSTERIOR, "median"]] = np.nan
    if not lines.model.obstacle:
        left_out, levels = lines.model.posterior.undetermined, [*tail_levels(level), 0.5]
        ends = np.array([np.ravel(own.quantiles(levels)) for own in _ratios(lines, first, second)])
        ends[tops.undetermined(left_out) | bottoms.undetermined(left_out)] = np.nan
        found[["lower", "upper", "median"]] = ends
        found["map"] = tops.map() / _nonzero(bottoms.map())
    return found


def _nonzero(values: Floats) -> Floats:
    return np.where(values == 0, np.nan, values)


def _ratios(lines: Lines, first: Floats, second: Floats) -> Iterator[Marginals]:
    pairs, step = np.stack([first, second], axis=1), _AT_ONCE // 3
    for start in range(0, len(pairs), step):
        rows = (with_sums(2) @ pairs[start : start + step]).reshape(-1, len(lines))
        each = lines.combined(rows).posterior()
        means, variances = np.broadcast_arrays(*each.by_node())
        for own in (slice(i, i + 3) for i in range(0, len(rows), 3)):
            values, chances = even_points(each.weights[0], means[own], variances[own], 2)
            yield as_marginals(values[:, 0] / _nonzero(values[:, 1]), chances)


def of_powers(lines: Lines, base: float, level: float) -> pd.DataFrame:
    """Describe base ** lines: the ratios that differences of logarithms stand for."""
    found, rate = of_lines(lines, level), np.log(base)
    ends = ["mle", "mle_lower", "mle_upper", "map", "lower", "upper", "median"]
    mean, sd = found["mean"].to_numpy(), found["sd"].to_numpy()
    with np.errstate(over="ignore"):
        found[ends] = np.exp(rate * found[ends])
        found["se"] *= rate * found["mle"]
        found[["mean", "sd"]] = np.nan
        if has_normal_tails(lines.model) and not lines.model.beliefs.sampled:  # it is log-normal
            found["mean"] = np.exp(rate * mean + (rate * sd) ** 2 / 2)
            found["sd"] = found["mean"] * np.sqrt(np.expm1((rate * sd) ** 2))
    return found
