"""Local files and standard input as sources. Nothing here can reach the network."""

import glob
import lzma
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from priorfit.data.columns import Piece
from priorfit.data.formats import Opened, open_format
from priorfit.data.options import File, option
from priorfit.data.source import Source
from priorfit.errors import DataError, suggestion


def expand(file: File) -> list[File]:
    """Return the files that a path or glob names. A name that exists is never a pattern."""
    path = os.path.expanduser(file.path)
    if re.match(r"[a-z][a-z0-9+]+://", path):
        raise DataError(f"{path} is an address, and only local files are read. Download it first.")
    if os.path.isdir(path):
        raise DataError(f"{path} is a folder. Name its files, such as {Path(path, '*.csv')}.")
    if path == "-" or os.path.exists(path):
        return [replace(file, path=path)]
    folder, name = os.path.split(path)
    pattern = os.path.join(glob.escape(folder), name) if os.path.isdir(folder) else path
    if matches := sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True))):
        return [replace(file, path=match) for match in matches]
    nearby = sorted(glob.glob(os.path.join(glob.escape(folder), "*.*")))
    advice = suggestion(path, nearby) if nearby else "Check the path."
    raise DataError(f"There is no file {path}. {advice}")


class FileSource(Source):
    """One file."""

    def __init__(self, file: File) -> None:
        self.file, self.path = file, os.fspath(file.path)
        self.repeatable = self.path != "-" and os.path.isfile(self.path)
        self.name = "standard input" if self.path == "-" else self.path
        self.waiting: tuple[BinaryIO, Opened] | None = None  # a pipe whose header has been read

    def size(self) -> int:
        return os.path.getsize(self.path) if self.repeatable else 0

    def names(self, expected: Sequence[str]) -> list[str]:
        with self._opened(expected, keep=not self.repeatable) as (_, opened):
            return opened.names

    def pieces(self, wanted: Sequence[str]) -> Iterator[Piece]:
        with self._opened(wanted, keep=False) as (stream, opened):
            reached = 0

            def consumed() -> int:
                nonlocal reached
                before, reached = reached, max(reached, stream.tell()) if self.repeatable else 0
                return reached - before if self.repeatable else 1

            yield from opened.pieces(wanted, consumed)

    @contextmanager
    def _opened(self, expected: Sequence[str], keep: bool) -> Iterator[tuple[BinaryIO, Opened]]:
        stream, opened = self.waiting or (None, None)
        try:
            if stream is None or opened is None:
                piped = self.path == "-"
                stream = open(0 if piped else self.path, "rb", 0, closefd=not piped)  # noqa: SIM115
                opened = open_format(stream, expected, self.file, self.name)
            self.waiting = (stream, opened) if keep else None
            yield stream, opened
        except UnicodeError as error:
            raise DataError(
                f"{self.name} is not {self.file.encoding} text ({error}). "
                f"Name its encoding, such as {option('encoding', 'cp1252')}."
            ) from None
        except (OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
            raise DataError(
                f"Cannot read {self.name}: {error}. "
                "Check that the file is complete and that its ending matches its format."
            ) from None
        finally:
            if stream and not self.waiting:
                stream.close()
