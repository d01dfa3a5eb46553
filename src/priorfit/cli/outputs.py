"""Printing results, and writing tables as CSV or Parquet."""

import json
import os
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from priorfit.cli.options import Output
from priorfit.data.output import replacing
from priorfit.errors import DataError, EstimateError
from priorfit.report.sheet import Sheet, number, wrapped
from priorfit.results.fit import Fit
from priorfit.results.groups import GroupFits
from priorfit.results.presentation import json_ready
from priorfit.results.storage import is_saved_fit


def deliver(result: Fit | GroupFits, output: Output) -> None:
    """Save the result if asked, and print it. Nothing is saved if it cannot be shown."""
    level = output.level
    answers = {question: _answer(result, question, level) for question in output.ask or ()}
    if output.json:
        extra = {"answers": json_ready(answers)} if answers else {}
        text = json.dumps(result.to_dict(level) | extra, indent=2)
    else:
        lines = [line for item in answers.items() for line in wrapped(_sentence(*item, level))]
        text = "\n".join([result.to_text(level), *[""] * bool(lines), *lines])
    if isinstance(result, Fit):
        if output.save:
            result.save(output.save)
        elif (obstacle := result._model.obstacle) and (result.n == 1 or result.priors):
            raise EstimateError(obstacle)  # least squares alone is not what was asked for
    print(text)


def _answer(result: Fit | GroupFits, question: str, level: float) -> Any:
    if not isinstance(result, Fit):
        raise EstimateError("--ask needs one fit. Leave out --by.")
    try:
        return result.posterior.combination(question, level)
    except EstimateError:  # names can hold < and >, so only reading it tells which kind it is
        return result.posterior.probability(question)


def _sentence(question: str, answer: Any, level: float) -> str:
    if isinstance(answer, float):
        return f"P({question}) = {answer:.4f}"
    mean, sd, lower, upper = (number(value, 5, answer["sd"]) for value in answer)
    return f"{question}: mean {mean}, sd {sd}, {100 * level:g}% interval {lower} to {upper}"


def print_comparison(table: Any, as_json: bool) -> None:
    if as_json:
        print(json.dumps(json_ready(table.reset_index().to_dict("records")), indent=2))
        return
    headings = {
        "difference": "diff",
        "difference_se": "se",
        "log_evidence": "log evid.",
        "probability": "prob.",
    }
    shown = [name for name in ("elpd", "se", *headings) if name in table]
    rows = [[str(name), *(number(row[key], 5) for key in shown)] for name, row in table.iterrows()]
    notes = [f"{name}: {row['formula']}" for name, row in table.iterrows()]
    if table.get("unreliable") is not None and table["unreliable"].any():
        notes.append("! Some rows are too influential for their sampled elpd to be reliable.")
    print(
        Sheet(["Best first"], ["", *(headings.get(key, key) for key in shown)], rows, notes).text()
    )


def check_save_target(path: str | None) -> None:
    """Refuse to replace anything but a saved fit, before the rows are read."""
    if path and os.path.isfile(path) and os.path.getsize(path) and not is_saved_fit(path):
        raise DataError(
            f"{path} exists and is not a saved fit. Save under another name, or remove it."
        )
    if path and not os.path.isdir(os.path.dirname(os.path.abspath(os.path.expanduser(path)))):
        raise DataError(f"Cannot write {path}: its folder does not exist. Create it first.")


def check_not_input(path: str | None, inputs: Iterable[str | os.PathLike[str]]) -> None:
    existing = filter(os.path.exists, inputs)
    if path and os.path.exists(path) and any(os.path.samefile(path, other) for other in existing):
        raise DataError(f"{path} is also an input, and would be lost. Write to another name.")


def write_tables(tables: Iterable[Any], path: str | None) -> None:
    """Stream Arrow tables to Parquet or CSV, as the path's ending says, or to standard output."""
    tables = iter(tables)
    first = next(tables)
    with replacing(path) if path else nullcontext(sys.stdout.buffer) as stream:
        as_parquet = path and path.lower().endswith((".parquet", ".pq"))
        if as_parquet:
            from pyarrow import parquet  # noqa: PLC0415

            writer = parquet.ParquetWriter(stream, first.schema, use_dictionary=False)
        else:
            writer = csv.CSVWriter(stream, _inert(first).schema)
        with writer:
            for table in chain([first], tables):
                writer.write_table(table if as_parquet else _inert(table))


def _inert(table: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def guarded(text: Any) -> Any:
        if not (pa.types.is_dictionary(text.type) or text.type in (pa.string(), pa.large_string())):
            return text
        return pc.replace_substring_regex(text.cast(pa.string()), r"^([=+\-@\t\r])", r"'\1")

    return pa.table(
        list(map(guarded, table.columns)), guarded(pa.array(table.column_names)).to_pylist()
    )
