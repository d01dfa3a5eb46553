"""Precise linear algebra and quadrature. Nothing here knows about regression."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]

EPSILON = 2.0**-52
