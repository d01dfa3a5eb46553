"""Local files and standard input, and a reader for each format. Nothing reaches the network."""

import bz2
import csv
import glob
import gzip
import io
import json
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import pyarrow as pa

from priorfit.data.columns import CHUNK_VALUES, Origin, Piece, Place
from priorfit.data.delimited import BLOCK_SIZE, Delimited
from priorfit.data.frames import Frame, raw_column
from priorfit.data.lines import Lines
from priorfit.data.names import folded, locate
from priorfit.data.options import File, option
from priorfit.data.source import Source
from priorfit.errors import DataError, listing, suggestion

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}


class Opened(Protocol):
    names: list[str]

    def pieces(self, wanted: Sequence[str], consumed: Callable[[], int]) -> Iterator[Piece]: ...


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


def open_format(stream: BinaryIO, expected: Sequence[str], file: File, source: str) -> Opened:
    """Choose the reader by the file's ending. Anything unknown is delimited text."""
    endings = source.lower().split(".")
    if endings[-1] in ("parquet", "pq"):
        return Parquet(stream, file, source)
    if endings[-1] in ("xlsx", "xlsm", "xls", "ods"):
        return Worksheet(stream, expected, file, source)
    if endings[-1] in _DECOMPRESSORS and len(endings) > 1:
        stream = _DECOMPRESSORS[endings.pop()](stream)
    lines = Lines(stream, file.encoding, source)
    if endings[-1] in ("jsonl", "ndjson", "json"):
        return JsonLines(lines, file)
    return Delimited(lines, expected, file)


class Parquet:
    def __init__(self, stream: BinaryIO, file: File, source: str) -> None:
        from pyarrow import parquet  # noqa: PLC0415 (each format's library loads on use)

        self.reader = parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        self.names: list[str] = self.reader.schema_arrow.names
        self.origin = Origin(source, file)

    def pieces(self, wanted: Sequence[str], consumed: Callable[[], int]) -> Iterator[Piece]:
        used = set(locate(wanted, self.names, self.origin.name).values()) or {0}
        read = [self.names[i] for i in sorted(used)]
        size = max(CHUNK_VALUES // 4 // len(read), 8 * len(read))
        batches = self.reader.iter_batches(size, columns=read, use_threads=False)
        start = 1
        for batch in batches if self.reader.metadata.num_rows else [self.reader.read(read)]:
            place = Place(self.origin, range(start, start := start + len(batch)))
            yield Piece(Frame(batch).columns(wanted), place, progress=consumed())


class Worksheet(Delimited):
    """A worksheet. It is read as the CSV that it would save as, so that the same rules apply."""

    def __init__(self, stream: BinaryIO, expected: Sequence[str], file: File, source: str) -> None:
        from python_calamine import CalamineError, CalamineWorkbook  # noqa: PLC0415

        try:
            book = CalamineWorkbook.from_filelike(stream)
            names = book.sheet_names
            chosen = [name for name in names if folded(name) == folded(file.sheet or name)]
            if not chosen:
                raise DataError(
                    f"{source} has no sheet {file.sheet!r}. {suggestion(file.sheet or '', names)}"
                )
            wanted, best = set(map(folded, expected)), None
            for name in chosen:
                rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                matches = len(wanted & {folded(_cell(cell)) for row in rows[:100] for cell in row})
                if best is None or (matches, bool(rows)) > best[0]:
                    best = (matches, bool(rows)), name, rows
                if rows and matches == len(wanted):
                    break
        except CalamineError as error:
            raise DataError(
                f"{source} is not a readable workbook ({error}). Save it again."
            ) from None
        _, name, rows = best or (None, "", [])
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
        lines = Lines(io.BytesIO(text.getvalue().encode()), "utf-8", source)
        super().__init__(lines, expected, replace(file, separator=","))
        others = listing(other for other in chosen if other != name)
        note = f"Read sheet {name!r} of {source}; --sheet chooses among {others}."
        self.notes = (note,) if others else ()

    def pieces(self, wanted: Sequence[str], consumed: Callable[[], int]) -> Iterator[Piece]:
        return (replace(piece, notes=self.notes) for piece in super().pieces(wanted, consumed))


def _cell(value: object) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


class JsonLines:
    """One JSON object per line. The first block names the columns; an absent key is missing."""

    def __init__(self, lines: Lines, file: File) -> None:
        self.lines, self.file, self.source, self.row = lines, file, lines.source, 1
        self.first = self._block()
        self.names = list(self.first[0] if self.first else ())

    def _block(self) -> tuple[dict[str, Any], range] | None:
        from pyarrow import json as arrow_json  # noqa: PLC0415

        if not (data := self.lines.read(BLOCK_SIZE)):
            return None
        self.lines.check(data, self.row)
        try:
            options = arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1)
            table = arrow_json.read_json(pa.BufferReader(pa.py_buffer(data)), options)
            columns, count = dict(zip(table.column_names, table.columns, strict=True)), len(table)
        except pa.ArrowInvalid:  # Arrow refuses a key that has both numbers and text, such as "NA"
            records = [
                self._record(line, i)
                for i, line in enumerate(data.decode().split("\n"))
                if line.strip()
            ]
            keys = dict.fromkeys(key for record in records for key in record)
            columns = {key: raw_column(key, [r.get(key) for r in records]) for key in keys}
            count = len(records)
        self.row += count
        return columns, range(self.row - count, self.row)

    def _record(self, line: str, index: int) -> dict[str, Any]:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise DataError(
                f"Row {self.row + index:,} of {self.source} is not a JSON object: {line[:80]!r}. "
                "Write one object per line (JSON Lines)."
            )
        return record

    def pieces(self, wanted: Sequence[str], consumed: Callable[[], int]) -> Iterator[Piece]:
        locate(wanted, self.names, self.source)
        block, self.first = self.first or ({}, range(0)), None
        while block:
            columns, rows = block
            present = set(map(folded, columns))
            names = list(columns)
            found = locate([name for name in wanted if folded(name) in present], names, self.source)
            run = {
                n: columns[names[found[n]]] if n in found else pa.nulls(len(rows)) for n in wanted
            }
            # Each block infers its own types, so each is an origin with its own readings.
            yield Piece(run, Place(Origin(self.source, self.file), rows), progress=consumed())
            block = self._block()  # type: ignore[assignment]
