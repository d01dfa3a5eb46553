"""Generated rows."""

import numpy as np
import pandas as pd

NUMBERS = [f"x{i}" for i in range(8)]
FORMULA = f"y ~ {' + '.join(NUMBERS)} + g + h"


def matrix(n, p):
    random = np.random.default_rng(p)
    X = random.normal(random.uniform(-5, 5, p), random.uniform(0.5, 2, p), (n, p))
    return X, 1 + X @ random.normal(size=p) + random.normal(size=n)


def mixed(n):
    """Eight numbers, and factors of 50 and 12 levels."""
    X, y = matrix(n, 8)
    frame, random = pd.DataFrame(X, columns=NUMBERS), np.random.default_rng(0)
    for name, size in (("g", 50), ("h", 12)):
        codes = random.integers(0, size, n)
        frame[name] = pd.Categorical.from_codes(codes, [f"{name}{i:02}" for i in range(size)])
        y += random.normal(size=size)[codes]
    return frame.assign(y=y)
