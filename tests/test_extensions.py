"""A new prior, kernel or likelihood is one class. This file adds some, and edits nothing else."""

import gc
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats
from scipy.optimize import minimize

import priorfit as pf
from priorfit.errors import EstimateError, PriorError
from priorfit.likelihoods.likelihood import Likelihood
from priorfit.model.link import link_model
from priorfit.priors.kernels import Basic, Stationary
from priorfit.priors.positive import Positive
from priorfit.priors.prior import Symmetric
from priorfit.priors.text import parse_kernel, parse_prior


@dataclass(frozen=True, repr=False)
class TwoNormals(Symmetric):
    """An even mixture of normals whose sds are scale and 4 scale."""

    loc: float
    scale: float

    def _parts(self, gap):
        return [stats.norm.logpdf(gap, 0, k * self.scale) for k in (1, 4)]

    def _narrow(self, gap):
        return special.expit(np.subtract(*self._parts(gap)))

    def log_density(self, x):
        return np.logaddexp(*self._parts(x - self.loc)) - np.log(2)

    def cdf(self, x):
        z = (x - self.loc) / self.scale
        return (special.ndtr(z) + special.ndtr(z / 4)) / 2

    def ppf(self, q):
        values = self.loc + self.scale * np.linspace(-30, 30, 6001)
        return np.interp(q, self.cdf(values), values)

    def draw_precision(self, gap, random):
        return np.where(random.random(gap.shape) < self._narrow(gap), 1, 1 / 16) / self.scale**2

    def mean_precision(self, gap):
        return (1 + 15 * self._narrow(gap)) / (16 * self.scale**2)


@dataclass(frozen=True, repr=False)
class Weibull(Positive):
    shape: float
    scale: float

    def log_density(self, x):
        z = (x / self.scale) ** self.shape
        return np.log(self.shape * z / x) - z

    def cdf(self, x):
        return -np.expm1(-((np.maximum(x, 0) / self.scale) ** self.shape))

    def ppf(self, q):
        return self.scale * (-np.log1p(-q)) ** (1 / self.shape)


class Lorentz(Stationary):
    short_name = "lorentz"

    def correlation(self, squares, own):
        return 1 / (1 + squares)


class TwoScales(Stationary):
    """Squared exponentials of two lengths, the longer with the relative weight `blend`."""

    short_name = "two"

    def __init__(self, *inputs, amplitude=None, length_scale=None, blend=None):
        Basic.__init__(self, inputs, amplitude=amplitude, length_scale=length_scale, blend=blend)

    def correlation(self, squares, own):
        return (np.exp(-squares / 2) + own["blend"] * np.exp(-squares / 50)) / (1 + own["blend"])


class Poisson(Likelihood):
    name = "Poisson"
    support = (0, np.inf)

    def log_density(self, y, eta):
        return y * eta - np.exp(eta) - special.gammaln(y + 1)

    def start(self, y):
        return np.log(y + 0.1)

    def working(self, y, eta):
        return eta + y * np.exp(-eta) - 1, np.exp(eta)

    def mean(self, eta):
        return np.exp(eta)

    def variance(self, eta):
        return np.exp(eta)

    def cdf(self, y, eta):
        return special.pdtr(y, np.exp(eta))

    def sample(self, eta, random):
        return random.poisson(np.exp(eta))


def _rows():
    random = np.random.default_rng(3)
    t, x, g = np.linspace(0, 12, 24), random.normal(size=24), np.arange(24) % 6
    noise = 0.8 * x + random.normal(0, 0.5, 24)
    columns = {"y": noise + random.normal(size=6)[g], "wave": np.sin(2 * t) + t / 2 + noise / 4}
    return pd.DataFrame(columns | {"t": t, "x": x, "g": [f"g{i}" for i in g]})


ROWS = _rows()
X, EYE = ROWS.x.to_numpy(), np.eye(len(ROWS))
SQUARES = np.subtract.outer(*[ROWS.t.to_numpy()] * 2) ** 2
SAME_GROUP = np.equal.outer(*[np.arange(24) % 6] * 2)


def log_normal(residuals, cov):
    return stats.multivariate_normal(cov=cov).logpdf(residuals)


