"""The posterior where the cubature runs over the coefficients themselves."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from priorfit.inference.density import Density, Nodes
from priorfit.inference.integrated import Integrated
from priorfit.inference.posterior import State
from priorfit.numerics import Floats, Ints
from priorfit.numerics.mixture import Marginals
from priorfit.priors.prior import Unit
from priorfit.solvers.link import LinkSolver


class Points(Integrated):
    """Nodes without variance smooth nothing, so a few cannot stand for all: each point is one."""

    def __init__(self, density: Density) -> None:
        assert isinstance(density.solver, LinkSolver)
        self.solver = density.solver.aligned(density.beliefs.normal)
        super().__init__(replace(density, solver=self.solver))

    @cached_property
    def nodes(self) -> tuple[Nodes, Floats]:
        cloud = self.integral.cloud
        u, ones = self.solver.whitened(cloud.points), np.ones(len(cloud.points))
        return Nodes(cloud.points, np.log(ones), u, np.zeros(u.shape), ones, ones), cloud.weights

    @property
    def nodes_per_row(self) -> int:
        return len(self.nodes[1])

    def states(self) -> Iterable[State]:
        nodes, weights = self.nodes
        return [State(self.state_at_mode.solver, weights, nodes.means, None)]

    def marginals(self, combined: Floats, noise: Floats | None = None) -> Marginals:
        return replace(super().marginals(combined), sds=None)

    def mean_variances(self, rows: Floats | None, unit: Unit) -> Floats:
        """No parameter is held, so this is all of the variance."""
        cov = self.covariance()[:-1, :-1]
        return np.diag(cov if rows is None else rows @ cov @ rows.T)[None]

    def paired(self, nodes: Floats, at: Ints, random: np.random.Generator) -> Floats:
        return self.solver.components(nodes[at])
