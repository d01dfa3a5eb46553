"""Whether the residuals bear out the assumptions that make least squares the MAP."""

import math
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import pandas as pd

from priorfit.data.source import Source
from priorfit.inference.assumptions import Outcome, ResidualSums
from priorfit.model.model import Model
from priorfit.model.runs import Run
from priorfit.report.sheet import Sheet, number, probability
from priorfit.results.residuals import Residuals, projection_of

LEVEL = 0.05
FEWEST_DF = 5


@dataclass(frozen=True)
class Check:
    """`holds` is False for a departure that is both significant and sizeable, None if untested."""

    assumption: str
    test: str
    statistic: float
    p: float
    holds: bool | None
    advice: str


@dataclass(frozen=True, repr=False)
class Checks:
    normality: Check
    equal_variance: Check
    independence: Check

    @property
    def each(self) -> tuple[Check, ...]:
        return self.normality, self.equal_variance, self.independence

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(map(asdict, self.each)).set_index("assumption")

    def sheet(self) -> Sheet:
        words = {True: "ok", False: "FAILS", None: "untested"}
        rows = [
            [c.assumption, c.test, number(c.statistic, 4), probability(c.p), words[c.holds]]
            for c in self.each
        ]
        notes = [f"{'! ' * (c.holds is False)}{c.advice}" for c in self.each]
        header = ["", "test", "statistic", "p", "verdict"]
        return Sheet(["Checks of the residuals"], header, rows, list(dict.fromkeys(notes)))

    def to_dict(self) -> dict[str, Any]:
        return {check.assumption: asdict(check) for check in self.each}

    def __repr__(self) -> str:
        return self.sheet().text()

    def _repr_html_(self) -> str:
        return self.sheet().html()


def check_rows(model: Model, source: Source) -> Checks:
    sums = projection_of(model).reduce(source, partial(_sums_of, model), ResidualSums.merge)
    return checks_of(model, sums)


def _sums_of(model: Model, run: Run) -> ResidualSums:
    return Residuals.of(model, run).sums()


def checks_of(model: Model, sums: ResidualSums) -> Checks:
    df = int(model.fit.df[0])
    names = (
        ("normality", "Jarque-Bera"),
        ("equal variance", "Breusch-Pagan"),
        ("independence", "Durbin-Watson"),
    )
    if df < FEWEST_DF or not model.fit.rss[0]:
        why = "The fit is perfect" if df >= FEWEST_DF else "There are too few rows"
        advice = f"{why} to check the errors. Judge them by how the rows were measured."
        return Checks(*(Check(*name, math.nan, math.nan, None, advice) for name in names))
    made = _normality(sums), _equal_variance(model, sums), _independence(model, sums)
    return Checks(*(Check(name[0], name[1], *rest) for name, rest in zip(names, made, strict=True)))


_Verdict = tuple[float, float, bool | None, str]


def _verdict(outcome: Outcome, slight: float, fine: str, fault: str, remedy: str) -> _Verdict:
    """With many rows every departure is significant, so one below `slight` is let pass."""
    statistic, p = float(outcome.statistic), float(outcome.p)
    if p >= LEVEL:
        return statistic, p, True, f"{fine} Nothing needs doing."
    if abs(outcome.size) < slight:
        return statistic, p, True, f"{fault}, but too slightly to matter. Nothing needs doing."
    return statistic, p, False, f"{fault}. {remedy}"


def _normality(sums: ResidualSums) -> _Verdict:
    skewness, kurtosis = sums.shape()
    if abs(skewness) > abs(kurtosis) / 4:
        fault = f"The residuals are skewed (skewness {skewness:.2f})"
        remedy = "Try a transform of the response, such as log."
    else:
        tails = "heavy" if kurtosis > 0 else "light"
        fault = f"The residuals have {tails} tails (excess kurtosis {kurtosis:.2f})"
        remedy = "Look for outliers." if kurtosis > 0 else "Look for a missing factor."
    remedy += " Prediction intervals suffer most; with many rows, those of coefficients hold."
    return _verdict(sums.jarque_bera(), 0.2, "The residuals look normal.", fault, remedy)


def _equal_variance(model: Model, sums: ResidualSums) -> _Verdict:
    outcome = sums.breusch_pagan()
    if math.isnan(outcome.p):
        return math.nan, math.nan, None, "There is nothing for the variance to change with."
    remedy = "Use errors='HC3' (--errors HC3), give weights, or transform the response."
    if model.term:
        remedy = "Give weights, or transform the response."
    if model.robust:
        remedy = "The MLE's errors allow for that. For the posterior, give weights or transform."
    fine, fault = (
        "The spread of the residuals looks even.",
        "The spread changes with the predictors",
    )
    return _verdict(outcome, 0.1, fine, fault, remedy)


def _independence(model: Model, sums: ResidualSums) -> _Verdict:
    outcome = sums.durbin_watson(model.n if model.term else int(model.fit.df[0]))
    fault = f"Neighbouring rows have correlated residuals ({outcome.size:.2f})"
    remedy = (
        "For rows in time order use errors='HAC' (--errors HAC); for rows in groups use cluster= "
        "or add the group. If the rows are sorted by the response, shuffle them and check again."
    )
    if model.term:
        remedy = "Let the model follow more: add a slope by group, or a rougher kernel."
    if model.robust and model.robust.kind in ("HAC", "cluster"):
        remedy = "The MLE's errors can allow for that, but the posterior does not."
    return _verdict(outcome, 0.05, "Neighbouring rows look independent.", fault, remedy)
