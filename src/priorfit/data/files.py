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
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, time, timedelta
from itertools import groupby, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from priorfit.data.columns import CHUNK_VALUES, Origin, Piece, Place, Raw
from priorfit.data.delimited import BLOCK_SIZE, Delimited
from priorfit.data.frames import Frame, pandas_roles, raw_column
from priorfit.data.lines import LineReader
from priorfit.data.names import folded, locate
from priorfit.data.options import File, option
from priorfit.data.readings import duration_note
from priorfit.data.source import Source
from priorfit.errors import DataError, listing, suggestion

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}


class Opened(Protocol):
    names: list[str]

    def pieces(self, wanted: Sequence[str], consumed: Callable[[], int]) -> Iterator[Piece]: ...


def expand(file: File) -> list[File]:
    """Return the files that a path, folder or glob names. A name that exists is never a pattern."""
    path = os.path.expanduser(file.path)
    if re.match(r"[a-z][a-z0-9+]+://", path):
        raise DataError(f"{path} is an address, and only local files are read. Download it first.")
    if os.path.isdir(path):
        return [replace(file, path=part) for part in _parquet_parts(path)]
    if path == "-" or os.path.exists(path):
        return [replace(file, path=path)]
    folder, name = os.path.split(path)
    pattern = os.path.join(glob.escape(folder), name) if os.path.isdir(folder) else path
    matches = sorted(glob.glob(pattern, recursive=True))
    if files := [replace(file, path=match) for match in matches if os.path.isfile(match)]:
        return files
    if folders := list(filter(os.path.isdir, matches)):
        return [replace(file, path=part) for each in folders for part in _parquet_parts(each)]
    nearby = sorted(glob.glob(os.path.join(glob.escape(folder), "*.*")))
    advice = suggestion(path, nearby) if nearby else "Check the path."
    raise DataError(f"There is no file {path}. {advice}")


def _parquet_parts(folder: str) -> list[str]:
    """Return the Parquet files of a data set, with part.2 before part.10."""
    if os.path.isdir(os.path.join(folder, "_delta_log")):
        raise DataError(
            f"{folder} is a Delta table, whose files also hold deleted rows. "
            "Read it with a library for that format, and pass the frame."
        )
    parts = [
        name
        for name in glob.glob("**", root_dir=folder, recursive=True)
        if name.lower().endswith((".parquet", ".pq"))
        and os.path.isfile(os.path.join(folder, name))
        # Writers keep unfinished work under names such as _temporary.
        and not any(part.startswith("_") and "=" not in part for part in Path(name).parts)
    ]
    if not parts:
        raise DataError(
            f"{folder} is a folder without Parquet files. "
            f"Name its files, such as {Path(folder, '*.csv')}."
        )
    parts.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    return [os.path.join(folder, name) for name in parts]


def _partition(path: str) -> dict[str, str | None]:
    """Return the columns that the folders just above a file give it, as in year=2024/g=a/."""
    folders = takewhile(lambda name: "=" in name[1:], reversed(Path(path).absolute().parent.parts))
    pairs = reversed([name.split("=", 1) for name in folders])
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }


def file_sources(files: Sequence[File]) -> list["FileSource"]:
    """Return a source for each file. They know the values in each other's partition folders."""
    values = defaultdict(list)
    for file in files:
        for key, value in _partition(os.fspath(file.path)).items():
            values[key].append(value)
    samples = {key: pa.array(own, pa.string()) for key, own in values.items()}
    return [FileSource(file, samples) for file in files]


