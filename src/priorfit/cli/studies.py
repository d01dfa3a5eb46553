"""The commands that examine and compare saved fits."""
# ruff: noqa: PLC0415

from typing import Annotated, Literal

from typer import Option

import priorfit
from priorfit.cli.options import (
    Data,
    Files,
    Json,
    Level,
    Models,
    Reading,
    Saved,
)


def compare(models: Models, *, data: Data = None, json: Json = False, reading: Reading) -> None:
    """Rank saved fits by their evidence and, given the rows, by how well they predict."""
    from priorfit.cli import inputs, outputs

    fits = {model: inputs.linear_fit(model) for model in models}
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

    table = priorfit.anova(*map(inputs.linear_fit, models), assume_nested=assume_nested)
    outputs.print_frame("Each fit against the one above", table, json)


def table(
    models: Models,
    *,
    format: Annotated[
        Literal["text", "markdown", "latex", "csv", "json"], Option(help="What to print.")
    ] = "text",
    out: Annotated[
        str | None, Option(metavar="FILE", help="Write .txt, .md, .tex, .csv or .json instead.")
    ] = None,
    level: Level = 0.95,
) -> None:
    """Put saved fits side by side."""
    from pathlib import Path

    from priorfit.cli import inputs, outputs

    outputs.check_not_input(out, models)
    stems = [Path(model).stem for model in models]
    names = stems if len(set(stems)) == len(models) else models
    made = priorfit.tabulate(dict(zip(names, map(inputs.linear_fit, models), strict=True)), level)
    if out:
        made.save(out)
    else:
        print(getattr(made, f"to_{format}")(), end="")


def diagnose(
    model: Saved,
    files: Files,
    *,
    out: Annotated[
        str | None,
        Option(
            metavar="FILE", help="Also write each row's residual and influence (.csv, .parquet)."
        ),
    ] = None,
    json: Json = False,
    reading: Reading,
) -> None:
    """Check the assumptions of a saved fit, given its rows."""
    from priorfit.cli import inputs, outputs
    from priorfit.results.influence import COLUMNS, influence_runs

    sources = inputs.read_files(files, reading)
    outputs.check_not_input(out, [model, *(file.path for file in sources)])
    saved = inputs.linear_fit(model)
    with inputs.rows_of(sources, twice=bool(out)) as data:
        checks = saved.check(data)
        if out:
            outputs.write_runs(influence_runs(*saved._rows(data)), COLUMNS, out)
    print(outputs.json_text(checks.to_dict()) if json else checks)
