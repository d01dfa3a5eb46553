"""What a saved fit holds."""

from dataclasses import asdict
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from priorfit.data.columns import Kind
from priorfit.design.design import Design
from priorfit.design.formula import Formula, parse, plain_formula
from priorfit.design.limits import MOST_COLUMNS
from priorfit.estimate.sandwich import Robust
from priorfit.fits.archive import Archive, require
from priorfit.numerics.double import Double
from priorfit.numerics.sparse import Sparse, summed
from priorfit.priors.distributions import Prior
from priorfit.priors.matching import Named, Sigma, by_name, checked_sigma
from priorfit.priors.spelling import parse_prior
from priorfit.scan.tally import Account, Tally
from priorfit.summary.levels import LevelSums
from priorfit.summary.rows import Cell
from priorfit.summary.summary import Summary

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
