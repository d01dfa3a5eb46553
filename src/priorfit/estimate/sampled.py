"""The posterior of one group under bounded or non-normal priors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from priorfit.errors import EstimateError
from priorfit.estimate.bridge import bridge_evidence
from priorfit.estimate.gibbs import Chains
from priorfit.estimate.optimiser import find_peaks
from priorfit.estimate.sampling import ChainDraws, chain_count, run_chains
from priorfit.estimate.solution import Solution
from priorfit.estimate.target import Target, solved
from priorfit.inference.noise import NoiseDensity, collapsed, has_mode
from priorfit.numerics import Floats, Ints
from priorfit.numerics.mixture import mixture_density, mixture_quantile
from priorfit.priors.beliefs import Beliefs
from priorfit.priors.positive import Exponential, restricted_to_positive
from priorfit.solvers.least_squares import LeastSquares

SEED = 0
_FOR_PREDICTION = 2_000  # draws; new rows add noise, so fewer suffice


class Sampled(Solution):
    def __init__(self, fit: LeastSquares, beliefs: Beliefs) -> None:
        super().__init__(fit, beliefs)
        if (mean := self.stand_in_mean) is not None:
            beliefs = replace(beliefs, noise_prior=restricted_to_positive(Exponential(1 / mean[0])))
        self.noise_prior = beliefs.noise_prior
        self.target = Target(fit, beliefs, self.kept)

    @cached_property
    def run(self) -> ChainDraws:
        random, fit, known = np.random.default_rng(SEED), self.fit, self.beliefs.sigma
        count = chain_count(len(self.target.gram))
        if known:
            sigma = np.full(count, known)
        else:
            sigma = NoiseDensity.of_residuals(fit.df, fit.rss, self.noise_prior).sample(
                count, random
            )
        return run_chains(Chains(self.target, sigma, not known, self.noise_prior, random))

    @cached_property
    def draws(self) -> Floats:
        """(draws, p + 1), step by step, so that any stride takes from all chains."""
        theta = self.run.theta.swapaxes(0, 1)
        return self.target.coefficients(theta.reshape(-1, theta.shape[2]))

    @cached_property
    def grid(self) -> tuple[Floats, Floats]:
        sigma = self.run.sigma.T.reshape(1, -1)
        return sigma, np.full(sigma.shape, 1 / sigma.size)

    @cached_property
    def basis(self) -> Floats:
        """The mean, a column that is not 0 where the priors are flat, and then the draws."""
        flat = ~(self.beliefs.pinned | np.isfinite(self.beliefs.conjugate.sd))
        for prior, members in self.beliefs.sampled:
            flat[members] = not prior.proper
        loose = np.append(flat, flat[0]) * np.random.default_rng(SEED).uniform(1, 2, len(flat) + 1)
        return np.column_stack([self.target.coefficients(self.run.mean), loose, self.draws.T])[None]

    def distributions(self, combined: Floats, noise: Floats | None = None) -> "Draws":
        return Draws(combined, self.grid[0], self.tail[0], noise)

    def sigma_quantile(self, level: float) -> Floats:
        return np.quantile(self.grid[0], level, axis=1)

    @cached_property
    def peaks(self) -> tuple[Ints, Floats]:
        if self.target.has_pole:
            return np.zeros(1, np.intp), np.full(self.fit.aliased.shape, np.nan)
        sigma = self.beliefs.sigma
        if not sigma and not has_mode(self.fit, self.noise_prior):
            sigma = self.sigma_quantile(0.5)[0]

        def collapse(rss: float) -> tuple[float, float]:
            if sigma:
                return -rss / (2 * sigma**2), sigma**2
            height, v, _ = collapsed(self.fit.count, np.array([[rss]]), self.noise_prior)
            return height.item(), np.exp(v).item()

        modes = self.blanked(self.target.coefficients(find_peaks(self.target, collapse)))
        return np.zeros(len(modes), np.intp), modes

    def share(self) -> Floats:
        target, run = self.target, self.run
        size = len(target.gram)
        chosen = np.linspace(
            0, run.sigma.size - 1, max(min(2_000, 4_000_000 // size**2), 8)
        ).astype(int)
        variance, precisions = (
            run.sigma.ravel()[chosen] ** 2,
            run.precisions.reshape(-1, target.h)[chosen],
        )
        basis = target.basis[:-1]
        inverse = solved(target.system(variance, precisions)[0], np.eye(size)[None])
        total = np.zeros((1, len(basis) + 1))
        total[0, target.special] = (np.einsum("cii->ci", inverse)[:, : target.h] * precisions).mean(
            axis=0
        )
        for rows, weights in (
            (self.beliefs.normal.rows, np.ones(len(chosen))),
            (self.beliefs.conjugate.rows, 1 / variance),
        ):
            cov = basis @ np.tensordot(weights / len(chosen), inverse, 1) @ (rows @ basis).T
            total[0, :-1] += (cov * rows.T).sum(axis=1)
        return self.blanked(total)

    def covariance(self) -> Floats:
        return np.cov(self.draws.T)

    def sample(self, count: int, random: np.random.Generator) -> tuple[Floats, Floats]:
        chosen = random.choice(len(self.draws), count, replace=count > len(self.draws))
        return self.draws[chosen], self.grid[0][0, chosen]

    def log_evidence(self) -> float:
        if self.target.has_pole:
            raise EstimateError(
                "There is no evidence for a horseshoe prior here. Compare with loo."
            )
        return bridge_evidence(self.target, self.beliefs, self.run, np.random.default_rng(SEED))


class Draws:
    """The posteriors of combinations of `Sampled.basis`."""

    def __init__(self, combined: Floats, sigma: Floats, tail: float, noise: Floats | None) -> None:
        self.centre, self.values, self.tail = combined[..., 0], combined[..., 2:], tail
        self.noise = np.zeros(self.centre.shape) if noise is None else noise
        self.sigma, self.unbounded = sigma, (combined[..., 1] != 0) | (self.noise != 0)

    def _if_exists(self, order: int, values: Floats) -> Floats:
        return np.where(self.unbounded & (self.tail <= order), np.nan, values)

    def mean(self) -> Floats:
        return self._if_exists(1, self.centre)

    def sd(self) -> Floats:
        return self._if_exists(
            2, np.sqrt(self.values.var(axis=2) + self.noise * np.mean(self.sigma**2))
        )

    def quantiles(self, levels: Sequence[float]) -> list[Floats]:
        if not self.noise.any():
            return list(np.quantile(self.values, levels, axis=2))
        some = slice(None, None, self.sigma.size // _FOR_PREDICTION | 1)
        sds = np.sqrt(self.noise)[..., None] * self.sigma[:, None, some]
        weights = np.full((1, sds.shape[2]), 1 / sds.shape[2])
        return [mixture_quantile(weights, self.values[..., some], sds, level) for level in levels]

    def below(self, value: float) -> Floats:
        return (self.values < value).mean(axis=2)

    def density(self, values: Floats) -> Floats:
        """Smooth the draws, counting only the part of each kernel that lies within their range."""
        draws = np.sort(self.values[0, 0])
        width = np.ptp(np.quantile(draws, [0.25, 0.75])) * len(draws) ** -0.2
        some = draws[len(draws) // 4000 :: len(draws) // 2000 + 1]
        found = mixture_density(
            np.full(len(some), 1 / len(some)), some, np.full(len(some), width), values
        )
        inside = ndtr((draws[-1] - values) / width) - ndtr((draws[0] - values) / width)
        return np.where(
            (draws[0] <= values) & (values <= draws[-1]), found / np.maximum(inside, 0.1), 0.0
        )
