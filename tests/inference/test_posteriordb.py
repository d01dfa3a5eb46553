"""The linear models of posteriordb, against Stan's draws and against quadrature."""

import pytest
from oracles import REFERENCE, reference_cases

from priorfit import Cauchy, Flat, Normal, StudentT, fit

FOLDER = REFERENCE / "posteriordb"
FAMILIES = {"flat": Flat, "normal": Normal, "cauchy": Cauchy, "student_t": StudentT}


def prior_of(dist, df=None, loc=0, scale=None):
    family = FAMILIES[dist.removeprefix("half_")]
    return family(*[df] * bool(df), *[loc, scale] * bool(scale))


@pytest.mark.parametrize("case", reference_cases(FOLDER / "cases.json", "linear"))
def test_case(case):
    priors = {name: prior_of(**prior) for name, prior in case["priors"].items()}
    sigma = priors.pop("sigma")
    posterior = fit(case["formula"], FOLDER / case["file"], priors=priors, sigma=sigma).posterior
    assert posterior.converged
    found = {
        "mean": {**posterior.mean, "sigma": posterior.sigma.mean},
        "sd": {**posterior.sd, "sigma": posterior.sigma.sd},
        "q05": {**posterior.quantile(0.05), "sigma": posterior.sigma.quantile(0.05)},
        "q95": {**posterior.quantile(0.95), "sigma": posterior.sigma.quantile(0.95)},
    }
    for name, stan in case["reference"].items():
        for key in ("mean", "sd"):
            assert abs(found[key][name] - stan[key]) < 0.04 * stan["sd"], (name, key)
        for key in found if posterior.method == "exact" else ():
            assert abs(found[key][name] - case["quadrature"][name][key]) < 1e-4 * stan["sd"]
