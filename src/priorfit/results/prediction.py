"""Predictions and joint draws for new rows, from the MLE, the MAP, the posterior or the priors."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from priorfit.errors import EstimateError
from priorfit.inference.posterior import Draws, Given, State
from priorfit.inference.wald import satterthwaite_df, tail_levels
from priorfit.model.model import Model
from priorfit.model.runs import Run, least_squares_basis
from priorfit.model.term import Term
from priorfit.numerics import Flags, Floats
from priorfit.numerics.mixture import Marginals
from priorfit.results import response
from priorfit.results.rows import RowMap
from priorfit.solvers.solver import Conditional, RowLines

Interval = Literal["prediction", "confidence"]
COLUMNS = ["mean", "sd", "lower", "upper"]

_Random = np.random.Generator


def is_noisy(interval: Interval) -> bool:
    if interval not in ("prediction", "confidence"):
        raise EstimateError(f"interval must be 'prediction' or 'confidence', not {interval!r}.")
    return interval == "prediction"


def own_state(given: Conditional) -> State:
    """Return a solver's own normal, which takes the coefficients as flat."""
    return State(given, np.ones(1), given.mean, given.root[0])


def _columns(term: Term, run: Run) -> object:
    columns = term.columns if run.groups else term.population
    return columns(run.own, run.combined[:, 1 : term.basis.shape[1]])


def _lines(state: State, columns: object, combined: Floats) -> RowLines:
    """Columns that only priors determine lie beyond the solver's own, and it never sees them."""
    base, loadings, variance = state.solver.rows(columns)
    beyond = combined[:, 1 + loadings.shape[1] : 1 + state.means.shape[1]]
    return RowLines(base + combined[:, 0], np.hstack([loadings, beyond]), variance)


def given_states(term: Term, states: Iterable[State], run: Run) -> Given:
    """Return the fitted values of some rows, less their offsets, at each node."""
    return given_lines(states, _columns(term, run), run.combined)


def given_lines(states: Iterable[State], columns: object, combined: Floats) -> Given:
    parts = []
    for state in states:
        base, loadings, variance = _lines(state, columns, combined)
        if state.root is not None:
            spread = loadings @ state.root
            variance = variance + np.einsum("rm,rm->r", spread, spread)
        count = len(state.weights)
        means = base + state.means @ loadings.T
        sigma = np.full(count, state.solver.sigma[0])
        parts.append((state.weights, means, np.broadcast_to(variance, means.shape), sigma))
    weights, means, variances, sigma = map(np.concatenate, zip(*parts, strict=True))
    return Given(weights / weights.sum(), means.T, variances.T, sigma)


def _mixed(term: Term, states: Iterable[State], run: Run) -> Marginals:
    weights, means, variances, sigma = given_states(term, states, run)
    sds = np.sqrt(variances + run.noise[:, None] * sigma**2 + 1e-300)
    return Marginals(np.zeros((1, len(means))), weights[None], means[None], sds[None])


