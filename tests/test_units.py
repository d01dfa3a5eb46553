"""Under default priors, other units and another order of rows change only what algebra says."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from priorfit import EmpiricalBayes, Horseshoe, Weak, fit, fit_by, gp, mean

EXACT, INTEGRATED, SAMPLED = 1e-5, 0.01, 0.15  # in posterior sds


def linear(formula, rows, **options):
    return fit(formula, rows, weights="w", **options)


def one_group(rows):
    return fit_by("y ~ x + z", rows.assign(k=rows.g % 2), by="k", weights="w", priors=Weak())[0]


MODELS = {
    "mean": (lambda rows: mean(rows.y, weights=rows.w, prior=Weak()), EXACT),
    "flat": (partial(linear, "y ~ x + z"), EXACT),
    "weak": (partial(linear, "y ~ x + z", priors=Weak()), EXACT),
    "empirical Bayes": (partial(linear, "y ~ x + z", priors=EmpiricalBayes()), INTEGRATED),
    "horseshoe": (partial(linear, "y ~ x + z", priors=Horseshoe()), SAMPLED),
    "absorbed": (partial(linear, "y ~ x + z | g", priors=Weak()), EXACT),
    "HC3": (partial(linear, "y ~ x + z", priors=Weak(), errors="HC3"), EXACT),
    "clusters": (partial(linear, "y ~ x + z", priors=EmpiricalBayes(), cluster="g"), INTEGRATED),
    "few clusters": (partial(linear, "y ~ x + z + C(g)", priors=Weak(), cluster="g"), EXACT),
    "by group": (one_group, EXACT),
    "intercepts": (partial(linear, "y ~ x + z + (1 | g)"), INTEGRATED),
    "weak intercepts": (partial(linear, "y ~ x + z + (1 | g)", priors=Weak()), INTEGRATED),
    "slopes": (partial(linear, "y ~ x + z + (x | g)"), INTEGRATED),
    "process": (partial(gp, "y ~ x", weights="w"), INTEGRATED),
}
CHANGES = ["scale x", "shift x", "scale y", "shift y", "scale w", "reorder"]


@cache
def original(name):
    random, g = np.random.default_rng(list(MODELS).index(name)), np.arange(48) % 8
    x, z, noise = random.normal(size=(3, 48))
    w, (level, slope) = random.uniform(0.5, 2, 48), random.normal(size=(2, 8))[:, g]
    y = 2 + level + (1 + 0.5 * slope) * x + 0.2 * z + noise / np.sqrt(w)
    rows = pd.DataFrame({"y": y, "x": x, "z": z, "w": w, "g": g})
    return rows, MODELS[name][0](rows)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", MODELS)
def test_results_follow_the_units(name, change):
    (rows, first), (model, tolerance) = original(name), MODELS[name]
    random = np.random.default_rng([list(MODELS).index(name), CHANGES.index(change)])
    action, _, column = change.partition(" ")
    scale, shift = dict.fromkeys("xyw", 1.0), dict.fromkeys("xyw", 0.0)
    if action == "scale":
        scale[column] = 10 ** (random.choice([-1, 1]) * random.uniform(3, 8))
    if action == "shift":
        shift[column] = random.choice([-1, 1]) * 10 ** random.uniform(2, 5)
    moved = rows.assign(**{key: rows[key] * scale[key] + shift[key] for key in "xyw"})
    second = model(moved.sample(frac=1, random_state=random) if action == "reorder" else moved)

    at, ends = [0, 2, 4], ["mean", "lower", "upper"]
    for view in ("mle", "map", "posterior") if name != "horseshoe" else ("mle", "posterior"):
        for interval in ("confidence", "prediction"):
            before, after = (
                getattr(result, view).predict(own.loc[at], interval=interval, weights=own.w[at])
                for result, own in ((first, rows), (second, moved))
            )
            gaps = (after[ends] - shift["y"]) / scale["y"] - before[ends]
            assert gaps.div(before["sd"], axis=0).abs().to_numpy().max() < tolerance

    before, after = first.table(), second.table()
    for slope in before.index.intersection(["x", "z"]):
        unit, keys = scale["y"] / scale.get(slope, 1.0), ["mle", "se", "map", "lower", "upper"]
        expected, found = (
            table.loc[slope].drop("prior").astype(float) for table in (before, after)
        )
        assert_allclose(found[keys] / unit, expected[keys], 0, tolerance * expected["se"])
        assert_allclose(found[["share", "conflict"]], expected[["share", "conflict"]], 0, tolerance)
    sigmas = (
        second.posterior.sigma.mean / scale["y"] / scale["w"] ** 0.5,
        first.posterior.sigma.mean,
    )
    assert_allclose(*sigmas, rtol=0, atol=tolerance * first.posterior.sigma.sd)


def test_the_evidence_ignores_the_scale_of_the_weights():
    rows, first = original("weak")
    second = MODELS["weak"][0](rows.assign(w=rows.w * 1e6))
    assert second.log_evidence() == pytest.approx(first.log_evidence(), abs=1e-6)


def test_a_stated_horseshoe_scale_stays_in_the_datas_units():
    rows = original("horseshoe")[0]
    small = linear("y ~ x", rows.assign(x=rows.x / 1e6), priors=Horseshoe(0.01))
    assert abs(small.posterior.quantile(0.5)["x"]) < 1 < small.mle.coef["x"] / 1e5
