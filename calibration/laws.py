"""Each prior twice: as priorfit takes it, and as SciPy computes it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special, stats

import priorfit


@dataclass(frozen=True)
class Law:
    prior: Any
    distribution: Any
    lower: float = -np.inf

    def above(self, lower):
        return Law(replace(self.prior, lower=lower), self.distribution, lower)

    def at(self, z):
        """Return the values that have this law if z is standard normal."""
        return self.distribution.isf(special.ndtr(-z) * self.distribution.sf(self.lower))


def normal(mean, sd):
    return Law(priorfit.Normal(mean, sd), stats.norm(mean, sd))


def student_t(df, loc, scale):
    return Law(priorfit.StudentT(df, loc, scale), stats.t(df, loc, scale))


def half_t(scale):
    return student_t(3, 0, scale).above(0)


def half_cauchy(scale):
    return Law(priorfit.Cauchy(0, scale), stats.cauchy(0, scale)).above(0)


def laplace(loc, scale):
    return Law(priorfit.Laplace(loc, scale), stats.laplace(loc, scale))


def log_normal(median, log_sd):
    return Law(priorfit.LogNormal(np.log(median), log_sd), stats.lognorm(log_sd, scale=median))


def correlation(shape):
    """A symmetric beta distribution on (-1, 1)."""
    return Law(None, stats.beta(shape, shape, loc=-1, scale=2))
