"""Robust errors, tests, diagnostics and fixed effects, each with the fit that it needs."""

import warnings

import numpy as np
import pandas as pd
import pyfixest
import statsmodels.formula.api as smf
from datasets import matrix
from statsmodels.stats import diagnostic, stattools
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.outliers_influence import variance_inflation_factor
from timing import race

from priorfit import anova, fit

NAMES = [f"x{i}" for i in range(6)]
FORMULA = "y ~ " + " + ".join(NAMES)


def panel(n, firms):
    X, y = matrix(n, len(NAMES))
    random = np.random.default_rng(1)
    firm, year = random.integers(0, firms, n), random.integers(0, 20, n)
    effect = random.normal(size=firms)[firm]
    frame = pd.DataFrame(X + effect[:, None], columns=NAMES)
    return frame.assign(y=y + 2 * effect + year / 5, firm=firm, year=year, t=np.arange(n))


def feols(formula, rows, vcov, **options):
    # Without these settings pyfixest copies its data, and corrects two-way errors differently.
    quick = {"copy_data": False, "store_data": False, "fixef_rm": "none"}
    ssc = pyfixest.ssc(G_df="conventional", k_adj=vcov != "NW", G_adj=vcov != "NW")
    return pyfixest.feols(formula, rows, vcov, ssc=ssc, **quick, **options).se()[NAMES]


def errors(size, rows, repeats):
    pairs = rows[["firm", "year"]].to_numpy()
    for name, ours, kind, keywords, vcov in (
        ("HC1", {"errors": "HC1"}, "HC1", None, "HC1"),
        ("HC3", {"errors": "HC3"}, "HC3", None, None),
        ("clustered", {"cluster": "firm"}, "cluster", {"groups": rows.firm}, {"CRV1": "firm"}),
        (
            "two-way",
            {"cluster": ["firm", "year"]},
            "cluster",
            {"groups": pairs},
            {"CRV1": "firm+year"},
        ),
        ("Newey-West", {"lags": 10}, "HAC", {"maxlags": 10}, None),
    ):
        peers = {
            "statsmodels": lambda k=kind, w=keywords: (
                smf.ols(FORMULA, rows).fit(cov_type=k, cov_kwds=w).bse[NAMES]
            )
        }
        if vcov:
            peers["pyfixest"] = lambda vcov=vcov: feols(FORMULA, rows, vcov)
        race(
            f"{size}, {name}", lambda o=ours: fit(FORMULA, rows, **o).mle.se[NAMES], peers, repeats
        )


def studies(size, rows, repeats):
    def ols(formula=FORMULA):
        return smf.ols(formula, rows).fit()

    def influence():
        found = ols().get_influence()
        return found.cooks_distance[0]

    def checks():
        found = ols()
        spread = diagnostic.het_breuschpagan(found.resid, found.model.exog)[0]
        return stattools.jarque_bera(found.resid)[0], spread, stattools.durbin_watson(found.resid)

    def inflation():
        X = smf.ols(FORMULA, rows).exog
        return [variance_inflation_factor(X, j) for j in range(1, X.shape[1])]

    def ours(formula=FORMULA):
        return fit(formula, rows)

    for name, own, theirs in (
        ("F test", lambda: ours().mle.test("x0 = x1").f, lambda: ols().f_test("x0 = x1").fvalue),
        ("ANOVA", lambda: ours().mle.anova(2)["f"], lambda: anova_lm(ols(), typ=2)["F"]),
        (
            "nested",
            lambda: anova(ours("y ~ x0"), ours())["f"],
            lambda: anova_lm(ols("y ~ x0"), ols())["F"],
        ),
        ("VIF", lambda: ours().mle.vif, inflation),
        ("diagnostics", lambda: ours().diagnostics(rows)["cooks_distance"], influence),
        ("checks", lambda: ours().check(rows).table()["statistic"][:3], checks),
    ):
        race(f"{size}, {name}", own, {"statsmodels": theirs}, repeats)


def effects(size, rows, repeats):
    text = rows.assign(firm="f" + rows.firm.astype(str))
    for name, data, after, cluster in (
        ("firm", rows, "firm", None),
        ("firm, clustered", rows, "firm", "firm"),
        ("text firm, clustered", text, "firm", "firm"),
        ("firm + year, clustered", rows, "firm + year", "firm"),
    ):
        formula, vcov = f"{FORMULA} | {after}", {"CRV1": cluster} if cluster else "iid"
        race(
            f"{size}, | {name}",
            lambda f=formula, d=data, c=cluster: fit(f, d, cluster=c).mle.se[NAMES],
            {"pyfixest": lambda f=formula, d=data, v=vcov: feols(f, d, v)},
            repeats,
        )


def main():
    warnings.simplefilter("ignore")
    for size, rows, repeats in (
        ("1M rows", panel(1_000_000, 50_000), 5),
        ("500 rows", panel(500, 50), 50),
    ):
        for section in (errors, studies, effects):
            section(size, rows, repeats)
