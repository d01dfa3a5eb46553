"""The quick part of `python -m calibration`, and checks of its reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from calibration import cases, reference
from calibration.__main__ import default_names, run
from calibration.model import Model


@pytest.mark.parametrize("name", default_names(quick=True))
def test_intervals_hold(name):
    assert run([name], quick=True)


def test_intervals_that_are_too_narrow_are_a_miss(monkeypatch, capsys):
    intervals = Model.intervals

    def narrowed(model, fit):
        lower, upper = intervals(model, fit)
        return lower + 0.05 * (upper - lower), upper - 0.05 * (upper - lower)

    monkeypatch.setattr(Model, "intervals", narrowed)
    assert not run(["normal-8"], quick=True)
    assert "| normal-8 | **9" in capsys.readouterr().out


def test_the_reference_agrees_with_a_grid():
    random = np.random.default_rng(0)
    model = cases.meta_analysis(random, 5)
    y, se = model.simulate(random)[0], model.rows["se"].to_numpy()[:5]
    sd, mean = np.arange(0.0025, 8, 0.005)[:, None], np.arange(-11.99, 12, 0.02)
    log_density = stats.t.logpdf(sd, 3, 0, 0.5) + np.log(2) + stats.norm.logpdf(mean, 0, 3)
    for value, error in zip(y, se, strict=True):
        log_density += stats.norm.logpdf(value, mean, np.hypot(sd, error))
    weights, cut = special.softmax(log_density), round(y.mean(), 1)
    assert model.quantities[:2] == [("components", "sd(g)"), ("coefficients", "Intercept")]
    upper = np.append(0.3, np.full(len(model.quantities) - 1, cut))
    found, _ = reference.mass(model, y, -np.inf, upper)
    expected = weights[sd[:, 0] < 0.3].sum(), weights[:, mean < cut].sum()
    assert_allclose(found[:2], expected, rtol=0, atol=0.002)
    evidence = special.logsumexp(log_density) + np.log(0.005 * 0.02)
    assert reference.log_evidence(model, y) == pytest.approx(evidence, abs=0.005)
