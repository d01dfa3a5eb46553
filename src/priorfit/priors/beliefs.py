"""Priors as the solvers see them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from priorfit.errors import PriorError
from priorfit.numerics import Flags, Floats
from priorfit.priors.assignment import Block
from priorfit.priors.distributions import Flat, Normal, Univariate
from priorfit.priors.joint import Joint, NormalInverseGamma
from priorfit.priors.positive import InverseGammaVariance, restricted_to_positive


@dataclass(frozen=True, slots=True, eq=False)
class Gaussian:
    """The statement rows @ b ~ N(targets, I), and what it says of each coefficient alone."""

    rows: Floats  # (k, p)
    targets: Floats  # (k,)
    log_det: float  # of the rows, over the coefficients that they are for
    mean: Floats  # (p,)
    sd: Floats  # (p,) infinite for coefficients that it leaves open

    @classmethod
    def of(cls, p: int, blocks: Sequence[tuple[list[int], Floats, Floats]]) -> "Gaussian":
        """Join blocks of coefficients with their means and a covariance matrix, or their sds."""
        mean, sd = np.zeros(p), np.full(p, np.inf)
        rows = np.zeros((sum(len(members) for members, *_ in blocks), p))
        start, log_det = 0, 0.0
        for members, centre, spread in blocks:
            own = np.arange(start, start := start + len(members))
            if spread.ndim == 1:
                rows[own, members], sd[members] = 1 / spread, spread
            else:
                sd[members] = np.sqrt(np.diag(spread))
                root = np.linalg.cholesky(spread / np.outer(sd[members], sd[members]))
                rows[own[:, None], members] = np.linalg.inv(root) / sd[members]
            mean[members] = centre
            log_det += np.log(rows[own, members]).sum()
        return cls(rows, rows @ mean, log_det, mean, sd)

    def with_row(self, row: Floats, mean: float, sd: float) -> "Gaussian":
        """Add the statement row @ b ~ N(mean, sd), where the row has 1 for an open coefficient."""
        rows, targets = np.vstack([self.rows, row / sd]), np.append(self.targets, mean / sd)
        return replace(self, rows=rows, targets=targets, log_det=self.log_det - np.log(sd))

    def moved(self, j: int, mean: float, sd: float, own_rows: int) -> "Gaussian":
        """Give coefficient j another mean and sd, and keep its correlations.

        Only the first `own_rows` statements are its prior. An open coefficient gains one.
        """
        means, sds = self.mean.copy(), self.sd.copy()
        means[j], sds[j] = mean, sd
        if np.isinf(self.sd[j]):
            return replace(self.with_row(np.eye(len(sds))[j], mean, sd), mean=means, sd=sds)
        rows, targets, ratio = self.rows.copy(), self.targets.copy(), self.sd[j] / sd
        targets[:own_rows] -= rows[:own_rows, j] * (self.mean[j] - mean * ratio)
        rows[:own_rows, j] *= ratio
        return Gaussian(rows, targets, self.log_det + np.log(ratio), means, sds)


@dataclass(frozen=True, slots=True, eq=False)
class Beliefs:
    normal: Gaussian
    conjugate: Gaussian  # in units of sigma
    sigma: float | None = None  # if it is known
    noise_prior: Univariate | None = None  # None stands for 1 / sigma
    sampled: Sequence[tuple[Univariate, list[int]]] = field(default=())  # bounded or not normal

    @classmethod
    def of(cls, p: int, blocks: Sequence[Block], sigma: float | Univariate | None) -> "Beliefs":
        """Sort priors by how they are solved. Those that depend on the rows must be resolved."""
        normal, conjugate, sampled = [], [], []
        for prior, members in blocks:
            if isinstance(prior, NormalInverseGamma):
                if sigma is not None:
                    raise PriorError(
                        "NormalInverseGamma includes the prior on sigma, so give it once and leave "
                        "sigma out. With a known sigma, use MultivariateNormal."
                    )
                sigma = restricted_to_positive(InverseGammaVariance(prior.shape, prior.scale))
                conjugate.append((members, *prior.sized(len(members))))
            elif isinstance(prior, Joint):
                normal.append((members, *prior.sized(len(members))))
            elif isinstance(prior, Normal) and not prior.bounded:
                normal.append(
                    (members, np.full(len(members), prior.mean), np.full(len(members), prior.sd))
                )
            elif isinstance(prior, Univariate) and prior != Flat():
                sampled.append((prior, members))
        known, noise_prior = (None, sigma) if isinstance(sigma, Univariate) else (sigma, None)
        return cls(Gaussian.of(p, normal), Gaussian.of(p, conjugate), known, noise_prior, sampled)

    @property
    def informative(self) -> bool:
        """Whether the posterior differs from the t distribution of least squares."""
        return bool(len(self.normal.rows) or self.sampled or self.noise_prior)

    @property
    def pinned(self) -> Flags:
        """The coefficients whose priors alone determine them."""
        pinned = np.isfinite(self.normal.sd)
        for prior, members in self.sampled:
            pinned[members] = not isinstance(prior, Flat)
        return pinned

    @property
    def proper(self) -> bool:
        count = len(self.normal.rows) + len(self.conjugate.rows)
        count += sum(len(members) for prior, members in self.sampled if prior.proper)
        noise = self.sigma is not None or (self.noise_prior is not None and self.noise_prior.proper)
        return noise and count == len(self.normal.sd)
