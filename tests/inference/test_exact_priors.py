"""Priors on sigma, joint and conjugate priors, and priors scaled to the rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import assert_same_fit, printed
from scipy import optimize, stats

from priorfit import (
    Cauchy,
    EmpiricalBayes,
    Exponential,
    Flat,
    Gamma,
    InverseGamma,
    Laplace,
    LogNormal,
    MultivariateNormal,
    Normal,
    NormalInverseGamma,
    PriorfitError,
    StudentT,
    Weak,
    fit,
    fit_arrays,
    fit_by,
    load,
    mean,
    merge,
)

PENCILS = np.array([6.3, 6.5, 6.2, 6.6, 6.4])
SIGMA_PRIORS = [
    (Flat(upper=0.3), stats.uniform(0, 0.3)),
    (Flat(lower=0.3, upper=0.5), stats.uniform(0.3, 0.2)),
    (Normal(0, 0.2), stats.halfnorm(0, 0.2)),
    (Normal(0.5, 0.001), stats.norm(0.5, 0.001)),
    (Cauchy(0, 0.1), stats.halfcauchy(0, 0.1)),
    (StudentT(3, 0.2, 0.05), stats.t(3, 0.2, 0.05)),
    (Laplace(0.2, 0.05), stats.laplace(0.2, 0.05)),
    (Exponential(4), stats.expon(scale=0.25)),
    (Gamma(3, 10), stats.gamma(3, scale=0.1)),
    (InverseGamma(3, 0.4), stats.invgamma(3, scale=0.4)),
    (LogNormal(-2, 0.3), stats.lognorm(0.3, scale=np.exp(-2))),
]


@pytest.mark.parametrize(("prior", "oracle"), SIGMA_PRIORS, ids=lambda value: str(value)[:22])
def test_a_prior_on_sigma_against_a_grid(prior, oracle):
    result = mean(PENCILS, prior=Normal(6, 0.15), sigma=prior)
    edges = np.geomspace(*np.clip(oracle.ppf([1e-13, 1 - 1e-13]), 0.02, 30), 3001)
    sigma, m = np.sqrt(edges[1:] * edges[:-1]), np.linspace(5, 7, 1001)[:, None]
    likelihood = (
        np.exp(-5 * (PENCILS.var() + (m - 6.4) ** 2) / (2 * sigma**2))
        / (2 * np.pi * sigma**2) ** 2.5
    )
    joint = (
        likelihood * stats.norm.pdf(m, 6, 0.15) * 0.002 * np.diff(oracle.cdf(edges)) / oracle.sf(0)
    )
    of_m, of_sigma, m = joint.sum(axis=1) / joint.sum(), joint.sum(axis=0) / joint.sum(), m[:, 0]
    posterior = result.posterior
    assert_allclose(result.log_evidence(), np.log(joint.sum()), atol=2e-5)
    assert_allclose(
        [*posterior.mean, posterior.sigma.mean], [m @ of_m, sigma @ of_sigma], atol=1e-5
    )
    assert_allclose(posterior.sd**2, (m - m @ of_m) ** 2 @ of_m, rtol=1e-4)
    assert_allclose(
        np.interp(posterior.sigma.quantile(0.3), edges[1:], of_sigma.cumsum()), 0.3, atol=1e-5
    )
    assert_allclose(result.map.coef, m[of_m.argmax()], atol=0.0011)


def test_a_flat_prior_on_sigma_is_uniform_in_sigma():
    """It costs the t distribution one degree of freedom."""
    bounds = stats.t.interval(0.95, 3, 6.4, np.sqrt(PENCILS.var() / 3))
    assert_allclose(mean(PENCILS, sigma=Flat()).posterior.interval().loc["mean"], bounds, rtol=1e-9)
    assert_allclose(mean(PENCILS, sigma=Flat()).posterior.sd, np.sqrt(PENCILS.var()), rtol=1e-7)


def test_two_peaks_under_a_prior_on_sigma():
    result = mean([6.475, 6.525, 6.45, 6.55, 6.5], prior=Normal(6, 0.1), sigma=LogNormal(-2, 30))
    assert_allclose(result.map.peaks.loc["mean"], [6.48593, 6.13612], atol=2e-4)


def test_an_earlier_study_as_a_joint_prior(rows):
    first, names = fit("y ~ x + g", rows[:100], sigma=1).mle, ("Intercept", "x", "g")
    whole = fit("y ~ x + g", rows, sigma=1).mle
    joint = MultivariateNormal(first.coef, first.cov.iloc[::-1, ::-1])
    for priors in ({names: joint}, {names[::-1]: joint}, joint):
        second = fit("y ~ x + g", rows[100:], priors=priors, sigma=1).posterior
        assert_allclose(second.mean, whole.coef)
        assert_allclose(second.cov, whole.cov)
        assert_allclose(second.share, (whole.se / first.se) ** 2)


@pytest.mark.parametrize("n", [2, 30])
def test_the_conjugate_prior_has_its_closed_form(rows, n):
    m, cov = np.array([20, 1, 0.0]), np.array([[4, 0.2, 0], [0.2, 0.5, 0.1], [0, 0.1, 0.3]])
    result = fit("y ~ x + z", rows[:n], priors=NormalInverseGamma(m, cov, 3, 2))
    X, y = np.column_stack([np.ones(n), rows.x[:n], rows.z[:n]]), rows.y[:n].to_numpy()
    precision = np.linalg.inv(cov) + X.T @ X
    centre = np.linalg.solve(precision, np.linalg.solve(cov, m) + X.T @ y)
    shape, scale = (
        3 + n / 2,
        2 + (y @ y + m @ np.linalg.solve(cov, m) - centre @ precision @ centre) / 2,
    )
    spread = np.sqrt(scale / shape * np.diag(np.linalg.inv(precision)))
    assert_allclose(result.map.coef, centre)
    assert_allclose(
        result.posterior.interval().T, stats.t.interval(0.95, 2 * shape, centre, spread)
    )
    assert_allclose(
        result.posterior.sigma.quantile(0.8) ** 2, stats.invgamma.ppf(0.8, shape, scale=scale)
    )
    assert_allclose(result.posterior.share, np.diag(np.linalg.inv(precision)) / np.diag(cov))
    marginal = stats.multivariate_t(X @ m, 2 / 3 * (np.eye(n) + X @ cov @ X.T), df=6)
    assert_allclose(result.log_evidence(), marginal.logpdf(y))


def test_weak_priors_are_rstanarms(rows):
    rows, result = rows[:12], fit("y ~ x + z", rows[:12], priors=Weak())
    sd = rows[["y", "x", "z"]].std()
    priors = {f"center({c})": Normal(0, 2.5 * sd.y / sd[c]) for c in "xz"}
    priors["Intercept"] = Normal(rows.y.mean(), 2.5 * sd.y)
    by_hand = fit("y ~ center(x) + center(z)", rows, priors=priors, sigma=Exponential(1 / sd.y))
    assert_allclose(result.predict(rows), by_hand.predict(rows))
    assert_allclose(result.log_evidence(), by_hand.log_evidence())
    assert f"N(0, {2.5 * sd.y / sd.x:.4g})" in printed(result)
    assert f"Exponential({1 / sd.y:.4g})" in printed(result)


@pytest.mark.parametrize("p", [4, 60])
@pytest.mark.parametrize("other", [{}, {"Intercept": Normal(0, 3)}])
def test_the_learnt_scale_is_integrated_out(p, other):
    random = np.random.default_rng(p)
    X = random.normal(size=(30, p)) * 10.0 ** random.integers(-3, 4, p)
    y = X @ (random.normal(size=p) / X.std(axis=0)) / p**0.5 + 0.5 * random.normal(size=30)
    units = y.std(ddof=1) / X.std(axis=0, ddof=1)

    def evidence(tau):
        cov = (X * units * tau) @ (X * units * tau).T + 0.25 * np.eye(30) + 9 * bool(other)
        return stats.multivariate_normal.logpdf(y, cov=cov)

    tau = optimize.minimize_scalar(
        lambda t: -evidence(t), bounds=(0.01, 5), options={"xatol": 1e-9}
    ).x
    result = fit_arrays(
        X, y, intercept=bool(other), priors={"*": EmpiricalBayes()} | other, sigma=0.5
    )
    taus = np.exp(np.linspace(-9, 3, 400))
    masses = np.exp([evidence(t) for t in taus]) * 2 * stats.t.pdf(taus, 3) * taus * 12 / 399
    assert_allclose(result.log_evidence(), np.log(masses.sum()), atol=0.01)
    found = result.components().loc["tau"]
    assert_allclose(found["mle"], tau, rtol=1e-4)
    assert_allclose(found["mean"], masses @ taus / masses.sum(), rtol=0.01)


@pytest.mark.parametrize("prior", [Weak(), EmpiricalBayes()], ids=str)
@pytest.mark.parametrize("p", [3, 50])
def test_scaled_priors_ignore_units_and_allow_more_columns_than_rows(prior, p):
    random = np.random.default_rng(1)
    X, units = random.normal(size=(20, p)), 10.0 ** random.integers(-6, 7, p)
    y = X[:, :3].sum(axis=1) + random.normal(size=20)
    plain, scaled = fit_arrays(X, y, priors=prior), fit_arrays(X * units, 1e-6 * y, priors=prior)
    columns = ["map", "lower", "upper"]
    assert_allclose(
        scaled.table()[columns][1:] * units[:, None] * 1e6, plain.table()[columns][1:], rtol=1e-4
    )


EVERY_KIND = [
    {"priors": Weak()},
    {"priors": EmpiricalBayes(), "sigma": Gamma(2, 1, upper=9)},
    {"priors": {("z", "x"): MultivariateNormal([0, 1], [[1, 0.2], [0.2, 1]])}},
    {"priors": MultivariateNormal(pd.Series({"z": 0, "Intercept": 20, "x": 1}), [1, 2, 3])},
    {"priors": NormalInverseGamma(0, 2, 1, 1)},
    {"priors": {"x": Cauchy(0, 1, lower=0)}, "sigma": Flat()},
]


@pytest.mark.parametrize("options", EVERY_KIND, ids=lambda options: str(options)[:40])
def test_every_kind_of_prior_saves_merges_and_groups(rows, tmp_path, options):
    fit("y ~ x + z", rows[:1], **options).save(tmp_path / "fit")
    merged = merge([load(tmp_path / "fit"), fit("y ~ x + z", rows[1:], **options)])
    assert_same_fit(merged, fit("y ~ x + z", rows, **options), rtol=1e-5)
    table = fit_by("y ~ x + z", rows, by="h", **options).table()
    alone = fit("y ~ x + z", rows[rows.h == "q"], **options).table()
    assert_allclose(table[table.h == "q"][["map", "upper"]], alone[["map", "upper"]], rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: mean([1, 2], sigma=Flat()).posterior.mean, "improper.*prior on sigma"),
        (lambda d: fit("y ~ x + z + w", d[:3]).posterior.mean, "improper.*'w'.*Normal"),
        (lambda d: fit("y ~ x + I(2*x)", d, priors=Flat(lower=0)).map.coef, "improper"),
        (lambda d: fit("y ~ x + I(2*x)", d, priors=Laplace(0, 1e9)).map.coef, "nearly collinear"),
        (lambda d: fit("y ~ x", d, priors=Gamma(1, 1)), "lower=0"),
        (lambda d: fit("y ~ x", d, priors={"sigma": Normal(0, 1)}), "sigma="),
        (lambda d: fit("y ~ x", d, sigma=Normal(0, 1, upper=0)), "no positive sigma"),
        (
            lambda d: fit("y ~ x", d, priors=NormalInverseGamma(0, 1, 1, 1), sigma=1),
            "leave sigma out",
        ),
        (
            lambda d: fit("y ~ x + g", d, priors={"g": MultivariateNormal([0] * 3, 1)}),
            "size 3 .* for 2",
        ),
        (lambda d: fit("y ~ x + z", d, priors={("x", "z"): Flat(), "x": Flat()}), "Two priors"),
        (lambda d: MultivariateNormal([0, 0], [[1, 2], [2, 1]]), "positive definite"),
        (lambda d: MultivariateNormal([0, 0], [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda d: Normal(0, 1, lower=2, upper=1), "lower below upper"),
        (lambda d: StudentT(0, 0, 1), "df .* must be positive"),
    ],
)
def test_refusals(rows, call, message):
    with pytest.raises(PriorfitError, match=message):
        call(rows)
