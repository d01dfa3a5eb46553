"""From the words of a command line to what the library takes."""

import glob
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Any

from priorfit.cli.options import ReadOptions
from priorfit.data.files import FileSource, expand
from priorfit.data.options import File
from priorfit.data.source import Source, on_progress
from priorfit.data.sources import RemoteFiles, open_source
from priorfit.errors import DataError, PriorError
from priorfit.examples import example_path
from priorfit.priors.assignment import EVERY_SLOPE, Name
from priorfit.priors.prior import Prior
from priorfit.priors.text import is_prior, parse_prior


def read_priors(
    texts: list[str] | None, unnamed: str = EVERY_SLOPE, numbers: bool = False
) -> dict[Name, Any]:
    """Read each NAME=PRIOR, or A,B=PRIOR. Signs inside brackets belong to a name or a prior."""
    priors: dict[Name, Any] = {}
    for text in texts or ():
        *before, prior = _split_outside_brackets(text, "=")
        names = tuple(name.strip() for name in _split_outside_brackets("=".join(before), ","))
        key = names if len(names) > 1 else names[0] or unnamed
        if key in priors:
            raise PriorError(f"Two priors were given for {key!r}. Keep one.")
        fixed = numbers and isinstance(value := read_sigma(prior), float)
        priors[key] = value if fixed else parse_prior(prior)
    return priors


def _split_outside_brackets(text: str, sign: str) -> list[str]:
    pieces = [""]
    depth = 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == sign and not depth:
            pieces.append("")
        else:
            pieces[-1] += character
    return pieces


def read_sigma(text: str | None) -> float | str | Prior | None:
    """Return a number, a prior, or else the name of a column."""
    try:
        return float(text) if text else None
    except ValueError:
        spelt = text and (is_prior(text) or text.strip().lower() in ("flat", "weak"))
        return parse_prior(str(text)) if spelt else text


def typed_numbers(words: list[str]) -> list[float]:
    """Return the words as numbers, or none if they name files."""
    for word in words:
        if re.fullmatch(r"--?[a-zA-Z][\w-]*(=.*)?", word) and not os.path.exists(word):
            raise DataError(f"There is no option {word.partition('=')[0]}. See --help.")
    if os.path.exists(words[0]) or not re.fullmatch(r"[-+]?\.?\d[-+\d.,;eE\s]*", words[0]):
        return []
    pieces = [piece.rstrip(",;") for piece in " ".join(words).split()]
    try:
        return list(map(float, pieces))
    except ValueError as error:
        raise DataError(
            f"{str(error).rpartition(': ')[2]} is not a number. Separate numbers by spaces, and "
            "write decimals with a point, as in 6.3 6.5."
        ) from None


@contextmanager
def typed_rows(columns: Any) -> Iterator[Source]:
    yield open_source(columns)


def saved_paths(words: list[str]) -> list[str]:
    """Expand patterns, which shells on Windows leave to the program."""
    paths = []
    for word in words:
        matches = [] if os.path.exists(word) else sorted(glob.glob(os.path.expanduser(word)))
        paths += matches or [word]
    return paths


def read_files(paths: list[str], reading: ReadOptions) -> list[File]:
    options: dict[str, Any] = {k: v for k, v in asdict(reading).items() if v is not None}
    if reading.separator in ("tab", "\\t"):
        options["separator"] = "\t"
    named = [
        example_path(p.removeprefix("example:")) if p.startswith("example:") else p for p in paths
    ]
    return [file for path in named for file in expand(File(path, **options))]


@contextmanager
def rows_of(
    files: list[File], scheduler: str | None = None, twice: bool = False
) -> Iterator[Source]:
    """Yield the files as a source, read here under a progress bar or on a cluster."""
    repeatable = all(FileSource(file).repeatable for file in files)
    if twice and not repeatable:
        raise DataError(
            "These options read the rows twice, which a pipe does not allow. Give files."
        )
    if scheduler is None:
        with progress_bar():
            yield open_source(files)
        return
    try:
        from distributed import Client, KilledWorker  # noqa: PLC0415 (Dask is an extra)
    except ImportError:
        raise DataError(
            '--scheduler needs Dask. Install it with: pip install "dask[dataframe,distributed]"'
        ) from None
    if not repeatable:
        raise DataError(
            "Workers cannot read standard input or a pipe. Give files, or drop --scheduler."
        )
    try:
        client = Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise DataError(
            f"Cannot reach the scheduler {scheduler}: {error}. Check the address."
        ) from None
    with client:
        try:
            yield RemoteFiles(files)
        except KilledWorker as error:
            raise DataError(
                f"Workers kept dying on one file. Give them more memory. {error}"
            ) from None


_PATIENCE = 0.5  # seconds before a bar appears


@contextmanager
def progress_bar() -> Iterator[None]:
    start = time.monotonic()
    bar = None

    def report(done: int, total: int) -> None:
        nonlocal bar
        if bar is None and time.monotonic() - start > _PATIENCE:
            from rich.console import Console  # noqa: PLC0415 (short runs never need it)
            from rich.progress import Progress  # noqa: PLC0415

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            stack.enter_context(bar).add_task("Reading")
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done, total=total or None)

    with ExitStack() as stack:
        if sys.stderr.isatty():
            stack.callback(on_progress.reset, on_progress.set(report))
        yield
