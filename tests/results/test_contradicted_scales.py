import numpy as np
import pandas as pd
import pytest

from priorfit import Exponential, LogNormal, Normal, Uniform, fit, gp


def grouped(seed, groups=12):
    random, g = np.random.default_rng(seed), np.arange(10 * groups) % groups
    x, effects = random.normal(size=len(g)), 2 * random.normal(size=groups)
    return pd.DataFrame(
        {"x": x, "g": g, "y": x + (effects - effects.mean())[g] + random.normal(size=len(g))}
    )


@pytest.mark.parametrize(
    ("make", "wrong", "right"),
    [
        (lambda d, p: fit("y ~ x | g", d, sigma=p), Uniform(0, 0.02), Exponential(1)),
        (lambda d, p: fit("y ~ x | g", d, sigma=p), LogNormal(3, 0.1), LogNormal(0, 0.2)),
        (lambda d, p: fit("y ~ (1|g)", d, priors={"sd(g)": p}), Normal(0, 0.01), Normal(0, 2)),
        (lambda d, p: gp("y ~ x", d[:30].round(), sigma=p), Uniform(0, 0.3), Exponential(0.5)),
    ],
)
def test_a_prior_on_a_scale_is_tested(make, wrong, right):
    assert any("conflict" in note for note in make(grouped(0), wrong).notes)
    assert not any("conflict" in note for note in make(grouped(0), right).notes)


@pytest.mark.parametrize("formula", ["y ~ x | g", "y ~ x + C(g, contr.sum)"])
def test_clusters_own_effects_keep_their_errors(formula):
    ends = [
        fit(formula, grouped(seed, 30), cluster="g").mle.interval().iloc[0] for seed in range(200)
    ]
    assert 0.92 < np.mean([lower < 0 < upper for lower, upper in ends]) < 0.99
