"""Gaussian processes: fit by maximum likelihood and predict, against scikit-learn and GPy."""

import warnings

import GPy
import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from timing import line, once

from priorfit import gp


def surface(n, d, seed=0):
    """Of 8 inputs, 3 do not matter."""
    random = np.random.default_rng(seed)
    X = random.uniform(-2, 2, (n, d))
    x = X.T[np.arange(5) % d]
    truth = np.sin(3 * x[0]) * np.cos(x[1]) + 0.3 * x[2] ** 2 + np.tanh(x[3] + x[4])
    rows = {f"x{i}": column for i, column in enumerate(X.T)}
    return X, rows | {"y": truth + 0.2 * random.normal(size=n)}, truth


def learn(X, y, new):
    kernel = ConstantKernel() * RBF(np.ones(X.shape[1])) + WhiteKernel()
    model = GaussianProcessRegressor(kernel, alpha=0).fit(X, y)
    return model.log_marginal_likelihood_value_, model.predict(new, return_std=True)[0]


def gpy(X, y, new):
    model = GPy.models.GPRegression(X, y[:, None], GPy.kern.RBF(X.shape[1], ARD=True))
    model.optimize()
    return model.log_likelihood(), model.predict(new)[0][:, 0]


def exact(n, d):
    (X, rows, _), (new, new_rows, _) = surface(n, d), surface(1000, d, seed=1)

    def ours():  # the MAP is found first, so this times both estimates
        mle = gp("y ~ .", rows, mean="0").mle
        return mle.loglik, mle.predict(new_rows)["mean"]

    own, (loglik, predicted) = once(ours, n < 1000)
    others, times = [], []
    for name, peer in (("scikit-learn", learn), ("GPy", gpy)):
        seconds, (theirs, found) = once(lambda peer=peer: peer(X, rows["y"], new), n < 1000)
        assert loglik > theirs - 0.01, (name, loglik, theirs)
        times.append(seconds)
        if theirs > loglik - 0.1:
            np.testing.assert_allclose(found, predicted, atol=0.03)
        others.append(
            f"{name} {seconds:.3g} s ({seconds / own:.1f}x, log likelihood {theirs - loglik:+.2f})"
        )
    line(f"process, {n:,} rows, inputs: {d}", own, ours, "; ".join(others), min(times) / own)


def large(d, kernel="se"):
    (_, rows, _), (_, new, truth) = surface(1_000_000, d), surface(1000, d, seed=1)
    seconds, found = once(work := lambda: gp("y ~ .", rows, kernel=kernel).mle.predict(new), False)
    error = np.sqrt(np.mean((found["mean"] - truth) ** 2))
    assert error < 0.01
    line(f"process, 1M rows, inputs: {d}, {kernel}", seconds, work, f"error {error:.1e}")


def posterior(n):
    rows, new = surface(n, 1)[1], surface(1000, 1, seed=1)[1]
    seconds, _ = once(work := lambda: gp("y ~ .", rows).predict(new), False)
    line(f"process, {n:,} rows, with its posterior", seconds, work)


def main():
    warnings.simplefilter("ignore")
    for n, d in ((100, 1), (100, 8), (2000, 1), (2000, 2), (2000, 8)):
        exact(n, d)
    large(1)
    large(2)
    large(2, "matern32")
    for n in (100, 2000, 1_000_000):
        posterior(n)
