"""From the words of a command line to what the library takes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

from priorfit.cli.options import Reading
from priorfit.cli.progress import progress_bar
from priorfit.data.cluster import RemoteFiles
from priorfit.data.files import FileSource, expand
from priorfit.data.options import File
from priorfit.data.source import Source
from priorfit.data.sources import open_source
from priorfit.errors import DataError, PriorError
from priorfit.examples import example_path
from priorfit.priors.distributions import Prior, parse_prior
from priorfit.priors.matching import EVERY_SLOPE


def read_priors(texts: list[str] | None, unnamed: str = EVERY_SLOPE) -> dict[str, Prior]:
    """Read each NAME=PRIOR. Either side may hold an =, so the prior is found from the end."""
    priors = {}
    for text in texts or ():
        before = text[: text.rfind("(")] if text.rstrip().endswith(")") else text
        name = before.rpartition("=")[0]
        key = name.strip() or unnamed
        if key in priors:
            raise PriorError(f"Two priors were given for {key!r}. Keep one.")
        priors[key] = parse_prior(text[len(name) + 1 :] if "=" in before else text)
    return priors


def read_sigma(text: str | None) -> float | str | None:
    try:
        return float(text) if text else None
    except ValueError:
        return text


def read_files(paths: list[str], reading: Reading) -> list[File]:
    options: dict[str, Any] = {k: v for k, v in asdict(reading).items() if v is not None}
    if reading.separator in ("tab", "\\t"):
        options["separator"] = "\t"
    named = [
        example_path(p.removeprefix("example:")) if p.startswith("example:") else p for p in paths
    ]
    return [file for path in named for file in expand(File(path, **options))]


@contextmanager
def rows_of(files: list[File], scheduler: str | None = None) -> Iterator[Source]:
    """Yield the files as a source, read here under a progress bar or on a cluster."""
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
    if not all(FileSource(file).repeatable for file in files):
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
            yield RemoteFiles([FileSource(replace(f, path=os.path.abspath(f.path))) for f in files])
        except KilledWorker as error:
            raise DataError(
                f"Workers kept dying on one file. Give them more memory. {error}"
            ) from None
