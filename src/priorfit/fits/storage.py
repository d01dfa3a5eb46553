"""A saved fit: a zip archive of one JSON header and some arrays of numbers."""

import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from priorfit.data.columns import Kind
from priorfit.data.output import replacing
from priorfit.design.design import Design
from priorfit.design.formula import Formula, parse, plain_formula
from priorfit.design.limits import MOST_COLUMNS
from priorfit.errors import DataError
from priorfit.inference.sandwich import Robust
from priorfit.numerics.double import Double
from priorfit.numerics.sparse import Sparse, summed
from priorfit.priors.assignment import Named, Sigma, by_name, checked_sigma
from priorfit.priors.distributions import Prior
from priorfit.priors.text import parse_prior
from priorfit.scan.tally import Account, Tally
from priorfit.summary.levels import LevelSums
from priorfit.summary.rows import Cell
from priorfit.summary.summary import Summary

FORMAT, VERSION = "priorfit", 1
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


Contents = tuple[dict[str, Any], dict[str, NDArray[Any]]]  # a header, and arrays by name


class Saved(NamedTuple):
    design: Design
    tally: Tally
    priors: Named
    sigma: Sigma
    robust: Robust | None


def contents_of(saved: Saved) -> Contents:
    summary, sums, robust = saved.tally.summary, saved.tally.levels, saved.robust
    if summary is None:
        raise saved.tally.account.no_rows()
    header = {
        **_design_entries(saved.design, saved.tally.account, saved.priors, saved.sigma),
        "count": int(summary.count[0]),
        "log_weight": float(summary.log_weight[0]),
        "shift": summary.shift[0].tolist(),
        "cells": summary.cells,
        "cell_counts": summary.cell_counts[0].tolist(),
        "levels": sums
        and {
            "names": sums.levels,
            "blocks": sums.blocks,
            "by_cells": sums.by_cells.nnz,
            "own": sums.own.nnz,
        },
        "robust": robust and {k: getattr(robust, k) for k in ("kind", "df", "clusters", "lags")},
    }
    upper = summary.gram[0][np.triu_indices(summary.gram.shape[1])]
    arrays: dict[str, NDArray[Any]] = {"products.f64": np.stack([upper.high, upper.low])}
    if sums:
        arrays["level_counts.i64"] = np.concatenate([sums.counts[name] for name in sums.levels])
        arrays["level_sums.f64"] = np.stack([sums.dense.high, sums.dense.low])
        for name, matrix in (("by_cells", sums.by_cells.tocoo()), ("own", sums.own.tocoo())):
            arrays |= {
                f"{name}.i64": np.stack([matrix.row, matrix.col]),
                f"{name}.f64": matrix.data,
            }
    if robust:
        arrays["robust.f64"] = np.stack([robust.meat, robust.blind])
        header["robust"]["size"] = len(robust.meat)
    return header, arrays


def _design_entries(
    design: Design, account: Account, priors: Named, sigma: Sigma
) -> dict[str, Any]:
    formula = design.formula
    return {
        "entry": design.entry,
        "formula": formula.text,
        "response": formula.response.label,
        "intercept": formula.intercept,
        "dot": formula.dot,
        "weights": design.weights,
        "sigmas": design.sigmas,
        "clusters": design.clusters,
        "absorbable": design.absorbable,
        "reml": design.reml,
        "states": design.states,
        "priors": [(name, repr(prior)) for name, prior in priors.items()],
        "sigma": repr(sigma) if isinstance(sigma, Prior) else sigma,
        "account": asdict(account),
    }


def read_saved(archive: Archive, formula: Formula | None = None) -> Saved:
    header, summary = archive.header, _summary(archive)
    design, account, priors, sigma = _design(header, formula or _formula(header))
    tally = Tally(summary, account, None, _levels(archive, summary) if header["levels"] else None)
    return Saved(design, tally, priors, sigma, _robust(archive) if header["robust"] else None)


def _formula(header: dict[str, Any]) -> Formula:
    dot = None if header["dot"] is None else tuple(map(str, header["dot"]))
    if header["entry"] == "formula":
        return parse(header["formula"], dot)
    require(header["entry"] in ("arrays", "mean"))
    return plain_formula(str(header["response"]), dot or (), bool(header["intercept"]))


