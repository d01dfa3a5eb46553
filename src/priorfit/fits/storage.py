"""The saved form of a fit: a zip archive of one header and some arrays."""

import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from priorfit.data.columns import Chunk, Kind, Labels, Origin, Place
from priorfit.data.output import replacing
from priorfit.design.design import Design
from priorfit.design.formula import Formula, parse, plain_formula
from priorfit.design.limits import MOST_COLUMNS
from priorfit.errors import DataError
from priorfit.inference.sandwich import Robust
from priorfit.model.model import Model
from priorfit.model.process import Process, Resolution
from priorfit.model.regression import Regression
from priorfit.model.survey import mean_formula
from priorfit.numerics.double import Double
from priorfit.numerics.sparse import Sparse, summed
from priorfit.priors.assignment import Named, Sigma, by_name, checked_sigma
from priorfit.priors.kernels import checked_setting
from priorfit.priors.prior import Prior
from priorfit.priors.text import parse_kernel, parse_prior, require_spelling
from priorfit.scan.fingerprints import Fingerprint, Unweighted
from priorfit.scan.tally import Account, Tally
from priorfit.solvers.covariance import Scales
from priorfit.solvers.kernel import Observations
from priorfit.summary.levels import LevelSums
from priorfit.summary.rows import Cell
from priorfit.summary.summary import Summary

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


Contents = tuple[dict[str, Any], dict[str, NDArray[Any]]]  # a header, and arrays by name


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    model.require("saving")
    require_spelling([*model.given.values(), model.sigma])
    header, arrays = _contents(model)
    if isinstance(model.term, Process):
        require_spelling([model.term.kernel])
        header["process"], more = _process_contents(model.term)
        arrays |= more
    write_archive(path, header, arrays)


def _contents(model: Model) -> Contents:
    regression, robust = model.regression, model.robust
    summary, sums = regression.summary, regression.levels
    header = {
        **_design_entries(model),
        "count": summary.count[0].item(),  # frequency weights can make it a fraction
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
            "origins": [sums.origins.get(block, 0.0) for block in sums.blocks],
        },
        "robust": robust
        and {k: getattr(robust, k) for k in ("kind", "df", "clusters", "lags", "filled")},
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


def _design_entries(model: Model) -> dict[str, Any]:
    design, formula, account = model.design, model.design.formula, model.regression.account
    # A process keeps the settings of its hyperparameters, sigma among them, with its own entries.
    priors, sigma = (model.priors, None) if formula.inputs else (model.given, model.sigma)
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


def load_model(path: str | os.PathLike[str]) -> Model:
    with reading_archive(path) as archive:
        header, summary = archive.header, _summary(archive)
        design, account, priors, sigma = _design(header, _formula(header))
        levels = _levels(archive, summary) if header["levels"] else None
        regression = Regression(design, Tally(summary, account, None, levels))
        if "process" not in header:
            return Model.of(
                regression, priors, sigma, _robust(archive) if header["robust"] else None
            )
        process = _process(archive, regression)
        sigma = None if design.sigmas else checked_sigma(process.settings.get("sigma"))
        return Model(regression, priors, sigma, term=process).checked()


def _formula(header: dict[str, Any]) -> Formula:
    if own := header.get("process"):
        return mean_formula(parse(own["formula"], tuple(map(str, own["inputs"]))), own["mean"])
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
        {name: (int(n), float(total)) for name, (n, total) in stored.get("totals", {}).items()},
        tuple(map(_fingerprint, stored.get("batches", ()))),
        _unweighted(stored["unweighted"]) if stored.get("unweighted") else None,
        {
            name: (int(n), float(a), float(b))
            for name, (n, a, b) in stored.get("ranges", {}).items()
        },
    )
    priors = {
        name if isinstance(name, str) else tuple(name): parse_prior(text)
        for name, text in header["priors"]
    }
    sigma = parse_prior(header["sigma"]) if isinstance(header["sigma"], str) else header["sigma"]
    return design, account, by_name(priors), checked_sigma(sigma)


def _fingerprint(entry: Any) -> Fingerprint:
    rows, weight, means, sds, mix, cells = entry
    require(rows > 0 and len(means) == len(sds) > 0)
    moments = tuple(map(float, means)), tuple(map(float, sds))
    return Fingerprint(int(rows), float(weight), *moments, float(mix), int(cells))


def _unweighted(entry: Any) -> Unweighted:
    rows, mean, squares, lows, highs = entry
    require(rows > 0 and squares >= 0 and len(lows) == len(highs))
    ends = tuple(map(float, lows)), tuple(map(float, highs))
    return Unweighted(int(rows), float(mean), float(squares), *ends)


