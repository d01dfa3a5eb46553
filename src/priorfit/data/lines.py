"""A stream of UTF-8 text, read in runs of whole lines. A line may end in LF, CRLF or CR."""

import codecs
from collections.abc import Sequence
from typing import Any

from priorfit.data.header import split_row
from priorfit.data.options import option
from priorfit.errors import DataError

LONGEST_ROW = 64 << 20  # bytes


class Lines:
    def __init__(self, stream: Any, encoding: str, source: str) -> None:
        if codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig"):
            stream = codecs.EncodedFile(stream, "utf-8", encoding)
        self.stream, self.source = stream, source
        self.rest = bytearray(stream.read(3).removeprefix(codecs.BOM_UTF8))

    def read(self, size: int) -> bytearray:
        """Return about `size` bytes that end with a line, or nothing at the end of the stream."""
        data, self.rest = self.rest, bytearray()
        while more := self.stream.read(size):
            data += more
            if len(data) < size:  # pipes give a little at a time, which lets Ctrl-C in between
                continue
            feed = data.rfind(b"\n")
            end = max(feed, data.rfind(b"\r", feed + 1, -1)) + 1  # a last CR may be half a CRLF
            if end:
                self.rest = data[end:]
                del data[end:]
                return data
            if len(data) > LONGEST_ROW + size:
                raise DataError(
                    f"{self.source} has a line of over 64 MB. Check that it is a table of text."
                )
        if data and data[-1] not in b"\r\n":
            data += b"\n"
        return data

    def check(
        self, data: bytearray, first_row: int, names: Sequence[str] = (), separator: str = ","
    ) -> None:
        """Refuse bytes that are not UTF-8, and point at the first."""
        try:
            if not data.isascii():
                data.decode()
        except UnicodeDecodeError as error:
            lines = data[: error.start + 1].splitlines()
            before = names[: len(split_row(lines[-1].decode(errors="replace"), separator))]
            column = f", column {before[-1]!r}," if before else ""
            raise DataError(
                f"Row {first_row + len(lines) - 1:,} of {self.source}{column} is not utf-8 text: "
                f"it has {bytes(lines[-1][-40:])!r}. Name the encoding, such as "
                f"{option('encoding', 'cp1252')} or --encoding utf-16."
            ) from None
