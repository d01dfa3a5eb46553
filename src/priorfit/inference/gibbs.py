"""One Gibbs sampler for every bounded or non-normal prior. It runs many chains as one array.

Each prior is a normal with a latent precision. Given those and the state, all the coefficients are
drawn together, so correlated columns do not slow the mixing.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from priorfit.inference.target import Span, States, Target, solved
from priorfit.numerics import Floats
from priorfit.numerics.bounds import box_step
from priorfit.numerics.parallel import serial_blas

SEED = 0
WANTED_DRAWS = 10_000  # effective ones: a Monte Carlo error of 0.01 sd in a mean
FEWEST_DRAWS = 400
HIGHEST_R_HAT = 1.01
_MOST_KEPT = 40_000
# Limits on work, in rough microseconds. They count operations, so results never depend on a clock.
_PATIENCE, _MOST_WORK = 4e6, 4e7


@dataclass(frozen=True, slots=True, eq=False)
class ChainDraws:
    """Draws after warm-up, step by step, so that any stride takes from all the chains."""

    chains: int
    theta: Floats
    states: States
    precisions: Floats
    mean: Floats  # of theta, from its conditional means, which vary less than the draws
    r_hat: Floats  # for the p + 1 coefficients, then sigma; NaN for what is constant
    effective: Floats

    @property
    def converged(self) -> bool:
        return not (np.any(self.r_hat > HIGHEST_R_HAT) or np.any(self.effective < FEWEST_DRAWS))


def run_chains(target: Target) -> ChainDraws:
    """Double the length of the chains, dropping the first quarter, until they suffice."""
    size = len(target.start)
    count = int(np.clip(40_000 // size**2, 4, 64))  # many chains cost a small problem little more
    chains = _Chains(target, count, np.random.default_rng(SEED))
    bounded = len(chains.bounded)
    cost = 100 + 120 * bounded + count * (size**2 / 80 + size**3 / 40_000 + bounded**2 / 20)
    kept: list[tuple[Floats, ...]] = []
    steps, length, thinning = 0, 256, 1
    while True:
        with serial_blas, np.errstate(over="ignore", invalid="ignore"):  # such moves are refused
            while steps < length:
                chains.step()
                steps += 1
                if steps % thinning == 0:
                    kept.append(
                        (chains.theta, chains.states, chains.precisions.copy(), chains.mean)
                    )
        run, sd_error = _judged(target, count, kept[len(kept) // 4 :])
        next_cost = 2 * length * cost
        steady = sd_error < 1.25 / WANTED_DRAWS**0.5 or next_cost > _PATIENCE / 4
        plenty = (steady and not np.any(run.effective < WANTED_DRAWS)) or next_cost > _PATIENCE
        # R-hat's excess falls no faster than the chains grow, so some can be given up early.
        reachable = 1 + 2 * (HIGHEST_R_HAT - 1) * _MOST_WORK / next_cost
        stuck = next_cost > _PATIENCE and np.any(run.r_hat > reachable)
        if (run.converged and plenty) or stuck or next_cost > _MOST_WORK:
            return run
        length *= 2
        if 2 * len(kept) * count > _MOST_KEPT * 4 / 3:
            kept, thinning = kept[1::2], 2 * thinning


def _judged(target: Target, count: int, kept: list[tuple[Floats, ...]]) -> tuple[ChainDraws, float]:
    """Return the draws, and the worst relative error of an sd."""
    theta, states, precisions, means = map(np.concatenate, zip(*kept, strict=True))
    values = np.column_stack([target.coefficients(theta), target.unit(states, "sigma")])
    values = values.reshape(len(kept), count, -1).T
    # Rows far beyond a bound hold every draw at it, but for rounding.
    rounding = 1e-14 * np.append(np.abs(target.centre), 0.0)
    varies = np.ptp(values, axis=(1, 2)) > rounding
    r_hat, effective = np.full((2, len(values)), np.nan)
    sd_error = 0.0
    if varies.any():
        r_hat[varies], effective[varies] = diagnose(values[varies])
        # With a spike and a long tail, an sd needs more draws than the effective number suggests.
        squares = (values - values.mean(axis=(1, 2), keepdims=True))[varies] ** 2
        spread = squares.mean(axis=2).std(axis=1) / squares.mean(axis=(1, 2))
        sd_error = spread.max() / (2 * count**0.5)
    mean = means[0] + (means - means[0]).mean(axis=0)  # a long sum far from zero loses digits
    return ChainDraws(count, theta, states, precisions, mean, r_hat, effective), sd_error


class _Chains:
    def __init__(self, target: Target, count: int, random: np.random.Generator) -> None:
        self.target, self.random, h = target, random, target.h
        self.states = target.first_states(count, random)
        # Chains start all along the way from the MLE to the priors' centres, to expose two peaks.
        self.theta = np.tile(target.start, (count, 1))
        towards = np.clip(3 * random.random((count, 1)) - 1, 1e-3, 1 - 1e-3)
        self.theta[:, :h] += towards * (target.loc - target.start[:h])
        self.theta[:, :h] = np.clip(self.theta[:, :h], *target.bounds)
        self.local, self.overall = np.ones((2, count, h))  # the horseshoe's variances
        for prior, at, _ in target.spans:
            self.overall[:, at] = prior.scale**2
        self.precisions = np.zeros((count, h))
        self.mean = self.theta  # of theta given the rest, or theta itself if there are bounds
        # The bounds that press hardest come first, so that they block no step of the others.
        own = np.flatnonzero(np.isfinite(target.bounds).any(axis=0))
        low, high = (bound[own] for bound in target.bounds)
        beyond = np.maximum(low - target.start[own], target.start[own] - high)
        stiffness = np.abs(np.diag(target.normal_part(self.states[:1])[0][0]))
        self.bounded = own[np.argsort(-beyond * np.sqrt(stiffness[own]))]

    def step(self) -> None:
        target = self.target
        for span in target.spans:
            if span.prior.has_density:
                gaps = self.theta[:, span.at] - span.prior.loc
                self.precisions[:, span.at] = span.prior.draw_precision(gaps, self.random)
            else:
                self.precisions[:, span.at] = self._horseshoe(span)
        self._draw_theta()
        self.theta, self.states = target.redrawn(
            self.theta, self.precisions, self.states, self.random
        )

    def _horseshoe(self, span: Span) -> Floats:
        """A squared half-Cauchy is inverse gamma given one more such draw (Makalic and Schmidt)."""
        (prior, at, units), random, target = span, self.random, self.target
        b, local, overall = self.theta[:, at] / units, self.local[:, at], self.overall[:, at][:, :1]
        rate = random.standard_exponential(b.shape) / (1 + 1 / local) + b**2 / (2 * overall)
        local[:] = rate / random.standard_exponential(b.shape)
        rate = random.standard_exponential(overall.shape) / (prior.scale**-2 + 1 / overall)
        rate += (b**2 / local).sum(axis=1, keepdims=True) / 2
        overall = rate / random.standard_gamma((b.shape[1] + 1) / 2, overall.shape)
        # Small coefficients and a small global scale hold each other down, so move both at once.
        factor = np.exp(random.standard_normal(overall.shape) * random.choice([0.1, 1.0]))
        moved = self.theta.copy()
        moved[:, at] *= factor
        gain = (target.misfit(self.theta, self.states) - target.misfit(moved, self.states)) / 2
        odds = factor * (prior.scale**2 + overall) / (prior.scale**2 + overall * factor**2)
        gain += np.log(odds[:, 0])
        accepted = (target.inside(moved) & (-random.standard_exponential(len(b)) < gain))[:, None]
        self.theta = np.where(accepted, moved, self.theta)
        self.overall[:, at] = overall = np.where(accepted, overall * factor**2, overall)
        return 1 / np.maximum(local * overall * units**2, 1e-250)

    def _draw_theta(self) -> None:
        target, own = self.target, self.bounded
        matrix, pull = target.system(self.states, self.precisions)
        # Noise whose covariance is the precision matrix comes out of the solve with its inverse.
        right = np.zeros((*self.theta.shape, 2 + len(own)))
        right[:, :, 0] = pull
        right[:, :, 1] = target.noise(self.states, self.random)
        special = self.random.standard_normal(self.precisions.shape) * np.sqrt(self.precisions)
        right[:, : target.h, 1] += special
        right[:, own, 2 + np.arange(len(own))] = 1.0
        found = solved(matrix, right)
        self.mean = target.start + found[:, :, 0]
        theta = self.mean + found[:, :, 1]
        if len(own):  # move the bounded entries within their marginal, and condition on them
            cov, bounds = found[:, own, 2:], (target.bounds[0][own], target.bounds[1][own])
            cov = (cov + cov.mT) / 2 * (1 + 1e-13 * np.eye(len(own)))
            try:
                root: Floats = np.linalg.cholesky(cov).astype(float)
            except np.linalg.LinAlgError:
                # A sigma near 0 can flatten the marginal. Staying put for long shows in R-hat.
                self.mean = self.theta
                return
            inside = box_step(self.theta[:, own], self.mean[:, own], root, bounds, self.random)
            theta += (found[:, :, 2:] @ solved(cov, (inside - theta[:, own])[..., None]))[..., 0]
            theta[:, own] = inside
            self.mean = theta
        self.theta = theta


def diagnose(draws: Floats) -> tuple[Floats, Floats]:
    """Return R-hat and the bulk effective sample size of each of draws (k, chains, steps)."""
    half = draws.shape[2] // 2
    split = draws[:, :, -2 * half :].reshape(len(draws), -1, half)
    total = split[0].size
    scores = ndtri((np.arange(1, total + 1) - 0.375) / (total + 0.25))
    found = np.empty((2, len(draws)))
    for i, values in enumerate(split):
        normal = np.empty(total)
        normal[np.argsort(values, axis=None)] = scores
        chains = normal.reshape(values.shape)
        within, pooled = _variances(chains)
        # The size of a score shows chains that agree in location but not in spread.
        r_hat = max(pooled / within, np.divide(*_variances(np.abs(chains))[::-1])) ** 0.5
        spectrum = np.abs(np.fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * half)) ** 2
        covariance = np.fft.irfft(spectrum.mean(axis=0))[: half // 2 * 2] / half
        pairs = (1 - (within - covariance) / pooled).reshape(-1, 2).sum(axis=1)
        # Geyer's rule: sums of adjacent autocorrelations are positive and falling.
        time = 2 * np.maximum(np.minimum.accumulate(pairs), 0).sum() - 1
        found[:, i] = r_hat, total / max(time, 1 / np.log10(total))
    return found[0], found[1]


def _variances(chains: Floats) -> tuple[float, float]:
    within, steps = chains.var(axis=1, ddof=1).mean(), chains.shape[1]
    return within, within * (steps - 1) / steps + chains.mean(axis=1).var(ddof=1)