def _cell(entry: Any) -> Cell:
    term, value, levels = entry
    return int(term), int(value), tuple(map(str, levels))


def _summary(archive: Archive) -> Summary:
    header = archive.header
    cells, shift = tuple(map(_cell, header["cells"])), np.array([header["shift"]], np.float64)
    size = shift.shape[1] + len(cells)
    require(size <= 3 * MOST_COLUMNS)
    numbers = archive.array("products.f64", 2, size * (size + 1) // 2)
    count = np.array([header["count"]], float if isinstance(header["count"], float) else np.intp)
    cell_counts = np.array([header["cell_counts"]], np.intp)
    require(np.isfinite(shift).all() and numbers[0, 0] > 0)
    require(0 < count[0] < np.inf and cell_counts.shape == (1, len(cells)))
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
    # Version 1 has no origins: it took every value as it was.
    origins = dict(zip(blocks, map(float, stored.get("origins", ())), strict=False))
    shift = summary.shift[0]
    return LevelSums(levels, by_factor, blocks, shift, dense, summary.cells, by_cells, own, origins)


def _robust(archive: Archive) -> Robust:
    stored = archive.header["robust"]
    meat, blind = archive.array("robust.f64", 2, stored["size"], stored["size"])
    clusters = {str(name): int(count) for name, count in stored["clusters"].items()}
    lags = None if stored["lags"] is None else int(stored["lags"])
    filled = bool(stored.get("filled"))
    return Robust(str(stored["kind"]), meat, int(stored["df"]), blind, clusters, lags, filled)


def _process_contents(process: Process) -> Contents:
    """An exact process holds its rows, and an approximate one the few that stand for them."""
    data, rows, arrays = process.reduced, process.rows, dict[str, NDArray[Any]]()
    own: dict[str, Any] = {
        "formula": process.text,
        "inputs": process.cov.inputs,
        "mean": process.mean,
        "kernel": repr(process.kernel),
        "scales": asdict(process.scales),
        "settings": {
            k: repr(v) if isinstance(v, Prior) else v for k, v in process.settings.items()
        },
        "modes": [mode.tolist() for mode in process.modes],
        "resolution": process.resolution and asdict(process.resolution),
    }
    if data and data.mix is not None:
        own["rows"] = len(data.y)
        arrays = {"nodes.f64": data.nodes, "rows.f64": np.column_stack([data.mix, data.H, data.y])}
    elif rows:
        own["numbers"] = list(rows.numbers)
        own["labels"] = {name: labels.levels for name, labels in rows.labels.items()}
        arrays["rows.f64"] = np.array(list(rows.numbers.values()), np.float64)
        arrays["codes.i64"] = np.array([labels.codes for labels in rows.labels.values()])
    return own, arrays


def _process(archive: Archive, regression: Regression) -> Process:
    own, n = archive.header["process"], regression.n
    stored = {"extent": own["scales"]["span"]} | own["scales"]  # version 1 closed no gaps
    per_input = (tuple(map(float, stored[key])) for key in ("middle", "span", "extent"))
    scales = Scales(float(stored["response"]), float(stored["noise"]), *per_input)
    settings = {
        name: checked_setting(name, parse_prior(value) if isinstance(value, str) else value)
        for name, value in own["settings"].items()
    }
    modes, kernel = np.array(own["modes"], np.float64), parse_kernel(own["kernel"])
    process = Process(
        regression, own["formula"], own["mean"], kernel, scales, settings, None, modes=tuple(modes)
    )
    require(modes.shape[1:] == (len(process.cov.free),) and np.isfinite(modes).all())
    if own["resolution"]:
        resolution, count = Resolution(**own["resolution"]), own["rows"]
        m = resolution.nodes
        rows = archive.array("rows.f64", count, m + process.basis.shape[1])
        nodes = archive.array("nodes.f64", m, len(process.cov.inputs))
        reduced = Observations(
            nodes, rows[:, :m], rows[:, m:-1], rows[:, -1], np.ones(count), n - count
        )
        return replace(process, reduced=reduced, resolution=resolution)
    numbers = dict(
        zip(own["numbers"], archive.array("rows.f64", len(own["numbers"]), n), strict=True)
    )
    codes = archive.array("codes.i64", len(own["labels"]), n)
    labels = {
        name: Labels(at, tuple(map(str, levels)))
        for (name, levels), at in zip(own["labels"].items(), codes, strict=True)
    }
    chunk = Chunk(numbers, labels, regression.account.kinds, Place(Origin(), range(n)))
    process = replace(process, rows=chunk)
    require(len(process.observations.y) == n)
    return process
