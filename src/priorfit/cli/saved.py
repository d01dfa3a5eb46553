"""The commands that carry on from saved fits, examine them and compare them."""

import sys
import warnings
from typing import Annotated, Literal

from typer import Option

import priorfit
from priorfit.cli.options import (
    ENDINGS,
    Data,
    ErrorOptions,
    Files,
    Json,
    Keep,
    Level,
    Models,
    Output,
    PriorTexts,
    ReadOptions,
    RowWork,
    Saved,
    Scheduler,
)
from priorfit.errors import ExtrapolationWarning
from priorfit.report.sheet import printable

# ruff: noqa: PLC0415

AllowRepeats = Annotated[
    bool,
    Option("--allow-repeats", help="Count rows that the fit already has, instead of refusing."),
]


def show(
    model: Saved, *, data: Data = None, work: RowWork, output: Output, reading: ReadOptions
) -> None:
    """Print a saved fit."""
    from priorfit.cli import inputs, outputs
    from priorfit.data.sources import open_source

    sources = inputs.read_files(data or [], reading)
    outputs.check_targets(output, [model, *(file.path for file in sources)], work)
    saved = priorfit.load(model)
    checks = outputs.examine(saved, open_source(sources) if sources else None, work)
    outputs.deliver(saved, output, checks)


def update(
    model: Saved,
    files: Files,
    *,
    scheduler: Scheduler = None,
    allow_repeats: AllowRepeats = False,
    output: Output,
    reading: ReadOptions,
) -> None:
    """Add rows to a saved fit. Keep the result with --save, which may name MODEL itself."""
    from priorfit.cli import inputs, outputs

    sources = inputs.read_files(files, reading)
    outputs.check_targets(output, [model, *(file.path for file in sources)])
    earlier = priorfit.load(model)
    with inputs.rows_of(sources, scheduler) as data:
        result = earlier.update(data, allow_repeats=allow_repeats)
    outputs.deliver(result, output)
    if not output.save:
        print(f"Not saved. To keep this fit, add --save {printable(model)}", file=sys.stderr)


def merge(models: Models, *, allow_repeats: AllowRepeats = False, output: Output) -> None:
    """Combine saved fits into the fit of all their rows."""
    from priorfit.cli import inputs, outputs

    models = inputs.saved_paths(models)
    outputs.check_targets(output, models)
    outputs.deliver(priorfit.merge(map(priorfit.load, models), allow_repeats=allow_repeats), output)


def refit(
    model: Saved,
    *,
    prior: PriorTexts = None,
    sigma: Annotated[str | None, Option(metavar="SD|PRIOR|unknown", help="The noise sd.")] = None,
    data: Data = None,
    errors: ErrorOptions,
    output: Output,
    reading: ReadOptions,
) -> None:
    """Try other priors or errors on a saved fit. Priors that are given replace all of its own."""
    from priorfit.cli import inputs, outputs

    sources = inputs.read_files(data or [], reading)
    outputs.check_targets(output, [model, *(file.path for file in sources)])
    earlier = priorfit.load(model)
    if errors.given:
        earlier = earlier.with_errors(data=sources or None, **errors.given)
    alone = earlier.mle.coef.index.tolist() == ["mean"]
    priors = inputs.read_priors(prior, "mean" if alone else "*", numbers=True) if prior else ...
    if sigma is None:
        result = earlier.refit(priors)
    else:
        known = None if sigma.lower() == "unknown" else inputs.read_sigma(sigma)
        result = earlier.refit(priors, known)
    outputs.deliver(result, output)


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
            help=f"Write to a file ({ENDINGS}). Default: CSV on standard output.",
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
    groups: Annotated[
        bool, Option(help="--no-groups predicts for the population, with pooled effects at zero.")
    ] = True,
    keep: Keep = None,
    reading: ReadOptions,
) -> None:
    """Write mean, sd, lower and upper for each row, in the order of the rows."""
    from priorfit.cli import inputs, outputs
    from priorfit.data.output import write_tables
    from priorfit.results.prediction import COLUMNS, is_noisy
    from priorfit.results.rows import beside

    sources = inputs.read_files(files, reading)
    outputs.check_table(out, [model, *(file.path for file in sources)])
    saved = priorfit.load(model)
    predictor = (saved.mle if mle else saved)._predictor(level)
    if not groups:
        predictor.for_population()
    with inputs.rows_of(sources) as data, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ExtrapolationWarning)
        runs = predictor.beside_inputs(data, is_noisy(interval), None, keep or ())
        write_tables(
            (beside(kept, dict(zip(COLUMNS, own, strict=True))) for own, kept in runs), out
        )
    for warning in caught:
        print(f"! {printable(str(warning.message))}", file=sys.stderr)
    if losses := predictor.skipped.losses():
        print(losses, file=sys.stderr)


def compare(models: Models, *, data: Data = None, json: Json = False, reading: ReadOptions) -> None:
    """Rank saved fits by their evidence and, given the rows, by how well they predict."""
    from priorfit.cli import inputs, outputs

    fits = {model: priorfit.load(model) for model in inputs.saved_paths(models)}
    files = inputs.read_files(data, reading) if data else None
    outputs.print_comparison(priorfit.compare(fits, files), json)


def anova(
    models: Models,
    *,
    assume_nested: Annotated[
        bool, Option("--assume-nested", help="Trust nesting that the formulas do not show.")
    ] = False,
    json: Json = False,
) -> None:
    """Test nested saved fits against each other. For the terms of one, use show --anova."""
    from priorfit.cli import inputs, outputs

    fits = map(priorfit.load, inputs.saved_paths(models))
    table = priorfit.anova(*fits, assume_nested=assume_nested)
    outputs.print_frame("Each fit against the one above", table, json)


def table(
    models: Models,
    *,
    format: Annotated[
        Literal["text", "markdown", "latex", "csv", "json"], Option(help="What to print.")
    ] = "text",
    out: Annotated[
        str | None,
        Option(metavar="FILE", help=f"Write a file instead: .txt, .md, .tex, {ENDINGS}."),
    ] = None,
    level: Level = 0.95,
) -> None:
    """Put saved fits side by side."""
    from pathlib import Path

    from priorfit.cli import inputs, outputs

    models = inputs.saved_paths(models)
    outputs.check_not_input(out, models)
    stems = [Path(model).stem for model in models]
    names = stems if len(set(stems)) == len(models) else models
    made = priorfit.tabulate(dict(zip(names, map(priorfit.load, models), strict=True)), level)
    if out:
        outputs.write_side_by_side(made, out)
    else:
        print(getattr(made, f"to_{format}")(), end="")


def diagnose(
    model: Saved,
    files: Files,
    *,
    out: Annotated[
        str | None,
        Option(metavar="FILE", help=f"Also write each row's residual and influence ({ENDINGS})."),
    ] = None,
    json: Json = False,
    reading: ReadOptions,
) -> None:
    """Check the assumptions of a saved fit, given its rows."""
    from priorfit.cli import inputs, outputs
    from priorfit.results.residuals import COLUMNS, influence_runs

    sources = inputs.read_files(files, reading)
    outputs.check_table(out, [model, *(file.path for file in sources)])
    saved = priorfit.load(model)
    with inputs.rows_of(sources, twice=bool(out)) as data:
        checks = saved.check(data)
        if out:
            outputs.write_runs(influence_runs(*saved._rows(data)), COLUMNS, out)
    print(outputs.json_text(checks.to_dict()) if json else checks)
