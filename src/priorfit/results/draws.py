"""Draws as data frames, and as ArviZ holds them."""

from typing import Any

import numpy as np
import pandas as pd

from priorfit.errors import EstimateError
from priorfit.numerics import Floats
from priorfit.results.model import Model

Seed = int | np.random.Generator | None


def generator(count: int, seed: Seed) -> np.random.Generator:
    if not isinstance(count, int | np.integer) or count < 1:
        raise EstimateError(f"The number of draws must be a positive whole number, not {count!r}.")
    return np.random.default_rng(seed)


def draws_frame(model: Model, coefficients: Floats, sigma: Floats) -> pd.DataFrame:
    names = model.coding.names
    noise = "(sigma)" if "sigma" in names else "sigma"
    return pd.DataFrame(np.column_stack([coefficients, sigma]), columns=[*names, noise])


def arviz_data(draws: pd.DataFrame, chains: int) -> Any:
    """Convert draws whose rows take turns among the chains."""
    try:
        import arviz  # noqa: PLC0415 (an extra)
    except ImportError:
        raise EstimateError("This needs ArviZ. Install it with: pip install arviz") from None
    varying = draws.loc[:, draws.nunique() > 1]
    posterior = {name: column.to_numpy().reshape(-1, chains).T for name, column in varying.items()}
    # ArviZ 1.0 takes the groups as one dict, where earlier versions take them by keyword.
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(posterior=posterior)
    return arviz.from_dict({"posterior": posterior})
