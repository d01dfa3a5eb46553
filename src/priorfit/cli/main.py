"""The commands. Each imports the library when it runs, so that --help is instant."""
# ruff: noqa: PLC0415

import sys
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import priorfit
from priorfit.cli.options import (
    Files,
    Level,
    Output,
    PriorTexts,
    Reading,
    Saved,
    Scheduler,
    Sigma,
    Weights,
    grouped_options,
)
from priorfit.errors import PriorfitError
from priorfit.report.sheet import printable

app = typer.Typer(
    help="Maximum likelihood and maximum a posteriori estimates side by side.\n\n"
    'Try: priorfit mean example:pencils length --prior "normal(6, 0.1)"',
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"priorfit {priorfit.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
@grouped_options
def mean(
    files: Files,
    column: Annotated[str, Argument(metavar="COLUMN", help="The column of measurements.")],
    *,
    prior: Annotated[str | None, Option(metavar="PRIOR", help="Such as 'normal(6, 0.1)'.")] = None,
    sigma: Sigma = None,
    weights: Weights = None,
    scheduler: Scheduler = None,
    output: Output,
    reading: Reading,
) -> None:
    """Estimate the mean of a column."""
    from priorfit.cli import inputs, outputs

    outputs.check_save_target(output.save)
    belief = next(iter(inputs.read_priors([prior]).values())) if prior else None
    with inputs.rows_of(inputs.read_files(files, reading), scheduler) as data:
        known = inputs.read_sigma(sigma)
        result = priorfit.mean(column, data=data, prior=belief, sigma=known, weights=weights)
    outputs.deliver(result, output)


@app.command()
@grouped_options
def fit(
    files: Files,
    formula: Annotated[
        str, Argument(metavar="FORMULA", help="Such as 'log(wage) ~ educ + region'.")
    ],
    *,
    prior: PriorTexts = None,
    sigma: Sigma = None,
    weights: Weights = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Fit each group apart. Repeat for more keys."),
    ] = None,
    out: Annotated[
        str | None, Option(metavar="FILE", help="Also write the table as .csv or .parquet.")
    ] = None,
    scheduler: Scheduler = None,
    output: Output,
    reading: Reading,
) -> None:
    """Fit a linear regression."""
    import pyarrow as pa

    from priorfit.cli import inputs, outputs

    if "~" not in formula and "~" in files[0][1:]:
        raise PriorfitError("The file comes before the formula: priorfit fit FILE 'y ~ x'.")
    if by and output.save:
        raise PriorfitError("--save keeps one fit. With --by, write the table with --out FILE.")
    sources = inputs.read_files(files, reading)
    outputs.check_save_target(output.save)
    outputs.check_not_input(out, [file.path for file in sources])
    options: dict[str, Any] = {
        "priors": inputs.read_priors(prior),
        "sigma": inputs.read_sigma(sigma),
        "weights": weights,
    }
    with inputs.rows_of(sources, scheduler) as data:
        result = (
            priorfit.fit_by(formula, data, by=by, **options)
            if by
            else priorfit.fit(formula, data, **options)
        )
    if out:
        table = result.table(output.level).reset_index(drop=bool(by))
        outputs.write_tables([pa.Table.from_pandas(table, preserve_index=False)], out)
    outputs.deliver(result, output)


@app.command()
@grouped_options
def show(model: Saved, *, output: Output) -> None:
    """Print a saved fit."""
    from priorfit.cli import outputs

    outputs.check_save_target(output.save)
    outputs.deliver(priorfit.load(model), output)


@app.command()
@grouped_options
def update(
    model: Saved, files: Files, *, scheduler: Scheduler = None, output: Output, reading: Reading
) -> None:
    """Add rows to a saved fit. Keep the result with --save, which may name MODEL itself."""
    from priorfit.cli import inputs, outputs

    outputs.check_save_target(output.save)
    earlier = priorfit.load(model)
    with inputs.rows_of(inputs.read_files(files, reading), scheduler) as data:
        result = earlier.update(data)
    outputs.deliver(result, output)
    if not output.save:
        print(f"Not saved. To keep this fit, add --save {printable(model)}", file=sys.stderr)


@app.command()
@grouped_options
def merge(
    models: Annotated[list[str], Argument(metavar="MODEL...", help="Fits written by --save.")],
    *,
    output: Output,
) -> None:
    """Combine saved fits into the fit of all their rows."""
    from priorfit.cli import outputs

    outputs.check_save_target(output.save)
    outputs.deliver(priorfit.merge(map(priorfit.load, models)), output)


@app.command()
@grouped_options
def refit(
    model: Saved,
    *,
    prior: PriorTexts = None,
    sigma: Annotated[str | None, Option(metavar="SD|PRIOR|unknown", help="The noise sd.")] = None,
    output: Output,
) -> None:
    """Try other priors on a saved fit. Those given replace all of its priors."""
    from priorfit.cli import inputs, outputs

    outputs.check_save_target(output.save)
    earlier = priorfit.load(model)
    alone = earlier.mle.coef.index.tolist() == ["mean"]
    priors = inputs.read_priors(prior, "mean" if alone else "*") if prior else ...
    known = (
        ... if sigma is None else None if sigma.lower() == "unknown" else inputs.read_sigma(sigma)
    )
    outputs.deliver(earlier.refit(priors, known), output)


@app.command()
@grouped_options
def predict(
    model: Saved,
    files: Files,
    *,
    out: Annotated[
        str | None,
        Option(
            "--out",
            "--output",
            "-o",
            metavar="FILE",
            help="A .csv or .parquet file. Default: CSV on standard output.",
        ),
    ] = None,
    interval: Annotated[
        Literal["prediction", "confidence"],
        Option(help="For a new observation, or for the fitted value."),
    ] = "prediction",
    level: Level = 0.95,
    mle: Annotated[
        bool, Option("--mle", help="Use least squares instead of the posterior.")
    ] = False,
    reading: Reading,
) -> None:
    """Write mean, sd, lower and upper for each row, in the order of the rows."""
    import pyarrow as pa

    from priorfit.cli import inputs, outputs
    from priorfit.results.prediction import COLUMNS, is_noisy

    sources = inputs.read_files(files, reading)
    outputs.check_not_input(out, [model, *(file.path for file in sources)])
    saved = priorfit.load(model)
    predictor = (saved.mle if mle else saved.posterior)._predictor(level)
    with inputs.rows_of(sources) as data:
        runs = (
            [pa.array(column, from_pandas=True) for column in run]
            for run in predictor.of_new(data, is_noisy(interval))
        )
        outputs.write_tables((pa.table(run, COLUMNS) for run in runs), out)
    if losses := predictor.skipped.losses():
        print(losses, file=sys.stderr)


@app.command()
@grouped_options
def compare(
    models: Annotated[list[str], Argument(metavar="MODEL...", help="Fits of the same rows.")],
    *,
    data: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="The fitted rows, for leave-one-out accuracy."),
    ] = None,
    json: Annotated[bool, Option("--json", help="Print JSON instead of the table.")] = False,
    reading: Reading,
) -> None:
    """Rank saved fits by their evidence and, given the rows, by how well they predict."""
    from priorfit.cli import inputs, outputs

    fits = {model: priorfit.load(model) for model in models}
    files = inputs.read_files(data, reading) if data else None
    outputs.print_comparison(priorfit.compare(fits, files), json)


def main() -> None:
    """Run the command. An error in the input is one message and exit status 2."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="priorfit")
    except PriorfitError as error:
        print("Error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2)
