"""One or several fits as one table, for a paper, a page or a spreadsheet."""

import io
import json
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from priorfit.data.output import replacing, write_csv
from priorfit.errors import DataError, suggestion
from priorfit.fits.comparison import difference
from priorfit.fits.fit import Fit
from priorfit.report.sheet import Sheet, latex, markdown, number
from priorfit.results.table import json_ready

_QUANTITIES = ["mle", "se", "p", "map", "sd", "lower", "upper"]
_STATISTICS = {
    "r2": "R2",
    "adj_r2": "Adjusted R2",
    "sigma": "Residual sd",
    "aic": "AIC",
    "bic": "BIC",
}
FORMATS = {"txt": "text", "md": "markdown", "tex": "latex", "csv": "csv", "json": "json"}


def tabulate(fits: Fit | Mapping[Any, Fit] | Iterable[Fit], level: float = 0.95) -> "FitTable":
    """Put fits side by side. The keys of a dict name them.

    >>> from priorfit import fit
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [1, 3, 2, 5, 4, 7]}
    >>> table = tabulate({"flat": fit("y ~ 1", rows), "line": fit("y ~ x", rows)})
    >>> print(f"{table.to_frame().loc['x', ('line', 'mle')]:.4f}")
    1.0286
    """
    if not isinstance(fits, Mapping):
        listed = list(fits) if isinstance(fits, Iterable) else [fits]
        fits = {f"({i})": fit for i, fit in enumerate(listed, start=1)}
    named = {str(name): fit for name, fit in fits.items()}
    if not 0 < len(named) == len(fits) or not all(isinstance(f, Fit) for f in named.values()):
        raise DataError("tabulate takes a fit, a list of fits, or a dict that names them.")
    return FitTable(named, level)


