"""Running the chains until they have enough effective draws."""

from dataclasses import dataclass

import numpy as np

from priorfit.estimate.gibbs import Chains
from priorfit.numerics import Floats
from priorfit.numerics.chains import diagnose
from priorfit.numerics.parallel import serial_blas

WANTED_DRAWS = 10_000  # effective ones: a Monte Carlo error of 0.01 sd in a mean
FEWEST_DRAWS = 400
HIGHEST_R_HAT = 1.01
_MOST_KEPT = 40_000
# Limits on work, in rough microseconds. They count operations, so results never depend on a clock.
_PATIENCE, _MOST_WORK = 4e6, 4e7


@dataclass(frozen=True, slots=True, eq=False)
class ChainDraws:
    """Draws after warm-up, with the axes (chains, steps, ...)."""

    theta: Floats
    sigma: Floats
    precisions: Floats
    mean: Floats  # of theta, from its conditional means, which vary less than the draws
    r_hat: Floats  # for the p + 1 coefficients, then sigma; NaN for what is constant
    effective: Floats

    @property
    def converged(self) -> bool:
        return not (np.any(self.r_hat > HIGHEST_R_HAT) or np.any(self.effective < FEWEST_DRAWS))


def chain_count(size: int) -> int:
    """Small problems cost little more with many chains than with few."""
    return int(np.clip(40_000 // size**2, 4, 64))


def run_chains(chains: Chains) -> ChainDraws:
    """Double the length of the chains, dropping the first quarter, until they suffice."""
    count, size = chains.theta.shape
    bounded = len(chains.bounded)
    cost = 100 + 120 * bounded + count * (size**2 / 80 + size**3 / 40_000 + bounded**2 / 20)
    kept: list[tuple[Floats, ...]] = []
    steps, length, thinning = 0, 256, 1
    while True:
        with serial_blas, np.errstate(over="ignore", invalid="ignore"):  # such moves are refused
            while steps < length:
                chains.step()
                if (steps := steps + 1) % thinning == 0:
                    kept.append((chains.theta, chains.sigma, chains.precisions.copy(), chains.mean))
        theta, sigma, precisions, means = (
            np.stack(v, axis=1) for v in zip(*kept[len(kept) // 4 :], strict=True)
        )
        values = np.moveaxis(np.dstack([chains.target.coefficients(theta), sigma]), 2, 0)
        varies = np.ptp(values, axis=(1, 2)) > 0
        r_hat, effective = np.full((2, len(values)), np.nan)
        r_hat[varies], effective[varies] = diagnose(values[varies])
        run = ChainDraws(theta, sigma, precisions, means.mean(axis=(0, 1)), r_hat, effective)
        # With a spike and a long tail, an sd needs more draws than the effective number suggests.
        squares = (values - values.mean(axis=(1, 2), keepdims=True))[varies] ** 2
        sd_error = squares.mean(axis=2).std(axis=1) / squares.mean(axis=(1, 2)) / (2 * count**0.5)
        steady = np.all(sd_error < 1.25 / WANTED_DRAWS**0.5) or 2 * length * cost > _PATIENCE / 4
        plenty = (steady and not np.any(effective < WANTED_DRAWS)) or 2 * length * cost > _PATIENCE
        if (run.converged and plenty) or 2 * length * cost > _MOST_WORK:
            return run
        length *= 2
        if 2 * len(kept) * count > _MOST_KEPT * 4 / 3:
            kept, thinning = kept[1::2], 2 * thinning
