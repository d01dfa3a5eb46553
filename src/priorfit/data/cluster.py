"""Sources whose parts are summarised on Dask workers. Only the summaries travel."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from priorfit.data.columns import Chunk, Piece, Request
from priorfit.data.frames import Frame
from priorfit.data.names import locate
from priorfit.data.source import Source
from priorfit.errors import DataError
from priorfit.numerics.parallel import fold, one_thread

T = TypeVar("T")


class DaskFrame(Source):
    def __init__(self, frame: Any) -> None:
        if not hasattr(frame, "columns"):
            raise DataError(
                f"Cannot read rows from a Dask {type(frame).__name__}. Pass a DataFrame."
            )
        self.frame = frame

    def names(self, expected: Sequence[str]) -> list[str]:
        return list(map(str, self.frame.columns))

    def pieces(self, wanted: Sequence[str]) -> Iterator[Piece]:
        """Fetch the partitions one by one, for work that gives a result per row."""
        for part in self._parts(wanted):
            yield from part.compute().pieces(wanted)

    def reduce(
        self, requests: Sequence[Request], work: Callable[[Chunk], T], merge: Callable[[T, T], T]
    ) -> T:
        return _reduce_on_workers(
            self._parts([name for name, _ in requests]), requests, work, merge
        )

    def _parts(self, wanted: Sequence[str]) -> list[Any]:
        from dask import delayed  # noqa: PLC0415 (Dask is an extra)

        used = sorted(set(locate(wanted, self.names(wanted), "the data").values())) or [0]
        partitions = self.frame[list(self.frame.columns[used])].to_delayed()
        return [delayed(Frame)(part, f"partition {i}") for i, part in enumerate(partitions)]


class RemoteFiles(Source):
    """Files that the workers read for themselves, at the same paths as here."""

    def __init__(self, files: Sequence[Source]) -> None:
        self.files = files

    def names(self, expected: Sequence[str]) -> list[str]:
        return self.files[0].names(expected)

    def pieces(self, wanted: Sequence[str]) -> Iterator[Piece]:
        for file in self.files:
            yield from file.pieces(wanted)

    def reduce(
        self, requests: Sequence[Request], work: Callable[[Chunk], T], merge: Callable[[T, T], T]
    ) -> T:
        return _reduce_on_workers(self.files, requests, work, merge)


def _reduce_on_workers(
    parts: Sequence[Any],
    requests: Sequence[Request],
    work: Callable[[Chunk], T],
    merge: Callable[[T, T], T],
) -> T:
    from dask import delayed  # noqa: PLC0415

    task = delayed(_Reduction(requests, work, merge), name="summarise", pure=False)
    return fold(delayed(merge), map(task, parts)).compute()


class _Reduction:
    """One task. It is an object so that Dask does not look for more tasks inside it."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __call__(self, part: Source) -> Any:
        with one_thread():  # the worker decides how many tasks run at once
            return part.reduce(*self.arguments)
