"""Every kind of model against every operation of `Fit`."""

import json
import pickle
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import priorfit
from priorfit import (
    EmpiricalBayes,
    Fit,
    Laplace,
    LogNormal,
    Normal,
    PriorfitError,
    StudentT,
    fit,
    fit_arrays,
    gp,
    load,
    mean,
    merge,
)


def simulated(n):
    random = np.random.default_rng(5)
    x, z, t = random.normal(size=n), random.normal(size=n), random.uniform(0, 6, n)
    g, h, se = np.arange(n) % 8, np.arange(n) % 5, random.uniform(0.2, 0.5, n)
    u, v, w = random.normal(size=(3, 8))
    rows = pd.DataFrame({"x": x, "z": z, "t": t, "g": g, "h": h, "se": se, "study": np.arange(n)})
    rows["y"] = 2 + x - 0.7 * z + u[g] + 0.7 * v[g] * x + w[h] + random.normal(0, se)
    rows["curved"] = 2 + 0.5 * x + 2 * np.sin(1.5 * t) + random.normal(0, se)
    return rows.set_axis(100 + rows.index)


ROWS = simulated(48)
FIRST, LAST, NEW = ROWS[:32], ROWS[32:], ROWS.iloc[[3, 20, 40]]
DRAWS = 4000
SIGMA = LogNormal(0, 1)
NORMAL = {"Intercept": Normal(1, 5), "x": Normal(0.5, 1)}
SAMPLED = {"Intercept": StudentT(3, 1, 5), "x": Laplace(0.5, 1, lower=0)}
KERNEL = {"amplitude": LogNormal(0, 1), "length_scale": LogNormal(0, 1)}
HYPERPARAMETERS = ["amplitude", "length_scale", "sigma"]


@dataclass
class Kind:
    formula: str
    priors: dict
    components: list = field(default_factory=lambda: ["sigma"])
    coefficients: list = field(default_factory=lambda: ["Intercept", "x"])
    options: dict = field(default_factory=dict)
    function: object = fit
    leading: list = field(default_factory=list)  # what comes before the coefficients in a Series
    agreement: float = 1e-6  # of two computations of the posterior, in its sds

    def make(self, rows, **changes):
        options = {"sigma": SIGMA, "priors": self.priors} | self.options | changes
        if self.function is mean:
            return mean("y", data=rows, prior=options.pop("priors")["mean"], **options)
        if self.function is fit_arrays:
            return fit_arrays(*self.passed(rows), names=["x"], **options)
        return self.function(self.formula, rows, **options)

    def passed(self, rows):
        """Return the rows as this kind's methods take them."""
        if self.function is fit_arrays:
            return rows[["x"]].to_numpy(), rows["y"].to_numpy()
        return (rows,)

    @cached_property
    def fit(self):
        return self.make(ROWS)

    @cached_property
    def first(self):
        return self.make(FIRST)

    @property
    def names(self):
        return self.leading + self.coefficients

    @property
    def name(self):
        """The coefficient that is studied."""
        return self.coefficients[-1] if self.coefficients else None

    @property
    def y(self):
        return ROWS[self.formula.split()[0]].to_numpy()


def pooled(groups, components, priors=NORMAL, **options):
    return Kind(f"y ~ x + {groups}", priors, components, options=options, agreement=0.1)


def process(priors, coefficients=("Intercept", "x"), mean="x", **options):
    return Kind(
        "curved ~ t",
        KERNEL | priors,
        HYPERPARAMETERS,
        list(coefficients),
        options | {"mean": mean},
        function=gp,
        leading=HYPERPARAMETERS,
        agreement=0.1,
    )


