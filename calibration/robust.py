"""Errors that break the model, under a prior that is true. Robust errors must still hold."""

import numpy as np

import priorfit
from calibration.checks import generator


def clusters(seed):
    """50 clusters of 10 rows, within which both x and the errors are correlated."""
    random, g = generator("clusters-50", seed), np.repeat(np.arange(50), 10)
    x, errors = (random.normal(size=50)[g] + random.normal(size=500) for _ in range(2))
    return _outcome(random, {"x": x, "g": g}, errors, 0.1, cluster="g")


def unequal_variance(seed):
    """200 rows whose errors grow with the distance of x from its mean."""
    random = generator("unequal-variance", seed)
    x = random.normal(size=200)
    return _outcome(random, {"x": x}, x * random.normal(size=200), 0.15, errors="HC3")


def _outcome(random, rows, noise, prior_sd, **options):
    """Return whether a conflict is flagged, and whether the posterior holds the true slope."""
    slope, priors = random.normal(0, prior_sd), {"x": priorfit.Normal(0, prior_sd)}
    rows = rows | {"y": 1 + slope * rows["x"] + noise}
    posterior = priorfit.fit("y ~ x", rows, priors=priors, **options).posterior
    lower, upper = posterior.interval().loc["x"]
    return posterior.conflict["x"] < 0.05, lower <= slope <= upper
