"""The options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import Annotated, Any

from typer import Argument, Option

ENDINGS = ".csv, .tsv, .csv.gz, .json, .jsonl, .parquet or .xlsx"

Files = Annotated[
    list[str],
    Argument(
        metavar="FILE",
        help="CSV, TSV, Parquet, JSON Lines or xlsx files, a glob, a folder of Parquet files, "
        "- for standard input, or example:pencils or example:penguins.",
    ),
]
Saved = Annotated[str, Argument(metavar="MODEL", help="A fit written by --save.")]
Models = Annotated[list[str], Argument(metavar="MODEL", help="Fits written by --save.")]
Data = Annotated[list[str] | None, Option(metavar="FILE", help="The fitted rows. Repeat for more.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of the table.")]
Report = Annotated[
    str | None, Option(metavar="FILE", help="Write a page of sentences and pictures, as HTML.")
]
Plot = Annotated[
    str | None, Option(metavar="FILE", help="Write the main picture: .png, .svg or .pdf.")
]
PriorTexts = Annotated[
    list[str] | None,
    Option(
        "--prior",
        metavar="NAME=PRIOR",
        help="Such as 'educ=0.06 +- 0.005' or 'educ=normal(0.06, 0.005)'. Repeat it for more. "
        "Without a name it is for every slope. Other coefficients are flat. "
        "Also between, uniform, student_t, cauchy, laplace, horseshoe, multivariate_normal, "
        "normal_inverse_gamma, weak and empirical_bayes; bounds are lower= and upper=.",
    ),
]
Sigma = Annotated[
    str | None,
    Option(
        metavar="SD|COLUMN|PRIOR",
        help="The noise sd if it is known, a column with one per row, "
        "or a prior such as 'exponential(1)'.",
    ),
]
Weights = Annotated[str | None, Option(metavar="COLUMN", help="A column of precision weights.")]
Out = Annotated[str | None, Option(metavar="FILE", help=f"Also write the table ({ENDINGS}).")]
Keep = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="Carry this input column into the output. Repeat for more."),
]
Level = Annotated[float, Option(help="The level of the intervals.")]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Summarise each file on a worker of this Dask scheduler."),
]


@dataclass(frozen=True)
class Output:
    """How to show a fit, and where to keep it."""

    json: Json = False
    level: Level = 0.95
    ask: Annotated[
        list[str] | None,
        Option(
            metavar="QUESTION",
            help="The probability of 'a > 0.05', or the MLE and the posterior of 'a - b' or "
            "'a / b'. Repeat for more.",
        ),
    ] = None
    test: Annotated[
        list[str] | None,
        Option(metavar="EQUATIONS", help="The F test of 'a = b, c = 0'. Repeat for more."),
    ] = None
    anova: Annotated[
        str | None, Option(metavar="1|2|3", help="Add an ANOVA table of this type.")
    ] = None
    vif: Annotated[bool, Option("--vif", help="Add variance inflation factors.")] = False
    effects: Annotated[
        str | None, Option(metavar="FILE", help=f"Write each group's effect ({ENDINGS}).")
    ] = None
    save: Annotated[str | None, Option(metavar="MODEL", help="Write the fit to this file.")] = None


@dataclass(frozen=True)
class ErrorOptions:
    """Which standard errors the MLE has."""

    errors: Annotated[
        str | None, Option(metavar="KIND", help="HC0 to HC3, HAC (Newey-West) or classical.")
    ] = None
    cluster: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Cluster the errors. Twice for two-way.")
    ] = None
    lags: Annotated[int | None, Option(help="The lags of Newey-West errors.")] = None

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value not in (None, [])}


@dataclass(frozen=True)
class RowWork:
    """What to make of the fit and its rows."""

    check: Annotated[
        bool, Option("--check", help="Test for normality, equal variance and independence.")
    ] = False
    report: Report = None
    plot: Plot = None


def _reading(text: str, metavar: str, *names: str) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel="Reading files")


@dataclass(frozen=True)
class ReadOptions:
    """The options of `File`."""

    sheet: Annotated[str | None, _reading("The worksheet of a workbook.", "NAME")] = None
    encoding: Annotated[str, _reading("Such as cp1252 or utf-16.", "NAME")] = "utf-8"
    separator: Annotated[str | None, _reading("The character between cells, or 'tab'.", "CHAR")] = (
        None
    )
    header_row: Annotated[int | None, _reading("The row that names the columns.", "ROW")] = None
    skip_rows: Annotated[
        list[int] | None, _reading("A row to leave out. Repeat for more.", "ROW")
    ] = None
    decimal: Annotated[
        str | None, _reading("The decimal mark; the other marks thousands.", ".|,")
    ] = None
    date_format: Annotated[str | None, _reading("Such as %d/%m/%Y.", "FORMAT")] = None
    first_year: Annotated[
        int | None, _reading("Two-digit years are among the hundred from this one.", "YEAR")
    ] = None
    missing: Annotated[
        list[str] | None, _reading("Text that means missing. Repeat for more.", "TEXT")
    ] = None
    totals: Annotated[str | None, _reading("What to do with rows of totals.", "keep|drop")] = None


def grouped_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter, and pass them on as one value."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [p for p in own if p.name not in groups] + [
        p for each in fields.values() for p in each.values()
    ]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields[name]})
        command(**values)

    parameters = [p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in flat]
    run.__dict__["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {p.name: p.annotation for p in flat}
    return run
