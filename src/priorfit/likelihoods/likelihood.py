"""What every likelihood offers. A new one is a subclass, which cannot be built until complete."""

from abc import ABC, abstractmethod

import numpy as np

from priorfit.numerics import Flags, Floats


class Likelihood(ABC):
    """The distribution of a whole number y, given the linear predictor eta. Arrays broadcast.

    The mean must rise with eta, and the log density must be concave in it.
    """

    @property
    @abstractmethod
    def name(self) -> str:
        """What tables and messages call it."""

    @property
    @abstractmethod
    def support(self) -> tuple[float, float]:
        """The least and the greatest response. The greatest may be infinite."""

    @abstractmethod
    def log_density(self, y: Floats, eta: Floats) -> Floats: ...

    @abstractmethod
    def start(self, y: Floats) -> Floats:
        """Return a finite eta that suits each y, from which to begin."""

    @abstractmethod
    def working(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """Return z and w > 0 such that near eta the log density is -w (z - eta)^2 / 2 + constant.

        So w is the information, and w (z - eta) is the slope.
        """

    @abstractmethod
    def mean(self, eta: Floats) -> Floats: ...

    @abstractmethod
    def variance(self, eta: Floats) -> Floats: ...

    @abstractmethod
    def cdf(self, y: Floats, eta: Floats) -> Floats: ...

    @abstractmethod
    def sample(self, eta: Floats, random: np.random.Generator) -> Floats: ...

    def quantile(self, eta: Floats, weights: Floats, level: float) -> Floats:
        """Return (r,): the least y with this probability at or below it, in mixtures (r, K)."""

        def enough(y: Floats) -> Flags:
            return self.cdf(y[:, None], eta) @ weights >= level

        least, greatest = self.support
        greatest = min(greatest, 2.0**52)  # beyond it, floats cannot count
        low, high = np.full(len(eta), least - 1.0), np.full(len(eta), float(least))
        while (short := ~enough(high) & (high < greatest)).any():
            low[short], high[short] = high[short], np.minimum(2 * high[short] - least + 1, greatest)
        while (high - low > 1).any():
            middle = np.ceil((low + high) / 2)
            reached = enough(middle)
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return high
