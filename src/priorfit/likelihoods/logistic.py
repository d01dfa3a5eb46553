"""A response of 0 or 1, whose log odds are the linear predictor."""

import numpy as np
from scipy.special import expit

from priorfit.likelihoods.likelihood import Likelihood
from priorfit.numerics import Floats


class Logistic(Likelihood):
    name = "logistic"
    support = (0.0, 1.0)

    def log_density(self, y: Floats, eta: Floats) -> Floats:
        return -np.logaddexp(0.0, (1 - 2 * y) * eta)

    def start(self, y: Floats) -> Floats:
        return (2 * y - 1) * np.log(3)

    def working(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        sign = 2 * y - 1
        miss = expit(-sign * eta)  # |y - mean|, without cancellation
        # The floors keep z finite for rows far from the boundary, and leave the slope exact.
        weight = miss * np.maximum(expit(sign * eta), 1e-9) + 1e-100
        return eta + sign * miss / weight, weight

    def mean(self, eta: Floats) -> Floats:
        return expit(eta)

    def variance(self, eta: Floats) -> Floats:
        return expit(eta) * expit(-eta)

    def cdf(self, y: Floats, eta: Floats) -> Floats:
        return np.where(y < 1, expit(-eta), 1.0)

    def sample(self, eta: Floats, random: np.random.Generator) -> Floats:
        return (random.random(eta.shape) < expit(eta)).astype(float)
