"""Priors as the solvers see them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from priorfit.errors import PriorError
from priorfit.numerics import Flags, Floats
from priorfit.priors.assignment import Block, Sigma
from priorfit.priors.distributions import StudentT
from priorfit.priors.joint import Weak
from priorfit.priors.positive import Exponential
from priorfit.priors.prior import ScaleMixture, Spread, Unit, Univariate, Values

# A slope of tau = 1 would explain all of the spread of y.
TAU_PRIOR = StudentT(3, 0, 1, lower=0)

_Entry = tuple[list[int], Floats, Floats]  # coefficients, their means, and their sds or covariance


@dataclass(frozen=True, slots=True, eq=False)
class Gaussian:
    """The statement rows @ b ~ N(targets, I), and what it says of each coefficient alone."""

    rows: Floats  # (k, p)
    targets: Floats  # (k,)
    log_det: float  # of the rows, over the coefficients that they are for
    mean: Floats  # (p,)
    sd: Floats  # (p,) infinite for coefficients that it leaves open

    @classmethod
    def of(cls, p: int, blocks: Sequence[_Entry]) -> "Gaussian":
        mean, sd = np.zeros(p), np.full(p, np.inf)
        rows = np.zeros((sum(len(members) for members, *_ in blocks), p))
        start, log_det = 0, 0.0
        for members, centre, spread in blocks:
            own = start + np.arange(len(members))
            if spread.ndim == 1:
                rows[own, members] = 1 / spread
                sd[members] = spread
            else:
                sd[members] = np.sqrt(np.diag(spread))
                root = np.linalg.cholesky(spread / np.outer(sd[members], sd[members]))
                rows[own[:, None], members] = np.linalg.inv(root) / sd[members]
            mean[members] = centre
            log_det += np.log(rows[own, members]).sum()
            start += len(members)
        return cls(rows, rows @ mean, log_det, mean, sd)

    def __len__(self) -> int:
        return len(self.rows)

    def joined(self, later: "Gaussian") -> "Gaussian":
        """Add a statement about other coefficients."""
        return Gaussian(
            np.vstack([self.rows, later.rows]),
            np.append(self.targets, later.targets),
            self.log_det + later.log_det,
            self.mean + later.mean,
            np.minimum(self.sd, later.sd),
        )

    def with_row(self, row: Floats, mean: float, sd: float) -> "Gaussian":
        """Add the statement row @ b ~ N(mean, sd), where the row has 1 for an open coefficient."""
        rows, targets = np.vstack([self.rows, row / sd]), np.append(self.targets, mean / sd)
        return replace(self, rows=rows, targets=targets, log_det=self.log_det - np.log(sd))

    def moved(self, j: int, mean: float, sd: float, members: list[int]) -> "Gaussian":
        """Give coefficient j another mean and sd, and keep its correlations.

        All the `members`, which include j, widen by one factor and shift by as many of their sds.
        """
        if np.isinf(self.sd[j]):
            return self.joined(Gaussian.of(len(self.sd), [([j], np.array([mean]), np.array([sd]))]))
        means, sds, rows = self.mean.copy(), self.sd.copy(), self.rows.copy()
        ratio, units = self.sd[j] / sd, self.sd[members] / self.sd[j]
        means[members] += (mean - self.mean[j]) * units
        sds[members] = sd * units
        rows[:, members] *= ratio
        return Gaussian(rows, rows @ means, self.log_det + len(members) * np.log(ratio), means, sds)


class Mixed(NamedTuple):
    """A bounded or non-normal prior, which is for each of its coefficients over its unit."""

    prior: ScaleMixture
    members: list[int]
    units: Values = 1.0


class Centre(NamedTuple):
    """A normal prior on row @ b, the fit at the mean of x."""

    row: Floats
    mean: float
    sd: float


@dataclass(frozen=True, eq=False)
class Beliefs:
    plain: Gaussian  # in the data's units
    conjugate: Gaussian  # in units of sigma
    learnt: Gaussian  # in units of tau
    centre: Centre | None
    sampled: Sequence[Mixed]
    sigma: float | None  # if it is known
    noise_prior: Univariate | None  # None stands for 1 / sigma
    labels: list[str]

    @classmethod
    def of(
        cls, p: int, blocks: Sequence[Block], sigma: Sigma, spread: Callable[[], Spread]
    ) -> "Beliefs":
        """`spread` is called only if some prior follows the units of the rows."""
        ledger = _Ledger(p, sigma, spread)
        for prior, members in blocks:
            prior.enter(ledger, members)
        noise = ledger.sigma
        if isinstance(noise, Weak):  # sigma is the sd of a row of weight 1
            size = ledger.spread.sds[-1] * ledger.spread.mean_weight**0.5
            noise = Exponential(1 / size, lower=0)
        known, noise_prior = (None, noise) if isinstance(noise, Univariate) else (noise, None)
        nothing = Gaussian.of(p, [])
        plain, conjugate, learnt = (
            Gaussian.of(p, own) if own else nothing for own in ledger.normal.values()
        )
        rest = ledger.centre, ledger.sampled, known, noise_prior, ledger.labels
        return cls(plain, conjugate, learnt, *rest)

    @classmethod
    def flat(cls, p: int) -> "Beliefs":
        nothing = Gaussian.of(p, [])
        return cls(nothing, nothing, nothing, None, (), None, None, ["flat"] * p)

    @cached_property
    def normal(self) -> Gaussian:
        """All that is said in the data's units."""
        return self.plain.with_row(*self.centre) if self.centre else self.plain

    @property
    def by_unit(self) -> dict[Unit, Gaussian]:
        return {"data": self.normal, "sigma": self.conjugate, "tau": self.learnt}

    def at(self, tau: float) -> "Beliefs":
        """Return the same priors with tau held. They determine the same coefficients at any."""
        own = np.flatnonzero(np.isfinite(self.learnt.sd)).tolist()
        if not own:
            return self
        p = len(self.labels)
        held = Gaussian.of(p, [(own, self.learnt.mean[own], tau * self.learnt.sd[own])])
        return replace(self, plain=self.plain.joined(held), learnt=Gaussian.of(p, []))

    def without_noise(self, sigma: float) -> "Beliefs":
        """Return the priors on coefficients alone, with a conjugate one held at this sigma."""
        own, nothing = self.conjugate, Gaussian.of(len(self.labels), [])
        log_det = own.log_det - len(own) * np.log(sigma)
        held = Gaussian(own.rows / sigma, own.targets / sigma, log_det, own.mean, own.sd * sigma)
        plain = self.plain.joined(held)
        return replace(self, plain=plain, conjugate=nothing, sigma=None, noise_prior=None)

    @property
    def of_noise(self) -> "Beliefs":
        """What they say of sigma, which includes a conjugate prior."""
        nothing = Gaussian.of(len(self.labels), [])
        return replace(self, plain=nothing, learnt=nothing, centre=None, sampled=())

    @property
    def on_coefficients(self) -> bool:
        return bool(self.sampled) or any(map(len, self.by_unit.values()))

    @property
    def informative(self) -> bool:
        """Whether any prior is not the default one."""
        return self.on_coefficients or self.noise_prior is not None

    @property
    def has_pole(self) -> bool:
        return not all(each.prior.has_density for each in self.sampled)

    @property
    def pinned(self) -> Flags:
        """The coefficients whose priors alone determine them, whatever sigma is."""
        pinned = np.isfinite(self.plain.sd) | np.isfinite(self.learnt.sd)
        for prior, members, _ in self.sampled:
            pinned[members] = np.isfinite(prior.scale)
        return pinned

    @property
    def improper(self) -> Flags:
        """The coefficients whose priors do not integrate to 1."""
        improper = np.isinf(self.plain.sd) & np.isinf(self.conjugate.sd) & np.isinf(self.learnt.sd)
        for prior, members, _ in self.sampled:
            improper[members] = not prior.proper
        improper[0] &= self.centre is None
        return improper

    def mixture_of(self, j: int) -> ScaleMixture | None:
        return next((each.prior for each in self.sampled if j in each.members), None)

    def draw(self, sigma: Floats, random: np.random.Generator) -> tuple[Floats, Floats]:
        """Return coefficients (count, p) and tau (count,), given sigma. All must be proper."""
        count = len(sigma)
        draws, rest = np.zeros((count, len(self.labels))), np.ones(len(self.labels), dtype=bool)
        for prior, members, units in self.sampled:
            draws[:, members] = units * prior.sample((count, len(members)), random)
            rest[members] = False
        tau = TAU_PRIOR.sample((count,), random) if len(self.learnt) else np.ones(count)
        parts = list(zip(self.by_unit.values(), (np.ones(count), sigma, tau), strict=True))
        rows = np.vstack([own.rows for own, _ in parts])
        said = np.hstack(
            [
                own.targets + unit[:, None] * random.standard_normal((count, len(own)))
                for own, unit in parts
            ]
        )
        draws[:, rest] = np.linalg.solve(rows[:, rest], (said - draws @ rows.T).T).T
        return draws, tau


