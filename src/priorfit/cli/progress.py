"""A progress bar for long reads, on a terminal's standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from priorfit.data.source import on_progress

_PATIENCE = 0.5  # seconds before a bar appears


@contextmanager
def progress_bar() -> Iterator[None]:
    start = time.monotonic()
    bar: Any = None

    def report(done: int, total: int) -> None:
        nonlocal bar
        if bar is None and time.monotonic() - start > _PATIENCE:
            from rich.console import Console  # noqa: PLC0415 (short runs never need it)
            from rich.progress import Progress  # noqa: PLC0415

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            stack.enter_context(bar).add_task("Reading")
        if bar is not None:
            bar.update(0, completed=done, total=total or None)

    with ExitStack() as stack:
        if sys.stderr.isatty():
            stack.callback(on_progress.reset, on_progress.set(report))
        yield
