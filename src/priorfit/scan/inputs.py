"""Rows passed as arrays, turned into the columns that a design expects."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from priorfit.data.columns import Piece, Request
from priorfit.data.frames import Frame, check_same_index, is_frame, raw_column, shared_index
from priorfit.data.options import File
from priorfit.data.source import Source
from priorfit.data.sources import is_path, open_source
from priorfit.design.design import CLUSTERS, SIGMAS, VALUES, WEIGHTS, Design
from priorfit.errors import DataError

# What the public functions take. A frame may be of pandas, Polars, Arrow or Dask.
FilePath: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = (
    "pd.DataFrame | Mapping[str, ArrayLike] | FilePath | File | Iterable[object] | ArrayLike"
)
PerRow: TypeAlias = "str | ArrayLike | None"  # a column's name, or a value for each row


def as_matrix(X: Any) -> np.ndarray:
    """Return X with two axes. A flat sequence is one column."""
    try:
        matrix = np.asanyarray(X) if np.ma.isMaskedArray(X) else np.asarray(X)
    except ValueError:
        raise DataError("The rows of X differ in length. Give every row every column.") from None
    if matrix.ndim not in (1, 2):
        raise DataError(
            f"X must be a dense matrix of rows by columns, not a {type(X).__name__} "
            f"of shape {getattr(X, 'shape', matrix.shape)}."
        )
    return matrix[:, None] if matrix.ndim == 1 else matrix


def named_frame(X: Any) -> Frame | None:
    """Return X as a frame if its columns have names, and not just numbers."""
    frame = Frame(X) if is_frame(X) else None
    return frame if frame and any(isinstance(key, str) for key in frame.keys) else None


def predictor_columns(design: Design, X: Any) -> Mapping[str, Any]:
    """Return the columns of X by name: a frame's by their names, a matrix's by position."""
    names = design.formula.dot or ()
    if frame := named_frame(X):
        return frame.columns(names)
    matrix = as_matrix(X)
    if matrix.shape[1] != len(names):
        raise DataError(
            f"X has {matrix.shape[1]} columns, and the model has {len(names)}. "
            f"Give a matrix of shape (rows, {len(names)})."
        )
    columns = list(matrix.T)
    if isinstance(X, pd.DataFrame | pd.Series):  # weights are checked against its index
        columns = [pd.Series(column, X.index, copy=False) for column in columns]
    return dict(zip(names, columns, strict=True))


def check_paired(X: object, **beside: object) -> pd.Index | None:
    """Return the index that X and the arrays beside it share, and refuse them if theirs differ."""
    named = {"X": X}
    if isinstance(X, Mapping):
        named = {repr(key): column for key, column in X.items()}
    for name, values in beside.items():
        if isinstance(values, list | tuple) and len(values) <= len(CLUSTERS):
            named |= {f"{name}[{i}]": way for i, way in enumerate(values)}
        else:
            named[name] = values
    return shared_index(named)


def source_for(
    design: Design, data: Any, y: Any = None, weights: Any = None, sigma: Any = None
) -> Source:
    """Return the rows to fit, given as the design's first rows were given."""
    arrays = {WEIGHTS: weights, SIGMAS: sigma}
    for name, values in arrays.items():
        if (values is not None) != (name in design.noise_columns):
            had = "" if values is None else " no"
            raise DataError(
                f"The fit was made with{had} {name.strip('()')} as an array. "
                "Pass the new rows in the same way."
            )
    extra = {name: values for name, values in arrays.items() if values is not None}
    response = design.formula.response.label
    if design.entry == "arrays" and isinstance(data, tuple) and y is None:
        data, y = data
    if y is not None:
        if design.entry != "arrays":
            raise DataError("Only a fit from fit_arrays takes X and y. Pass one frame or path.")
        flat = np.asarray(y)[:, 0] if getattr(y, "shape", ())[1:] == (1,) else y
        index = check_paired(data, y=y)
        data = Frame({**predictor_columns(design, data), response: flat}, index=index)
    elif (
        design.entry == "mean"
        and response == VALUES
        and not (is_frame(data) or is_path(data) or isinstance(data, Source))
    ):
        data = {response: data}
    elif design.entry == "arrays" and isinstance(data, np.ndarray):
        raise DataError("The response is missing. Pass both arrays, as in update(X, y).")
    return with_arrays(open_source(data), extra)


def cluster_columns(cluster: Any) -> tuple[tuple[str, ...], dict[str, Any]]:
    """Return the columns that `cluster=` names, and those of them that it passes as arrays."""
    if cluster is None:
        return (), {}
    if isinstance(cluster, pd.DataFrame):
        cluster = [column for _, column in cluster.items()]
    elif getattr(cluster, "ndim", 1) == 2:
        cluster = list(np.asarray(cluster).T)
    several = isinstance(cluster, list | tuple) and (
        all(np.ndim(way) == 1 for way in cluster[:3])
        or (len(cluster) <= 3 and all(isinstance(way, str) for way in cluster))
    )
    ways = list(cluster) if several else [cluster]
    names = [
        way if isinstance(way, str) else name for way, name in zip(ways, CLUSTERS, strict=False)
    ]
    if not 0 < len(set(names)) == len(ways):
        raise DataError("cluster takes one column or two, as in cluster=['firm', 'year'].")
    return tuple(names), {n: way for n, way in zip(names, ways, strict=True) if n in CLUSTERS}


def with_arrays(source: Source, arrays: Mapping[str, Any]) -> Source:
    return _WithArrays(source, arrays) if arrays else source


class _WithArrays(Source):
    """A source with more columns beside it, matched to its rows by position."""

    def __init__(self, source: Source, arrays: Mapping[str, Any]) -> None:
        self.source = source
        self.repeatable = source.repeatable
        self.arrays = {name: raw_column(name.strip("()"), own) for name, own in arrays.items()}
        self.indexes = {n: own.index for n, own in arrays.items() if isinstance(own, pd.Series)}

    def in_long_runs(self) -> Source:
        longer = copy(self)
        longer.source = self.source.in_long_runs()
        return longer

    def for_two_passes(self, requests: Sequence[Request]) -> Source:
        return self.held(requests) if isinstance(self.source, Frame) else self

    def names(self, expected: Sequence[str]) -> list[str]:
        return self.source.names(self._inside(expected))

    def row_labels(self, expected: Sequence[str]) -> list[str]:
        return self.source.row_labels(self._inside(expected))

    def _inside(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in self.arrays]

    def pieces(self, wanted: Sequence[str]) -> Iterator[Piece]:
        count = 0
        for piece in self.source.pieces(self._inside(wanted)):
            run = slice(count, count + len(piece.place.rows))
            count = run.stop
            if all(len(values) >= count for values in self.arrays.values()):
                beside = {name: values[run] for name, values in self.arrays.items()}
                index = self._index(piece.index, run)
                yield replace(piece, columns={**piece.columns, **beside}, index=index)
        for name, values in self.arrays.items():
            if len(values) != count:
                raise DataError(
                    f"{name.strip('()')} has {len(values):,} values for {count:,} rows. "
                    "Give one per row."
                )

    def _index(self, index: pd.Index | None, run: slice) -> pd.Index | None:
        """Return the index of these rows, which every Series beside them must have too."""
        for name, own in self.indexes.items():
            if index is None:
                index = own[run]
            check_same_index("the other columns", index, name.strip("()"), own[run])
        return index
