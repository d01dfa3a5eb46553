"""The parts of a model. Each has effects that are normal given some parameters, theta.

`theta` maps a name to m values. A name that starts with "_" is one that priorfit does not report.
`rows` holds the fitted rows and then the new ones.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

import priorfit
from calibration.laws import correlation, half_cauchy, half_t


@dataclass(frozen=True)
class Term:
    columns: np.ndarray  # (rows, k)
    priors: dict  # as priorfit takes them
    laws: dict  # of this term's part of theta
    root: Callable  # theta -> the effects' sds (m, k), or a root of their covariance (m, k, k)
    mean: Callable = lambda theta: 0.0
    coefficients: tuple = ()  # the names of the effects, if they are coefficients
    derived: Callable = lambda theta: {}  # components that are not in theta


def columns_of(rows, names):
    return rows.assign(Intercept=1.0)[list(names)].to_numpy(float)


def coefficient(rows, name, law):
    """A coefficient whose prior is not plainly normal is a part of theta."""
    columns, priors = columns_of(rows, [name]), {name: law.prior}
    if isinstance(law.prior, priorfit.Normal) and law.lower == -np.inf:
        mean, sd = law.distribution.mean(), law.distribution.std()
        return Term(columns, priors, {}, lambda theta: np.array([[sd]]), lambda _: mean, (name,))
    return Term(
        columns,
        priors,
        {f"_{name}": law},
        root=lambda theta: np.zeros((1, 1)),
        mean=lambda theta: theta[f"_{name}"][:, None],
        coefficients=(name,),
    )


def horseshoe(rows, names, scale):
    laws = {f"_{name}": half_cauchy(1) for name in names} | {"_global": half_cauchy(scale)}

    def root(theta):
        return np.column_stack([theta["_global"] * theta[f"_{name}"] for name in names])

    priors = {"*": priorfit.Horseshoe(scale=scale)}
    return Term(columns_of(rows, names), priors, laws, root, coefficients=tuple(names))


def empirical_bayes(rows, names, n):
    """Slope j is N(0, tau sd(y) / sd(x_j)), where the sds are those of the first n rows."""
    columns = columns_of(rows, names)
    sds = columns[:n].std(axis=0, ddof=1)
    return Term(
        columns,
        {"*": priorfit.EmpiricalBayes()},
        {"tau": half_t(1)},
        root=lambda theta: np.outer(theta["tau"] * theta["_sd(y)"], 1 / sds),
        coefficients=tuple(names),
    )


def intercepts(rows, factor, law):
    name, columns = f"sd({factor})", pd.get_dummies(rows[factor]).to_numpy(float)
    ones = np.ones(columns.shape[1])
    return Term(columns, {name: law.prior}, {name: law}, lambda theta: np.outer(theta[name], ones))


def slopes(rows, factor, sds):
    """Correlated effects of each level. `sds` has a law for "Intercept" and one or two slopes.

    A uniform correlation matrix has independent partial correlations, with beta distributions
    (Lewandowski, Kurowicka and Joe 2009).
    """
    names, k = list(sds), len(sds)
    sd_names = [f"sd({factor})", *(f"sd({name} | {factor})" for name in names[1:])]
    pairs = [(i, j) for i in range(k) for j in range(i + 1, k)]
    laws = dict(zip(sd_names, sds.values(), strict=True))
    priors = {name: law.prior for name, law in laws.items()}
    laws |= {f"_{factor}{i}{j}": correlation((k - i) / 2) for i, j in pairs}
    levels = pd.get_dummies(rows[factor]).to_numpy(float)
    columns = (levels[:, :, None] * columns_of(rows, names)[:, None]).reshape(len(rows), -1)

    def correlation_root(theta):
        lower = np.zeros((len(theta[sd_names[0]]), k, k))
        for j in range(k):
            left = 1.0
            for i in range(j):
                partial = theta[f"_{factor}{i}{j}"]
                lower[:, j, i] = left * partial
                left = left * np.sqrt(1 - partial**2)
            lower[:, j, j] = left
        return lower

    def root(theta):
        scales = np.column_stack([theta[name] for name in sd_names])
        return np.kron(np.eye(levels.shape[1]), scales[:, :, None] * correlation_root(theta))

    def derived(theta):
        lower = correlation_root(theta)
        matrix = lower @ lower.mT
        return {f"cor({names[i]}, {names[j]} | {factor})": matrix[:, i, j] for i, j in pairs}

    return Term(columns, priors, laws, root, derived=derived)


def squared_exponential(rows, inputs, amplitude, length_scale):
    """The effects are the function's values at the rows."""
    scales = [f"length_scale[{name}]" for name in inputs] if len(inputs) > 1 else ["length_scale"]
    laws = {"amplitude": amplitude} | dict.fromkeys(scales, length_scale)
    X, identity = columns_of(rows, inputs), np.eye(len(rows))
    squares = (X.T[:, :, None] - X.T[:, None]) ** 2

    def root(theta):
        rates = np.column_stack([-0.5 / theta[name] ** 2 for name in scales])
        kernel = np.exp(np.maximum(np.tensordot(rates, squares, 1), -100))
        return theta["amplitude"][:, None, None] * np.linalg.cholesky(kernel + 1e-10 * identity)

    return Term(identity, {name: law.prior for name, law in laws.items()}, laws, root)