def row_map(
    model: Model,
    basis: Floats,
    left_out: Flags,
    work: Callable[[Run], object],
    width: int,
    cost: int = 1,
) -> RowMap:
    """A term solves its states anew for each run, so it takes long ones."""
    rows = RowMap(model.regression, basis, left_out, work, width, cost)
    rows.term = model.term
    if model.term:
        rows.projection.step = max(min(model.term.rows_per_run, 4_000_000 // cost), 32)
    return rows


def _left_out(model: Model, undetermined: Flags) -> Flags:
    return undetermined & bool(model.coefficient_names)


def _described(each: Marginals, run: Run, levels: Sequence[float]) -> list[Floats]:
    mean, lower, upper = (own[0] + run.offset for own in (each.mean(), *each.quantiles(levels)))
    return [mean, each.sd()[0], lower, upper]


def likelihood_predictor(model: Model, level: float) -> RowMap:
    wald, term, tail = model.wald, model.term, tail_levels(level)[1]

    def of_least_squares(run: Run) -> list[Floats]:
        centre, rest = run.combined[:, 0] + run.offset, run.noise + run.effect_variance
        sd = np.sqrt(wald.variances(run.combined[:, 1:]) + wald.scale**2 * rest)
        half = stdtrit(wald.df[0], tail) * sd
        return [centre, sd, centre - half, centre + half]

    def with_term(run: Run) -> list[Floats]:
        assert term
        states = map(own_state, [term.maximum.state, *term.maximum.nearby])
        _, means, variances, sigma = given_states(term, states, run)
        means, variances = means.T, (variances + run.noise[:, None] * sigma**2).T
        # The errors of the parameters move each mean (Prasad and Rao) and each variance.
        shifts, moves = ((own[1:] - own[0]) / term.maximum.STEP for own in (means, variances))
        df = np.nan_to_num(satterthwaite_df(variances[0], moves), nan=np.inf, posinf=np.inf)
        half = stdtrit(df.clip(min=1), tail) * np.sqrt(variances[0] + 2 * (shifts**2).sum(axis=0))
        centre = means[0] + run.offset
        return [centre, np.sqrt(variances[0]), centre - half, centre + half]

    basis = term.basis if term else least_squares_basis(model.regression)
    left_out = _left_out(model, model.fit.aliased[0])
    if term and term.likelihood:
        work = partial(response.at_maximum, model, term.likelihood, tail_levels(level))
        return row_map(model, basis, left_out, work, len(COLUMNS))
    return row_map(model, basis, left_out, with_term if term else of_least_squares, len(COLUMNS))


def predictive(model: Model, run: Run) -> Marginals:
    """Return the posterior of some rows, less their offsets."""
    if model.term:
        return _mixed(model.term, model.posterior.states(), run)
    return model.posterior.marginals(run.combined[None], (run.noise + run.effect_variance)[None])


def posterior_rows(model: Model, work: Callable[[Run], object], width: int) -> RowMap:
    """Return work on runs that `predictive` takes."""
    posterior = model.posterior
    basis = posterior.row_basis if model.term else posterior.basis[0]
    left_out = _left_out(model, posterior.undetermined)
    return row_map(model, basis, left_out, work, width, posterior.nodes_per_row)


def posterior_predictor(model: Model, level: float) -> RowMap:
    term, levels = model.term, tail_levels(level)

    def work(run: Run) -> list[Floats]:
        if term and term.likelihood:
            return response.over_posterior(model, term.likelihood, levels, run)
        return _described(predictive(model, run), run, levels)

    return posterior_rows(model, work, len(COLUMNS))


def mode_predictor(model: Model, level: float) -> RowMap:
    """The interval is the posterior's, unless a term's parameters lead: then it is at those."""
    posterior, term, levels = model.posterior, model.term, tail_levels(level)
    state, left_out = (
        posterior.state_at_mode if term else None,
        _left_out(model, posterior.undetermined),
    )
    if term and term.leads and state and state.root is not None:  # this needs no integral

        def at_mode(run: Run) -> list[Floats]:
            return _described(_mixed(term, [state], run), run, levels)

        return row_map(model, posterior.row_basis, left_out, at_mode, len(COLUMNS))
    rows = posterior_predictor(model, level)
    basis = rows.projection.matrix[:, : rows.projection.width]

    def with_term(run: Run) -> list[Floats]:
        assert term and state
        if term.likelihood:
            return [response.at_state(term.likelihood, state, run), *rows.work(run)[1:]]
        return [_mixed(term, [state], run).mean()[0] + run.offset, *rows.work(run)[1:]]

    def linear(run: Run) -> list[Floats]:
        rest = rows.work(replace(run, combined=run.combined[:, :-1]))
        return [run.combined[:, -1] + run.offset, *rest[1:]]

    if not term:
        basis = np.column_stack([basis, posterior.modes[1][0]])
    cost = posterior.nodes_per_row
    return row_map(model, basis, left_out, with_term if term else linear, len(COLUMNS), cost)


def draws_of_rows(model: Model, draws: Draws, left_out: Flags, random: _Random) -> RowMap:
    """Return joint draws of a linear model's rows, given those of its coefficients and sigma."""
    sigma, effects = draws.parameters[:, -1:], model.regression.effects

    def work(run: Run) -> Floats:
        errors = np.sqrt(run.noise) * random.standard_normal((len(sigma), len(run.noise)))
        if effects:
            errors += effects.deviations(run.places, len(sigma), random)
        return run.combined.T + run.offset + sigma * errors

    return RowMap(model.regression, draws.coefficients.T, left_out, work, len(sigma))


def draws_of_states(
    model: Model,
    states: Iterable[State],
    basis: Floats,
    left_out: Flags,
    count: int,
    random: _Random,
) -> RowMap:
    """Return joint draws of the rows of a model with a term."""
    term = model.term
    assert term

    def work(run: Run) -> Floats:
        if term.likelihood:
            [only] = states
            return response.draws(model, term.likelihood, only, count, random, run)
        columns, parts, levels, reached = _columns(term, run), [], random.random(count), 0.0
        for state in states:
            own = np.flatnonzero((reached <= levels) & (levels < reached + state.weights.sum()))
            reached += state.weights.sum()
            if len(own):
                parts.append(_state_draws(state, run, columns, len(own), random))
        found = np.concatenate(parts)  # states that could not be solved leave a few draws short
        return found[random.permutation(count) % len(found)] + run.offset

    return RowMap(model.regression, basis, _left_out(model, left_out), work, count)


def _state_draws(state: State, run: Run, columns: object, count: int, random: _Random) -> Floats:
    u = state.means[random.integers(len(state.means), size=count)]
    if state.root is not None:
        u = u + random.standard_normal(u.shape) @ state.root.T
    base, loadings, _ = _lines(state, columns, run.combined)
    noise = state.solver.sigma * np.sqrt(run.noise) * random.standard_normal((count, len(base)))
    return base + u @ loadings.T + state.solver.deviations(columns, count, random) + noise


def prior_draws(model: Model, count: int, random: _Random) -> tuple[Draws, Floats]:
    """Return draws from the priors, and the solver's parameters behind them."""
    model.require("proper priors")
    beliefs, x = model.beliefs, np.empty((count, 0))
    if model.term:
        solver = model.density.solver
        x = np.column_stack([x, *(each.sample(count, random) for each in solver.parameters)])
        parameters = solver.components(x)
    elif beliefs.noise_prior:
        parameters = beliefs.noise_prior.sample((count, 1), random)
    else:
        parameters = np.full((count, 1), beliefs.sigma)
    coefficients = np.zeros((count, len(model.coding.names)))
    if model.coefficient_names:
        coefficients, tau = beliefs.draw(parameters[:, -1], random)
        if parameters.shape[1] < len(model.parameter_names):
            parameters = np.insert(parameters, -1, tau, axis=1)
    return Draws(model.regression.moments.at_origin(coefficients), parameters), x


def prior_draws_of_rows(model: Model, count: int, random: _Random) -> RowMap:
    (draws, x), term = prior_draws(model, count, random), model.term
    rows = draws_of_rows(model, draws, np.zeros(len(model.coding.names), dtype=bool), random)
    if term:
        fixed = rows.work

        def work(run: Run) -> Floats:
            columns = term.columns(run.own, np.zeros((len(run.noise), term.basis.shape[1] - 1)))
            return fixed(run) + model.density.solver.prior_effects(x, columns, random)

        rows.work = work
    return rows
