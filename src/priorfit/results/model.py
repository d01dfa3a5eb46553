"""A summary and its priors, solved: what every view of a fit draws on."""

import math
from collections.abc import Mapping
from functools import cached_property
from numbers import Real

import numpy as np
import pandas as pd

from priorfit.design.coding import Coding
from priorfit.design.design import Design
from priorfit.design.factors import lookalikes
from priorfit.errors import DataError, EstimateError, PriorError
from priorfit.estimate.inference import Inference
from priorfit.estimate.least_squares import LeastSquares, least_squares
from priorfit.estimate.posterior import Beliefs, Posterior, Regime, regimes
from priorfit.numerics import Floats
from priorfit.priors.distributions import Normal, Prior
from priorfit.priors.matching import assign
from priorfit.scan.tally import Account
from priorfit.summary.summary import Summary


class Model:
    """One or more groups whose rows have the same levels, and so the same coefficients."""

    def __init__(
        self,
        design: Design,
        summary: Summary,
        account: Account,
        priors: Mapping[str, Prior],
        sigma: float | None,
    ) -> None:
        self.design, self.summary, self.account = design, summary, account
        self.coding = Coding(design, account.kinds, summary.cells_used(), account.declared)
        if len(self.coding.dense) + 2 != summary.shift.shape[1] or not self.coding.names:
            raise DataError("The summary does not match the formula, which needs a coefficient.")
        self.priors = assign(priors, self.coding.names, self.coding.terms)
        self.beliefs = Beliefs(
            np.array([prior.mean if isinstance(prior, Normal) else 0.0 for prior in self.priors]),
            np.array([prior.sd if isinstance(prior, Normal) else np.inf for prior in self.priors]),
            1.0 if design.sigmas else sigma,  # known errors are part of the weights
        )

    def check_data(self) -> None:
        """Refuse labels that look alike, and columns whose squares have underflowed."""
        for factor, levels in self.coding.levels.items():
            options = factor.options
            settled = options.ignore_case is not None or options.levels is not None
            if not (settled or factor.label in self.account.declared) and (
                pair := lookalikes(levels)
            ):
                name = factor.arguments[0].label
                raise DataError(
                    f"Column {name!r} has the labels {pair[0]!r} and {pair[1]!r}, which differ "
                    f"only in letter case, spacing or a final period. Merge such labels with "
                    f"C({name}, ignore_case=True), or keep them with C({name}, ignore_case=False)."
                )
        gram, shift = self.summary.gram.high, self.summary.shift
        size = np.abs(gram[:, 0]).max(axis=0) / gram[:, 0, 0].max()
        size[: shift.shape[1]] += np.abs(shift).max(axis=0)
        if np.any(
            (size > 0)
            & (size < 1e-110)
            & (np.einsum("gii->i", gram) < 1e-220 * gram[:, 0, 0].sum())
        ):
            raise DataError(
                "A column is too small to square in floating point. "
                "Rescale it to above 1e-100, for example with I(x * 1e100)."
            )

    @cached_property
    def _solved(self) -> tuple[LeastSquares, Floats]:
        gram, origin = self.coding.cross_products(self.summary)
        return least_squares(gram, origin, self.summary.count, self.coding.intercept), origin

    @property
    def fit(self) -> LeastSquares:
        return self._solved[0]

    @property
    def origin(self) -> Floats:
        return self._solved[1]

    @cached_property
    def inference(self) -> Inference:
        return Inference(self.fit, self.beliefs.sigma)

    @property
    def regime(self) -> Regime:
        return Regime(regimes(self.fit, self.beliefs.sigma)[0])

    @cached_property
    def posterior(self) -> Posterior:
        if self.regime is Regime.UNKNOWABLE:
            raise EstimateError(self.sigma_request())
        return Posterior(self.fit, self.beliefs)

    def sigma_request(self) -> str:
        rows = "One row says" if self.summary.count[0] == 1 else "So few rows, all equal, say"
        return (
            f"{rows} nothing about the size of the noise, so there is no posterior. "
            "Give sigma (sigma=0.2, or --sigma 0.2), or add rows."
        )

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.coding.names, name="term")

    def series(self, values: Floats, name: str) -> "pd.Series[float]":
        return pd.Series(values, self._index.copy(), name=name, copy=True)

    def frame(self, columns: Mapping[str, object]) -> pd.DataFrame:
        return pd.DataFrame(columns, self._index.copy())

    def square(self, matrix: Floats, exists: np.ndarray) -> pd.DataFrame:
        blanked = np.where(np.outer(exists, exists), matrix, np.nan)
        return pd.DataFrame(blanked, self._index.copy(), self._index.copy())


def known_sigma(sigma: object) -> float | None:
    """Check a value of `sigma=` that is not a column."""
    if sigma is None:
        return None
    if isinstance(sigma, bool) or not isinstance(sigma, Real) or not 0 < float(sigma) < math.inf:
        raise PriorError(
            f"sigma must be a positive number, or a column of known errors, not {sigma!r}. "
            "Leave it out to estimate it from the rows."
        )
    return float(sigma)
