"""The commands that ask a saved fit for means, contrasts, slopes and unknowns."""

import csv
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import priorfit
from priorfit.cli.options import (
    Json,
    Keep,
    Level,
    Out,
    Output,
    Plot,
    ReadOptions,
    RowWork,
    Saved,
)
from priorfit.errors import PriorfitError

if TYPE_CHECKING:
    from priorfit.questions.answer import Answer

# ruff: noqa: PLC0415

Column = Annotated[str, Argument(metavar="COLUMN", help="A predictor of the fit.")]


@dataclass(frozen=True)
class Asking:
    """Where to evaluate a fit, and how to show the answer."""

    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Answer within each of its values. Repeat for more."),
    ] = None
    at: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUES", help="Such as week=12 or dose=1,2,4. Repeat for more."),
    ] = None
    data: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Average the other columns over these rows. Repeat for more."),
    ] = None
    json: Json = False
    level: Level = 0.95
    out: Out = None
    plot: Plot = None


def means(
    model: Saved,
    column: Annotated[
        str | None, Argument(metavar="COLUMN", help="A predictor of the fit.")
    ] = None,
    *,
    asking: Asking,
    reading: ReadOptions,
) -> None:
    """Give the adjusted mean of the response for each value of a column."""
    _ask(model, asking, reading, lambda fit, **options: fit.means(column, **options))


def contrasts(
    model: Saved,
    column: Column,
    *,
    against: Annotated[
        str | None,
        Option(metavar="LEVEL", help="Compare each level with this. Default: all pairs."),
    ] = None,
    ratio: Annotated[bool, Option("--ratio", help="Divide instead of subtracting.")] = False,
    asking: Asking,
    reading: ReadOptions,
) -> None:
    """Compare the adjusted means of a column's values."""
    _ask(
        model,
        asking,
        reading,
        lambda fit, **options: fit.contrasts(column, against=against, ratio=ratio, **options),
    )


def slopes(
    model: Saved,
    column: Column,
    *,
    pairs: Annotated[
        bool, Option("--contrasts", help="Compare the slopes between the values of the first --by.")
    ] = False,
    asking: Asking,
    reading: ReadOptions,
) -> None:
    """Give the change in the mean response per unit of a column."""

    def question(fit: "priorfit.Fit", **options: Any) -> "Answer":
        found = fit.slopes(column, **options)
        return found.contrasts() if pairs else found

    _ask(model, asking, reading, question)


def invert(
    model: Saved,
    words: Annotated[
        list[str],
        Argument(
            metavar="READING... | FILE...",
            help="The readings of one unknown, or files with a row for each unknown.",
        ),
    ],
    *,
    column: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The predictor to solve for, if there are several."),
    ] = None,
    at: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="Another predictor's value. Repeat for more."),
    ] = None,
    prior: Annotated[
        str | None, Option(metavar="PRIOR", help="On the unknown, such as '25 +- 2'.")
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Rows that agree in it are replicates.")
    ] = None,
    keep: Keep = None,
    json: Json = False,
    level: Level = 0.95,
    out: Out = None,
    plot: Plot = None,
    reading: ReadOptions,
) -> None:
    """Read unknowns back from a calibration: the value that gave each reading."""
    from priorfit.cli import inputs, outputs

    values = inputs.typed_numbers(words)
    files = [] if values else inputs.read_files(words, reading)
    outputs.check_targets(
        Output(), [model, *(file.path for file in files)], RowWork(plot=plot), out
    )
    found = priorfit.load(model).invert(
        values or files, column, _read_at(at or []), prior, by=by, keep=keep or (), level=level
    )
    _deliver(found, found.table.reset_index(drop=not by), json, out, plot)


def _ask(
    model: str, asking: Asking, reading: ReadOptions, question: Callable[..., "Answer"]
) -> None:
    from priorfit.cli import inputs, outputs

    files, at = inputs.read_files(asking.data or [], reading), _read_at(asking.at or [])
    read = [model, *(file.path for file in files)]
    outputs.check_targets(Output(), read, RowWork(plot=asking.plot), asking.out)
    answer = question(
        priorfit.load(model), by=asking.by, at=at, data=files or None, level=asking.level
    )
    _deliver(answer, answer.table, asking.json, asking.out, asking.plot)


def _deliver(answer: Any, table: Any, json: bool, out: str | None, plot: str | None) -> None:
    from priorfit.cli import outputs
    from priorfit.report.style import save_picture

    if out:
        outputs.write_frame(table, out)
    if plot:
        save_picture(answer.plot, plot)
    print(outputs.json_text(answer.to_dict()) if json else answer)


def _read_at(texts: list[str]) -> dict[str, list[str]]:
    """Read each COLUMN=A,B. A value with a comma goes in double quotes."""
    found: dict[str, list[str]] = {}
    for text in texts:
        name, _, values = (part.strip() for part in text.partition("="))
        if not (name and values) or not values.isprintable():
            raise PriorfitError(
                f"Cannot read --at {text!r}. Write --at week=12 or --at dose=1,2,4."
            )
        found.setdefault(name, []).extend(next(csv.reader([values], skipinitialspace=True)))
    return found
