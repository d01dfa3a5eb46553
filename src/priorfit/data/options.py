"""A file, and how to read it where that cannot be told from its contents."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from priorfit.errors import DataError


@dataclass(frozen=True, slots=True)
class File:
    """A path, a glob or "-" (standard input), with options that settle an ambiguous file.

    Rows are numbered as a spreadsheet shows them, from 1 and including the header.

    >>> File("prices.csv", decimal=",", date_format="%d/%m/%Y").decimal
    ','
    """

    path: str | os.PathLike[str]
    sheet: str | None = field(default=None, kw_only=True)
    encoding: str = field(default="utf-8", kw_only=True)
    separator: str | None = field(default=None, kw_only=True)
    header_row: int | None = field(default=None, kw_only=True)
    skip_rows: Sequence[int] = field(default=(), kw_only=True)
    decimal: Literal[".", ","] | None = field(default=None, kw_only=True)
    date_format: str | None = field(default=None, kw_only=True)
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
