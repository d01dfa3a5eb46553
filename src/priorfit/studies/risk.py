"""When the prior helps: the errors of MLE and MAP over repeated samples, by the true value."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from priorfit.errors import EstimateError
from priorfit.inference import risk
from priorfit.inference.exact import Exact
from priorfit.numerics import Floats
from priorfit.numerics.digits import ABSENT, together
from priorfit.numerics.quadrature import crossing_between
from priorfit.report import style
from priorfit.report.style import MAP, MLE, PRIOR, Axes
from priorfit.studies.study import Coefficient, Study


@dataclass(frozen=True, eq=False, repr=False)
class Risk(Study):
    """`table` has `truth`, and `_bias`, `_variance` and `_mse` for `mle` and for `map`.

    The samples have the fitted rows' predictors and the true sigma `sigma`. Other coefficients
    that have priors are at their priors' centres. Under robust errors, the MLE varies as those say.
    """

    of: Coefficient
    truths: Sequence[float] | None
    tau_held: bool = False

    @classmethod
    def at_mode(cls, of: Coefficient, truths: Sequence[float] | None) -> "Risk":
        """A learnt prior is held at its most probable width."""
        model = of.model
        model.require("risk")
        if not model.learns:
            return cls(of, truths)
        held = replace(model, stated=model.beliefs.at(model.posterior.mode[-2]))
        return cls(Coefficient(held, of.j), truths, tau_held=True)

    def __post_init__(self) -> None:
        of = self.of
        of.require_spread()
        if of.prior is None or not self._se > 0:
            raise EstimateError(
                f"To compare their errors, {of.name!r} needs both an MLE and a proper prior."
            )

    @property
    def sigma(self) -> float:
        """The known sigma, or else the residuals' sd, or else the posterior median."""
        model = self.of.model
        if robust := model.robust_likelihood:
            return float(np.sqrt(robust.fit.rss[0] / robust.fit.df[0]))
        scale = float(model.wald.scale[0])
        return scale if scale > 0 else float(model.posterior.sigma_quantile(0.5)[0])

    @property
    def _se(self) -> float:
        model = self.of.model
        fit = model.robust_likelihood.fit if model.robust_likelihood else model.fit
        return self.sigma * float(fit.unit_se()[0, self.of.j])

    @property
    def _estimated(self) -> bool:
        """Whether each sample's MAP is simulated with its own estimate of sigma."""
        model = self.of.model
        plain = model.beliefs.sigma is None and model.beliefs.noise_prior is None
        plain = plain or bool(model.robust_likelihood)  # robust errors are always estimated
        return bool(plain and model.fit.df[0] > 0 and not model.fit.aliased.any())

    @property
    def method(self) -> str:
        simulated = self._estimated or self.of.model.beliefs.sampled
        fixed = not (self._estimated or self.of.model.known_sigma)
        method = "simulation" if simulated else "closed form"
        known = [name for name, held in (("sigma", fixed), ("tau", self.tau_held)) if held]
        return f"{method}, as if {' and '.join(known)} were known" if known else method

    def _of_map(self, truths: Floats) -> tuple[Floats, Floats]:
        model, j = self.of.model, self.of.j
        rows, sigma = risk.Counts(int(model.fit.count[0]), int(model.fit.df[0])), self.sigma
        if robust := model.robust_likelihood:
            rows = risk.Counts(robust.peak_count, int(robust.fit.df[0]))
        if not isinstance(posterior := model.posterior.inner, Exact):
            assert self.of.prior
            unit, known = self._se / sigma, not self._estimated
            return risk.simulated_alone(rows, self.of.prior, unit, sigma, known, truths)
        if self._estimated:
            return risk.simulated(rows, posterior.parts, model.beliefs.normal, j, sigma, truths)
        return risk.closed_form(posterior.parts, model.beliefs.normal, j, sigma, truths)

    @cached_property
    def _range(self) -> tuple[float, float]:
        """The prior's centre, and sqrt(se^2 + 2 s^2), beyond which a normal prior harms."""
        assert self.of.prior
        low, centre, high = self.of.prior.quantile(np.array([0.1587, 0.5, 0.8413]))
        return centre, float(np.sqrt(self._se**2 + (high - low) ** 2 / 2))

    @cached_property
    def table(self) -> pd.DataFrame:
        centre, reach = self._range
        truths = centre + reach * np.linspace(-2, 2, 25) if self.truths is None else self.truths
        values = np.ravel(truths).astype(float)
        (bias, variance), own = self._of_map(values), self._se**2
        mle = {"mle_bias": 0.0, "mle_variance": own, "mle_mse": own}
        found = {"map_bias": bias, "map_variance": variance, "map_mse": bias**2 + variance}
        return pd.DataFrame({"truth": values} | mle | found)

    @cached_property
    def wins(self) -> tuple[float, float]:
        """The true values around the prior's centre at which the MAP has the lower MSE."""
        centre, reach = self._range

        def excess(step: float) -> float:
            bias, variance = self._of_map(np.array([centre + reach * step]))
            return float(np.sqrt(bias[0] ** 2 + variance[0]) / self._se - 1)

        def edge(side: int) -> float:
            for a, b in pairwise(side * np.array([0, 0.8, 1.2, 2, 4, 10])):
                if excess(b) > 0:
                    return crossing_between(excess, a, b, 1e-4 if "simul" in self.method else 1e-12)
            return side * np.inf

        if not excess(0) < 0:
            return np.nan, np.nan
        return centre + reach * edge(-1), centre + reach * edge(1)

    def plot(self, ax: "Axes | None" = None) -> Axes:
        table, ax = self.table, style.axes(ax, f"true {self.of.label}", "mean squared error")
        x, thin = table["truth"], MAP["color"]
        ax.plot(x, table["mle_mse"], label="MLE (all variance)", **MLE)
        ax.plot(x, table["map_mse"], label="MAP", **MAP)
        ax.plot(x, table["map_bias"] ** 2, label="MAP's bias²", color=thin, lw=0.9, ls="-.")
        ax.plot(x, table["map_variance"], label="MAP's variance", color=thin, lw=0.9, ls=":")
        if not np.isnan(self.wins[0]):
            low, high = np.clip(self.wins, x.min(), x.max())
            ax.axvspan(low, high, color=MAP["color"], alpha=0.1, linewidth=0, label="MAP wins")
        ax.axvline(self._range[0], label="prior's centre", **PRIOR)
        ax.set_ylim(bottom=0)
        return style.legend(ax)

    def sentences(self) -> str:
        if np.isnan(self.wins[0]):
            return f"The prior is too wide to change the error much ({self.method})."
        low, high = ("any" if end == ABSENT else end for end in together(self.wins, 3, self._se))
        return (
            f"The MAP has a smaller mean squared error than the MLE if the truth is from {low} to "
            f"{high} ({self.method})."
        )
