"""The container of a saved fit: a zip archive of one JSON header and some arrays of numbers."""

import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from priorfit.data.output import replacing
from priorfit.errors import DataError

FORMAT, VERSION = "priorfit", 2
_HEADER = "fit.json"
_LARGEST_PACKED_HEADER = 64 << 20  # a larger one is stored as it is, so no small file inflates more
_TYPES = {"f64": "<f8", "i64": "<i8"}


class _NewerError(Exception):
    pass


def write_archive(
    path: str | os.PathLike[str], header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]
) -> None:
    """The ending of each array's name, .f64 or .i64, gives its type."""
    whole = {"format": FORMAT, "version": VERSION, **header}
    members = {_HEADER: json.dumps(whole, allow_nan=False).encode()}
    members |= {name: own.astype(_TYPES[name[-3:]]).tobytes() for name, own in arrays.items()}
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():  # with no date, equal fits give equal files
            large = name == _HEADER and len(content) > _LARGEST_PACKED_HEADER
            method = zipfile.ZIP_STORED if large else zipfile.ZIP_DEFLATED
            archive.writestr(zipfile.ZipInfo(name), content, method, 1)


def is_saved_fit(path: str | os.PathLike[str]) -> bool:
    """Say whether a file begins as a saved fit does, even if the rest is damaged."""
    with open(path, "rb") as stream:
        start = stream.read(30 + len(_HEADER))
    return start.startswith(b"PK") and start.endswith(_HEADER.encode())


class Archive:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        most = max(_LARGEST_PACKED_HEADER, archive.getinfo(_HEADER).compress_size)
        with archive.open(_HEADER) as member:
            self.header = json.loads(member.read(most))
        require(self.header["format"] == FORMAT and self.header["version"] >= 1)
        if self.header["version"] > VERSION:
            raise _NewerError(self.header["version"])

    def array(self, name: str, *shape: int) -> NDArray[Any]:
        """Read an array whose shape the header gives."""
        size = 8 * math.prod(shape)
        require(self.archive.getinfo(name).file_size == size)
        with self.archive.open(name) as member:
            values = np.frombuffer(member.read(size), _TYPES[name[-3:]]).reshape(shape)
        require(np.isfinite(values).all())
        return values.astype(values.dtype.newbyteorder("="))


@contextmanager
def reading_archive(path: str | os.PathLike[str]) -> Iterator[Archive]:
    """Yield an opened file. A failure here, or in the first use of its contents, blames it."""
    try:
        with zipfile.ZipFile(os.path.expanduser(path)) as archive:
            yield Archive(archive)
    except _NewerError as error:
        raise DataError(
            f"{path} has format version {error}, and this priorfit reads up to version {VERSION}. "
            "Upgrade priorfit to open this newer file."
        ) from None
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise DataError(f"Cannot open {path}: {error.strerror}. Check the path.") from None
    except (
        *(zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError),  # not a whole archive
        *(LookupError, TypeError, ValueError, AttributeError, ArithmeticError),  # not our contents
    ) as error:
        raise DataError(
            f"{path} is not a saved priorfit fit, or it is truncated or damaged. "
            "Use a file written by Fit.save or --save, or copy it again."
        ) from error


def require(condition: object) -> None:
    if not condition:
        raise ValueError("the contents are inconsistent")
