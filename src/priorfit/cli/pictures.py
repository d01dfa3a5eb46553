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
from priorfit.studies.reporting import report_page

if TYPE_CHECKING:
    from priorfit.processes.process import GaussianProcess


def examine(fit: "Fit | GaussianProcess", data: Source | None, work: RowWork) -> Checks | None:
    """Write what was asked for. Rows that came through a pipe are gone, and a report says so."""
    data = data if data and data.repeatable else None
    if work.plot:
        save_picture(fit.plot, work.plot)
    if not isinstance(fit, Fit):
        if work.check:
            raise DataError("--check is for linear fits. --report draws a process's residuals.")
        if work.report:
            fit._page(command_line()).save(work.report)
        return None
    if work.check and not data:
        raise DataError("--check needs the fitted rows. Name their file with --data.")
    if work.report:
        report_page(fit._model, data, command_line()).save(work.report)
    return fit.check(data) if work.check else None


def command_line() -> dict[str, str]:
    return {"Command": shlex.join(["priorfit", *sys.argv[1:]])}