def _design(header: dict[str, Any], formula: Formula) -> tuple[Design, Account, Named, Sigma]:
    states = {
        label: {key: list(map(float, values)) for key, values in state.items()}
        for label, state in header["states"].items()
    }
    rest = (
        tuple(map(str, header["clusters"])),
        tuple(map(int, header["absorbable"])),
        bool(header["reml"]),
    )
    design = Design(formula, header["weights"], header["sigmas"], header["entry"], states, *rest)
    require(all(isinstance(name, str) for name in design.noise_columns))
    for node in design.transforms:  # a state must fit its transform
        state = states[node.label]
        values = node.transform.apply(np.array(state.get("knots", [0.0])[:1]), state)
        require(values.size == len(node.transform.fields() or "x"))
    stored = header["account"]
    require(set(stored["kinds"].values()) <= set(get_args(Kind)))
    account = Account(
        stored["kinds"],
        {name: tuple(map(str, levels)) for name, levels in stored["declared"].items()},
        {name: int(count) for name, count in stored["missing"].items()},
        {name: int(count) for name, count in stored["dropped"].items()},
        tuple(map(str, stored["notes"])),
    )
    priors = {
        name if isinstance(name, str) else tuple(name): parse_prior(text)
        for name, text in header["priors"]
    }
    sigma = parse_prior(header["sigma"]) if isinstance(header["sigma"], str) else header["sigma"]
    return design, account, by_name(priors), checked_sigma(sigma)


def _cell(entry: Any) -> Cell:
    term, value, levels = entry
    return int(term), int(value), tuple(map(str, levels))


def _summary(archive: Archive) -> Summary:
    header = archive.header
    cells, shift = tuple(map(_cell, header["cells"])), np.array([header["shift"]], np.float64)
    size = shift.shape[1] + len(cells)
    require(size <= 3 * MOST_COLUMNS)
    numbers = archive.array("products.f64", 2, size * (size + 1) // 2)
    count, cell_counts = (np.array([header[key]], np.intp) for key in ("count", "cell_counts"))
    require(np.isfinite(shift).all() and numbers[0, 0] > 0)
    require(count[0] > 0 and cell_counts.shape == (1, len(cells)))
    gram, (rows, columns) = Double.of(np.zeros((1, size, size))), np.triu_indices(size)
    gram[0, rows, columns] = gram[0, columns, rows] = Double(*numbers)
    return Summary(count, np.array([float(header["log_weight"])]), shift, cells, cell_counts, gram)


def _levels(archive: Archive, summary: Summary) -> LevelSums:
    stored = archive.header["levels"]
    levels = {factor: tuple(map(str, own)) for factor, own in stored["names"].items()}
    blocks = tuple((str(factor), _cell(value)) for factor, value in stored["blocks"])
    sizes, m = list(map(len, levels.values())), sum(len(levels[factor]) for factor, _ in blocks)
    counts = np.split(archive.array("level_counts.i64", sum(sizes)), np.cumsum(sizes)[:-1])
    dense = Double(*archive.array("level_sums.f64", 2, m, summary.shift.shape[1]))

    def sparse(name: str, width: int) -> Sparse:
        rows, columns = archive.array(f"{name}.i64", 2, stored[name])
        return summed([(rows, columns, archive.array(f"{name}.f64", stored[name]))], (m, width))

    by_cells, own = sparse("by_cells", len(summary.cells)), sparse("own", m)
    by_factor = dict(zip(levels, counts, strict=True))
    return LevelSums(
        levels, by_factor, blocks, summary.shift[0], dense, summary.cells, by_cells, own
    )


def _robust(archive: Archive) -> Robust:
    stored = archive.header["robust"]
    meat, blind = archive.array("robust.f64", 2, stored["size"], stored["size"])
    clusters = {str(name): int(count) for name, count in stored["clusters"].items()}
    lags = None if stored["lags"] is None else int(stored["lags"])
    return Robust(str(stored["kind"]), meat, int(stored["df"]), blind, clusters, lags)
