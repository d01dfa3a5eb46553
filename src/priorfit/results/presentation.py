"""A solved model as a table, a printed sheet and plain data."""

import math
from typing import Any

import pandas as pd

from priorfit.errors import plural
from priorfit.report.coefficients import coefficient_sheet
from priorfit.report.sheet import Sheet, number
from priorfit.results.hypotheses import overall_test
from priorfit.results.mle import LikelihoodEstimate
from priorfit.results.model import Model
from priorfit.results.notes import data_notes, model_notes
from priorfit.results.posterior import ModeEstimate, PosteriorEstimate

LEGEND = "The interval is the posterior's. Share is the prior's weight in the estimate."


def table(model: Model, level: float) -> pd.DataFrame:
    found = model.columns(level) | {"t": model.inference.t(), "p": model.inference.p()}
    order = ("mle", "se", "t", "p", "map", "lower", "upper", "share", "conflict")
    return model.frame({"prior": model.prior_labels} | {k: found[k][0] for k in order})


def notes(model: Model) -> list[str]:
    return [*data_notes(model.design, model.account), *model_notes(model)]


def heading(model: Model) -> str:
    formula = model.design.formula
    return f"Mean of {formula.response.label}" if model.design.entry == "mean" else formula.text


def sheet(model: Model, level: float) -> Sheet:
    mle, design = LikelihoodEstimate(model), model.design
    facts = [plural(model.n, "row")]
    if design.sigmas:
        facts.append(f"known errors from {design.sigmas.strip('()')}")
    elif model.known_sigma:
        facts.append(f"sigma {model.known_sigma:.6g} (known)")
    elif mle.df > 0:
        facts.append(f"residual sd {number(mle.sigma, 4)} on {mle.df:,} df")
    if (design.formula.terms or model.effects) and not math.isnan(mle.r2):
        facts.append(f"{'' if model.fit.spans_constant[0] else 'uncentred '}R2 {mle.r2:.4f}")
    if model.effects and not math.isnan(mle.r2_within):
        facts.append(f"within {mle.r2_within:.4f}")
    remarks = [LEGEND] * model.beliefs.informative + notes(model)
    shown = table(model, level)
    if model.has_pole and not model.obstacle:
        shown["mean"] = PosteriorEstimate(model).mean
    title = [heading(model), ", ".join(facts)]
    if design.formula.terms and not model.beliefs.informative and not math.isnan(mle.f):
        test = overall_test(model)
        title.append(
            f"adjusted R2 {mle.adj_r2:.4f}, {test.outcome()}, AIC {mle.aic:.1f}, BIC {mle.bic:.1f}"
        )
    if model.robust:
        title.append(f"Standard errors: {model.robust}")
    return coefficient_sheet(
        title, shown, remarks, level, model.beliefs.informative, math.isinf(model.inference.df[0])
    )


def as_dict(
    model: Model,
    level: float,
    views: tuple[LikelihoodEstimate, ModeEstimate, PosteriorEstimate],
    remarks: list[str],
) -> dict[str, Any]:
    mle, mode, posterior = views
    prior = model.beliefs.noise_prior
    statistics = (
        "errors",
        "sigma",
        "sigma_ml",
        "df",
        "rss",
        "r2",
        "adj_r2",
        "r2_within",
        "f",
        "f_p",
        "loglik",
        "aic",
        "bic",
    )
    result: dict[str, Any] = {
        "formula": model.design.formula.text,
        "n": model.n,
        "level": level,
        "priors": dict(zip(model.coding.names, model.prior_labels, strict=True)),
        "sigma": model.design.sigmas or model.known_sigma or (prior and prior.text()),
        "weights": model.design.weights,
        "mle": {name: getattr(mle, name) for name in ("coef", "se", "t", "p", *statistics)}
        | dict(mle.interval(level).items()),
        "map": None,
        "posterior": None,
        "dropped": dict(model.account.dropped),
        "missing": dict(model.account.missing),
        "notes": remarks,
    }
    if not model.obstacle:
        result["map"] = {"coef": mode.coef, "peaks": [peak for _, peak in mode.peaks.items()]}
        result["posterior"] = {
            **{name: getattr(posterior, name) for name in ("mean", "sd", "share", "conflict")},
            **dict(posterior.interval(level).items()),
            "method": posterior.method,
            "converged": posterior.converged,
            **({} if posterior.diagnostics is None else dict(posterior.diagnostics.items())),
            "sigma": {"mean": posterior.sigma.mean, "sd": posterior.sigma.sd},
        }
    return json_ready(result)


def json_ready(value: Any) -> Any:
    """Return nested values with Series as dicts, and None for NaN, which JSON lacks."""
    if isinstance(value, dict | pd.Series):
        return {key: json_ready(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(json_ready, value))
    if isinstance(value, pd.Timestamp):
        return value.isoformat()
    return None if isinstance(value, float) and not math.isfinite(value) else value
