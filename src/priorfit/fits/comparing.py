"""Several fits of the same rows, side by side."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
from scipy.special import softmax

from priorfit.errors import DataError
from priorfit.fits.fit import Fit
from priorfit.results.scoring import require_same_rows, sum_error


def log_bayes_factor(first: Fit, second: Fit) -> float:
    """Return the log of how much more probable the rows are under the first fit's model."""
    require_same_rows(first._model, second._model)
    return first.log_evidence() - second.log_evidence()


def compare(fits: Mapping[Any, Fit] | Iterable[Fit], data: Any = None) -> pd.DataFrame:
    """Return one row per fit, best first.

    With the fitted rows as `data`, the columns are leave-one-out `elpd`, its `se`, and the
    `difference` from the best with `difference_se`. If every prior is proper, there are also
    `log_evidence`, `log_bayes_factor` against the best, and `probability` under equal prior odds.
    """
    named = dict(fits) if isinstance(fits, Mapping) else dict(enumerate(fits))
    if len(named) < 2 or not all(isinstance(fit, Fit) for fit in named.values()):
        raise DataError("compare takes two or more fits, as in compare({'a': first, 'b': second}).")
    models = [fit._model for fit in named.values()]
    for model in models[1:]:
        require_same_rows(models[0], model)
    table = pd.DataFrame(
        {"formula": [fit.formula for fit in named.values()]}, pd.Index(list(named), name="fit")
    )
    if data is not None:
        scores = [fit.loo(data) for fit in named.values()]
        best = max(scores, key=lambda score: (not score.unpredictable, score.elpd))
        table["elpd"], table["se"] = [s.elpd for s in scores], [s.se for s in scores]
        table["difference"] = table["elpd"] - best.elpd
        table["difference_se"] = [
            sum_error(s.pointwise - best.pointwise) + 0 * s.elpd for s in scores
        ]
        table["unreliable"] = [score.unreliable for score in scores]
    if data is None or all(model.beliefs.proper and not model.has_pole for model in models):
        evidence = table["log_evidence"] = [fit.log_evidence() for fit in named.values()]
        table["log_bayes_factor"] = table["log_evidence"] - max(evidence)
        table["probability"] = softmax(evidence)
    return table.sort_values("log_evidence" if data is None else "elpd", ascending=False)
