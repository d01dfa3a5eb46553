"""A solved model as tables, a printed sheet and plain data."""

import math
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from priorfit.errors import plural
from priorfit.inference.wald import tail_levels
from priorfit.model.model import Model
from priorfit.numerics.digits import typed
from priorfit.priors.assignment import parts
from priorfit.priors.beliefs import TAU_PRIOR
from priorfit.report import coefficients
from priorfit.report.sheet import Sheet, number
from priorfit.results.estimate import index_of, leads, listed
from priorfit.results.heterogeneity import Heterogeneity
from priorfit.results.hypotheses import overall_test
from priorfit.results.mle import LikelihoodEstimate
from priorfit.results.notes import all_notes
from priorfit.results.posterior import (
    ModeEstimate,
    PosteriorEstimate,
    parameter_marginals,
    parameter_quantiles,
)

LEGEND = "The sd and interval are the posterior's. Share is precision from the prior."
_STATISTICS = (
    *("errors", "method", "converged", "jitter", "sigma", "sigma_ml", "df", "rss"),
    *("r2", "adj_r2", "r2_within", "f", "f_p", "loglik", "aic", "bic"),
)


def parameter_priors(model: Model) -> list[str]:
    """Name the prior of each component, and of sigma."""
    beliefs, term = model.beliefs, model.term
    own = [term.priors.get(name, "uniform") for name in term.names] if term else []
    own += [TAU_PRIOR] * (len(model.parameter_names) - len(own) - 1)
    own.append(beliefs.sigma or beliefs.noise_prior or "1/sigma")
    return [
        p if isinstance(p, str) else "fixed" if isinstance(p, float) else p.text(3) for p in own
    ]


def components(model: Model, level: float) -> pd.DataFrame:
    posterior = model.posterior
    each, (lower, upper) = (
        parameter_marginals(posterior),
        parameter_quantiles(posterior, tail_levels(level)),
    )
    columns = {
        "prior": parameter_priors(model),
        "mle": LikelihoodEstimate(model)._parameters,
        "map": posterior.mode,
        "mean": each.mean()[0],
        "sd": each.sd()[0],
        "lower": lower,
        "upper": upper,
    }
    frame = pd.DataFrame(columns, pd.Index(model.parameter_names, name="term"))
    return frame.iloc[:-1] if model.known_sigma else frame


def table(model: Model, level: float) -> pd.DataFrame:
    wald = model.wald
    found = model.columns(level) | {"df": wald.coef_df, "t": wald.t(), "p": wald.p()}
    keys = ["mle", "se", "df", "t", "p", "map", "sd", "lower", "upper", "share", "conflict"]
    if not model.design.formula.pooled:
        keys.remove("df")
    columns: dict[str, Any] = {key: listed(model, found[key][0]) for key in keys}
    if not leads(model):
        return pd.DataFrame({"prior": model.beliefs.labels} | columns, index_of(model))
    mle, posterior = LikelihoodEstimate(model), PosteriorEstimate(model)
    labels = parameter_priors(model) + model.beliefs.labels[: len(model.coefficient_names)]
    columns |= {"mle": mle.coef, "se": mle.se, "map": ModeEstimate(model).coef}
    columns |= {"sd": posterior.sd, **posterior.interval(level)}
    frame = pd.DataFrame({"prior": labels} | columns, index_of(model))
    for i, (name, own) in enumerate(mle.interval(level).items()):
        frame.insert(2 + i, f"mle_{name}", own)
    return frame.drop(model.parameter_names[-1]) if model.design.sigmas else frame


def heading(model: Model) -> str:
    formula = model.design.formula
    if model.term:
        return model.term.heading()[0][0]
    return f"Mean of {formula.response.label}" if model.design.entry == "mean" else formula.text


def _title(model: Model) -> list[str]:
    mle, design, effects = LikelihoodEstimate(model), model.design, model.regression.effects
    lines, facts = model.term.heading() if model.term else ([heading(model)], [])
    facts.insert(0, plural(model.n, "row"))
    if design.sigmas:
        facts.append(f"known errors from {design.sigmas.strip('()')}")
    elif model.known_sigma and not (model.term and model.term.likelihood):
        facts.append(f"sigma {typed(model.known_sigma)} (known)")
    elif not model.term and mle.df > 0:
        facts.append(f"residual sd {number(mle.sigma, 4)} on {mle.df:,} df")
    if (design.formula.terms or effects) and not math.isnan(mle.r2):
        facts.append(f"{'' if model.fit.spans_constant[0] else 'uncentred '}R2 {mle.r2:.4f}")
    if effects and not math.isnan(mle.r2_within):
        facts.append(f"within {mle.r2_within:.4f}")
    lines.append(", ".join(facts))
    if model.term:
        by = " by ML" if mle.method == "REML" else ""
        scores = f"AIC {mle.aic:.1f}, BIC {mle.bic:.1f}{by}"
        lines.append(f"MLE by {mle.method}: log likelihood {mle.loglik:.2f}; {scores}")
    elif design.formula.terms and not model.beliefs.informative and not math.isnan(mle.f):
        scores = f"AIC {mle.aic:.1f}, BIC {mle.bic:.1f}"
        lines.append(f"adjusted R2 {mle.adj_r2:.4f}, {overall_test(model).outcome()}, {scores}")
    if model.robust:
        lines.append(f"Standard errors: {model.robust}")
    return lines


