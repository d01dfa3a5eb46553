"""Turning priors that take their scale from the rows into ordinary ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from priorfit.errors import PriorError
from priorfit.estimate.posterior import Posterior
from priorfit.estimate.regimes import Regime, regimes
from priorfit.numerics import Floats
from priorfit.priors.assignment import Block, Sigma
from priorfit.priors.beliefs import Beliefs
from priorfit.priors.distributions import Normal, Prior
from priorfit.priors.joint import EmpiricalBayes, Weak
from priorfit.priors.positive import Exponential, restricted_to_positive
from priorfit.solvers.least_squares import Moments

_LOG_TAUS = np.arange(-12.0, 8.5, 1.0)


@dataclass(frozen=True, slots=True, eq=False)
class Resolved:
    beliefs: Beliefs
    blocks: list[Block]  # with Normal in place of each prior that was scaled to the rows
    centred: bool = False  # whether the intercept's prior is for the fit at the mean of x
    tau: float | None = None  # the scale that was learnt


def resolve(blocks: list[Block], sigma: Sigma, moments: Moments) -> Resolved:
    """Resolve the priors of one group; without such priors, any number of groups will do."""
    p = moments.width
    scaled = [
        (prior, members) for prior, members in blocks if isinstance(prior, Weak | EmpiricalBayes)
    ]
    if not scaled and not isinstance(sigma, Weak):
        return Resolved(Beliefs.of(p, blocks, sigma), blocks)
    means, sds = moments.means_and_sds()
    if not sds[-1] > 0:
        raise PriorError(
            "Weak and EmpiricalBayes take their scale from the response, which does not vary in "
            "these rows. Give Normal priors, or add rows."
        )
    noise = restricted_to_positive(Exponential(1 / sds[-1])) if isinstance(sigma, Weak) else sigma
    # A constant column has no sd, so its size stands in.
    units = sds[-1] / np.where(sds > 0, sds, np.where(means != 0, np.abs(means), 1.0))
    plain = [block for block in blocks if not isinstance(block[0], Weak | EmpiricalBayes)]
    weak = {j: prior.scale for prior, members in scaled if isinstance(prior, Weak) for j in members}
    learnt = [j for prior, members in scaled if isinstance(prior, EmpiricalBayes) for j in members]
    centre = Normal(means[-1], weak.pop(0) * sds[-1]) if moments.intercept and 0 in weak else None
    plain += [(Normal(0, scale * units[j]), [j]) for j, scale in weak.items()]

    def at(tau: float | None) -> Resolved:
        own: list[tuple[Prior, list[int]]] = [
            *plain,
            *((Normal(0, (tau or 1) * units[j]), [j]) for j in learnt),
        ]
        beliefs = Beliefs.of(p, own, noise)
        if centre:
            beliefs = replace(
                beliefs, normal=beliefs.normal.with_row(means[:-1], centre.mean, centre.sd)
            )
            own.append((centre, [0]))
        return Resolved(beliefs, own, bool(centre), tau)

    if not learnt:
        return at(None)
    base = replace(at(1.0).beliefs, sampled=())  # priors that need sampling count as flat here
    fit = moments.with_prior_rows(base.conjugate).solved
    if regimes(fit, base)[0] in (Regime.PERFECT, Regime.UNKNOWABLE, Regime.IMPROPER):
        return at(1.0)
    start = Posterior(fit, base)

    def evidence(log_tau: float) -> float:
        tau = float(np.exp(log_tau))
        if len(base.normal.rows) == len(learnt):  # one decomposition then serves every tau
            return start.widened(tau).log_evidence()
        return Posterior(fit, replace(at(tau).beliefs, sampled=())).log_evidence()

    return at(float(np.exp(_highest(evidence, _LOG_TAUS))))


def _highest(function: Callable[[float], float], grid: Floats) -> float:
    from scipy.optimize import minimize_scalar  # noqa: PLC0415 (slow to import)

    best = int(np.argmax(list(map(function, grid))))
    if best in (0, len(grid) - 1):
        return grid[best]
    bounds = grid[best - 1], grid[best + 1]
    return minimize_scalar(lambda x: -function(x), bounds=bounds, options={"xatol": 1e-7}).x