KINDS = {
    "mean": Kind("y ~ 1", {"mean": Normal(1, 2)}, coefficients=["mean"], function=mean),
    "arrays": Kind("y ~ x", NORMAL, function=fit_arrays),
    "flat": Kind("y ~ x", {}, options={"sigma": None}),
    "normal": Kind("y ~ x", NORMAL),
    "sampled": Kind("y ~ x", SAMPLED, agreement=0.1),
    "empirical Bayes": Kind(
        "y ~ z + x",
        {"Intercept": Normal(1, 5), "*": EmpiricalBayes()},
        ["tau", "sigma"],
        ["Intercept", "z", "x"],
        agreement=0.1,
    ),
    "robust": Kind("y ~ x", {"x": Normal(0.5, 1)}, options={"errors": "HC3", "sigma": None}),
    "absorbed": Kind("y ~ x | g", {"x": Normal(0.5, 1)}),
    "pooled": pooled("(1 | g)", ["sd(g)", "sigma"]),
    "slopes": pooled("(x | g)", ["sd(g)", "sd(x | g)", "cor(Intercept, x | g)", "sigma"]),
    "crossed": pooled("(1 | g) + (1 | h)", ["sd(g)", "sd(h)", "sigma"]),
    "meta-analysis": pooled("(1 | study)", ["sd(study)"], sigma="se"),
    "pooled, sampled": pooled("(1 | g)", ["sd(g)", "sigma"], SAMPLED),
    "process": process(NORMAL),
    "approximate": process(NORMAL, method="approximate"),
    "zero mean": process({}, [], mean="0"),
    "process, sampled": process(SAMPLED),
}
POOLED = ["pooled", "slopes", "crossed", "meta-analysis", "pooled, sampled"]
PROCESSES = ["process", "approximate", "zero mean", "process, sampled"]

# The kinds, the operations that they refuse, and why. Everything else must work.
REFUSALS = [
    (["flat", "robust", "absorbed"], ["evidence", "prior_draws"], "a flat prior has no mass of 1"),
    (["flat"], ["risk"], "without a prior the MAP is the MLE"),
    (["sampled"], ["risk"], "it is known for at most one prior that is not normal"),
    (["robust"], ["update", "merged"], "the errors come from the residuals of all the rows"),
    (["approximate"], ["update", "merged"], "the basis was chosen for the rows"),
    (POOLED + PROCESSES, ["robust_errors"], "a sandwich needs independent rows"),
    (POOLED + PROCESSES, ["risk", "plan"], "it depends on the groups or inputs of other rows"),
    (
        ["zero mean"],
        ["hypothesis", "questions", "densities", "forest", "sensitivity", "convergence"],
        "there is no coefficient",
    ),
]
REFUSED = {(k, o): reason for kinds, names, reason in REFUSALS for k in kinds for o in names}
OPERATIONS = {}


def operation(function):
    OPERATIONS[function.__name__] = function
    return function


def assert_finite(values):
    assert np.size(values) and np.isfinite(np.asarray(values, float)).all()


def assert_between(table, middle, lower="lower", upper="upper"):
    assert_finite(table[[lower, middle, upper]])
    assert (table[lower] < table[middle]).all() and (table[middle] < table[upper]).all()


def assert_alike(kind, found, expected):
    assert type(found) is Fit and found.n == expected.n
    sd = expected.posterior.sd
    for view in ("mle", "map"):
        gap = getattr(found, view).coef - getattr(expected, view).coef
        assert (gap.abs() <= min(kind.agreement, 0.01) * sd).all()
    assert ((found.posterior.mean - expected.posterior.mean).abs() <= kind.agreement * sd).all()


def assert_same(kind, copy):
    assert type(copy) is Fit and copy.notes == kind.fit.notes
    new = kind.passed(NEW)[0]
    for result in (Fit.table, Fit.components, lambda fit: fit.predict(new)):
        pd.testing.assert_frame_equal(result(copy), result(kind.fit), rtol=1e-9)


def assert_draws_match(draws, table):
    """The columns of the draws are the rows of a table of `mean`, `sd`, `lower` and `upper`."""
    assert len(draws) == DRAWS and list(draws.columns) == list(table.index)
    assert_allclose((draws.mean() - table["mean"]) / table["sd"], 0, atol=0.1)
    assert_allclose((draws < table["lower"]).mean(), 0.025, atol=0.012)
    assert_allclose((draws > table["upper"]).mean(), 0.025, atol=0.012)


