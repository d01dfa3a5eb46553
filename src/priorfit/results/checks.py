"""Whether the residuals bear out the assumptions that make least squares the MAP."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from priorfit.data.source import Source
from priorfit.inference import assumptions as outliers
from priorfit.inference.assumptions import Outcome, ResidualSums, largest_of
from priorfit.model.model import Model
from priorfit.model.process import Process
from priorfit.model.runs import Run
from priorfit.numerics import Floats
from priorfit.report.sheet import Sheet, number, probability
from priorfit.results.residuals import FITTED, Examiner, Findings, Residuals, projection_of
from priorfit.results.row_names import listed_rows
from priorfit.results.scatter import scatter_notes

LEVEL = 0.05
FEWEST_ROWS, FEWEST_DF = 5, 2

_FINE = "Nothing needs doing."
_BY_BEND = "The bend can cause that, so deal with it first."
_BY_OUTLIER = "An outlier can cause that, so deal with the rows named first."
_TESTS = {
    "normality": "Jarque-Bera",
    "equal variance": "Breusch-Pagan",
    "independence": "Durbin-Watson",
    "linearity": "added power, t",
    "outliers": "largest residual, t",
}


@dataclass(frozen=True)
class Check:
    """`holds` is False for a departure that is both significant and sizeable, None if untested.

    `where` has the column that bends, or the outliers: their index in a frame, their row number
    in a file, or else their position.
    """

    assumption: str
    test: str
    statistic: float
    p: float
    holds: bool | None
    advice: str
    where: tuple[Hashable, ...] = ()


@dataclass(frozen=True, repr=False)
class Checks:
    """The result of `Fit.check`. Print it to see each verdict, and what to do."""

    normality: Check
    equal_variance: Check
    independence: Check
    linearity: Check
    outliers: Check
    stated_sigma: tuple[str, ...] = ()  # the fit's own note, if the scatter contradicts its sigma

    @property
    def each(self) -> tuple[Check, ...]:
        return self.normality, self.equal_variance, self.independence, self.linearity, self.outliers

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(map(vars, self.each)).set_index("assumption").drop(columns="where")

    def sheet(self) -> Sheet:
        words = {True: "ok", False: "FAILS", None: "untested"}
        rows = [
            [c.assumption, c.test, number(c.statistic, 4), probability(c.p), words[c.holds]]
            for c in self.each
        ]
        failed = [f"! {c.advice}" for c in self.each if c.holds is False]
        failed.sort(key=lambda text: _BY_BEND in text or _BY_OUTLIER in text)  # causes first
        rest = [c.advice for c in self.each if c.holds is not False]
        notes = list(dict.fromkeys([*failed, *self.stated_sigma, *rest]))
        header = ["", "test", "statistic", "p", "verdict"]
        return Sheet(["Checks of the residuals"], header, rows, notes)

    def to_dict(self) -> dict[str, Any]:
        return {
            c.assumption: vars(c)
            | {"where": [w if isinstance(w, int) else str(w) for w in c.where]}
            for c in self.each
        }

    def __repr__(self) -> str:
        return self.sheet().text()

    def _repr_html_(self) -> str:
        return self.sheet().html()


def check_rows(model: Model, source: Source) -> Checks:
    work = partial(_findings_of, Examiner(model))
    return checks_of(model, projection_of(model).reduce(source, work, Findings.merge))


def _findings_of(examiner: Examiner, run: Run) -> Findings:
    return examiner.findings(Residuals.of(examiner.model, run))


def checks_of(model: Model, found: Findings) -> Checks:
    stated = tuple(scatter_notes(model))
    few = model.n < FEWEST_ROWS or model.fit.df[0] < FEWEST_DF
    if few or not (model.fit.rss[0] and found.sums.powers[2]):
        why = "There are too few rows" if few else "The fit is too close to perfect"
        advice = f"{why} to check the errors. Judge them by how the rows were measured."
        made = [_untested(name, advice) for name in _TESTS]
    else:
        made = _tested(Examiner(model), found)
    if not stated and all(check.holds is not False for check in made):
        made = [replace(c, advice=f"{c.advice} {_FINE}") if c.holds else c for c in made]
    normality, spread, order, bend, far = made
    return Checks(normality, spread, order, bend, far, stated)


def _tested(examiner: Examiner, found: Findings) -> list[Check]:
    """One fault fails several checks. Their remedy is then that of the likeliest cause."""
    model, sums, copies = examiner.model, found.sums, 1.0
    # Effects correlate the residuals of a level: in a pair, each is just minus the other.
    if (model.term or model.regression.effects) and not examiner.one_row_each:
        copies = min(model.n / found.spare, 2.0)
    (far, residuals), bend = _outliers(model, found), _linearity(examiner, found)
    cause = ""
    if bend.holds is False and (far.holds is not False or bend.p <= far.p):
        cause = _BY_BEND
        far = _outliers(model, found, cause)[0]
    elif far.holds is False and _look_normal(sums.without(residuals), copies):
        cause = _BY_OUTLIER
        bend = _linearity(examiner, found, cause)
    normality, spread = _normality(sums, copies, cause), _equal_variance(model, sums, copies, cause)
    order = _independence(model, sums, cause if bend.holds is False else "")
    return [normality, spread, order, bend, far]


def _look_normal(rest: ResidualSums, copies: float) -> bool:
    """Residuals that are all but equal have no shape to judge."""
    mean, square = rest.powers[1:3] / rest.powers[0]
    return bool(square - mean**2 < 1e-4 or rest.jarque_bera(copies).p > 1e-3)


def _untested(name: str, advice: str) -> Check:
    return Check(name, _TESTS[name], math.nan, math.nan, None, advice)


def _verdict(
    name: str, outcome: Outcome, slight: float, fine: str, fault: str, remedy: str
) -> Check:
    """With many rows every departure is significant, so one below `slight` is let pass."""
    test = partial(Check, name, _TESTS[name], float(outcome.statistic), float(outcome.p))
    if outcome.p >= LEVEL:
        return test(True, fine)
    if abs(outcome.size) < slight:
        return test(True, f"{fault}, but too slightly to matter.")
    return test(False, f"{fault}. {remedy}")


def _normality(sums: ResidualSums, copies: float, cause: str) -> Check:
    skewness, kurtosis = sums.shape()
    if abs(skewness) > abs(kurtosis) / (4 if abs(skewness) > 0.5 else 2):  # skew also makes tails
        fault = f"The residuals are skewed (skewness {skewness:.2f})"
        remedy = "Try a transform of the response, such as log."
    else:
        tails = "heavy" if kurtosis > 0 else "light"
        fault = f"The residuals have {tails} tails (excess kurtosis {kurtosis:.2f})"
        remedy = "Look for outliers." if kurtosis > 0 else "Look for a missing factor."
    remedy += " Prediction intervals suffer most; with many rows, those of coefficients hold."
    fine = "The residuals look normal."
    if sums.powers[0] < 20:
        fine = "So few residuals say little about normality, and nothing against it."
    return _verdict("normality", sums.jarque_bera(copies), 0.2, fine, fault, cause or remedy)


def _equal_variance(model: Model, sums: ResidualSums, copies: float, cause: str) -> Check:
    outcome = sums.breusch_pagan(copies)
    if math.isnan(outcome.p):
        return _untested("equal variance", "There is nothing for the variance to change with.")
    remedy = "Use errors='HC3' (--errors HC3), give weights, or transform the response."
    if model.term:
        remedy = "Give weights, or transform the response."
    if model.robust:
        remedy = "The robust errors allow for that, but intervals for new observations do not."
    fine = "The spread of the residuals looks even."
    fault = "The spread changes with the predictors"
    if cause:
        remedy = f"{cause} If it stays: {remedy[0].lower()}{remedy[1:]}"
    return _verdict("equal variance", outcome, 0.1, fine, fault, remedy)


def _independence(model: Model, sums: ResidualSums, cause: str) -> Check:
    outcome = sums.durbin_watson(model.n if model.term else int(model.fit.df[0]))
    fault = f"Neighbouring rows have correlated residuals (Durbin-Watson {outcome.statistic:.2f})"
    remedy = (
        "For rows in time order use errors='HAC' (--errors HAC); for rows in groups use cluster= "
        "or add the group. If the rows are sorted by the response, shuffle them and check again."
    )
    if model.term:
        remedy = "Let the model follow more: add a slope by group, or a rougher kernel."
    if model.robust and model.robust.kind in ("HAC", "cluster"):
        remedy = "The robust errors allow for that, within their clusters or lags."
    fine = "Neighbouring rows look independent."
    return _verdict("independence", outcome, 0.05, fine, fault, cause or remedy)


def _total(model: Model, sums: ResidualSums) -> float:
    """Return the residual sum of squares. Standardised residuals have n terms, not df."""
    return float(sums.powers[2] * (model.fit.df[0] / model.n if model.term else 1.0))


def _linearity(examiner: Examiner, found: Findings, cause: str = "") -> Check:
    model, names = examiner.model, examiner.candidates
    df, total = model.fit.df[0] / examiner.stride, _total(model, found.sums) / examiner.stride
    shares = found.curvature.explained(examiner.factor[2]) / total
    if not (count := int(np.isfinite(shares).sum())):
        return _untested("linearity", "There is no numeric column for the fit to bend along.")
    shares = np.nan_to_num(shares)
    # A column is more use to name than the fitted value, if it explains nearly as much.
    name = names[int(np.argmax(np.where(np.array(names) == FITTED, shares / 2, shares)))]
    if name == FITTED:
        remedy = "An interaction may be missing, or the response may need a transform, such as log."
    elif isinstance(model.term, Process):
        remedy = "Use a kernel that can bend along it, such as Matern."
    elif name in model.design.plain_columns and model.design.entry == "formula":
        remedy = f"Use poly({name}, 2) or bs({name}, df=4), or transform it or the response."
    else:
        remedy = "Add a higher power or a spline of it, or transform it or the response."
    if name != FITTED and FITTED in names:
        remedy += " A missing interaction can look like this too."
    outcome = Outcome(*largest_of(shares.max(), df, count), np.sqrt(shares.max()))
    fine, fault = "The residuals show no bend.", f"The residuals bend along {name}"
    check = _verdict("linearity", outcome, 0.1, fine, fault, cause or remedy)
    return check if check.holds or name == FITTED else replace(check, where=(name,))


def _outliers(model: Model, found: Findings, cause: str = "") -> tuple[Check, Floats]:
    """Return the check, and the residuals of the rows that it names."""
    df, suspects = int(model.fit.df[0]), found.suspects
    # A term's effects follow an outlier, which makes its neighbours look bad too.
    steps = 1 if model.term else min(max(df // 3, 1), outliers.MOST)
    t, p, at = suspects.test(_total(model, found.sums), model.n, df, steps, LEVEL)
    if math.isnan(p):
        return _untested("outliers", "No row can be judged by the others."), np.empty(0)
    names = [suspects.names[i] for i in at]
    rows = "One row lies" if len(at) == 1 else f"{len(at)} rows lie"
    if len(at) >= outliers.MOST:
        rows = f"At least {rows}"
    fault = f"{rows} far from what the others predict: {listed_rows(names[:5], len(names))}"
    remedy = (
        "Look for a slip in typing or units, or a faulty reading. Correct or drop only what is "
        "wrong, and check again."
    )
    check = _verdict(
        "outliers", Outcome(t, p, 1.0), 0, "No row stands out.", fault, cause or remedy
    )
    return replace(check, where=tuple(name.label for name in names)), suspects.rows[0, at]
