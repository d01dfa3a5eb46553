"""The rows with the largest residuals, and which of them chance cannot explain."""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from priorfit.inference.assumptions import hat_matrix
from priorfit.inference.curvature import largest_of
from priorfit.numerics import Floats, Ints

Name = TypeVar("Name")

MOST = 10
_LATER = 0.1  # the part of the test's level that goes to the rows after the first


class Verdict(NamedTuple):
    t: float  # the largest studentised residual
    p: float
    rows: list[int]  # of the suspects, worst first


def largest(sizes: Floats) -> Ints:
    return np.argpartition(-sizes, min(MOST, len(sizes) - 1))[:MOST]


@dataclass(frozen=True, slots=True, eq=False)
class Suspects(Generic[Name]):
    rows: Floats  # a column for each, as `ResidualSums.first` is
    spare: Floats  # 1 - leverage, which is each residual's variance
    names: list[Name]

    def merge(self, later: "Suspects[Name]") -> "Suspects[Name]":
        rows, spare = np.hstack([self.rows, later.rows]), np.append(self.spare, later.spare)
        at, names = largest(rows[0] ** 2 / spare), self.names + later.names
        return Suspects(rows[:, at], spare[at], [names[i] for i in at])

    def test(self, total: float, n: int, df: int, steps: int, level: float) -> Verdict:
        """Leave out the worst row, again and again, since two outliers can hide each other.

        `total` is the residual sum of squares. Leaving a row out conditions the other residuals
        on its own, so a row that only suffered from its pull is not blamed.
        """
        e, cov = self.rows[0].copy(), -hat_matrix(self.rows)
        np.fill_diagonal(cov, self.spare)
        order, tests, least = [], [], 1e-12 * total
        for step in range(min(steps, len(e))):
            gains = e**2 / np.where(np.diag(cov) > 1e-9, np.diag(cov), np.inf)
            if total <= least or not gains.any():
                break
            worst = int(gains.argmax())
            part = _LATER / (steps - 1) if step else 1 - _LATER * (steps > 1)
            tests.append(largest_of(gains[worst] / total, df - step, (n - step) / part))
            pull = cov[worst] / cov[worst, worst]
            e, cov = e - pull * e[worst], cov - np.outer(pull, cov[worst])
            total -= gains[worst]
            # Of a level's only two rows, either may be the wrong one.
            twins = (gains > (1 - 1e-6) * gains[worst]) & (np.diag(cov) < 1e-9)
            order.append(np.flatnonzero(twins).tolist())
        if not tests:
            return Verdict(np.nan, np.nan, [])
        count = max((i + 1 for i, (_, p) in enumerate(tests) if p < level), default=0)
        t, p = min(tests[: max(count, 1)], key=lambda test: test[1])
        return Verdict(t, p, [row for rows in order[:count] for row in rows])
