"""One regression per group, against polars-ds."""

import numpy as np
import polars as pl
import polars_ds
from datasets import matrix
from timing import race

from priorfit import Normal, fit_by


def grouped(groups, size, p, shuffled):
    X, y = matrix(groups * size, p)
    names = [f"x{i}" for i in range(p)]
    frame = pl.DataFrame(X, names).with_columns(y=y, g=np.repeat(np.arange(groups), size))
    frame = frame.sample(fraction=1, shuffle=shuffled, seed=0)
    formula, case = (
        f"y ~ {' + '.join(names)}",
        f"{groups:,} groups of {size}{', shuffled' * shuffled}",
    )

    def ours(priors):
        return fit_by(formula, frame, by="g", priors=priors).table()["mle"].to_numpy()[1 :: p + 1]

    def coefficients():
        query = polars_ds.lin_reg(*names, target="y", add_bias=True)
        return frame.group_by("g").agg(b=query).sort("g")["b"].list.first().to_numpy()

    def report():
        query = polars_ds.lin_reg_report(*names, target="y", add_bias=True)
        found = frame.group_by("g").agg(b=query).sort("g")
        return found["b"].list.first().struct.field("beta").to_numpy()

    race(case, lambda: ours(None), {"lin_reg": coefficients})
    race(f"{case}, priors", lambda: ours(Normal(0, 1)), {"lin_reg_report": report})


def main():
    grouped(10_000, 50, 3, shuffled=False)
    grouped(10_000, 50, 3, shuffled=True)
    grouped(1_000_000, 6, 1, shuffled=False)
