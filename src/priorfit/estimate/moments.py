"""The cross-products of the design columns: what the solvers start from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from priorfit.estimate.beliefs import Gaussian
from priorfit.estimate.least_squares import LeastSquares, least_squares
from priorfit.numerics import EPSILON, Floats, Ints
from priorfit.numerics.double import Double


@dataclass(frozen=True, eq=False)
class Moments:
    """Cross-products of [1, x - origin, y - origin], where x leaves out any intercept."""

    gram: Double
    origin: Floats
    count: Ints
    intercept: bool
    least_sizes: Floats | float = 0.0

    @property
    def width(self) -> int:
        """The number of coefficients."""
        return self.origin.shape[1] - 2 + self.intercept

    @cached_property
    def solved(self) -> LeastSquares:
        return least_squares(self.gram, self.origin, self.count, self.intercept, self.least_sizes)

    def means_and_sds(self) -> tuple[Floats, Floats]:
        """Return the weighted mean and sd of each coefficient's column and of y, for one group."""
        gram, n = self.gram[0], self.count[0]
        every = np.arange(gram.shape[0])
        offsets = gram[0] / gram[0, :1]
        variances = (gram[every, every] - gram[0] * offsets).high / gram.high[0, 0]
        means, sds = (
            self.origin[0] + offsets.high,
            np.sqrt(np.maximum(variances, 0) * n / max(n - 1, 1)),
        )
        sds[sds <= 4 * EPSILON * np.abs(means)] = 0.0
        return means[1 - self.intercept :], sds[1 - self.intercept :]

    def with_prior_rows(self, prior: Gaussian) -> "Moments":
        """Add a prior in units of sigma, which says just what this many more rows would say."""
        if not len(prior.rows):
            return self
        rows = np.pad(
            np.column_stack([prior.rows, prior.targets]), ((0, 0), (1 - self.intercept, 0))
        )
        shifted = Double.of(rows[None]) - Double.of(self.origin[:, None]) * rows[:, :1]
        return replace(self, gram=self.gram + shifted.mT @ shifted, count=self.count + len(rows))

    def at_origin(self, coefficients: Floats) -> Floats:
        """Append to coefficients (..., p) of one group the fitted value at the origin."""
        point = np.append(1.0, self.origin[0, 1:-1]) if self.intercept else np.zeros(self.width)
        return np.concatenate([coefficients, coefficients @ point[:, None]], axis=-1)
