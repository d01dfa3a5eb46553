"""Printing results, and guarding the files that they go to."""

import io
import json
import os
import shlex
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from priorfit.cli.options import Output, RowWork
from priorfit.data.output import table_format, write_tables
from priorfit.data.source import Source
from priorfit.errors import DataError, EstimateError
from priorfit.fits.fit import Fit
from priorfit.fits.groups import GroupFits
from priorfit.fits.storage import is_saved_fit
from priorfit.fits.table import FORMATS, FitTable
from priorfit.numerics import Floats
from priorfit.numerics.digits import percent, with_interval
from priorfit.questions.combination import question_of
from priorfit.report.coefficients import frame_sheet
from priorfit.report.sheet import Sheet, number, printable, probability, wrapped
from priorfit.report.style import picture_format, save_picture
from priorfit.results.checks import Checks
from priorfit.results.table import json_ready


def deliver(result: Fit | GroupFits, output: Output, checks: Checks | None = None) -> None:
    """Save the result if asked, and print it.

    Nothing is saved if showing it fails, unless the fit only lacks rows that an update can bring.
    """
    if output.save and isinstance(result, Fit) and (reason := result._model.too_little):
        result.save(output.save)
        print(
            f"Saved, though these rows alone give no estimates. {printable(reason)}",
            file=sys.stderr,
        )
        return
    extras = _extras(result, output, checks) if isinstance(result, Fit) else {}
    if output.json:
        text = json_text(result.to_dict(output.level) | {k: v for k, (v, _) in extras.items()})
    else:
        text = "\n\n".join([result.to_text(output.level), *(t for _, t in extras.values() if t)])
    if output.effects and isinstance(result, Fit):
        write_frame(result.effects(), output.effects)
    if output.save and not isinstance(result, GroupFits):
        result.save(output.save)
    elif isinstance(result, Fit) and result._model.obstacle and (result.n == 1 or result.priors):
        raise EstimateError(result._model.obstacle)  # least squares alone was not asked for
    print(text)


def _extras(fit: Fit, output: Output, checks: Checks | None) -> dict[str, tuple[object, str]]:
    """Return what was asked for beside the table, each as plain data and as text."""
    extras: dict[str, tuple[object, str]] = {}
    if output.anova:
        table = fit.mle.anova(output.anova)
        title = f"Analysis of variance, type {output.anova}"
        extras["anova"] = table.to_dict("index"), frame_sheet(title, table).text()
    if output.vif:
        vif = fit.mle.vif
        extras["vif"] = vif, frame_sheet("Variance inflation", vif.to_frame()).text()
    if checks:
        extras["checks"] = checks.to_dict(), repr(checks)
    if output.test:
        tests = list(map(fit.mle.test, output.test))
        extras["tests"] = list(map(asdict, tests)), _paragraph(map(repr, tests))
    if output.ask:
        answers = {question: _answer(fit, question, output.level) for question in output.ask}
        extras["answers"] = (
            {question: answer.posterior for question, answer in answers.items()},
            _paragraph(line for answer in answers.values() for line in answer.sentences),
        )
        extras["mle_answers"] = {q: a.mle for q, a in answers.items() if a.mle is not None}, ""
    return extras


def _paragraph(sentences: Iterable[str]) -> str:
    return "\n".join(line for sentence in sentences for line in wrapped(sentence))


def json_text(value: object) -> str:
    return json.dumps(json_ready(value), indent=2)


def print_frame(title: str, table: pd.DataFrame, as_json: bool) -> None:
    records = table.reset_index().to_dict("records")
    print(json_text(records) if as_json else frame_sheet(title, table).text())


class _Reply(NamedTuple):
    posterior: "pd.Series[float] | float"
    mle: "pd.Series[float] | None"
    sentences: list[str]


def _answer(fit: Fit, question: str, level: float) -> _Reply:
    if question_of(fit._model, question).is_event:
        chance = fit.posterior.probability(question)
        return _Reply(chance, None, [f"P({question}) = {chance:.4f}"])
    posterior = fit.posterior.combination(question, level)
    lines = [f"{question}: {_summary(posterior, level)}", posterior.attrs.get("note", "")]
    try:
        mle = fit.mle.combination(question, level)
    except EstimateError as error:  # a prior can determine what the rows do not
        return _Reply(posterior, None, [*lines, str(error)])
    lines += [f"{question}: MLE {_summary(mle, level)}", mle.attrs.get("note", "")]
    return _Reply(posterior, mle, lines)