class FileSource(Source):
    """One file, with the columns of the partition that it lies in."""

    def __init__(self, file: File, partitions: Mapping[str, Raw] | None = None) -> None:
        self.file = file
        self.path = os.fspath(file.path)
        self.repeatable = self.path != "-" and os.path.isfile(self.path)
        self.name = "standard input" if self.path == "-" else self.path
        self.partition = _partition(self.path) if self.repeatable else {}
        self.partitions = partitions or {}  # by column, its value for each file of the source
        self.waiting: tuple[BinaryIO, Opened] | None = None  # a pipe whose header has been read
        self.stamp: tuple[int, int] | None = None

    def identity(self) -> Hashable:
        """Return a value that is equal for all the names of these rows, links included."""
        if not self.repeatable:
            return self.path
        status = os.stat(self.path)
        where = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(self.path)
        # An iterator may write each of its parts to the same place.
        return where, status.st_size, status.st_mtime_ns, folded(self.file.sheet or "")

    def check_unchanged(self) -> None:
        """Refuse a file that has been written to since the first call."""
        if not self.repeatable:
            return
        status = os.stat(self.path)
        stamp = status.st_size, status.st_mtime_ns
        if self.stamp not in (None, stamp):
            raise DataError(
                f"{self.name} changed while it was read. Wait until it is complete, or use a copy."
            )
        self.stamp = stamp

    def size(self) -> int:
        return os.path.getsize(self.path) if self.repeatable else 0

    def names(self, expected: Sequence[str]) -> list[str]:
        with self._opened(expected, keep=not self.repeatable) as (_, opened):
            return [*opened.names, *self._partition_keys(opened)]

    def row_labels(self, expected: Sequence[str]) -> list[str]:
        with self._opened(expected, keep=not self.repeatable) as (_, opened):
            varying = {key for key, own in self.partitions.items() if len(own.unique()) > 1}
            constant = [key for key in self._partition_keys(opened) if key not in varying]
            return [*constant, *(opened.row_labels if isinstance(opened, Parquet) else ())]

    def _partition_keys(self, opened: Opened) -> list[str]:
        """A column of the file wins over a folder of the same name."""
        return [key for key in self.partition if folded(key) not in map(folded, opened.names)]

    def pieces(self, wanted: Sequence[str]) -> Iterator[Piece]:
        with self._opened(wanted, keep=False) as (stream, opened):
            reached = 0

            def consumed() -> int:
                nonlocal reached
                if not self.repeatable:
                    return 1
                before = reached
                reached = max(reached, stream.tell())
                return reached - before

            keys = {folded(key): key for key in self._partition_keys(opened)}
            outside = {name: keys[folded(name)] for name in wanted if folded(name) in keys}
            pieces = opened.pieces([name for name in wanted if name not in outside], consumed)
            yield from self._with_partition(pieces, outside) if outside else pieces

    def _with_partition(self, pieces: Iterator[Piece], keys: Mapping[str, str]) -> Iterator[Piece]:
        """Add columns from the folders' names. `keys` gives the folder for each wanted name."""
        values = {name: pa.scalar(self.partition[key], pa.string()) for name, key in keys.items()}
        samples = {name: self.partitions[k] for name, k in keys.items() if k in self.partitions}
        for origin, own in groupby(pieces, lambda piece: piece.place.origin):
            sampled = replace(origin, samples=samples)
            for piece in own:
                rows = piece.place.rows
                added = {name: pa.repeat(value, len(rows)) for name, value in values.items()}
                yield replace(piece, columns={**piece.columns, **added}, place=Place(sampled, rows))

    @contextmanager
    def _opened(self, expected: Sequence[str], keep: bool) -> Iterator[tuple[BinaryIO, Opened]]:
        stream, opened = self.waiting or (None, None)
        try:
            self.check_unchanged()
            if stream is None or opened is None:
                piped = self.path == "-"
                stream = open(0 if piped else self.path, "rb", 0, closefd=not piped)  # noqa: SIM115
                opened = open_format(stream, expected, self.file, self.name)
            self.waiting = (stream, opened) if keep else None
            yield stream, opened
            self.check_unchanged()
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
    lines = LineReader(stream, file.encoding, source)
    if endings[-1] in ("jsonl", "ndjson", "json"):
        return JsonLines(lines, file)
    return Delimited(lines, expected, file)