def sheet(model: Model, level: float) -> Sheet:
    beliefs, shown, notes = model.beliefs, table(model, level), list(all_notes(model))
    if not model.obstacle and (studies := Heterogeneity.of(model)):
        notes[:0] = studies.sentences(level)
    if model.term and not beliefs.on_coefficients:
        keys = [key for key in coefficients.TESTED if key in shown]
        tests = "; df and p are Satterthwaite's" if "df" in shown else ""
        notes.insert(0, f"The sds and intervals are the posterior's{tests}.")
    elif beliefs.informative:
        keys = coefficients.COMPARED
        notes.insert(0, LEGEND)
    else:
        keys = [
            "z" if key == "t" and math.isinf(model.wald.df[0]) else key
            for key in coefficients.CLASSICAL
        ]
    if beliefs.has_pole and not model.obstacle:
        shown["mean"] = PosteriorEstimate(model).mean
        keys = ["mean" if key == "map" else key for key in keys]
    own = shown.iloc[len(shown) - len(model.coefficient_names) :]
    first = coefficients.estimate_sheet([], own, keys, [], level)
    if model.obstacle or not model.learns or (model.term and model.term.likelihood):
        return replace(first, title=_title(model), notes=[*first.notes, *notes])
    second = coefficients.estimate_sheet(
        [], components(model, level), coefficients.COMPONENTS, [], level, marks="[c{}]"
    )
    if leads(model):
        first, second = second, first
    notes = [*first.notes, *second.notes, *notes]
    return replace(first, title=_title(model), notes=notes, second=second)


def as_dict(model: Model, level: float) -> dict[str, Any]:
    mle, mode, posterior = LikelihoodEstimate(model), ModeEstimate(model), PosteriorEstimate(model)
    prior, account = model.beliefs.noise_prior, model.regression.account
    result: dict[str, Any] = {
        "formula": model.design.formula.text,
        **(model.term.facts() if model.term else {}),
        "n": model.n,
        "level": level,
        "priors": table(model, level)["prior"],
        "sigma": model.design.sigmas or model.known_sigma or (prior and prior.text()),
        "weights": model.design.weights,
        "mle": {name: getattr(mle, name) for name in ("coef", "se", "t", "p", *_STATISTICS)}
        | dict(mle.interval(level).items()),
        "map": None,
        "posterior": None,
        "components": None,
        "dropped": dict(account.dropped),
        "missing": dict(account.missing),
        "notes": list(all_notes(model)),
    }
    if not model.obstacle:
        interval, diagnostics = dict(posterior.interval(level).items()), posterior.diagnostics
        result["map"] = {
            **{name: getattr(mode, name) for name in ("coef", "loglik", "jitter", "converged")},
            **interval,
            "peaks": [peak for _, peak in mode.peaks.items()],
        }
        result["posterior"] = {
            **{name: getattr(posterior, name) for name in ("mean", "sd", "share", "conflict")},
            **interval,
            "method": posterior.method,
            "converged": posterior.converged,
            **({} if diagnostics is None else dict(diagnostics.items())),
            "sigma": {"mean": posterior.sigma.mean, "sd": posterior.sigma.sd},
        }
        result["components"] = components(model, level).to_dict("index")
        if studies := Heterogeneity.of(model):
            result["heterogeneity"] = studies.as_dict(level)
    return json_ready(result)


def json_ready(value: Any) -> Any:
    """Return nested values with Series as dicts, and None for NaN, which JSON lacks."""
    if isinstance(value, dict | pd.Series):
        return {key: json_ready(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(json_ready, value))
    if isinstance(value, pd.Timestamp):
        return value.isoformat()
    if isinstance(value, np.generic):
        return json_ready(value.item())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def record(model: Model) -> dict[str, str]:
    """Return what someone needs in order to repeat the fit."""
    design, formula = model.design, model.design.formula
    own = model.term.facts() if model.term else {}
    given = "; ".join(f"{', '.join(parts(name))}: {prior!r}" for name, prior in model.given.items())
    noise = "unknown, with the default prior" if model.sigma is None else repr(model.sigma)
    facts = {
        "Model": own.get("formula")
        or (formula.text if formula.dot is None else formula.spelt_out()),
        "Kernel": own.get("kernel"),
        "Mean": own.get("mean"),
        "Priors": given or "none given",
        "Sigma": f"known for each row, from {design.sigmas}" if design.sigmas else noise,
        "Weights": design.weights,
        "Standard errors": model.robust,
        "MLE": model.term and model.term.maximum.method,
        "Rows": f"{model.n:,} used. {model.regression.account.losses() or 'None was dropped.'}",
        "Software": f"priorfit {version('priorfit')}",
    }
    return {name: str(text) for name, text in facts.items() if text}
