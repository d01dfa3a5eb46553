"""The cross-products of the design columns, and the least squares fit that they give."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from priorfit.numerics import EPSILON, Flags, Floats, Ints
from priorfit.numerics.cholesky import (
    LOOSE_CONDITION,
    STRICT_CONDITION,
    eliminate,
    inverse_root,
    rounding_noise,
)
from priorfit.numerics.double import Double
from priorfit.priors.beliefs import Gaussian
from priorfit.summary.summary import sheared, translated

_SMALL = 2_000  # cross-products that are cheap to solve precisely


@dataclass(frozen=True, slots=True, eq=False)
class LeastSquares:
    """The likelihood of g groups: b = coef + directions u, with rss + |u|^2 as the squared error.

    The direction of an aliased column is instead one along which the fit does not change at all.
    """

    count: Ints  # (g,)
    coef: Floats  # (g, p + 1); 0 for aliased columns
    directions: Floats  # (g, p + 1, p)
    aliased: Flags  # (g, p)
    slack: Floats  # (g, p) the norm of rounding noise that an aliased column may have had
    rss: Floats  # (g,) exactly 0 where the residuals are rounding noise
    centred_ss: Floats  # (g,) of y about its mean; exactly 0 where that is rounding noise
    total_ss: Floats  # (g,) of y about 0
    spans_constant: Flags  # (g,)

    def __getitem__(self, groups: Any) -> "LeastSquares":
        return LeastSquares(*(getattr(self, field.name)[groups] for field in fields(self)))

    @property
    def df(self) -> Ints:
        return self.count - (~self.aliased).sum(axis=1)

    @property
    def inverse_root(self) -> Floats:
        """W such that sigma^2 W W' is the covariance of the estimates."""
        return self.directions * ~self.aliased[:, None] if self.aliased.any() else self.directions

    @property
    def basis(self) -> Floats:
        """(p + 1, 1 + rank): one group's coefficients, and a basis of its whitened ones."""
        return np.column_stack([self.coef[0], self.directions[0][:, ~self.aliased[0]]])

    def log_volume(self) -> Floats:
        """Return (g,): the log determinant of the directions, which are triangular."""
        return np.log(np.einsum("gii->gi", self.directions[:, :-1])).sum(axis=1)

    def unit_se(self) -> Floats:
        """Return (g, p): the standard errors if sigma were 1, and NaN for aliased columns."""
        root = self.inverse_root[:, :-1]
        return np.where(self.aliased, np.nan, np.sqrt(np.einsum("gij,gij->gi", root, root)))


def least_squares(
    gram: Double, origin: Floats, count: Ints, intercept: bool, least_sizes: Floats | float = 0.0
) -> LeastSquares:
    """Solve from the cross-products of [1, x - origin, y - origin].

    The constant is the first coefficient if `intercept`, and otherwise no part of the model.
    Columns that came out of a subtraction have the rounding noise of their `least_sizes`.
    """
    sizes = np.maximum(column_sizes(gram, origin), least_sizes)
    total, about_mean = gram.high[:, -1, -1], gram.high[:, 0, -1] ** 2 / gram.high[:, 0, 0]
    centred_ss = total - about_mean
    if (about_mean > total / 2).any():  # y's origin is far from its mean
        centred_ss = (gram[:, -1, -1] - gram[:, 0, -1] * gram[:, 0, -1] / gram[:, 0, 0]).high
    centred_ss[centred_ss <= (2 * EPSILON * sizes[:, -1]) ** 2] = 0.0
    spans_constant = np.ones(len(count), dtype=bool)
    if not intercept:
        gram = translated(gram, Double.of(origin))
        order = np.append(np.arange(1, gram.shape[1] - 1), 0)
        *_, aliased = _residuals(gram[:, order[:, None], order], sizes[:, order], None)
        spans_constant, gram, sizes = aliased[:, -1], gram[:, 1:, 1:], sizes[:, 1:]
    combinations, squares, aliased = _residuals(gram, sizes, origin if intercept else None)
    slack = np.zeros(aliased.shape)
    directions = combinations[:, :, :-1] / np.sqrt(np.where(aliased, 1.0, squares))[:, None, :-1]
    if aliased.any():
        # An exact relation among columns gets entries of pure noise for the columns outside it.
        own = rounding_noise(np.ones(1), sizes[..., None])
        others = rounding_noise(combinations[:, :-1].mT, sizes[:, None, :-1])
        slack = np.hypot(own, others) * aliased
        reach = np.linalg.norm(directions * ~aliased[:, None, :-1], axis=2)
        noise = np.abs(combinations) < reach[:, :, None] * slack[:, None, :] / 8
        noise &= ~np.eye(noise.shape[1], dtype=bool)
        combinations[noise] = directions[noise[..., :-1]] = 0.0
    return LeastSquares(
        count=count,
        coef=0.0 - combinations[:, :, -1],
        directions=directions,
        aliased=aliased[:, :-1],
        slack=slack[:, :-1],
        rss=squares[:, -1],
        centred_ss=centred_ss,
        total_ss=sizes[:, -1] ** 2,
        spans_constant=spans_constant,
    )


def column_sizes(gram: Double, origin: Floats) -> Floats:
    """Return the norm of each column about zero."""
    weight, sums, squares = gram.high[:, :1, 0], gram.high[:, 0], gram.high.diagonal(0, 1, 2)
    return np.sqrt(np.maximum(squares + origin * (2 * sums + origin * weight), 0.0))


def _residuals(gram: Double, sizes: Floats, origin: Floats | None) -> tuple[Floats, Floats, Flags]:
    """Regress each column on those before it: in float64 where that is safe, else precisely.

    Returns what `eliminate` does, but with one combination per column of the matrix, over the
    p coefficients and the fitted value at the origin.
    """
    limit = STRICT_CONDITION if gram.high.size <= _SMALL else LOOSE_CONDITION
    root, inflation = inverse_root(gram.high)
    with np.errstate(all="ignore"):
        if limit == LOOSE_CONDITION and len(root) == 1 and limit < inflation[0] < np.inf:
            # Often only y is nearly explained. Taking the rough fit out of it cures that.
            rough = root[:, :-1, -1] / root[:, -1:, -1]
            root, inflation = inverse_root(sheared(gram, rough).high)
            root[:, :-1, -1] += rough * root[:, -1:, -1]
        diagonal = root.diagonal(0, 1, 2)
        combinations, squares = root / diagonal[:, None, :], diagonal**-2.0
        # Summed over the columns, the noise in each scaled residual is that of this combination.
        reach = np.sqrt(np.einsum("gij,gij->gi", root, root))
        poor = ~((inflation <= limit) & (rounding_noise(reach, sizes) < 0.1))
        at_zero = combinations[:, 0]
        if origin is not None:
            at_zero = at_zero - np.einsum("gi,gij->gj", origin, combinations)
    aliased = np.zeros(squares.shape, dtype=bool)
    if poor.any():
        precise, squares[poor], aliased[poor] = eliminate(gram[poor], sizes[poor])
        combinations[poor] = precise.high.mT
        if origin is not None:
            at_zero[poor] = (precise[..., 0] - (precise.mT * origin[poor, :, None]).sum_rows()).high
    if origin is None:
        combinations[:, -1] = 0.0
    else:
        combinations[:, -1] = combinations[:, 0] - origin[:, -1:] * combinations[:, -1]
        combinations[:, 0] = at_zero
    return combinations, squares, aliased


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
