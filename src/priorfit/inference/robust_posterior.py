"""The posterior under robust errors: coefficients from their likelihood, sigma from residuals."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from priorfit.errors import EstimateError
from priorfit.inference.exact import Exact
from priorfit.inference.noise import peak_sigmas
from priorfit.inference.posterior import Draws, Given, Posterior
from priorfit.inference.robust_likelihood import RobustLikelihood
from priorfit.inference.sampled import SigmaSampled
from priorfit.inference.target import find_peaks
from priorfit.inference.wald import Wald
from priorfit.numerics import Flags, Floats, Ints
from priorfit.numerics.mixture import Marginals, weighted_quantiles
from priorfit.priors.prior import Unit


@dataclass(frozen=True, eq=False)
class _Withheld(Marginals):
    """Quantities of which some have no robust error, and so no spread."""

    lacking: Flags = field(kw_only=True)

    def sd(self) -> Floats:
        return np.where(self.lacking, np.nan, super().sd())

    def quantiles(self, levels: Sequence[float]) -> list[Floats]:
        return [np.where(self.lacking, np.nan, own) for own in super().quantiles(levels)]

    def below(self, value: float) -> Floats:
        return np.where(self.lacking, np.nan, super().below(value))


class RobustPosterior(Posterior):
    """`inner` is that of the coefficients under `likelihood`, and `residual` that of sigma."""

    def __init__(
        self, inner: Posterior, residual: Exact, likelihood: RobustLikelihood, wald: Wald
    ) -> None:
        self._inner, self.residual, self.likelihood, self.wald = inner, residual, likelihood, wald
        self.fit, self.beliefs, self.tail = residual.fit, inner.beliefs, residual.tail
        self.kept, self.undetermined = inner.kept, inner.undetermined
        self.method, self.names = inner.method, inner.names

    @property
    def inner(self) -> Posterior:
        return self._inner

    @cached_property
    def basis(self) -> Floats:
        """If some directions have no variance, the whitened coefficients follow, to tell which."""
        if self.likelihood.complete:
            return self.inner.basis
        return np.concatenate([self.inner.basis, self.wald.root], axis=2)

    def marginals(self, combined: Floats, noise: Floats | None = None) -> Marginals:
        if self.likelihood.complete:
            return self.inner.marginals(combined, noise)
        own, whitened = np.split(combined, [self.inner.basis.shape[2]], axis=2)
        errors = self.wald.errors(whitened[0])[None]
        if not self.beliefs.on_coefficients:
            # No joint distribution has a covariance that is not positive, but each of its
            # variances that is positive gives the MLE's own t.
            fit = self.likelihood.fit
            ratios = np.nan_to_num(errors / np.sqrt(fit.rss / fit.df))
            noise = ratios**2 + (0.0 if noise is None else noise)
            own = own * (np.arange(own.shape[2]) == 0)
        return _Withheld(**vars(self.inner.marginals(own, noise)), lacking=np.isnan(errors))

    def blanked(self, values: Floats) -> Floats:
        values = super().blanked(values)
        values[:, np.isnan(self.wald.se[0]) & ~np.isnan(self.wald.coef[0])] = np.nan
        return values

    @cached_property
    def modes(self) -> tuple[Ints, Floats]:
        inner, count = self.inner, np.array([self.likelihood.peak_count])
        if isinstance(inner, Exact) and inner.parts.informed:
            groups, scales = peak_sigmas(inner.parts, count, inner.fit.rss, None)
            own = inner.parts[groups]
            return groups, own.combine(own.given(scales[:, None])[0])[..., 0]
        if isinstance(inner, SigmaSampled) and not self.beliefs.has_pole:
            target = copy(inner.target)
            target.fit = replace(inner.fit, count=count)
            peaks = find_peaks(target)
            return np.zeros(len(peaks), np.intp), target.coefficients(peaks)
        return inner.modes

    @cached_property
    def peaks(self) -> tuple[Ints, Floats]:
        return self.modes[0], self.inner.blanked(self.modes[1])

    @property
    def grid(self) -> tuple[Floats, Floats]:
        return self.residual.grid

    def sigma_quantile(self, level: float) -> Floats:
        return self.residual.sigma_quantile(level)

    @property
    def mode(self) -> Floats:
        return np.append(self.inner.mode[:-1] if self.names else [], self.residual.mode)

    @property
    def parameters_at_peaks(self) -> Floats:
        if not self.names:
            return super().parameters_at_peaks
        found = self.inner.parameters_at_peaks.copy()
        found[:, -1] = self.residual.mode
        return found

    @cached_property
    def parameters(self) -> tuple[Floats, Floats]:
        if not self.names:
            return self.residual.parameters
        # Each value of the likelihood's scale becomes the same quantile of sigma.
        (values, weights), (sigma, chances) = self.inner.parameters, self.grid
        order, values = np.argsort(values[:, -1]), values.copy()
        levels = np.cumsum(weights[order]) - weights[order] / 2
        values[order, -1] = weighted_quantiles(sigma[0], chances[0], levels.tolist())
        return values, weights

    def sample(self, count: int, random: np.random.Generator) -> Draws:
        return self.completed(self.inner.sample(count, random), random)

    def completed(self, draws: Draws, random: np.random.Generator) -> Draws:
        sigma = self.residual.sample(len(draws.parameters), random).parameters
        return Draws(draws.coefficients, np.hstack([draws.parameters[:, :-1], sigma]))

    def given_nodes(self, combined: Floats) -> Given:
        return self.inner.given_nodes(combined[:, : self.inner.basis.shape[2]])

    def mean_variances(self, rows: Floats | None, unit: Unit) -> Floats:
        return self.inner.mean_variances(rows, unit)

    def share(self) -> Floats:
        return self.blanked(np.pad(self.inner.share(), ((0, 0), (0, 1))))

    def covariance(self) -> Floats:
        return self.inner.covariance()

    @property
    def evidence(self) -> float:
        raise EstimateError(
            "Robust errors give no density of the rows. Drop them with with_errors('classical')."
        )

    @property
    def converged(self) -> bool:
        return self.inner.converged

    @property
    def mode_converged(self) -> bool:
        return self.inner.mode_converged

    @property
    def accuracy(self) -> str | None:
        return self.inner.accuracy

    @property
    def nodes_per_row(self) -> int:
        return self.inner.nodes_per_row
