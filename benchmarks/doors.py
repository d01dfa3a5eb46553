"""Less tidy inputs, and the work that follows a fit."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import statsmodels.formula.api as smf
from datasets import NUMBERS, matrix, mixed
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import BayesianRidge, Ridge
from timing import alone, best, command, race, with_errors

from priorfit import Normal, fit, fit_arrays, load

PLAIN = f"y ~ {' + '.join(NUMBERS)}"


def against_glum(case, data, frame, terms="g + h", weights=None):
    formula = f"{PLAIN} + {terms}"

    def glum():
        rows = frame().dropna()
        model = GeneralizedLinearRegressor(
            alpha=0, drop_first=True, solver="closed-form", formula=formula
        )
        return model.fit(rows, sample_weight=weights and rows[weights]).coef_[:8]

    race(case, lambda: with_errors(fit(formula, data, weights=weights))[1:9], {"glum": glum}, 5)


def frames():
    rows, random = mixed(1_300_000), np.random.default_rng(5)
    gaps = rows.assign(
        **{name: rows[name].mask(random.random(len(rows)) < 0.01) for name in ("x1", "y", "h")}
    )
    narrow = rows.astype(dict.fromkeys(NUMBERS[:4], "float32"))
    narrow[NUMBERS[4:]] = (10 * rows[NUMBERS[4:]]).astype("int32")
    weighted = rows.assign(w=random.uniform(0.5, 2, len(rows)))
    text = rows.astype({"g": object, "h": object})
    nullable = gaps.astype({"x1": "Float64", "y": "Float64"})
    chunked = pa.Table.from_batches(pa.table(rows).to_batches(1000))
    against_glum("1.3M rows, missing values", gaps, lambda: gaps)
    against_glum(
        "1.3M rows, nullable columns", nullable, lambda: nullable.astype({"x1": float, "y": float})
    )
    against_glum(
        "1.3M rows, Polars nulls",
        polars := pl.from_pandas(gaps),
        lambda: polars.to_pandas().astype(gaps.dtypes),
    )
    against_glum("1.3M rows, float32 and int32", narrow, lambda: narrow)
    against_glum("1.3M rows, weights", weighted, lambda: weighted, weights="w")
    against_glum(
        "1.3M rows, object text", text, lambda: text.astype({"g": "category", "h": "category"})
    )
    against_glum("1.3M rows, 1,300 Arrow chunks", chunked, chunked.to_pandas)
    against_glum("1.3M rows, g * h", rows, lambda: rows, "g * h")
    against_glum("1.3M rows, slopes by level", rows, lambda: rows, "g + h + g:x0")


def arrays():
    X, y = matrix(1_500_000, 17)
    w, gaps = np.random.default_rng(0).uniform(0.5, 2, len(y)), X.copy()
    gaps[::100, 3] = np.nan

    def ridge(X, w=None):
        keep = ~np.isnan(X).any(axis=1) if X is gaps else slice(None)
        return Ridge(0, solver="cholesky").fit(X[keep].astype(float, copy=False), y[keep], w).coef_

    for name, own, weights in (
        ("weights", X, w),
        ("NaN", gaps, None),
        ("float32", X.astype("f4"), None),
        ("int16", (100 * X).astype("i2"), None),
    ):
        peers = {"Ridge": lambda own=own, w=weights: ridge(own, w)}
        race(
            f"1.5M x 17 arrays, {name}",
            lambda own=own, w=weights: with_errors(fit_arrays(own, y, weights=w))[1:],
            peers,
            5,
        )


def many_priors():
    X, y = matrix(5_000, 1_000)
    # BayesianRidge is held to the same prior and noise by very narrow hyperpriors.
    fixed = dict.fromkeys(("alpha_1", "alpha_2", "lambda_1", "lambda_2"), 1e15) | {
        "alpha_init": 1,
        "lambda_init": 1,
    }

    def ours(sigma):
        posterior = fit_arrays(X, y, priors=Normal(0, 1), sigma=sigma).posterior
        assert np.isfinite(posterior.interval().to_numpy()).all()
        return posterior.mean.to_numpy()[1:]

    peers = {"BayesianRidge": lambda: BayesianRidge(**fixed).fit(X, y).coef_}
    race("5,000 x 1,000, posterior, known sigma", lambda: ours(1), peers, 3)
    alone("5,000 x 1,000, posterior, unknown sigma", lambda: ours(None), 3)


def afterwards(folder):
    rows, path = mixed(1_000_000), Path(folder, "fit")
    formula = f"{PLAIN} + g + h"
    first = fit(formula, rows, priors={"x0": Normal(0, 1)})
    first.save(path)
    alone("update with 1,000 rows", lambda: first.update(rows[:1000], allow_repeats=True).table())
    alone("refit", lambda: first.refit(Normal(0, 2)).table())
    alone("save and load", lambda: (first.save(path), load(path).mle.se))
    alone("1M predictions under priors", lambda: first.predict(rows), 3)
    alone("report of 1M rows", lambda: first.report(Path(folder, "page.html"), rows), 1)
    ours, theirs = fit(PLAIN, rows), smf.ols(PLAIN, rows).fit()
    peers = {"statsmodels": lambda: theirs.get_prediction(rows[:1]).summary_frame()["obs_ci_lower"]}
    race("one prediction with its interval", lambda: ours.predict(rows[:1])["lower"], peers, 100)


def starting(folder):
    def python(code, **options):
        return subprocess.run([sys.executable, "-c", code], check=True, **options)

    words = [
        "fit",
        "example:penguins",
        "body_mass_g ~ flipper_length_mm + sex",
        "--prior",
        "normal(0, 300)",
    ]
    plain = best(lambda: command(*words), 5)[0]
    page = best(lambda: command(*words, "--report", Path(folder, "page.html")), 5)[0]
    print(f"priorfit fit --report, 344 rows: {page:.2f} s, {page / plain:.1f} times the fit alone")
    alone("priorfit --help", lambda: command("--help"), 5)
    alone("import priorfit", lambda: python("import priorfit"), 5)
    large = "import numpy, priorfit; priorfit.fit_arrays(*numpy.random.rand(2, 10**6)).mle.se"
    caches = (os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, str(i)))} for i in range(9))
    alone("a process with one large fit, first ever", lambda: python(large, env=next(caches)), 1)
    alone("a process with one large fit, later", lambda: python(large), 3)


def growth():
    def seconds(rows, formula, **options):
        return best(lambda: str(fit(formula, rows, **options).mle.se), 3)[0]

    for name, formula, options, sizes in (
        ("rows", "y ~ x + C(g)", {}, [(2_000_000, 50), (20_000_000, 50)]),
        (
            "rows and levels",
            "y ~ x | g",
            {"cluster": "g"},
            [(1_000_000, 50_000), (10_000_000, 500_000)],
        ),
        ("rows and groups", "y ~ x + (1 | g)", {}, [(1_000_000, 50_000), (10_000_000, 500_000)]),
    ):
        times = []
        for n, levels in sizes:
            (X, y), g = matrix(n, 1), np.random.default_rng(0).integers(0, levels, n)
            times.append(
                seconds(
                    pd.DataFrame({"x": X[:, 0], "y": y + np.sin(g), "g": g}), formula, **options
                )
            )
        print(f"10 times the {name}, {formula}: {times[1] / times[0]:.1f} times as long")


def main():
    frames()
    arrays()
    many_priors()
    with tempfile.TemporaryDirectory() as folder:
        afterwards(folder)
        starting(folder)
    growth()
