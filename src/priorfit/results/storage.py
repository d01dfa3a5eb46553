"""The saved form of a fit: a zip archive of one JSON header and one run of float64 numbers."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, NamedTuple, get_args

import numpy as np

from priorfit.data.columns import Kind
from priorfit.data.output import replacing
from priorfit.design.design import Design
from priorfit.design.formula import parse, plain_formula
from priorfit.design.limits import MOST_COLUMNS
from priorfit.errors import DataError
from priorfit.numerics.double import Double
from priorfit.priors.distributions import Prior
from priorfit.priors.matching import Named, Sigma, by_name, checked_sigma
from priorfit.priors.spelling import parse_prior
from priorfit.scan.tally import Account, Tally
from priorfit.summary.summary import Summary

FORMAT, VERSION = "priorfit", 1
_HEADER, _NUMBERS = "fit.json", "products.f64"
_LARGEST_HEADER = 64 << 20


class Saved(NamedTuple):
    design: Design
    tally: Tally
    priors: Named
    sigma: Sigma


class _NewerError(Exception):
    pass


def write_fit(path: str | os.PathLike[str], saved: Saved) -> None:
    design, summary, formula = saved.design, saved.tally.summary, saved.design.formula
    if summary is None:
        raise saved.tally.account.no_rows()
    header = {
        "format": FORMAT,
        "version": VERSION,
        "entry": design.entry,
        "formula": formula.text,
        "response": formula.response.label,
        "intercept": formula.intercept,
        "dot": formula.dot,
        "weights": design.weights,
        "sigmas": design.sigmas,
        "states": design.states,
        "priors": [(name, repr(prior)) for name, prior in saved.priors.items()],
        "sigma": repr(saved.sigma) if isinstance(saved.sigma, Prior) else saved.sigma,
        "account": asdict(saved.tally.account),
        "count": int(summary.count[0]),
        "log_weight": float(summary.log_weight[0]),
        "shift": summary.shift[0].tolist(),
        "cells": summary.cells,
        "cell_counts": summary.cell_counts[0].tolist(),
    }
    upper = summary.gram[0][np.triu_indices(summary.gram.shape[1])]
    members = {
        _HEADER: json.dumps(header, allow_nan=False).encode(),
        _NUMBERS: np.concatenate([upper.high, upper.low]).astype("<f8").tobytes(),
    }
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():  # with no date, equal fits give equal files
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)


def is_saved_fit(path: str | os.PathLike[str]) -> bool:
    """Say whether a file begins as a saved fit does, even if the rest is damaged."""
    with open(path, "rb") as stream:
        start = stream.read(30 + len(_HEADER))
    return start.startswith(b"PK") and start.endswith(_HEADER.encode())


@contextmanager
def reading_fit(path: str | os.PathLike[str]) -> Iterator[Saved]:
    """Yield the contents of a file. A failure here, or in their first use, blames the file."""
    try:
        with zipfile.ZipFile(os.path.expanduser(path)) as archive:
            with archive.open(_HEADER) as member:
                header = json.loads(member.read(_LARGEST_HEADER))
            _require(header["format"] == FORMAT and header["version"] >= 1)
            if header["version"] > VERSION:
                raise _NewerError(header["version"])
            summary = _summary(header, archive)
        yield _saved(header, summary)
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


def _summary(header: dict[str, Any], archive: zipfile.ZipFile) -> Summary:
    cells = tuple((int(t), int(v), tuple(map(str, levels))) for t, v, levels in header["cells"])
    shift = np.array([header["shift"]], dtype=np.float64)
    size = shift.shape[1] + len(cells)
    _require(
        size <= 3 * MOST_COLUMNS and archive.getinfo(_NUMBERS).file_size == 8 * size * (size + 1)
    )
    with archive.open(_NUMBERS) as member:
        numbers = np.frombuffer(member.read(8 * size * (size + 1)), "<f8")
    count, cell_counts = (
        np.array([header["count"]], np.intp),
        np.array([header["cell_counts"]], np.intp),
    )
    _require(np.isfinite(numbers).all() and np.isfinite(shift).all() and numbers[0] > 0)
    _require(count[0] > 0 and cell_counts.shape == (1, len(cells)))
    gram, (rows, columns) = Double.of(np.zeros((1, size, size))), np.triu_indices(size)
    gram[0, rows, columns] = gram[0, columns, rows] = Double(*numbers.reshape(2, -1))
    return Summary(count, np.array([float(header["log_weight"])]), shift, cells, cell_counts, gram)


def _saved(header: dict[str, Any], summary: Summary) -> Saved:
    dot = None if header["dot"] is None else tuple(map(str, header["dot"]))
    if header["entry"] == "formula":
        formula = parse(header["formula"], dot)
    else:
        _require(header["entry"] in ("arrays", "mean"))
        formula = plain_formula(str(header["response"]), dot or (), bool(header["intercept"]))
    states = {
        label: {key: list(map(float, values)) for key, values in state.items()}
        for label, state in header["states"].items()
    }
    design = Design(formula, header["weights"], header["sigmas"], header["entry"], states)
    _require(all(isinstance(name, str) for name in design.noise_columns))
    for node in design.transforms:  # a state must fit its transform
        state = states[node.label]
        values = node.transform.apply(np.array(state.get("knots", [0.0])[:1]), state)
        _require(values.size == len(node.transform.fields() or "x"))
    stored = header["account"]
    _require(set(stored["kinds"].values()) <= set(get_args(Kind)))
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
    return Saved(design, Tally(summary, account), by_name(priors), checked_sigma(sigma))


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("the contents are inconsistent")