def _summary(values: "pd.Series[float]", level: float) -> str:
    known = values.dropna()
    centres = [name for name in ("estimate", "median", "mean") if name in known]
    first, *others = map(float, [*known[centres], np.nan])
    text, lower, upper, *texts = with_interval(
        first, values["lower"], values["upper"], *others, digits=5
    )
    pairs = zip(centres, [text, *texts], strict=False)
    parts = [f"{name} {own}".removeprefix("estimate ") for name, own in pairs]
    parts += [f"{name} {number(known[name], 5)}" for name in ("sd", "se") if name in known]
    if "lower" in known:
        parts.append(f"{percent(level)} interval {lower} to {upper}")
    if "p" in known:
        parts.append(f"p {probability(known['p'])}")
    return ", ".join(parts)


def print_comparison(table: pd.DataFrame, as_json: bool) -> None:
    if as_json:
        print(json_text(table.reset_index().to_dict("records")))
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


def check_targets(
    output: Output,
    inputs: Sequence[str | os.PathLike[str]],
    work: RowWork | None = None,
    out: str | None = None,
) -> None:
    """Refuse, before the rows are read, to write over an input or to write one file twice."""
    work = work or RowWork()
    others = [output.effects, out, work.report, work.plot]
    for table in (output.effects, out):
        check_table(table, inputs)
    for page in (work.report, work.plot):
        check_not_input(page, inputs)
    if work.plot:
        picture_format(work.plot)
    targets = [
        os.path.realpath(os.path.expanduser(path)) for path in (output.save, *others) if path
    ]
    if len(set(targets)) < len(targets):
        raise DataError("Two outputs have the same file name. Give each its own.")
    path = output.save and os.path.expanduser(output.save)
    if path and os.path.isfile(path) and os.path.getsize(path) and not is_saved_fit(path):
        raise DataError(
            f"{path} exists and is not a saved fit. Save under another name, or remove it."
        )
    for target in targets:
        if not os.path.isdir(os.path.dirname(target)):
            raise DataError(f"Cannot write {target}: its folder does not exist. Create it first.")


def check_table(path: str | None, inputs: Iterable[str | os.PathLike[str]]) -> None:
    check_not_input(path, inputs)
    if path:
        table_format(path)


def check_not_input(path: str | None, inputs: Iterable[str | os.PathLike[str]]) -> None:
    path = path and os.path.expanduser(path)
    existing = filter(os.path.exists, map(os.path.expanduser, inputs))
    if path and os.path.exists(path) and any(os.path.samefile(path, other) for other in existing):
        raise DataError(f"{path} is also an input, and would be lost. Write to another name.")


def write_side_by_side(table: FitTable, path: str) -> None:
    """Write one of the table's own forms, or else the cells of its CSV in another format."""
    if os.path.splitext(path)[1].lower().removeprefix(".") in FORMATS:
        table.save(path)
    else:
        write_tables([csv.read_csv(io.BytesIO(table.to_csv().encode()))], path)


def write_frame(frame: pd.DataFrame, path: str) -> None:
    write_tables([pa.Table.from_pandas(frame, preserve_index=False)], path)


def write_runs(runs: Iterable[Floats], names: list[str], path: str | None) -> None:
    """Stream arrays (columns, rows), with NaN as a missing value."""
    columns = ([pa.array(column, from_pandas=True) for column in run] for run in runs)
    write_tables((pa.table(own, names) for own in columns), path)


def examine(fit: Fit, data: Source | None, work: RowWork) -> Checks | None:
    """Write what was asked for. Rows that came through a pipe are gone, and a report says so."""
    data = data if data and data.repeatable else None
    checks = fit.check(data) if work.check else None
    if work.plot:
        lacks_rows = data and fit.method != "exact"  # as a saved approximate process does
        save_picture(fit.curve(data=data).plot if lacks_rows else fit.plot, work.plot)
    if work.report:
        fit._page(data, {"Command": shlex.join(["priorfit", *sys.argv[1:]])}).save(work.report)
    return checks
