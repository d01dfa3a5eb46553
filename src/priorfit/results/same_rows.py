"""Whether two fits are of the same rows and response, whatever their weights, terms and kinds."""

import math

import numpy as np

from priorfit.design.design import SIGMAS, WEIGHTS
from priorfit.design.expressions import Transformed
from priorfit.errors import DataError
from priorfit.model.model import Model
from priorfit.scan.fingerprints import Fingerprint, same_moments


def require_same_rows(first: Model, second: Model) -> None:
    if reason := difference(first, second):
        raise DataError(f"Fits can be compared only on the same rows and response, but {reason}")


def difference(first: Model, second: Model) -> str | None:
    """Say how they differ and what to do, if they do."""
    a, b = (model.design.formula.response.label for model in (first, second))
    if first.n != second.n:
        return (
            f"one has {first.n:,} rows of {a} and another {second.n:,} of {b}. "
            "Drop rows with missing values first, so that each fit uses the same."
        )
    if _same_response(first, second) and _same_pairing(first, second):
        return None
    if a != b:
        return f"one is of {a} and another of {b}. Fit the same response in each."
    return f"two have different values of {a} in their {first.n:,} rows. Fit the same rows in each."


def _same_response(first: Model, second: Model) -> bool:
    one, other = _moments(first), _moments(second)
    same_name = first.design.formula.response.label == second.design.formula.response.label
    if not (one and other):  # a weighted fit of one group, or one saved without these sums
        if not _weighted_alike(first, second):
            return same_name
        one, other = _summarised(first), _summarised(second)
    states = _states(first), _states(second)
    if any(states):  # scale(y) has the moments of scale(v), but not its constants
        if len(states[0]) != len(states[1]) or not np.allclose(*states, 1e-9, 1e-9 * one[1]):
            return False
    elif not same_name and abs(one[0]) < 1e-7 and 1 - 1 / first.n < one[1] < 1 + 1e-7:
        # So have any two columns that were standardised beforehand.
        return all(m.design.entry != "formula" for m in (first, second)) and same_moments(
            one, other
        )
    return same_moments(one, other)


def _moments(model: Model) -> tuple[float, float] | None:
    """Return the mean and the sd of the response, with no weights and no offset."""
    own = model.regression.account.unweighted
    if own and own.rows == model.n:
        return own.mean, math.sqrt(own.squares / own.rows)
    if model.design.noise_columns or model.design.formula.offsets:
        return None
    return _summarised(model)


def _summarised(model: Model) -> tuple[float, float]:
    found = Fingerprint.of(model.regression.summary)
    return found.means[0], found.sds[0]


def _weighted_alike(first: Model, second: Model) -> bool:
    """Say whether the same named columns give their weights and offsets."""
    a, b = first.design, second.design
    alike = (a.weights, a.sigmas, a.formula.offsets) == (b.weights, b.sigmas, b.formula.offsets)
    return alike and not {WEIGHTS, SIGMAS}.intersection(a.noise_columns)


def _states(model: Model) -> list[float]:
    nodes = (n for n in model.design.formula.response.walk() if isinstance(n, Transformed))
    states = (model.design.states[node.label] for node in nodes)
    return [value for state in states for values in state.values() for value in values]


def _same_pairing(first: Model, second: Model) -> bool:
    """A column that both have must go with the response alike, which tells ranks of y from v's."""
    one, other = _columns(first), _columns(second)
    return all(
        abs(one[name][2] - other[name][2]) < 1e-6
        for name in one.keys() & other.keys()
        if same_moments(one[name], other[name])
    )


def _columns(model: Model) -> dict[str, tuple[float, float, float]]:
    """Return the mean, the sd and the correlation with y of each numeric column."""
    design, coding, moments = model.design, model.coding, model.regression.overall
    if design.noise_columns or design.formula.offsets or design.entry != "formula":
        return {}
    gram, (means, sds) = moments.gram.high[0], moments.means_and_sds()
    with_y = (gram[-1] - gram[0] * gram[0, -1] / model.n)[1 - moments.intercept :]
    return {
        coding.names[j]: (means[j], sds[j], with_y[j] / sds[j] / sds[-1] / (model.n - 1))
        for j in coding.dense
        if sds[j] and sds[-1]
    }
