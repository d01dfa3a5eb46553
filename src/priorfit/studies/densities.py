"""Prior, likelihood and posterior on one axis, and many coefficients as a forest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from priorfit.inference.wald import tail_levels
from priorfit.model.model import Model
from priorfit.numerics.digits import percent, with_interval
from priorfit.priors.prior import Symmetric
from priorfit.report import style
from priorfit.report.sheet import number
from priorfit.report.style import MAP, MLE, PRIOR, Axes
from priorfit.results.peaks import Peaks, mass_text
from priorfit.studies.study import Coefficient, Quantity, Study, by_interest, density_of

MOST_IN_FOREST = 25


@dataclass(frozen=True, eq=False, repr=False)
class Densities(Study):
    """`table` has `value` and the densities `prior`, `likelihood` and `posterior`.

    The likelihood has the other parameters integrated out under flat priors, and an area of 1.
    That of a component has the others at their MLE.
    """

    of: Quantity

    @cached_property
    def table(self) -> pd.DataFrame:
        of = self.of
        of.require_spread()
        likelihood = of.errors
        tail = np.array([0.002, 0.998] if likelihood and likelihood.tail > 3 else [0.02, 0.98])
        spans = [np.ravel(of.posterior.quantiles(tail.tolist()))]
        spans += [likelihood.quantile(tail)] if likelihood else []
        if of.prior:  # a wide prior would squeeze the rest into a line
            low, high = np.min(spans), np.max(spans)
            own, reach = of.prior.quantile(np.array([0.005, 0.5, 0.995])), 1.5 * (high - low)
            narrow = own[2] - own[0] < 4 * (high - low)
            spans.append(own[::2] if narrow else np.clip(own[::2], low - reach, high + reach))
        spans.append(
            np.array([np.min(spans), np.max(spans)]) + np.ptp(spans) * np.array([-0.05, 0.05])
        )
        values = np.unique([np.linspace(low, high, 161) for low, high in spans])
        columns = {"prior": density_of(of.prior, values), "likelihood": of.likelihood(values)}
        return pd.DataFrame({"value": values, **columns, "posterior": of.posterior.density(values)})

    def plot(self, ax: "Axes | None" = None) -> Axes:
        of, table = self.of, self.table
        ax, x = style.axes(ax, of.label, "density"), table["value"]
        spread = np.ptp(of.interval(0.68)) / 2
        best = f"{of.estimate_name.removeprefix('posterior ')} {number(of.estimate, 4, spread)}"
        curves = (
            ("prior", PRIOR, "prior", np.nan),
            ("likelihood", MLE, f"likelihood, MLE {number(of.mle, 4, spread)}", of.mle),
            (
                "posterior",
                MAP,
                f"posterior, {best}",
                of.estimate,
            ),
        )
        for name, look, label, mark in curves:
            if table[name].notna().any():
                ax.plot(x, table[name], label=label, **look)
                style.band(ax, x, 0, table[name], look, alpha=0.1)
                if np.isfinite(mark):
                    height = np.interp(mark, x, table[name])
                    ax.plot(
                        [mark] * 2,
                        [0, height],
                        "o-",
                        markevery=[1],
                        color=look["color"],
                        linewidth=1,
                    )
        ax.set_ylim(bottom=0)
        ax.set_yticks([])
        return style.legend(ax)

    def sentences(self) -> str:
        of = self.of
        lower, upper = of.interval(0.95)
        if np.isnan(lower):
            return (
                f"The estimate of {of.phrase} is {number(of.estimate, 4)}. It has no robust error, "
                "and so no interval."
            )
        median = of.posterior.quantiles([0.5])[0].item()
        estimate, low, high, mle, middle = with_interval(of.estimate, lower, upper, of.mle, median)
        interval, prior = f"(95% interval {low} to {high})", of.prior_label
        if (peaks := Peaks.of(of.model)) and peaks.misleads:
            alone = "do not determine it" if np.isnan(of.mle) else f"say {mle}"
            return (
                f"The posterior median of {of.phrase} is {middle} {interval}. The MAP, {estimate}, "
                f"is on a peak with {mass_text(peaks.masses[0])} of the mass. The rows alone "
                f"{alone}, and its prior is {prior}."
            )
        first = f"The estimate of {of.phrase} is {estimate} {interval}."
        if prior == "flat":
            if estimate == mle:
                return f"{first} Its prior is flat, so this is the MLE too."
            others = "other priors" if of.model.given else "the components' default priors"
            return f"{first} Its prior is flat; {others} moved it from the MLE, {mle}."
        if np.isnan(of.mle):
            return f"{first} The rows alone do not determine it, so it rests on the prior {prior}."
        if np.isnan(of.share):
            return f"{first} The rows alone say {mle}, and its prior is {prior}."
        if of.share < 0.005 and estimate == mle:
            return f"{first} The rows alone say the same: the prior {prior} has almost no weight."
        if estimate == mle:
            return f"{first} The rows alone say the same. The prior {prior} {self._supplies()}."
        return f"{first} The rows alone say {mle}. {self._movement()}"

    def _supplies(self) -> str:
        return f"supplies {self.of.share:.0%} of the posterior's precision"

    def _movement(self) -> str:
        """The share is called a weight only where it is that of the estimate beside it."""
        of = self.of
        move, prior = of.estimate - of.mle, of.prior_label
        far = f", or {abs(move) / of.se:.1f} standard errors" if of.se > 0 else ""
        moved = f"moved that by {number(move, 2)}{far}"
        if sum(label != "flat" for label in of.model.beliefs.labels) > 1 or of.model.term:
            return f"The priors together {moved}. Its own, {prior}, {self._supplies()}."
        gap = of.prior.loc - of.mle if isinstance(of.prior, Symmetric) else 0.0
        if gap and abs(move / gap - of.share) < 0.005:
            return f"The prior {prior} {moved}, and carries {of.share:.0%} of the weight."
        way = f": {move / gap:.0%} of the way to its centre" if gap and 0 < move / gap <= 1 else ""
        return f"The prior {prior} {moved}{way}. It {self._supplies()}."


@dataclass(frozen=True, eq=False, repr=False)
class Forest(Study):
    """`table` has, per coefficient, `prior`, `mle` and `map`, each with `_lower` and `_upper`."""

    model: Model
    chosen: tuple[int, ...]
    level: float

    @classmethod
    def of(cls, model: Model, names: Sequence[str] | None, level: float) -> "Forest":
        """With no names: the slopes, or the most interesting of them if there are many."""
        if names is not None:
            given = [names] if isinstance(names, str) else names
            return cls(model, tuple(Coefficient.named(model, name).j for name in given), level)
        Coefficient.named(model, None)  # which refuses a fit that has none
        order = by_interest(model)
        slopes = [j for j in order if model.coding.terms[j] != "Intercept"] or order
        return cls(model, tuple(sorted(slopes[:MOST_IN_FOREST])), level)

    @cached_property
    def table(self) -> pd.DataFrame:
        model, (low, high), at = self.model, tail_levels(self.level), list(self.chosen)
        each, found = [Coefficient(model, j) for j in at], model.columns(self.level)
        levels = np.array([0.5, low, high])
        priors = np.array([c.prior.quantile(levels) if c.prior else levels * np.nan for c in each])
        mles = (v[0, at] for v in (found["mle"], *model.wald.interval(self.level)))
        maps: tuple[Any, ...] = (
            [c.estimate for c in each],
            found["lower"][0, at],
            found["upper"][0, at],
        )
        keys = [name + end for name in ("prior", "mle", "map") for end in ("", "_lower", "_upper")]
        columns = dict(zip(keys, [*priors.T, *mles, *maps], strict=True))
        return pd.DataFrame(columns, pd.Index([c.name for c in each], name="term"))

    def plot(self, ax: "Axes | None" = None, standardise: bool | None = None) -> Axes:
        """`standardise` divides each row by its posterior sd. By default, if the scales differ."""
        table = self.table
        unit = (table["map_upper"] - table["map_lower"]) / (2 * ndtri(tail_levels(self.level)[1]))
        if standardise is None:
            standardise = table["map"].abs().max() + unit.max() > 60 * unit.min() > 0
        table = table.div(unit, axis=0) if standardise else table
        what = "estimate / posterior sd" if standardise else "estimate"
        ax = style.axes(ax, f"{what}, with {percent(self.level)} interval", "coefficient")
        style.interval_rows(
            ax,
            table,
            [(k, k.upper(), s) for k, s in (("mle", MLE), ("map", MAP))],
            ("prior", "prior", PRIOR),
        )
        ax.axvline(0, **style.GUIDE)
        return style.legend(ax)

    def sentences(self) -> str:
        count = len(self.model.coding.names)
        return f"Prior, MLE and MAP of {len(self.chosen):,} of the {count:,} coefficients."
