"""Any call on any rows gives a result or a PriorfitError: no other error, warning or silent NaN."""

import json
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

import priorfit as pf

COLUMNS = {
    "plain": lambda n, random: random.normal(size=n),
    "constant": lambda n, random: np.full(n, random.choice([0.0, 3.0])),
    "counts": lambda n, random: random.integers(0, 3, n).astype(float),
    "line": lambda n, random: np.arange(n, dtype=float),
    "missing": lambda n, random: np.where(random.random(n) < 0.3, np.nan, random.normal(size=n)),
    "large": lambda n, random: 1e30 * random.normal(size=n),
    "small": lambda n, random: 1e-30 * random.normal(size=n),
    "far": lambda n, random: 1e9 + random.normal(size=n),
}
FORMULAS = [
    *("y ~ 1", "y ~ x", "y ~ 0 + x", "y ~ x + z", "y ~ x * g", "y ~ x + offset(z)", "y ~ x | g"),
    *("y ~ poly(x, 2)", "y ~ x + I(2 * x)", "y ~ x + (1 | g)", "y ~ x + (x | g)"),
]
PRIORS = [
    *(None, None, None, pf.Normal(0, 1), pf.Normal(5, 1e-6), pf.Weak(), pf.EmpiricalBayes()),
    *(pf.Laplace(0, 1), pf.StudentT(3, 0, 1), pf.Flat(lower=0), pf.Horseshoe()),
]
SIGMAS = [None, None, None, 0.5, "w", pf.Exponential(1), pf.LogNormal(0, 1)]
CALLS = {
    "text": lambda fit, rows: str(fit),
    "json": lambda fit, rows: json.dumps(fit.to_dict(), allow_nan=False),
    "predict": lambda fit, rows: fit.predict(rows),
    "mle.predict": lambda fit, rows: fit.mle.predict(rows),
    "map.predict": lambda fit, rows: fit.map.predict(rows),
    "sample": lambda fit, rows: fit.sample(rows, 5, 0),
    "mle.sample": lambda fit, rows: fit.mle.sample(rows, 5, 0),
    "prior": lambda fit, rows: fit.sample_prior_predictive(rows, 5, 0),
    "draws": lambda fit, rows: fit.posterior.sample(5, 0),
    "cov": lambda fit, rows: (fit.mle.cov, fit.posterior.cov),
    "anova": lambda fit, rows: (fit.mle.anova(), fit.mle.vif),
    "components": lambda fit, rows: fit.components(),
    "effects": lambda fit, rows: fit.effects(),
    "evidence": lambda fit, rows: fit.log_evidence(),
    "update": lambda fit, rows: fit.update(rows[:2]).mle.coef,
    "loo": lambda fit, rows: str(fit.loo(rows)),
    "check": lambda fit, rows: str(fit.check(rows)),
    "diagnostics": lambda fit, rows: fit.diagnostics(rows),
    "densities": lambda fit, rows: str(fit.densities()),
    "means": lambda fit, rows: (str(fit.means("x", at={"x": [0, 1]})), str(fit.contrasts("g"))),
    "slopes": lambda fit, rows: str(fit.slopes("x", data=rows)),
    "ratio": lambda fit, rows: (fit.mle.combination("x / sigma"), fit.posterior.combination("1/x")),
    "invert": lambda fit, rows: (str(fit.invert(rows, "x")), str(fit.invert(0, "x", prior="0+-1"))),
    "population": lambda fit, rows: fit.predict(rows, groups=False, keep="g"),
    "robust": lambda fit, rows: str(fit.with_errors("HC3", rows)),
}


def drawn(seed):
    """Return a function that fits, its arguments, the kinds of columns, and the calls to make."""
    random = np.random.default_rng(seed)

    def pick(choices):
        return choices[random.integers(len(choices))]

    n = pick([1, 2, 3, 4, 6, 12, 12, 30, 30])
    kinds = {name: pick([*COLUMNS, *["plain"] * 5]) for name in "xyz"}
    rows = pd.DataFrame({name: COLUMNS[kind](n, random) for name, kind in kinds.items()})
    rows["g"] = random.choice(list("abcd")[: pick([1, 2, 4, 4])], n)
    rows["w"] = random.uniform(0.5, 2, n)
    options = {"data": rows, "sigma": pick(SIGMAS), "weights": pick([None, None, None, "w"])}
    calls = random.choice(list(CALLS), 4, replace=False).tolist()
    if random.random() < 0.15:
        kernel = pick(["se", "matern12", "rq", "linear + se", "periodic(period=3)"])
        own = {"formula": "y ~ x", "kernel": kernel, "mean": pick(["0", "1", "z"])}
        return pf.gp, options | own, kinds, calls
    formula = pick(FORMULAS)
    priors = pick(PRIORS[:7] if "| g)" in formula else PRIORS)  # sampled, they take seconds each
    return pf.fit, options | {"formula": formula, "priors": priors}, kinds, calls


def explains_what_is_missing(fit, rows):
    numbers = fit.table()[["mle", "map", "lower", "upper"]]
    assert fit.notes or np.isfinite(numbers).all(axis=None)


@pytest.mark.parametrize("seed", range(40))
def test_a_call_gives_a_result_or_a_reason(seed):
    function, arguments, _, calls = drawn(seed)
    with warnings.catch_warnings(), suppress(pf.PriorfitError):
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("ignore", pf.ExtrapolationWarning)
        fit = function(**arguments)
        for call in [explains_what_is_missing, *map(CALLS.get, calls)]:
            with suppress(pf.PriorfitError):
                call(fit, arguments["data"])
