"""The deviance as a function of a vector of parameters, and its minimum."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np

from priorfit.numerics import Floats
from priorfit.numerics.parallel import serial_blas
from priorfit.numerics.search import differenced, minimise
from priorfit.pooling.deviance import Deviance
from priorfit.pooling.system import System

_CHEAP = 200_000  # nanoseconds; so quick a likelihood gets its exact curvature at every step
_BATCH = 5_000_000


class Objective(ABC):
    system: System
    restricted: bool
    prior: Floats | None = None

    @abstractmethod
    def unpacked(self, x: Floats) -> tuple[list[Floats], Floats | None]:
        """Return the roots and sigma for points (K, d). It must accept complex numbers."""

    def penalty(self, x: Floats) -> Floats:
        """What priors add to the deviance."""
        return np.zeros(len(x))

    @abstractmethod
    def rough_curvature(self, x: Floats) -> Floats: ...

    def at(self, x: Floats) -> Deviance:
        return Deviance(self.system, *self.unpacked(x), self.restricted, self.prior)

    def batches(self, x: Floats) -> Iterator[tuple[Floats, Deviance]]:
        step = max(int(_BATCH / self.system.work), 1)
        for start in range(0, len(x), step):
            yield (own := x[start : start + step]), self.at(own)

    def gradient(self, x: Floats, deviance: Deviance) -> Floats:
        """Apply the chain rule. An imaginary step gives inner derivatives without cancellation."""
        (count, d), (of_roots, of_sigma) = x.shape, deviance.gradients()
        steps = np.eye(d)
        roots, sigma = self.unpacked((x[:, None] + 1e-30j * steps).reshape(-1, d))
        total = np.zeros((count, d))
        for root, outer in zip(roots, of_roots, strict=True):
            total += np.einsum("ndab,nab->nd", root.imag.reshape(count, d, *root.shape[1:]), outer)
        if sigma is not None:
            total += (sigma.imag / sigma.real).reshape(count, d) * of_sigma[:, None]
        return 1e30 * total

    def gradients(self, x: Floats) -> Floats:
        return np.concatenate([self.gradient(*batch) for batch in self.batches(x)])

    def curvature(self, x: Floats) -> Floats:
        return differenced(self.gradients, x, 1e-4)

    def minimum(
        self, start: Floats, bounds: tuple[Floats, Floats]
    ) -> tuple[Floats, Deviance, bool]:
        cheap = self.system.work < _CHEAP
        with serial_blas if self.system.effects < 300 and not cheap else nullcontext():
            best = minimise(
                lambda x: _Trial(self, x, cheap),
                start,
                bounds,
                1e-9,
                0 if cheap else 20,
            )
        return best.x, best.point.batch, best.converged


class _Trial:
    def __init__(self, objective: Objective, x: Floats, cheap: bool) -> None:
        self.objective, self.x, self.cheap = objective, x, cheap
        # With its neighbours in one batch, the curvature costs a cheap problem next to nothing.
        self.points = x + (np.vstack([0 * x, 1e-6 * np.eye(len(x))]) if cheap else np.zeros((1, 1)))
        self.batch = objective.at(self.points)
        self.value = float(self.batch.value[0] + objective.penalty(x[None])[0])

    def slopes(self) -> tuple[Floats, Floats]:
        gradient, *ahead = self.objective.gradient(self.points, self.batch)
        if not self.cheap:
            return gradient, self.objective.rough_curvature(self.x)
        hessian = (np.array(ahead) - gradient) / 1e-6
        return gradient, (hessian + hessian.T) / 2