def check_blocks(p: int, blocks: Sequence[Block], sigma: Sigma) -> None:
    """Refuse priors that do not suit their coefficients or each other. No row matters here."""
    ones = np.ones(p + 1)
    ledger = _Ledger(p, sigma, lambda: Spread(ones, ones, False, 1.0))
    for prior, members in blocks:
        if not prior.is_plain_normal or getattr(prior, "size", None):
            prior.enter(ledger, members)


class _Ledger:
    def __init__(self, p: int, sigma: Sigma, spread: Callable[[], Spread]) -> None:
        self.sigma, self._spread = sigma, spread
        self.normal: dict[Unit, list[_Entry]] = {"data": [], "sigma": [], "tau": []}
        self.centre: Centre | None = None
        self.sampled: list[Mixed] = []
        self.labels = ["flat"] * p

    @cached_property
    def spread(self) -> Spread:
        spread = self._spread()
        if not spread.sds[-1] > 0:
            raise PriorError(
                "Weak(), EmpiricalBayes() and Horseshoe() take their scale from the response, "
                "which does not vary in these rows. Give Normal priors, or add rows."
            )
        return spread

    def add_normal(
        self, members: list[int], mean: Floats, spread: Floats, unit: Unit = "data"
    ) -> None:
        self.normal[unit].append((members, mean, spread))

    def add_centre(self, mean: float, sd: float) -> None:
        self.centre = Centre(self.spread.means[:-1], mean, sd)

    def add_mixture(self, prior: ScaleMixture, members: list[int], units: Values = 1.0) -> None:
        self.sampled.append(Mixed(prior, members, units))

    def add_noise(self, prior: Univariate) -> None:
        if self.sigma is not None:
            raise PriorError(
                "NormalInverseGamma includes the prior on sigma, so give it once and leave "
                "sigma out. With a known sigma or a kernel, use MultivariateNormal."
            )
        self.sigma = prior

    def label(self, members: list[int], text: str) -> None:
        for j in members:
            self.labels[j] = text
