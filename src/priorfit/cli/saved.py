"""The commands that carry on from a saved fit."""
# ruff: noqa: PLC0415

import sys
from typing import Annotated, Literal

from typer import Option

import priorfit
from priorfit.cli.options import (
    Data,
    Errors,
    Files,
    Level,
    Models,
    Output,
    PriorTexts,
    Reading,
    RowWork,
    Saved,
    Scheduler,
)
from priorfit.report.sheet import printable


def show(
    model: Saved, *, data: Data = None, work: RowWork, output: Output, reading: Reading
) -> None:
    """Print a saved fit."""
    from priorfit.cli import inputs, outputs, pictures
    from priorfit.data.sources import open_source

    sources = inputs.read_files(data or [], reading)
    outputs.check_targets(output, [model, *(file.path for file in sources)], work)
    saved = priorfit.load(model)
    checks = pictures.examine(saved, open_source(sources) if sources else None, work)
    outputs.deliver(saved, output, checks)


def update(
    model: Saved, files: Files, *, scheduler: Scheduler = None, output: Output, reading: Reading
) -> None:
    """Add rows to a saved fit. Keep the result with --save, which may name MODEL itself."""
    from priorfit.cli import inputs, outputs

    sources = inputs.read_files(files, reading)
    outputs.check_targets(output, [model, *(file.path for file in sources)])
    earlier = inputs.linear_fit(model)
    with inputs.rows_of(sources, scheduler) as data:
        result = earlier.update(data)
    outputs.deliver(result, output)
    if not output.save:
        print(f"Not saved. To keep this fit, add --save {printable(model)}", file=sys.stderr)


def merge(models: Models, *, output: Output) -> None:
    """Combine saved fits into the fit of all their rows."""
    from priorfit.cli import inputs, outputs

    outputs.check_targets(output, models)
    outputs.deliver(priorfit.merge(map(inputs.linear_fit, models)), output)


def refit(
    model: Saved,
    *,
    prior: PriorTexts = None,
    sigma: Annotated[str | None, Option(metavar="SD|PRIOR|unknown", help="The noise sd.")] = None,
    data: Data = None,
    errors: Errors,
    output: Output,
    reading: Reading,
) -> None:
    """Try other priors or errors on a saved fit. Priors that are given replace all of its own."""
    from priorfit.cli import inputs, outputs

    sources = inputs.read_files(data or [], reading)
    outputs.check_targets(output, [model, *(file.path for file in sources)])
    earlier = inputs.linear_fit(model)
    if errors.given:
        earlier = earlier.with_errors(data=sources or None, **errors.given)
    alone = earlier.mle.coef.index.tolist() == ["mean"]
    priors = inputs.read_priors(prior, "mean" if alone else "*") if prior else ...
    known = (
        ... if sigma is None else None if sigma.lower() == "unknown" else inputs.read_sigma(sigma)
    )
    outputs.deliver(earlier.refit(priors, known), output)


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
    from priorfit.cli import inputs, outputs
    from priorfit.results.prediction import COLUMNS, is_noisy

    sources = inputs.read_files(files, reading)
    outputs.check_not_input(out, [model, *(file.path for file in sources)])
    saved = priorfit.load(model)
    predictor = (saved.mle if mle else saved)._predictor(level)
    with inputs.rows_of(sources) as data:
        outputs.write_runs(predictor.of_new(data, is_noisy(interval)), COLUMNS, out)
    if losses := predictor.skipped.losses():
        print(losses, file=sys.stderr)
