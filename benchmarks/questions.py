"""Means and slopes of a fit of 100,000 rows, beside marginaleffects. The fits are not timed.

These are CPU times, which count every thread of a contestant, and little of other programs.
"""

import time

import marginaleffects
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from timing import line

from priorfit import fit

FORMULA = "y ~ g * x + I(x**2) + h + z"


def cpu(work, repeats=5):
    result, times = work(), []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times), result


def race(case, ours, theirs):
    (own, answer), (other, expected) = cpu(ours), cpu(theirs)
    expected = expected.sort("g") if "g" in expected.columns else expected
    np.testing.assert_allclose(answer.table["mle"], expected["estimate"], rtol=1e-6)
    # Their errors come from two nested differences.
    np.testing.assert_allclose(answer.table["se"], expected["std_error"], rtol=1e-3)
    line(
        case, own, ours, f"marginaleffects {1e3 * other:,.4g} ms ({other / own:.1f}x)", other / own
    )


def main(n=100_000):
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, n))
    g, h = (pd.Categorical(random.choice(list(levels), n)) for levels in ("abcd", "uvw"))
    y = 1 + x * (1 + g.codes / 4) + x**2 / 5 + z / 2 + h.codes + random.normal(size=n)
    rows = pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "h": h})
    ours, theirs = fit(FORMULA, rows), smf.ols(FORMULA, rows).fit()
    race(
        "means, on the reference grid",
        lambda: ours.means("g"),
        lambda: marginaleffects.avg_predictions(theirs, newdata="balanced", by="g"),
    )
    race(
        "means, over 100,000 rows",
        lambda: ours.means("g", data=rows),
        lambda: marginaleffects.avg_predictions(theirs, variables={"g": list("abcd")}, by="g"),
    )
    race(
        "slopes, on the reference grid",
        lambda: ours.slopes("x", by="g"),
        lambda: marginaleffects.avg_slopes(theirs, variables="x", newdata="balanced", by="g"),
    )
    race(
        "slopes, over 100,000 rows",
        lambda: ours.slopes("x", data=rows),
        lambda: marginaleffects.avg_slopes(theirs, variables="x"),
    )


if __name__ == "__main__":
    main()
