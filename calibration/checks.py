"""The measurements, and the limits that they must keep."""

import zlib
from dataclasses import dataclass

import numpy as np
from scipy import special

import priorfit
from calibration import reference
from calibration.cases import CASES
from calibration.model import WITHOUT_TRUTH

MASS = 0.94, 0.96
COVERAGE = 0.93, 0.97
FALSE_CONFLICTS = 0.03, 0.07
REFERENCE_ERROR = 0.0025  # a reference that is less accurate than this can judge nothing

KINDS = {
    "coefficients": ("coefficients",),
    "components": ("components",),
    "predictions": ("function", "observation"),
}


@dataclass(frozen=True)
class Rate:
    """The mean of one value per data set, with its Monte Carlo error."""

    value: float
    error: float

    @classmethod
    def of(cls, values):
        return cls(np.mean(values), np.std(values, ddof=1) / len(values) ** 0.5)

    def within(self, limits, errors=0):
        return limits[0] - errors * self.error <= self.value <= limits[1] + errors * self.error

    def __str__(self):
        return f"{100 * self.value:.1f} ± {100 * self.error:.1f}"


def generator(name, seed):
    return np.random.default_rng([zlib.crc32(name.encode()), seed])


def masses(name, seed):
    """Return {quantity: the reference's mass in priorfit's interval}, and the largest error."""
    random = generator(name, seed)
    model = CASES[name].model(random)
    y = model.rows["y"].to_numpy() if "y" in model.rows else model.simulate(random)[0]
    found, errors = reference.mass(model, y, *model.intervals(model.fit(y)))
    return dict(zip(model.quantities, found, strict=True)), errors.max()


def covered(name, seed):
    """Return the share of one simulated data set's true values that lie in their intervals."""
    random = generator(name, seed)
    model = CASES[name].model(random)
    y, truth = model.simulate(random)
    lower, upper = model.intervals(model.fit(y))
    known = [quantity not in WITHOUT_TRUTH for quantity in model.quantities]
    return np.mean((lower <= truth) & (truth <= upper), where=known)


def five_groups(seed):
    """For a one-way layout under a true prior, return whether a conflict is flagged, and the
    probability that the MLE's interval holds a row of a new group."""
    random, between, prior_sd = generator("five-groups", seed), 2.0, 0.1
    mean, g = random.normal(0, prior_sd), np.repeat(np.arange(5), 6)
    y = mean + random.normal(0, between, 5)[g] + random.normal(size=30)
    priors = {"Intercept": priorfit.Normal(0, prior_sd)}
    fit = priorfit.fit("y ~ 1 + (1 | g)", {"g": g, "y": y}, priors=priors)
    ends = fit.mle.predict({"g": [99]}).loc[0, ["lower", "upper"]].to_numpy(float)
    below = special.ndtr((ends - mean) / np.hypot(between, 1))
    return fit.posterior.conflict["Intercept"] < 0.05, below[1] - below[0]