@operation
def facts(kind):
    result = kind.fit
    assert type(result) is Fit and result.n == len(ROWS) and not result.dropped
    assert kind.formula == result.formula or kind.function in (mean, fit_arrays)
    assert result.posterior.converged
    assert not [note for note in result.notes if "converge" in note.lower() and note[0] == "!"]


@operation
def mle(kind):
    mle = kind.fit.mle
    assert list(mle.coef.index) == list(mle.se.index) == list(mle.interval().index) == kind.names
    assert_between(mle.interval().assign(coef=mle.coef), "coef")
    assert (mle.se > 0).all() and mle.sigma > 0
    assert_finite([*mle.se, mle.loglik, mle.aic])
    own = kind.coefficients
    assert_allclose(np.diag(mle.cov.loc[own, own]), mle.se[own] ** 2)


@operation
def posterior(kind):
    posterior, mode = kind.fit.posterior, kind.fit.map.coef
    for values in (posterior.mean, posterior.sd, posterior.interval(), mode):
        assert list(values.index) == kind.names
    wide = posterior.interval().assign(map=mode, mean=posterior.mean)
    assert_between(wide, "map")
    assert_between(wide, "mean")
    assert_between(wide.assign(quartile=posterior.interval(0.5)["lower"]), "quartile")
    assert_allclose(posterior.quantile([0.025, 0.975]), posterior.interval())
    own = kind.coefficients
    assert_allclose(np.diag(posterior.cov.loc[own, own]), posterior.sd[own] ** 2, rtol=1e-3)
    assert posterior.share[own].between(0, 1).all()


@operation
def table(kind):
    result, table = kind.fit, kind.fit.table(0.9)
    assert list(table.index) == kind.names
    assert {"prior", "mle", "se", "map", "lower", "upper", "share", "conflict"} <= set(table)
    expected = np.column_stack([result.mle.coef, result.mle.se, result.map.coef])
    assert_allclose(table[["mle", "se", "map"]], expected)
    assert_allclose(table[["lower", "upper"]], result.posterior.interval(0.9))


@operation
def components(kind):
    result, table = kind.fit, kind.fit.components()
    assert list(table.index) == kind.components
    assert list(table.columns) == ["prior", "mle", "map", "mean", "sd", "lower", "upper"]
    assert_between(table, "map")
    assert_between(table, "mean")
    assert_between(table.assign(quartile=result.components(0.5)["upper"]), "quartile")
    assert (table["sd"] > 0).all()
    for name, view in (("mle", result.mle), ("map", result.map)):
        apart = "sigma" if "|" in kind.formula and "(" in kind.formula else None
        assert list(view.components.index) == [c for c in kind.components if c != apart]
        values = view.components.to_dict() | {"sigma": view.sigma}
        assert_finite(table[name])
        assert_allclose(table[name], [values[c] for c in kind.components])


@operation
def text(kind):
    text = kind.fit.to_text()
    assert text == str(kind.fit) and max(map(len, text.splitlines())) <= 80
    assert "nan" not in text.lower().split()
    for name in {*kind.names, *kind.components} - {"sigma"}:
        assert name in text and name in kind.fit._repr_html_()


@operation
def plain_data(kind):
    result = kind.fit
    data = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert data["n"] == len(ROWS) and data["notes"] == result.notes
    assert data["mle"]["coef"] == result.mle.coef.to_dict()
    assert data["map"]["coef"] == result.map.coef.to_dict()
    assert data["posterior"]["mean"] == result.posterior.mean.to_dict()


