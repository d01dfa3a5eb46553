"""Printed numbers are true: typed ones as typed, and estimates with the decimals they need."""

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from priorfit import (
    Cauchy,
    EmpiricalBayes,
    Flat,
    LogNormal,
    MultivariateNormal,
    Normal,
    StudentT,
    fit,
    fit_by,
    gp,
    mean,
)
from priorfit.numerics.digits import percent, tail_percents, typed, with_interval

NOISE = np.array([0.3, -1.1, 0.8, 0.1, -0.6, 1.4])


def flowing(result):
    return " ".join(str(result).split())


@pytest.fixture(scope="module")
def grouped():
    random, g = np.random.default_rng(1), np.arange(48) % 8
    x, (u, v) = random.normal(size=48), random.normal(size=(2, 8))
    return pd.DataFrame({"x": x, "g": g, "y": 2 + x + u[g] + v[g] * x + random.normal(size=48)})


@pytest.mark.parametrize(
    "text", ["10.000012", "1e-06", "1500000", "0.1", "429228004229873", "-1.23456789e-07", "1e+12"]
)
def test_a_typed_number_comes_back(text):
    assert typed(float(text)) == text
    assert str(Normal(float(text), 1)) == f"N({text}, 1)"
    assert str(Flat(lower=float(text))).endswith(f">{text}")


def test_a_computed_number_is_rounded_to_its_scale():
    assert str(Normal(1 / 3, 2 / 3)) == "N(0.333333, 0.666667)"
    assert str(Normal(1e7 + 1 / 3, 0.01)) == "N(10000000.333, 0.01)"


def test_levels():
    assert percent(0.9999999) == "99.99999%" and percent(0.57) == "57%"
    assert tail_percents(0.6827) == ("15.865%", "84.135%")


def test_an_estimate_and_its_interval_share_their_last_place():
    random = np.random.default_rng(0)
    for _ in range(500):
        width = 10 ** random.uniform(-30, 30)
        centre = width * random.normal() * 10 ** random.uniform(-2, 12)
        values = centre, centre - width * random.uniform(0.05, 1), centre + width
        texts = with_interval(*values)
        assert len({len(t.partition(".")[2]) for t in texts}) == 1
        assert len({t.partition("e")[2] for t in texts}) == 1
        assert_allclose(list(map(float, texts)), values, rtol=0, atol=width / 30)


def test_settings_are_shown_as_typed_everywhere(tmp_path):
    result = mean(10.000012 + 1e-6 * NOISE, prior=Normal(10.000012, 1e-6), sigma=1.2345678e-6)
    result.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for text in (flowing(result), json.dumps(result.to_dict()), result._repr_html_(), page):
        assert "N(10.000012, 1e-06)" in text and "1.2345678e-06" in text
    assert "includes 10.000012." in flowing(result.sensitivity(threshold=10.000012))
    assert "1.2345e-06" in flowing(result.plan(width=1.2345e-6))
    assert "99.99995%" in result.to_text(0.999999)


def test_priors_of_other_parameters_are_shown_as_typed(grouped):
    pooled = fit(
        "y ~ x + (1 | g)",
        grouped,
        priors={"sd(g)": Cauchy(0, 1.23456)},
        sigma=LogNormal(0.12345, 1),
    )
    assert "Cauchy(0, 1.23456)" in flowing(pooled) and "LogNormal(0.12345, 1)" in flowing(pooled)
    assert "1.2345678" in str(gp("y ~ x", grouped, priors={"length_scale": 1.2345678}))
    joint = {("Intercept", "x"): MultivariateNormal([2.0000123, 1], [4, 1])}
    assert "N(2.0000123, 2)" in flowing(fit("y ~ x", grouped, priors=joint))


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1e7, 1), (0, 1e-30), (1e10, 1), (0, 1e12)])
def test_mle_and_map_stay_on_one_line(grouped, shift, scale):
    rows = grouped.assign(y=shift + scale * grouped.y)
    priors = {"x": StudentT(3.14159, 1.2345678 * scale, 9.87654321 * scale, lower=-1e3 * scale)}
    normal = {"x": Normal(1.2345678 * scale, 9.87654321 * scale)}
    for result in (
        fit("y ~ x", rows, priors=priors),
        fit("y ~ x", rows, priors=EmpiricalBayes()),
        fit("y ~ x + (1 | g)", rows),
        fit_by("y ~ x", rows, by="g", priors=normal),
    ):
        lines = str(result).splitlines()
        headers = [lines[i - 1].split() for i, line in enumerate(lines) if line.startswith("---")]
        assert max(map(len, lines)) <= 80
        assert headers and all({"MLE", "MAP", "sd"} <= set(header) for header in headers)


def test_components_far_from_the_origin_are_one_table(grouped):
    lines = str(fit("y ~ (I(x + 1e9) | g)", grouped)).splitlines()
    assert sum(line.startswith("---") for line in lines) == 2 and max(map(len, lines)) <= 80


def test_the_table_has_the_posteriors_sd(grouped):
    prior = {"x": Normal(0, 1)}
    for result in (
        fit("y ~ x", grouped),
        fit("y ~ x", grouped, sigma=2),
        fit("y ~ x", grouped, priors=prior),
        fit("y ~ x + (1 | g)", grouped),
        gp("y ~ x", grouped),
    ):
        assert_allclose(result.table()["sd"], result.posterior.sd, rtol=1e-6)
    each = [fit("y ~ x", rows, priors=prior).posterior.sd for _, rows in grouped.groupby("g")]
    found = fit_by("y ~ x", grouped, by="g", priors=prior).table()["sd"]
    assert_allclose(found, np.concatenate(each), rtol=1e-6)


def test_a_process_leads_with_its_hyperparameters(grouped):
    text = str(gp("y ~ x", grouped))
    assert text.index("length_scale") < text.index("Intercept")


@pytest.mark.parametrize(("centre", "spread"), [(10.000012, 1e-6), (1e7, 1e-2), (3e-9, 1e-15)])
def test_ticks_say_where_they_are(centre, spread):
    rows = pd.DataFrame({"x": centre + spread * np.arange(6), "y": centre + spread * NOISE})
    result = fit("y ~ x", rows)
    for study in (mean(rows.y).densities(), result.curve(data=rows)):
        ax = study.plot(Figure().add_subplot())
        ax.figure.draw_without_rendering()
        for axis in (ax.xaxis, ax.yaxis):
            texts = [
                label.get_text().replace("\N{MINUS SIGN}", "-") for label in axis.get_ticklabels()
            ]
            assert_allclose(list(map(float, texts)), axis.get_ticklocs(), rtol=0, atol=spread / 1e3)
