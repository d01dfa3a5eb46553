"""A model in dense algebra, which shares no computation with priorfit."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

import priorfit
from calibration.laws import Law
from calibration.terms import Term

# EmpiricalBayes scales its prior by sd(y), which does not exist until y is drawn. This stands in
# for it, and makes the slopes weak: about one standard error on 50 rows. So tau has no true value.
WEAK = 0.2
WITHOUT_TRUTH = {("components", "tau")}


@dataclass(frozen=True)
class Model:
    """y = the sum of the terms + noise. Rows after the first n are new, and are predicted.

    A quantity is named by its kind and label, such as ("components", "sigma").
    """

    formula: str
    rows: pd.DataFrame
    n: int
    terms: list[Term]
    sigma: Law | None  # None if the column `se` has known errors
    function: Callable = priorfit.fit
    # (factor, rows per level, law of the sd) for a factor whose levels are equally long runs of
    # rows. It counts as noise, which keeps its many effects out of the matrices.
    runs: tuple | None = None

    def fit(self, y):
        priors = {name: prior for term in self.terms for name, prior in term.priors.items()}
        if self.runs:
            priors[f"sd({self.runs[0]})"] = self.runs[2].prior
        sigma = self.sigma.prior if self.sigma else "se"
        rows = self.rows[: self.n].assign(y=y)
        return self.function(self.formula, rows, priors=priors, sigma=sigma)

    def intervals(self, fit):
        """Return priorfit's `lower` and `upper` for each quantity."""
        new = self.rows[self.n :].reset_index(drop=True)
        tables = {"coefficients": fit.posterior.interval(), "components": fit.components()}
        if len(new):
            with warnings.catch_warnings(action="ignore", category=priorfit.ExtrapolationWarning):
                tables["function"] = fit.predict(new, interval="confidence")
                tables["observation"] = fit.predict(new, interval="prediction")
        ends = [tables[kind].loc[label, ["lower", "upper"]] for kind, label in self.quantities]
        return np.array(ends, float).T

    @cached_property
    def laws(self):
        laws = {name: law for term in self.terms for name, law in term.laws.items()}
        if self.runs:
            laws[f"sd({self.runs[0]})"] = self.runs[2]
        return laws | ({"sigma": self.sigma} if self.sigma else {})

    @cached_property
    def quantities(self):
        theta = self._theta(np.zeros((1, len(self.laws))), 1.0)
        new = range(len(self.rows) - self.n)
        return [
            *(("components", name) for name in self._components(theta)),
            *(("coefficients", name) for term in self.terms for name in term.coefficients),
            *(("function", i) for i in new),
            *(("observation", i) for i in new),
        ]

    def simulate(self, random):
        """Return y, and the true value of each quantity, all drawn from the priors."""
        theta = self._theta(random.normal(size=(1, len(self.laws))), WEAK)
        mean, root = (part[0] for part in self._prior(theta))
        z = random.normal(size=len(mean))
        effects = mean + (root @ z if root.ndim == 2 else root * z)
        function = self._columns @ effects
        if self.runs:
            factor, length, _ = self.runs
            shared = random.normal(0, theta[f"sd({factor})"], self.n // length)
            function += np.repeat(shared, length)
        y = function + random.normal(0, theta.get("sigma", 1.0) * self._se)
        components = np.ravel(list(self._components(theta).values()))
        return y[: self.n], np.concatenate([components, self._targets @ effects, y[self.n :]])

    def conditioner(self, y):
        """Return a function from the normal scores z (m, d) of theta to log p(y | theta), and
        to the means and sds (m, quantities) given theta and y."""
        n, length = self.n, self.runs[1] if self.runs else 1
        both = np.column_stack([self._columns[:n], y]) / self._se[:n, None]
        averages = both.reshape(n // length, length, -1).mean(axis=1)
        between = length * averages.T @ averages
        within = both.T @ both - between
        constant = n * np.log(2 * np.pi) / 2 + np.log(self._se[:n]).sum()

        def condition(z):
            theta = self._theta(z, np.std(y, ddof=1))
            noise = theta.get("sigma", np.ones(len(z))) ** 2
            if self.runs:
                shared = noise + length * theta[f"sd({self.runs[0]})"] ** 2
                gram = within / noise[:, None, None] + between / shared[:, None, None]
            else:
                shared, gram = noise, between / noise[:, None, None]
            log_density, mean, sd = _conditioned(gram, *self._prior(theta), self._targets)
            log_density -= ((n - n // length) * np.log(noise) + n // length * np.log(shared)) / 2
            components = np.column_stack(list(self._components(theta).values()))
            new = slice(len(self._targets) - len(self.rows) + n, None)
            observed = np.sqrt(sd[:, new] ** 2 + np.outer(noise, self._se[n:] ** 2))
            means = np.hstack([components, mean, mean[:, new]])
            sds = np.hstack([np.zeros_like(components), sd, observed])
            return log_density - constant, means, sds

        return condition

    def _theta(self, z, sd_y):
        theta = {name: law.at(z[:, j]) for j, (name, law) in enumerate(self.laws.items())}
        return theta | {"_sd(y)": np.full(len(z), sd_y)}

    def _components(self, theta):
        found = {name: values for name, values in theta.items() if not name.startswith("_")}
        for term in self.terms:
            found |= term.derived(theta)
        return found

    def _prior(self, theta):
        """Return the means (m, q) of all the effects, and their sds (m, q) or root (m, q, q)."""
        m, q = len(theta["_sd(y)"]), self._columns.shape[1]
        roots = [term.root(theta) for term in self.terms]
        dense = any(root.ndim == 3 for root in roots)
        mean, whole = np.zeros((m, q)), np.zeros((m, q, q) if dense else (m, q))
        start = 0
        for term, root in zip(self.terms, roots, strict=True):
            own = slice(start, start + root.shape[1])
            mean[:, own] = term.mean(theta)
            if not dense:
                whole[:, own] = root
            elif root.ndim == 3:
                whole[:, own, own] = root
            else:
                whole[:, own, own] = root[:, None] * np.eye(root.shape[1])
            start = own.stop
        return mean, whole

    @cached_property
    def _columns(self):
        return np.hstack([term.columns for term in self.terms])

    @cached_property
    def _se(self):
        return np.ones(len(self.rows)) if self.sigma else self.rows["se"].to_numpy()

    @cached_property
    def _targets(self):
        """The coefficients, and the function at the new rows, as combinations of the effects."""
        named = [bool(term.coefficients) for term in self.terms for _ in term.columns.T]
        return np.vstack([np.eye(len(named))[named], self._columns[self.n :]])


def _conditioned(gram, mean, root, targets):
    """Condition effects = mean + root @ u, with u standard normal, on whitened rows [W y].

    Return the log density of y, up to a constant, and the targets' means and sds.
    """
    m, q = mean.shape
    to_residual = np.column_stack([-mean, np.ones(m)])
    products = (gram @ to_residual[:, :, None])[:, :, 0]
    right = np.concatenate([products[:, None, :q], np.tile(targets, (m, 1, 1))], axis=1)
    # The Cholesky factor of [[P, B'], [B, huge]] holds B L^-T, which spares a triangular solve.
    bordered = np.zeros((m, q + right.shape[1], q + right.shape[1]))
    if root.ndim == 3:
        bordered[:, :q, :q] = root.mT @ gram[:, :q, :q] @ root
        bordered[:, q:, :q] = right @ root
    else:
        bordered[:, :q, :q] = root[:, :, None] * gram[:, :q, :q] * root[:, None]
        bordered[:, q:, :q] = right * root[:, None]
    diagonal = np.arange(bordered.shape[1])
    bordered[:, diagonal, diagonal] += np.where(diagonal < q, 1.0, 1e100)
    factor = np.linalg.cholesky(bordered)
    pull, loadings = factor[:, q, :q], factor[:, q + 1 :, :q]
    misfit = (products * to_residual).sum(axis=1) - (pull**2).sum(axis=1)
    log_density = -misfit / 2 - np.log(factor.diagonal(axis1=1, axis2=2)[:, :q]).sum(axis=1)
    means = mean @ targets.T + (loadings @ pull[:, :, None])[:, :, 0]
    return log_density, means, np.linalg.norm(loadings, axis=2)
