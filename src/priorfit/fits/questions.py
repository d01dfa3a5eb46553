"""The methods of `Fit` that answer in the data's units: means, contrasts, slopes and inverses."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from priorfit.data.source import Source
from priorfit.model.model import Model
from priorfit.priors.prior import Prior
from priorfit.questions.answer import Answer
from priorfit.questions.means import Adjusted, At, By, Cells
from priorfit.results.rows import new_source
from priorfit.scan.inputs import Data
from priorfit.studies.inversion import Inversion


class Questions:
    """They need no rows. With group effects they are for the population."""

    _model: Model

    def _background(self, data: "Data | None") -> Source | None:
        return None if data is None else new_source(self._model.design, data)

    def means(
        self,
        column: str | None = None,
        by: By = None,
        at: At = None,
        data: "Data | None" = None,
        *,
        level: float = 0.95,
    ) -> Adjusted:
        """Return adjusted means (estimated marginal means), with the MLE beside the posterior.

        Args:
            column: a mean is given for each of its levels, or each of its values in `at`.
            by: more columns, within each combination of which that is repeated.
            at: a value or a list of values for any column. A list is averaged over, unless the
                column is `column` or in `by`.
            data: rows to average the other columns over. Without them, other factors are weighted
                equally, and numbers are at their mean.
            level: the probability that each interval holds.

        >>> from priorfit import example_path, fit
        >>> penguins = fit("body_mass_g ~ species + sex", example_path("penguins"))
        >>> penguins.means("species").table["mle"].round().tolist()
        [3706.0, 3733.0, 5084.0]
        """
        return Cells.of_means(self._model, column, by, at, self._background(data)).listed(level)

    def contrasts(
        self,
        column: str,
        by: By = None,
        at: At = None,
        data: "Data | None" = None,
        against: object = None,
        ratio: bool = False,
        *,
        level: float = 0.95,
    ) -> Answer:
        """Return the differences between the `means` of a column, which has the same arguments.

        Args:
            against: a level that is taken from each other one. Without it all pairs are given,
                first minus second, with Tukey's `p` within each combination of `by`.
            ratio: divide instead. If the response is log(y), these are ratios of y itself.
        """
        cells = Cells.of_means(self._model, column, by, at, self._background(data))
        return cells.compared(against, ratio, level)

    def slopes(
        self,
        column: str,
        by: By = None,
        at: At = None,
        data: "Data | None" = None,
        *,
        level: float = 0.95,
    ) -> Adjusted:
        """Return the derivative of the mean response in a column, through all its terms.

        It is taken at the column's mean, or at each of its values in `at`. With `data` it is the
        average over those rows (the average marginal effect). The rest is as for `means`.
        `slopes("x", by="g").contrasts()` compares the slopes.
        """
        return Cells.of_slopes(self._model, column, by, at, self._background(data)).listed(level)

    def invert(
        self,
        readings: "ArrayLike | Data",
        column: str | None = None,
        at: Mapping[str, Any] | None = None,
        prior: Prior | str | None = None,
        *,
        by: str | None = None,
        keep: str | Sequence[str] = (),
        level: float = 0.95,
    ) -> Inversion:
        """Read an unknown back from a calibration, with the uncertainty of the fit and the reading.

        Args:
            readings: one number or the replicates of one unknown, in the units of the response's
                column; or a frame or file with that column, and a row for each unknown.
            column: the predictor to solve for, if there are several.
            at: the value of each other predictor, and any weight, that the rows do not give.
            prior: on the unknown. Without one, the interval of a line is Fieller's.
            by: a column whose rows are replicates of one unknown if they agree in it.
            keep: columns of the rows to carry into the table.

        >>> from priorfit import fit
        >>> line = fit("y ~ x", {"x": [0, 1, 2, 3, 4], "y": [0.1, 2.0, 4.1, 5.9, 8.0]})
        >>> print(line.invert(5.0))
        The reading, y = 5, gives x = 2.497 (95% interval 2.356 to 2.641).
        """
        return Inversion.of(self._model, readings, column, at, prior, by, keep, level)
