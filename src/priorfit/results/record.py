"""What someone needs in order to repeat a fit."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from priorfit.design.design import Design
from priorfit.priors.assignment import Sigma, parts
from priorfit.scan.tally import Account


def record(
    design: Design,
    account: Account,
    n: int,
    priors: Mapping[Any, object],
    sigma: Sigma,
    errors: object = None,
) -> dict[str, str]:
    formula = design.formula
    given = "; ".join(f"{', '.join(parts(name))}: {prior!r}" for name, prior in priors.items())
    noise = "unknown, with the default prior" if sigma is None else repr(sigma)
    facts = {
        "Model": formula.text if formula.dot is None else formula.spelt_out(),
        "Priors": given or "none given",
        "Sigma": f"known for each row, from {design.sigmas}" if design.sigmas else noise,
        "Weights": design.weights,
        "Standard errors": errors and str(errors),
        "Rows": f"{n:,} used. {account.losses() or 'None was dropped.'}",
        "Software": f"priorfit {version('priorfit')}",
    }
    return {name: str(text) for name, text in facts.items() if text}