def assert_holds(interval, values, log_density):
    mass = np.exp(log_density - log_density.max())
    below = (np.cumsum(mass) - mass / 2) / mass.sum()
    lower, upper = np.interp([interval["lower"], interval["upper"]], values, below)
    assert 0.94 < upper - lower < 0.96
    assert lower == pytest.approx(0.025, abs=0.008)


def assert_comes_back(fit, tmp_path):
    fit.save(tmp_path / "saved.priorfit")
    loaded = pf.load(tmp_path / "saved.priorfit")
    assert loaded.priors == fit.priors
    pd.testing.assert_frame_equal(loaded.table(), fit.table())


def fitted(kind, slope, scale):
    """Return a fit of y ~ 0 + x with one scale, that scale's name, and the covariance given it."""
    if kind == "linear":
        fit = pf.fit("y ~ 0 + x", ROWS, priors={"x": slope}, sigma=scale)
        return fit, "sigma", lambda s: s**2 * EYE
    if kind == "pooled":
        fit = pf.fit("y ~ 0 + x + (1 | g)", ROWS, priors={"x": slope, "sd(g)": scale}, sigma=0.7)
        return fit, "sd(g)", lambda s: s**2 * SAME_GROUP + 0.49 * EYE
    kernel = Lorentz(amplitude=scale, length_scale=2)
    fit = pf.gp("y ~ t", ROWS, kernel=kernel, mean="0 + x", priors={"x": slope}, sigma=0.7)
    return fit, "amplitude", lambda s: s**2 / (1 + SQUARES / 4) + 0.49 * EYE


@pytest.mark.parametrize("kind", ["linear", "pooled", "gp"])
@pytest.mark.parametrize("slope", [TwoNormals(0, 0.15), pf.Normal(0, 0.3)], ids=str)
def test_new_priors_give_the_posterior_on_a_grid(kind, slope, tmp_path):
    fit, name, cov = fitted(kind, slope, Weibull(2, 0.6))
    slopes, scales = np.linspace(-1, 2.5, 700), np.linspace(0.005, 3, 300)
    residuals = ROWS.y.to_numpy() - slopes[:, None] * X
    grid = np.array([log_normal(residuals, cov(s)) for s in scales]) + slope.log_density(slopes)
    grid += stats.weibull_min.logpdf(scales, 2, scale=0.6)[:, None]
    assert_holds(fit.table().loc["x"], slopes, special.logsumexp(grid, axis=0))
    assert_holds(fit.components().loc[name], scales, special.logsumexp(grid, axis=1))
    cell = (slopes[1] - slopes[0]) * (scales[1] - scales[0])
    assert fit.log_evidence() == pytest.approx(special.logsumexp(grid, b=cell), abs=0.03)
    if kind == "linear":
        peak = slopes[special.logsumexp(grid, axis=0).argmax()]
        assert fit.map.coef["x"] == pytest.approx(peak, abs=0.005)
    assert_comes_back(fit, tmp_path)


@pytest.mark.parametrize(
    ("text", "correlation"),
    [
        ("lorentz", lambda r2: 1 / (1 + r2)),
        ("two", lambda r2, blend: (np.exp(-r2 / 2) + blend * np.exp(-r2 / 50)) / (1 + blend)),
    ],
)
def test_a_new_kernel_has_the_mle_and_predictions_of_brute_force(text, correlation, tmp_path):
    fit, y = pf.gp("wave ~ t", ROWS, kernel=text, mean="0", sigma=0.2), ROWS.wave.to_numpy()

    def cov(values, squares=SQUARES):
        return values[0] ** 2 * correlation(squares / values[1] ** 2, *values[2:])

    found = fit.mle.hyperparameters.drop("sigma").to_numpy()
    start = np.zeros(len(found))
    best = minimize(lambda logs: -log_normal(y, cov(np.exp(logs)) + 0.04 * EYE), start)
    np.testing.assert_allclose(found, np.exp(best.x), rtol=2e-3)
    assert fit.mle.loglik == pytest.approx(-best.fun, abs=1e-6)
    expected = cov(found, (ROWS.t.to_numpy() - 3.3) ** 2) @ np.linalg.solve(
        cov(found) + 0.04 * EYE, y
    )
    assert fit.mle.predict({"t": [3.3]})["mean"][0] == pytest.approx(expected)
    assert_comes_back(fit, tmp_path)


