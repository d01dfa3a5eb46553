"""A Gaussian process as a table, notes and sentences."""

from collections.abc import Iterator
from itertools import compress

import numpy as np
import pandas as pd

from priorfit.errors import listing, plural
from priorfit.processes.estimates import ProcessEstimate
from priorfit.processes.fitting import Fitted
from priorfit.report.coefficients import paired_sheet
from priorfit.report.sheet import Sheet, number
from priorfit.results.notes import data_notes

_TOO_COARSE = 0.02  # of the noise's variance


def table(
    fitted: Fitted, mle: ProcessEstimate, mode: ProcessEstimate, level: float
) -> pd.DataFrame:
    layout = fitted.spec.layout
    own = (each.setting for each in layout.cov.parameters)
    priors = ["fixed" if isinstance(setting, float) else setting.text(3) for setting in own]
    frame = pd.DataFrame(
        {"prior": priors + layout.model.prior_labels * layout.has_mean}, mle.coef.index
    )
    frame["mle"], frame[["mle_lower", "mle_upper"]] = mle.coef, mle.interval(level)
    frame["map"], frame[["lower", "upper"]] = mode.coef, mode.interval(level)
    return frame.iloc[
        [
            i
            for i, name in enumerate(frame.index)
            if name != "sigma" or not fitted.spec.design.sigmas
        ]
    ]


def sheet(fitted: Fitted, mle: ProcessEstimate, mode: ProcessEstimate, level: float) -> Sheet:
    spec, frame = fitted.spec, table(fitted, mle, mode, level)
    facts = [plural(spec.layout.model.n, "row"), "approximate" if fitted.resolution else "exact"]
    if spec.design.sigmas:
        facts.append(f"known errors from {spec.design.sigmas.strip('()')}")
    title = [
        f"Gaussian process: {spec.text}",
        f"kernel {spec.kernel!r}, mean {spec.mean}",
        ", ".join([*facts, f"log likelihood {mle.loglik:.2f} at the MLE"]),
    ]
    return paired_sheet(title, frame, list(notes(fitted, mle, mode)), level)


def notes(fitted: Fitted, mle: ProcessEstimate, mode: ProcessEstimate) -> Iterator[str]:
    spec, layout = fitted.spec, fitted.spec.layout
    yield from data_notes(spec.design, spec.tally.account)
    cov, values = layout.cov, mode.hyperparameters.to_numpy()
    if resolution := fitted.resolution:
        yield (
            f"The function is approximated by {resolution.nodes:,} {resolution.basis}"
            f"{', after refining' * (resolution.passes > 1)}. They miss "
            f"{number(100 * resolution.missed, 2)}% as much variance as the noise has."
        )
        if resolution.missed > _TOO_COARSE:
            yield (
                "! That is too coarse, and no finer basis is allowed. Fine detail counts as noise, "
                "so sigma is too large. Fit a narrower range of the inputs, or fewer rows exactly."
            )
    if layout.has_mean and (aliased := layout.model.fit.aliased[0]).any():
        names = listing(compress(layout.model.coding.names, aliased))
        yield f"Left out of the mean as collinear: {names}."
    lengths: dict[int, list[float]] = {}
    for each, value in zip(cov.parameters, np.maximum(values, mle.hyperparameters), strict=True):
        if each.column is not None:
            far = value / cov.scales.span[each.column] if each.kind == "length_scale" else 0.0
            lengths.setdefault(each.column, []).append(far)
    if idle := [cov.inputs[i] for i, own in lengths.items() if min(own) > 5]:
        yield f"The function hardly bends along {listing(idle)} within the range of the rows."
    if (vague := mle._undetermined).any():
        names = listing(compress(cov.names, vague))
        yield f"The rows alone hardly determine {names}, so the MLE has no interval."
    for name, estimate in (("MLE", mle), ("MAP", mode)):
        if estimate.jitter:
            yield f"! The {name} needed a jitter of {estimate.jitter:.2g} on each row's variance."
        if not estimate.converged:
            yield f"! The search for the {name} has NOT converged. Try a simpler kernel."
    if not isinstance(cov.parameters[-1].setting, float) and values[-1] < 1e-4 * cov.scales.noise:
        yield "The rows show next to no noise, so sigma is only as small as rounding allows."