@operation
def predictions(kind):
    result, new = kind.fit, kind.passed(NEW)[0]
    pd.testing.assert_frame_equal(result.predict(new), result.posterior.predict(new))
    for view in (result.mle, result.map, result.posterior):
        function, observation = view.predict(new, interval="confidence"), view.predict(new)
        for table in (function, observation):
            assert list(table.columns) == ["mean", "sd", "lower", "upper"]
            assert list(table.index) == list(pd.DataFrame(new).index)
            assert_between(table, "mean")
        assert_allclose((function["mean"] - observation["mean"]) / function["sd"], 0, atol=0.05)
        assert (function["sd"] < observation["sd"]).all()
        assert (abs(function["mean"] - result.predict(new)["mean"]) < function["sd"]).all()


@operation
def draws(kind):
    result, posterior = kind.fit, kind.fit.posterior
    draws = posterior.sample(DRAWS, seed=1)
    assert draws.equals(posterior.sample(DRAWS, seed=1))
    own = posterior.interval().assign(mean=posterior.mean, sd=posterior.sd)
    assert_draws_match(draws[kind.names], own)
    assert_draws_match(draws[kind.components], result.components())


@operation
def predictive_draws(kind):
    result, new = kind.fit, kind.passed(NEW)[0]
    assert_draws_match(result.posterior.sample_predictive(new, DRAWS, seed=1), result.predict(new))


@operation
def function_draws(kind):
    result, new = kind.fit, kind.passed(NEW)[0]
    for interval in ("confidence", "prediction"):
        draws = result.sample(new, DRAWS, 1, interval=interval)
        assert_draws_match(draws, result.predict(new, interval=interval))
    twice = result.sample(kind.passed(NEW.iloc[[0, 0]])[0], 50, 1).to_numpy()
    assert_allclose(twice[:, 0], twice[:, 1], rtol=0, atol=1e-3 * twice.std())  # they are joint


@operation
def prior_draws(kind):
    draws = kind.fit.sample_prior(DRAWS, seed=1)
    assert_finite(draws[[*kind.coefficients, *kind.components]])
    if "sigma" in kind.components:
        assert stats.kstest(np.log(draws["sigma"]), stats.norm.cdf).pvalue > 1e-4
    new = kind.passed(NEW)[0]
    predicted = kind.fit.sample_prior_predictive(new, DRAWS, seed=1)
    assert predicted.shape == (DRAWS, len(NEW))
    assert (predicted.std() > kind.fit.predict(new)["sd"]).all()


@operation
def questions(kind):
    posterior, name = kind.fit.posterior, kind.name or "x"
    doubled = posterior.combination(f"2 * {name}")
    lower, upper = posterior.interval().loc[name]
    assert_allclose(doubled[["lower", "upper"]] / 2, [lower, upper], atol=0.02 * (upper - lower))
    assert posterior.probability(f"{name} > {lower}") == pytest.approx(0.975, abs=0.003)


@operation
def expressions(kind):
    result, name = kind.fit, kind.name or "amplitude"
    lower, upper = result.posterior.interval().loc[name]
    cubed = result.posterior.combination(f"{name} ** 3")
    assert_allclose(np.cbrt(cubed[["lower", "upper"]]), [lower, upper], atol=0.02 * (upper - lower))
    value, se = result.mle.coef[name], result.mle.se[name]
    found = result.mle.combination(f"{name} ** 3")
    assert_allclose(found[["estimate", "se"]], [value**3, 3 * value**2 * se], rtol=1e-6)
    for component in kind.components:
        upper = result.components().loc[component, "upper"]
        chance = result.posterior.probability(f"{component} < {upper}")
        assert chance == pytest.approx(0.975, abs=0.003)


