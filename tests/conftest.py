import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

from priorfit.data import delimited

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def rows():
    """300 rows with two numbers, two factors and weights."""
    random = np.random.default_rng(7)
    n = 300
    frame = pd.DataFrame(
        {
            "x": random.normal(5, 2, n),
            "z": random.uniform(1, 9, n),
            "g": random.choice(["b", "c", "d"], n),
            "h": random.choice(["p", "q"], n),
            "k": random.choice([1, 2, 10], n),
            "w": random.uniform(0.5, 2, n),
        }
    )
    frame["y"] = 20 + frame.x - 0.5 * frame.z + 2 * (frame.g == "c") + random.normal(size=n)
    return frame


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a short text file span many blocks."""
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 2_000)


@pytest.fixture(autouse=True)
def close_pictures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