def test_a_new_likelihood_agrees_with_statsmodels():
    rows = ROWS.assign(n=np.random.default_rng(0).poisson(np.exp(5 + X) * (ROWS.t + 1)))
    mle = pf.Fit(link_model("n ~ x + g + offset(log(t + 1))", rows, Poisson())).mle
    model = smf.glm("n ~ x + g", rows, family=sm.families.Poisson(), exposure=rows.t + 1)
    expected = model.fit(start_params=model.fit().params, tol=1e-13)
    np.testing.assert_allclose(np.sort(mle.coef), np.sort(expected.params), rtol=1e-8)
    np.testing.assert_allclose(np.sort(mle.se), np.sort(expected.bse), rtol=1e-8)
    assert mle.loglik == pytest.approx(expected.llf)


def test_a_new_likelihood_has_its_exact_posterior():
    # With a flat log rate, the rate is Gamma(total, rows), and a new count negative binomial.
    fit = pf.Fit(link_model("n ~ 1", {"n": [1, 0, 2]}, Poisson()))
    rate, count = fit.predict(interval="confidence").iloc[0], stats.nbinom(3, 3 / 4)
    below = stats.gamma(3, scale=1 / 3).cdf([rate["lower"], rate["upper"]])
    np.testing.assert_allclose(below, [0.025, 0.975], atol=0.005)
    expected = [count.mean(), count.std(), *count.interval(0.95)]
    np.testing.assert_allclose(fit.predict().iloc[0], expected, rtol=0.01)
    with pytest.raises(EstimateError, match="separate"):
        link_model("n ~ g", {"n": [0, 0, 2, 3], "g": list("aabb")}, Poisson())


def test_text_names_new_classes():
    assert parse_prior("two_normals(0, 2, lower=0)") == TwoNormals(0, 2, lower=0)
    kernel = Lorentz("t") * TwoScales(blend=Weibull(2, 1))
    assert repr(parse_kernel("lorentz(t) * two(blend=weibull(2, 1))")) == repr(kernel)


@pytest.fixture
def forgotten():
    """Classes that a test defines stay among their parents' subclasses until collected."""
    yield
    gc.collect()


PARTS = {
    TwoNormals: ["log_density", "cdf", "ppf", "draw_precision", "mean_precision"],
    Weibull: ["log_density", "cdf", "ppf"],
    Lorentz: ["correlation", "short_name"],
    Poisson: [name for name in vars(Poisson) if not name.startswith("_")],
}


@pytest.mark.parametrize(("family", "part"), [(f, part) for f in PARTS for part in PARTS[f]])
def test_an_incomplete_class_cannot_be_built(family, part, forgotten):
    kept = {name: vars(family)[name] for name in PARTS[family] if name != part}
    with pytest.raises(TypeError, match=part):
        type("Incomplete", family.__bases__, kept)()
    assert type(parse_kernel("se")) is pf.SquaredExponential


def test_a_kernel_needs_its_matrix(forgotten):
    with pytest.raises(TypeError, match="matrix"):
        type("Incomplete", (Basic,), {"short_name": "incomplete"})(())


def test_a_new_class_takes_no_built_in_name(forgotten, tmp_path):
    def messages():
        found = []
        for parse in (parse_prior, parse_kernel):
            with pytest.raises(PriorError) as error:
                parse("matrn")
            found.append(str(error.value))
        return found

    before = messages()
    normal = type("Normal", (pf.Normal,), {})
    heir = type("Heir", (pf.SquaredExponential,), {})
    matern = type("Matern32", (Lorentz,), {"short_name": "rq"})
    assert type(parse_prior("normal(0, 1)")) is pf.Normal
    found = [type(parse_kernel(name)) for name in ("se", "rbf", "rq", "matern32", "heir")]
    assert found == [*[pf.SquaredExponential] * 2, pf.RationalQuadratic, pf.Matern, heir]
    assert messages() == before
    # Saved, these would come back as the built-in ones.
    for fit in (
        pf.fit("y ~ x", ROWS, priors=normal(0, 1)),
        pf.fit("y ~ x", ROWS, sigma=normal(0, 1)),
        pf.gp("y ~ t", ROWS, kernel=matern()),
        pf.gp("y ~ t", ROWS, kernel=Lorentz(amplitude=normal(0, 1))),
    ):
        with pytest.raises(PriorError, match="cannot be saved"):
            fit.save(tmp_path / "saved.priorfit")