@operation
def means_and_slopes(kind):
    """Each is an average or a difference of predictions."""
    result, rows = kind.fit, NEW.assign(g=99, h=99, study=99)  # groups that were never fitted
    rows = NEW if kind is KINDS["absorbed"] else rows
    new = kind.passed(rows)[0]
    found = result.means(data=new).table.iloc[0]
    predicted = result.predict(new, interval="confidence")["mean"].mean()
    assert found["mean"] == pytest.approx(predicted, abs=kind.agreement * found["sd"])
    mle = result.mle.predict(new, interval="confidence")["mean"].mean()
    peak = result.map.predict(new, interval="confidence")["mean"].mean()
    assert_allclose([found["mle"], found["map"]], [mle, peak])
    if "x" in kind.coefficients:
        slope, row = result.slopes("x").table.iloc[0], result.table().loc["x"]
        assert_allclose(slope[["mle", "se", "map"]], row[["mle", "se", "map"]].astype(float))
        step = result.contrasts("x", at={"x": [1, 0]}).table.iloc[0]
        for end in ("lower", "upper"):
            assert step[end] == pytest.approx(row[end], abs=kind.agreement * slope["sd"])


@operation
def hypothesis(kind):
    mle, name = kind.fit.mle, kind.name or "x"
    test = mle.test(f"{name} = 0")
    assert_allclose([test.f, test.p], [mle.t[name] ** 2, mle.p[name]], rtol=1e-6)


@operation
def anova(kind):
    table, slopes = kind.fit.mle.anova(type=2), kind.coefficients[1:]
    assert [name for name in table.index if name != "Residuals"] == slopes
    assert_allclose(table.loc[slopes, "f"], kind.fit.mle.t[slopes] ** 2, rtol=1e-6)


@operation
def evidence(kind):
    found = kind.fit.log_evidence()
    # An average of the likelihood is below its maximum, and these priors cost only a few units.
    restricted = "(" in kind.formula
    highest = (kind.make(ROWS, reml=False) if restricted else kind.fit).mle.loglik
    assert highest - 15 < found < highest


@operation
def loo(kind):
    score, fitted = kind.fit.loo(*kind.passed(ROWS)), kind.fit.predict(kind.passed(ROWS)[0])
    assert list(score.pointwise.index) == list(fitted.index)
    assert_finite(score.pointwise)
    assert score.elpd == pytest.approx(score.pointwise.sum()) and score.se > 0
    assert score.elpd < stats.norm.logpdf(kind.y, fitted["mean"], fitted["sd"]).sum()
    assert score.elpd > stats.norm.logpdf(kind.y, kind.y.mean(), kind.y.std()).sum() - 5


@operation
def diagnostics(kind):
    table = kind.fit.diagnostics(*kind.passed(ROWS))
    assert_finite(table[["standardised", "studentised", "cooks_distance"]])
    assert_allclose(table["fitted"] + table["residual"], kind.y)
    assert_allclose(table["fitted"], kind.fit.mle.predict(kind.passed(ROWS)[0])["mean"], rtol=1e-6)
    assert table["leverage"].between(0, 1).all() and 0.7 < table["standardised"].std() < 1.3


@operation
def other_rows(kind):
    other = kind.passed(ROWS.assign(y=ROWS.y[::-1].to_numpy() + 1, curved=ROWS.curved + ROWS.z))
    for method in (kind.fit.diagnostics, kind.fit.check, kind.fit.loo):
        with pytest.raises(PriorfitError, match="rows"):
            method(*other)


@operation
def check(kind):
    table = kind.fit.check(*kind.passed(ROWS)).table()
    assert {"normality", "equal variance", "independence"} <= set(table.index)
    assert 0 <= table.loc["normality", "p"] <= 1 and table["p"].dropna().between(0, 1).all()


@operation
def extrapolation(kind):
    marks = kind.fit.extrapolation(kind.passed(ROWS)[0])
    assert len(marks) == len(ROWS) and (marks == "").all()


@operation
def inspect(kind):
    inspection = kind.fit.inspect(*kind.passed(ROWS))
    expected = kind.fit.diagnostics(*kind.passed(ROWS))["residual"]
    assert_allclose(np.sort(inspection.table["residual"]), np.sort(expected), atol=1e-9)
    assert_finite(inspection.quantiles())
    assert len(inspection.quantiles()) == len(ROWS)


@operation
def refit(kind):
    priors = kind.priors | {kind.name or "amplitude": Normal(0.3, 0.2)}
    assert_alike(kind, kind.fit.refit(priors), kind.make(ROWS, priors=priors))


