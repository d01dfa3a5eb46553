"""Every coefficient reaches ArviZ, whatever it is called."""

import pytest

from priorfit import Laplace, fit


@pytest.mark.parametrize("errors", [None, "HC1"])
@pytest.mark.parametrize("priors", [None, Laplace(0, 5)])
def test_names_that_arviz_keeps_for_itself(rows, priors, errors):
    pytest.importorskip("arviz")
    rows = rows.rename(columns={"x": "draw", "z": "chain", "k": "draw_"})
    result = fit("y ~ draw + chain + draw_ + I(draw / w)", rows, priors=priors, errors=errors)
    found, posterior = result.posterior.to_arviz().posterior, result.posterior
    keys = ["Intercept", "draw__", "chain_", "draw_", "I(draw  over  w)", "sigma"]
    assert list(found.data_vars) == keys
    means, sds = [*posterior.mean, posterior.sigma.mean], [*posterior.sd, posterior.sigma.sd]
    for key, mean, sd in zip(keys, means, sds, strict=True):
        assert float(found[key].mean()) == pytest.approx(mean, abs=0.1 * sd)