@dataclass(frozen=True, eq=False, repr=False)
class FitTable:
    """Text, Markdown and LaTeX are rounded for reading. The other forms keep every digit."""

    _fits: Mapping[str, Fit]
    _level: float

    def to_frame(self) -> pd.DataFrame:
        """Return a row per coefficient, and a column per fit and quantity."""
        frames = {}
        for name, fit in self._fits.items():
            sd = math.nan if fit._model.obstacle else fit.posterior.sd
            frames[name] = fit.table(self._level).assign(sd=sd)[_QUANTITIES]
        return pd.concat(frames, axis=1, names=["fit", "quantity"], sort=False)

    @cached_property
    def _unranked(self) -> list[str]:
        """The fits outside the largest set that share rows and response; all, if none do."""
        sets: list[list[str]] = []
        for name, fit in self._fits.items():
            alike = (own for own in sets if not difference(self._fits[own[0]]._model, fit._model))
            if own := next(alike, None):
                own.append(name)
            else:
                sets.append([name])
        largest = max(sets, key=len)
        ranked = largest if len(largest) > 1 or len(sets) == 1 else []
        return [name for name in self._fits if name not in ranked]

    @property
    def notes(self) -> list[str]:
        """Why some fits have no AIC and BIC, if they have none."""
        if not self._unranked:
            return []
        first = self._unranked[0]
        other = min((name for name in self._fits if name != first), key=self._unranked.__contains__)
        reason = difference(self._fits[first]._model, self._fits[other]._model)
        return [
            f"AIC and BIC are left out for {', '.join(self._unranked)}. They compare only fits of "
            f"the same rows and response, but {reason}"
        ]

    def statistics(self) -> pd.DataFrame:
        """Return a row per fit. AIC and BIC are NaN where they do not compare; see `notes`."""
        rows = [
            {"formula": fit.formula, "errors": fit.mle.errors, "n": fit.n}
            | {key: getattr(fit.mle, key) for key in _STATISTICS}
            for fit in self._fits.values()
        ]
        frame = pd.DataFrame(rows, pd.Index(list(self._fits), name="fit"))
        frame.loc[self._unranked, ["aic", "bic"]] = math.nan
        return frame

    def to_text(self) -> str:
        return self._sheet().text() + "\n"

    def to_markdown(self) -> str:
        return markdown(self._sheet())

    def to_latex(self) -> str:
        return latex(self._sheet(), footer=1 + len(_STATISTICS))

    def to_csv(self) -> str:
        """Return the frame, with each fit's statistics below its `mle` column."""
        frame, statistics = self.to_frame(), self.statistics()[["n", *_STATISTICS]].T
        statistics.columns = pd.MultiIndex.from_product([statistics.columns, ["mle"]])
        both = pd.concat([frame, statistics.rename(index="({})".format)], sort=False)
        columns = {" ".join(key): pa.array(own, from_pandas=True) for key, own in both.items()}
        write_csv(pa.table({"term": list(both.index)} | columns), [], stream := io.BytesIO())
        return stream.getvalue().decode()

    def to_json(self) -> str:
        frame = self.to_frame()
        fits = {
            name: own
            | {"coefficients": frame[name].loc[self._fits[name].mle.coef.index].to_dict("index")}
            | {"notes": self._fits[name].notes}
            for name, own in self.statistics().to_dict("index").items()
        }
        whole = {"level": self._level, "fits": fits, "notes": self.notes}
        return json.dumps(json_ready(whole), indent=2) + "\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the form that the ending names: .txt, .md, .tex, .csv or .json."""
        ending = os.path.splitext(path)[1].lower().removeprefix(".")
        if ending not in FORMATS:
            raise DataError(f"Cannot tell the format of {path}. {suggestion(ending, FORMATS)}")
        text = getattr(self, f"to_{FORMATS[ending]}")()
        with replacing(path) as stream:
            stream.write(text.encode())

    def __repr__(self) -> str:
        return self._sheet().text()

    def _repr_html_(self) -> str:
        return self._sheet().html()

    def _sheet(self) -> Sheet:
        frame, statistics = self.to_frame(), self.statistics()
        header, notes = [""], ["In brackets: the standard error of an MLE, or the posterior sd."]
        columns = [[text for term in frame.index for text in (term, "")]]
        columns[0] += ["Rows", *_STATISTICS.values()]
        for name, fit in self._fits.items():
            own, facts, informed = frame[name], statistics.loc[name], fit._model.beliefs.informative
            present = frame.index.isin(fit.mle.coef.index)
            foot = [f"{fit.n:,}", *(_statistic(key, facts[key]) for key in _STATISTICS)]
            header += [f"{name} MLE", f"{name} MAP"] if informed else [name]
            columns.append(_column(own["mle"], own["se"], present) + foot)
            if informed:
                columns.append(_column(own["map"], own["sd"], present) + [""] * len(foot))
            notes.append(_description(name, fit))
        notes += self.notes
        return Sheet(["Fits side by side"], header, list(zip(*columns, strict=True)), notes)


def _column(values: Any, errors: Any, present: Any) -> list[str]:
    return [
        text * bool(there)
        for value, error, there in zip(values, errors, present, strict=True)
        for text in (number(value, 4, error), f"({number(error, 3)})")
    ]


def _statistic(key: str, value: float) -> str:
    return f"{value:.1f}" if key in ("aic", "bic") and math.isfinite(value) else number(value, 4)


def _description(name: str, fit: Fit) -> str:
    parts = [f"{name}: {fit.formula}"]
    if fit._model.robust:
        parts.append(f"Standard errors: {fit.mle.errors}")
    if fit._model.design.formula.pooled:
        components = fit.mle.components
        parts.append(", ".join(f"{key} {number(value, 4)}" for key, value in components.items()))
    if fit.priors:
        parts.append("Priors: " + ", ".join(f"{key} {prior}" for key, prior in fit.priors.items()))
    return ". ".join([*parts, fit._model.regression.account.losses()]).strip()
