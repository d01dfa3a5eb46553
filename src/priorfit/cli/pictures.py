"""--check, --report and --plot."""

import shlex
import sys
from typing import TYPE_CHECKING

from priorfit.cli.options import RowWork
from priorfit.data.source import Source
from priorfit.errors import DataError
from priorfit.fits.fit import Fit
from priorfit.report.style import save_picture
from priorfit.results.checks import Checks

if TYPE_CHECKING:
    from priorfit.processes.process import GaussianProcess


def examine(fit: "Fit | GaussianProcess", data: Source | None, work: RowWork) -> Checks | None:
    """Write what was asked for. Rows that came through a pipe are gone, and a report says so."""
    data = data if data and data.repeatable else None
    if work.check and not (data and isinstance(fit, Fit)):
        raise DataError("--check needs a linear fit and its rows. Name their file with --data.")
    checks = fit.check(data) if work.check and isinstance(fit, Fit) else None
    if work.plot:
        save_picture(fit.plot, work.plot)
    if work.report:
        fit._page(data, {"Command": shlex.join(["priorfit", *sys.argv[1:]])}).save(work.report)
    return checks
