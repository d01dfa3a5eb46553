"""About 300 MB of arrays: our coefficients with errors, against the peers' coefficients alone."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import polars_ds
import statsmodels.api as sm
from datasets import matrix
from polars_ds.linear_models import LR
from sklearn.linear_model import Ridge
from timing import best, race, with_errors

from priorfit import fit_arrays


def peers(X, y):
    frame = pl.DataFrame(X).with_columns(y=y)
    query = polars_ds.lin_reg(*frame.columns[:-1], target="y", add_bias=True, singular_x_tol=0)
    found = {
        "Ridge": lambda: Ridge(0, solver="cholesky").fit(X, y).coef_,
        "polars-ds": lambda: np.ravel(LR(has_bias=True).fit(X, y).coeffs()),
        "polars-ds frame": lambda: frame.select(query).item().to_numpy()[:-1],
    }
    try:
        from sklearnex.linear_model import LinearRegression
    except ImportError:  # it exists only for x86
        return found
    return found | {"intelex": lambda: LinearRegression().fit(X, y).coef_}


def dense(p, order):
    X, y = matrix(38_000_000 // (p + 1), p)
    X = np.asarray(X, order=order)
    race(
        f"{len(y):,} x {p}, {order} order",
        lambda: with_errors(fit_arrays(X, y))[1:],
        peers(X, y),
        5,
    )
    if order == "C":
        own, floor = (
            best(work)[0] for work in (lambda: with_errors(fit_arrays(X, y)), lambda: read(X, y))
        )
        print(
            f"{'':<4}{own / floor:.1f} times as long as reading the memory ({1e3 * floor:.1f} ms)"
        )


def read(*arrays):
    """Touch every value once, on all cores, with as little arithmetic as can be."""
    parts = [part for each in arrays for part in np.array_split(each.ravel().view(np.int64), 8)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(np.bitwise_or.reduce, parts))


def against_statsmodels(case, X, y, repeats):
    def theirs():
        result = sm.OLS(y, design).fit()
        return result.params + 0 * result.bse

    design = sm.add_constant(X)
    race(case, lambda: with_errors(fit_arrays(X, y)), {"statsmodels": theirs}, repeats)


def main():
    for p in (3, 10, 30, 100, 1000):
        for order in "CF":
            dense(p, order)
    against_statsmodels("150 x 4", *matrix(150, 4), 200)
    X, y = matrix(2_000_000, 10)
    X[:, 0] = X[:, 1] + 1e-5 * X[:, 0]
    against_statsmodels("2,000,000 x 10, ill-conditioned", X, y, 3)
