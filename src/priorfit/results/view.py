"""What `Fit.mle`, `Fit.map` and `Fit.posterior` have in common."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from priorfit.results.model import Model
from priorfit.results.new_rows import RowMap
from priorfit.results.prediction import COLUMNS, Interval, is_noisy, per_row


@dataclass(frozen=True, eq=False, repr=False)
class View:
    _model: Model

    def __repr__(self) -> str:
        public = ", ".join(name for name in dir(self) if not name.startswith("_"))
        return f"<{type(self).__name__}: {public}>"


class Predicting(View):
    def predict(
        self,
        new: Any = None,
        *,
        interval: Interval = "prediction",
        level: float = 0.95,
        weights: Any = None,
    ) -> pd.DataFrame:
        """Return `mean`, `sd`, `lower` and `upper` for each row of `new`.

        A "prediction" interval is for a new observation, and a "confidence" interval for the
        fitted value. Rows with missing inputs, and rows that collinear columns leave undetermined,
        get NaN. `weights` gives the precision of each new observation.
        """
        runs = self._predictor(level).of_new(new, is_noisy(interval), weights)
        return per_row(runs, new, COLUMNS)

    def _predictor(self, level: float) -> RowMap:
        raise NotImplementedError
