"""The covariance of least squares without the assumptions of equal variance or independence.

With whitened columns u = W' x, where W W' = (X' X)^-1, the estimate is W sum_i s_i away from the
truth, for the scores s_i = weight * residual * u_i. Each method estimates the covariance of that
sum, its "meat".
"""

from dataclasses import dataclass, field, replace

import numpy as np

from priorfit.numerics import Floats


@dataclass(frozen=True, eq=False)
class Robust:
    kind: str  # HC0 to HC3, cluster or HAC
    meat: Floats  # (p, p)
    df: int
    blind: Floats  # (p, p) sum of u u' over rows of leverage 1, whose errors HC2 and HC3 cannot see
    clusters: dict[str, int] = field(default_factory=dict)  # their number, by column
    lags: int | None = None
    filled: bool = False  # whether what clusters cannot see was given its classical variance

    def for_rows(self, ratio: float, spare: int) -> "Robust":
        """Return it for `ratio` times as many rows, in clusters like these, with `spare` df.

        The whitening takes up the number of rows, so the meat stays.
        """
        df = round((self.df + 1) * ratio) - 1 if self.clusters else spare
        return replace(self, df=df)

    def __str__(self) -> str:
        if self.clusters:
            each = (f"{name.strip('()')} ({count:,})" for name, count in self.clusters.items())
            return f"clustered by {' and '.join(each)}"
        return self.kind if self.lags is None else f"Newey-West, lags={self.lags}"


def usual_lags(n: int) -> int:
    """Newey and West's (1994) rule for the Bartlett kernel."""
    return min(int(4 * (n / 100) ** (2 / 9)), n - 1)


@dataclass(frozen=True, slots=True, eq=False)
class Lagged:
    """The Newey-West meat of consecutive rows, and the scores at its ends that reach further."""

    lags: int
    meat: Floats
    head: Floats
    tail: Floats

    @classmethod
    def of(cls, scores: Floats, lags: int) -> "Lagged":
        ends = scores[:lags].copy(), scores[max(len(scores) - lags, 0) :].copy()
        return cls(lags, _bartlett(scores, lags), *ends)

    def merge(self, later: "Lagged") -> "Lagged":
        lags, seam = self.lags, np.concatenate([self.tail, later.head])
        across = _bartlett(seam, lags) - _bartlett(self.tail, lags) - _bartlett(later.head, lags)
        head, tail = (
            np.concatenate([self.head, later.head]),
            np.concatenate([self.tail, later.tail]),
        )
        meat = self.meat + later.meat + across
        return Lagged(lags, meat, head[:lags], tail[max(len(tail) - lags, 0) :])


def _bartlett(scores: Floats, lags: int) -> Floats:
    """Return sum_ij (1 - |i - j| / (lags + 1)) s_i s_j'.

    That weight is the share of the windows of lags + 1 rows around row i that also hold row j, so
    one product of moving sums gives all the lags.
    """
    n, width = len(scores), lags + 1
    totals = np.zeros((scores.shape[1], n + lags + width))
    np.cumsum(scores.T, axis=1, out=totals[:, width : width + n])
    totals[:, width + n :] = totals[:, width + n - 1, None]
    windows = totals[:, width:] - totals[:, :-width]
    return windows @ windows.T / width
