"""How much of the posterior lies around each of its peaks."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from priorfit.inference.integrated import Integrated
from priorfit.model.model import Model
from priorfit.numerics import Floats
from priorfit.numerics.mixture import Marginals

_POINTS = 200


@dataclass(frozen=True, eq=False)
class Peaks:
    """The peaks along the coefficient or parameter in which they differ most, highest first."""

    name: str
    values: Floats
    masses: Floats
    median: float

    @classmethod
    def of(cls, model: Model) -> "Peaks | None":
        """Return None if there is only one."""
        posterior = model.posterior
        if len(modes := posterior.peaks[1]) < 2:
            return None
        if isinstance(posterior.inner, Integrated):  # these differ first of all in the parameters
            modes, (points, weights) = posterior.parameters_at_peaks, posterior.parameters
            j = int(np.ptp(np.log(np.abs(modes) + 1e-300), axis=0).argmax())
            name, values, points = model.parameter_names[j], modes[:, j], points[:, j]
            each = Marginals(np.zeros((1, 1)), weights[None], points[None, None], None)
            median = each.quantiles([0.5])[0].item()
            if min(points.min(), values.min()) > 0:  # a scale has its peaks in the logarithm
                each = Marginals(each.centre, each.weights, np.log(each.shifts), None)
                return cls(name, values, _masses(each, np.log(values)), median)
            return cls(name, values, _masses(each, values), median)
        gaps = np.nan_to_num(np.ptp(modes, axis=0) / model.fit.unit_se()[0])
        j = int(np.lexsort((gaps, model.beliefs.pinned))[-1])  # one with a prior, if possible
        each = posterior.inner.marginals(posterior.inner.basis[:, [j]])
        median = each.quantiles([0.5])[0].item()
        return cls(model.coding.names[j], modes[:, j], _masses(each, modes[:, j]), median)

    @property
    def misleads(self) -> bool:
        """Whether most of the posterior lies around other peaks than the MAP."""
        return bool(self.masses[0] < 0.5)


def _masses(each: Marginals, peaks: Floats) -> Floats:
    """Cut at the lowest density between neighbours. Peaks at one value share their mass."""
    places, which, counts = np.unique(peaks, return_inverse=True, return_counts=True)
    below = [0.0]
    for left, right in pairwise(places):
        between = np.linspace(left, right, _POINTS)[1:-1]
        below.append(each.below(between[each.density(between).argmin()]).item())
    return (np.diff([*below, 1.0]) / counts)[which]


def mass_text(mass: float) -> str:
    if not 0.001 <= mass <= 0.999:
        return "under 0.1%" if mass < 0.5 else "over 99.9%"
    return f"{mass:.0%}" if 0.1 <= mass <= 0.9 else f"{mass:.1%}"