class Parquet:
    def __init__(self, stream: BinaryIO, file: File, source: str) -> None:
        from pyarrow import parquet  # noqa: PLC0415 (each format's library loads on use)

        # This makes pandas register its types with Arrow. Periods would be read as integers.
        pa.array(pd.array([], dtype="period[D]"))
        self.reader = parquet.ParquetFile(
            stream,
            buffer_size=1 << 20,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",  # nanoseconds wrap around in the year 2262
            page_checksum_verification=True,
        )
        self.names: list[str] = self.reader.schema_arrow.names
        self.row_labels = pandas_roles(self.reader.schema_arrow, source).row_labels
        self.origin = Origin(source, file)

    def pieces(self, wanted: Sequence[str], consumed: Callable[[], int]) -> Iterator[Piece]:
        used = set(locate(wanted, self.names, self.origin.name).values()) or {0}
        read = [self.names[i] for i in sorted(used)]
        size = max(CHUNK_VALUES // 4 // len(read), 8 * len(read))
        batches = self.reader.iter_batches(size, columns=read, use_threads=False)
        start = 1
        for batch in batches if self.reader.metadata.num_rows else [self.reader.read(read)]:
            place = Place(self.origin, range(start, start + len(batch)))
            yield Piece(Frame(batch, self.origin).columns(wanted), place, progress=consumed())
            start += len(batch)


class Worksheet(Delimited):
    """A worksheet. It is read as the CSV that it would save as, so that the same rules apply."""

    stray_quotes = False

    def __init__(self, stream: BinaryIO, expected: Sequence[str], file: File, source: str) -> None:
        from python_calamine import CalamineError, CalamineWorkbook  # noqa: PLC0415

        try:
            _check_archive(stream)
            book = CalamineWorkbook.from_filelike(stream)
            sheets = _sheets_to_search(book, file.sheet, source)
            name, rows = _best_sheet(book, sheets, expected)
        except (CalamineError, zipfile.BadZipFile, RuntimeError) as error:
            raise DataError(
                f"{source} is not a readable workbook ({error}). Copy or save it again."
            ) from None
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
        lines = LineReader(io.BytesIO(text.getvalue().encode()), "utf-8", source)
        super().__init__(lines, expected, replace(file, separator=","))
        below = rows[self.header.row : self.header.row + 1000]
        self.timed = {
            i for row in below for i, v in enumerate(row) if isinstance(v, time | timedelta)
        }
        others = listing(other for other in sheets if other != name)
        note = f"Read sheet {name!r} of {source}; --sheet chooses among {others}."
        self.notes = (note,) if others else ()

    def pieces(self, wanted: Sequence[str], consumed: Callable[[], int]) -> Iterator[Piece]:
        positions = locate(wanted, self.names, self.origin.name)
        timed = [name for name, i in positions.items() if i in self.timed]
        notes = (*self.notes, *map(duration_note, timed))
        return (replace(piece, notes=notes) for piece in super().pieces(wanted, consumed))


def _check_archive(stream: BinaryIO) -> None:
    """Verify the checksums, which the workbook reader does not. An .xls file has none."""
    if zipfile.is_zipfile(stream):
        with zipfile.ZipFile(stream) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} fails its checksum")
    stream.seek(0)


def _sheets_to_search(book: "CalamineWorkbook", asked: str | None, source: str) -> list[str]:
    from python_calamine import SheetVisibleEnum  # noqa: PLC0415

    if not asked:
        return [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    if found := [name for name in book.sheet_names if folded(name) == folded(asked)]:
        return found
    raise DataError(f"{source} has no sheet {asked!r}. {suggestion(asked, book.sheet_names)}")


def _best_sheet(
    book: "CalamineWorkbook", sheets: list[str], expected: Sequence[str]
) -> tuple[str, Sequence[Sequence[object]]]:
    """Return the name and the rows of the first sheet that has most of the expected columns."""
    wanted = set(map(folded, expected))
    best: tuple[str, Sequence[Sequence[object]]] = ("", [])
    most = -1
    for name in sheets:
        rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(
            skip_empty_area=False
        )
        matches = len(wanted & {folded(_cell(cell)) for row in rows[:100] for cell in row})
        if rows and matches > most:
            best, most = (name, rows), matches
        if most == len(wanted):
            break
    return best


def _cell(value: object) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, time):
        value = datetime.combine(datetime.min, value) - datetime.min
    return repr(value / timedelta(days=1)) if isinstance(value, timedelta) else str(value)


class JsonLines:
    """One JSON object per line. The first block names the columns; an absent key is missing."""

    def __init__(self, lines: LineReader, file: File) -> None:
        self.lines, self.file, self.source = lines, file, lines.source
        self.row = 1
        self.first = self._block()
        self.names = list(self.first[0] if self.first else ())

    def _block(self) -> tuple[dict[str, Raw], range] | None:
        if not (data := self.lines.read(BLOCK_SIZE)):
            return None
        self.lines.check(data, self.row)
        if (table := _json_table(data)) is not None:
            columns, count = dict(zip(table.column_names, table.columns, strict=True)), len(table)
        else:
            lines = enumerate(data.decode().split("\n"))
            records = [self._record(line, i) for i, line in lines if line.strip()]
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
        block: tuple[dict[str, Raw], range] | None = self.first or ({}, range(0))
        self.first = None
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
            block = self._block()


def _json_table(data: bytearray) -> pa.Table | None:
    """Return the objects as a table, or None if Arrow cannot hold their values."""
    from pyarrow import json as arrow_json  # noqa: PLC0415

    options = arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    try:
        table = arrow_json.read_json(pa.BufferReader(pa.py_buffer(data)), options)
    except pa.ArrowInvalid:  # a key has both numbers and text, such as "NA"
        return None
    # Integers past 64 bits become floats, which would merge long identifiers.
    floats = (column for column in table.columns if pa.types.is_floating(column.type))
    large = any(pc.max(pc.abs(column)).as_py() >= 2**63 for column in floats)
    return None if large and re.search(rb":\s*-?\d{19,}\s*[,}]", data) else table
