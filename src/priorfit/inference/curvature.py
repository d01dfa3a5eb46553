"""Whether a further column, such as the square of x, would explain some of the residuals."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

from priorfit.numerics import Floats, Ints


@dataclass(frozen=True, slots=True, eq=False)
class CurvatureSums:
    """Of weighted rows with the model's columns u, the candidates z and the residuals e."""

    products: Floats  # of [u, z, e]
    by_level: Floats  # (1 + u + z, levels): the weighted sums of [1, u, z] in one factor
    candidates: int

    @classmethod
    def of(
        cls, columns: Floats, candidates: int, root: Floats, level: Ints | None, levels: int
    ) -> "CurvatureSums":
        """`columns` has the rows [u, z, e], each times the root weight."""
        by_level = np.empty((len(columns), 0))
        if level is not None:
            by_level = np.array(
                [np.bincount(level, own * root, levels) for own in (root, *columns[:-1])]
            )
        return cls(columns @ columns.T, by_level, candidates)

    def merge(self, other: "CurvatureSums") -> "CurvatureSums":
        sums = self.products + other.products, self.by_level + other.by_level
        return CurvatureSums(*sums, self.candidates)

    def explained(self, pooling: float) -> Floats:
        """Return (z'e)^2 / z'Mz: the sum of squares that each candidate would explain.

        M takes out u and the factor's effects, whose prior has the precision `pooling` in rows.
        A candidate that the model already spans gets NaN.
        """
        weights, sums = self.by_level[0], self.by_level[1:]
        whole, split = self.products[:-1, :-1], len(self.products) - 1 - self.candidates
        scale = np.maximum(np.diag(whole), 1e-300) ** -0.5
        within = whole - (sums / np.maximum(weights + pooling, 1e-300)) @ sums.T
        within = within * scale[:, None] * scale
        values, vectors = np.linalg.eigh(within[:split, :split])
        real = values > 1e-10
        whitening = vectors[:, real] / np.sqrt(values[real])
        taken, with_e = within[split:, :split] @ whitening, self.products[-1, :-1] * scale
        left = np.diag(within)[split:] - (taken**2).sum(axis=1)
        scores = with_e[split:] - taken @ (with_e[:split] @ whitening)
        return scores**2 / np.where(left > 1e-9, left, np.nan)


def largest_of(share: float, df: float, count: float) -> tuple[float, float]:
    """Return |t| and p for the largest of `count` shares, each one of `df` degrees of freedom.

    One such share of the residual sum of squares is Beta(1/2, (df - 1) / 2). The p-value is
    Bonferroni's.
    """
    left = 1 - share
    if left < 1e-13:
        return np.inf, 0.0
    return np.sqrt((df - 1) * share / left), min(count * betainc((df - 1) / 2, 0.5, left), 1.0)