@operation
def update(kind):
    assert_alike(kind, kind.first.update(*kind.passed(LAST)), kind.fit)


@operation
def merged(kind):
    assert_alike(kind, merge([kind.first, kind.make(LAST)]), kind.fit)


@operation
def robust_errors(kind):
    plain = kind.fit.with_errors("classical").mle
    robust = kind.fit.with_errors("HC0", *kind.passed(ROWS)).mle
    assert_allclose(robust.coef, plain.coef)
    assert 0 < abs(np.log(robust.se[kind.name] / plain.se[kind.name])) < 0.7


@operation
def save(kind):
    kind.fit.save("saved.fit")
    assert_same(kind, load("saved.fit"))


@operation
def pickled(kind):
    assert_same(kind, pickle.loads(pickle.dumps(kind.fit)))


@operation
def densities(kind):
    table, posterior = kind.fit.densities(kind.name or "x").table, kind.fit.posterior
    value, density = table["value"], table["posterior"]
    assert np.trapezoid(density, value) == pytest.approx(1, abs=0.02)
    centre = np.trapezoid(value * density, value) / np.trapezoid(density, value)
    assert centre == pytest.approx(posterior.mean[kind.name], abs=0.1 * posterior.sd[kind.name])


@operation
def forest(kind):
    table = kind.fit.forest([kind.name or "x"]).table
    expected = kind.fit.table().loc[[kind.name], ["mle", "map", "lower", "upper"]]
    assert_allclose(table[["mle", "map", "map_lower", "map_upper"]], expected)


@operation
def sensitivity(kind):
    table = kind.fit.sensitivity(kind.name or "x", centres=[0.5, 1.5], widths=[0.2]).table
    assert_between(table, "map")
    assert list(table["centre"]) == [0.5, 1.5] and table["map"].diff().iloc[-1] > 0


@operation
def convergence(kind):
    last = kind.fit.convergence(*kind.passed(ROWS), name=kind.name or "x").table.iloc[-1]
    expected = kind.fit.table().loc[kind.name, ["mle", "map"]].to_numpy(float)
    assert last["rows"] == len(ROWS)
    assert_allclose(last[["mle", "map"]].to_numpy(float), expected, rtol=1e-3)


@operation
def risk(kind):
    table = kind.fit.risk(kind.name, truths=[0.5, 1.5]).table
    assert list(table["truth"]) == [0.5, 1.5] and (table["map_variance"] > 0).all()
    assert_allclose(table["map_mse"], table["map_bias"] ** 2 + table["map_variance"])


@operation
def plan(kind):
    table = kind.fit.plan(kind.name).table
    assert table["rows"].iloc[0] == len(ROWS)
    assert 0 < table["width"].iloc[-1] < table["width"].iloc[0] / 2


@operation
def plot(kind):
    ax = kind.fit.plot()
    assert ax.has_data() and np.isfinite([*ax.get_xlim(), *ax.get_ylim()]).all()


@operation
def report(kind):
    kind.fit.report("report.html", *kind.passed(ROWS))
    page = Path("report.html").read_text(encoding="utf-8")
    assert "image/svg+xml" in page and "<script" not in page and "Jarque-Bera" in page
    assert all(name in page for name in kind.names)


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("kind", KINDS)
def test_operation(kind, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert KINDS[kind].fit.n == len(ROWS)  # so a refusal below is the operation's own
    if (kind, name) in REFUSED:
        with pytest.raises(PriorfitError):
            OPERATIONS[name](KINDS[kind])
    else:
        OPERATIONS[name](KINDS[kind])


def test_refusals_name_real_kinds_and_operations():
    assert {kind for kind, _ in REFUSED} <= set(KINDS)
    assert {name for _, name in REFUSED} <= set(OPERATIONS)


def test_a_process_is_a_fit():
    assert priorfit.GaussianProcess is Fit
