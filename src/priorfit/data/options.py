"""A file, and how to read it where that cannot be told from its contents."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from priorfit.errors import DataError


@dataclass(frozen=True, slots=True)
class File:
    """A path, a glob, a folder of Parquet files or "-" (standard input), and how to read it.

    Pass it wherever rows are taken. Most files need no option: where one is ambiguous, the error
    names the option that settles it. Rows are numbered as a spreadsheet shows them, from 1 and
    including the header.

    Args:
        path: the ending gives the format, and any unknown one is delimited text.
        sheet: the worksheet. By default, the first visible one that has the columns.
        encoding: of a text file, such as "cp1252" or "utf-16".
        separator: the character between cells.
        header_row: the row that names the columns.
        skip_rows: rows to leave out, such as units or a footer.
        decimal: the decimal mark. The other mark then groups thousands.
        date_format: a `strptime` format, such as "%d/%m/%Y".
        first_year: two-digit years are among the hundred that begin with this one.
        missing: more texts that mean a missing value, such as "?" or "-999".
        totals: whether to "keep" or "drop" rows that look like totals.

    Raises:
        PriorfitError: if an option is invalid. The file is not opened until its rows are used.

    >>> from priorfit import example_path, mean
    >>> mean("length", data=File(example_path("pencils"), skip_rows=[2])).dropped
    {'left out on request': 1}
    """

    path: str | os.PathLike[str]
    sheet: str | None = field(default=None, kw_only=True)
    encoding: str = field(default="utf-8", kw_only=True)
    separator: str | None = field(default=None, kw_only=True)
    header_row: int | None = field(default=None, kw_only=True)
    skip_rows: Sequence[int] = field(default=(), kw_only=True)
    decimal: Literal[".", ","] | None = field(default=None, kw_only=True)
    date_format: str | None = field(default=None, kw_only=True)
    first_year: int | None = field(default=None, kw_only=True)
    missing: Sequence[str] = field(default=(), kw_only=True)
    totals: Literal["keep", "drop"] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for name in ("missing", "skip_rows"):
            value = getattr(self, name)
            object.__setattr__(self, name, (value,) if isinstance(value, str | int) else (*value,))
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise DataError(
                f"There is no encoding {self.encoding!r}. Try utf-8, cp1252 or utf-16."
            ) from None
        separator = self.separator or ","
        rows = (*self.skip_rows, 1 if self.header_row is None else self.header_row)
        for valid, rule in (
            (self.decimal in (None, ".", ","), "decimal must be '.' or ','"),
            (
                self.first_year is None or self.first_year in range(1000, 9900),
                "first_year must have four digits",
            ),
            (self.totals in (None, "keep", "drop"), "totals must be 'keep' or 'drop'"),
            (
                len(separator.encode()) == 1 and separator not in '"\r\n',
                "separator must be one ASCII character, such as ';'",
            ),
            (all(isinstance(row, int) and row > 0 for row in rows), "rows are numbered from 1"),
        ):
            if not valid:
                raise DataError(f"Cannot read {os.fspath(self.path)}: {rule}.")


def option(name: str, value: str | int | list[str] | list[int]) -> str:
    """Spell a reading option for both the command line and Python, for use in a remedy."""
    single = value[0] if isinstance(value, list) else value
    return f"--{name.replace('_', '-')} {single!r} (in Python, File(path, {name}={value!r}))"
