"""The commands that fit rows."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

from typer import Argument, Option

import priorfit
from priorfit.cli.options import (
    ErrorOptions,
    Files,
    Out,
    Output,
    PriorTexts,
    ReadOptions,
    RowWork,
    Scheduler,
    Sigma,
    Weights,
)
from priorfit.errors import PriorfitError

# ruff: noqa: PLC0415


Estimator = Callable[..., "priorfit.Fit | priorfit.GroupFits"]
By = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="Fit each group apart. Repeat for more keys."),
]


def mean(
    words: Annotated[
        list[str],
        Argument(
            metavar="FILE... COLUMN | NUMBER...",
            help="Data files and the column of measurements, or the measurements themselves.",
        ),
    ],
    *,
    prior: Annotated[str | None, Option(metavar="PRIOR", help="Such as '6 +- 0.1'.")] = None,
    sigma: Sigma = None,
    weights: Weights = None,
    by: By = None,
    out: Out = None,
    scheduler: Scheduler = None,
    errors: ErrorOptions,
    work: RowWork,
    output: Output,
    reading: ReadOptions,
) -> None:
    """Estimate the mean of a column, or of numbers: priorfit mean 6.3 6.5 6.2 --prior '6 +- 0.1'"""
    from priorfit.cli import inputs

    belief = next(iter(inputs.read_priors([prior]).values())) if prior else None
    values = inputs.typed_numbers(words)
    if len(words) == 1 and not values:
        raise PriorfitError("Name the column after the file, as in: priorfit mean FILE length")
    files, column = ({"values": values}, "values") if values else (words[:-1], words[-1])
    estimator: Estimator = partial(priorfit.mean, column, prior=belief)
    if by:
        formula = f"{column if column.isidentifier() else f'`{column}`'} ~ 1"
        priors = None if belief is None else {"Intercept": belief}
        estimator = partial(priorfit.fit_by, formula, by=by, priors=priors)
    _estimate(estimator, files, sigma, weights, by, out, scheduler, errors, work, output, reading)


def fit(
    files: Files,
    formula: Annotated[
        str, Argument(metavar="FORMULA", help="Such as 'log(wage) ~ educ + region'.")
    ],
    *,
    prior: PriorTexts = None,
    sigma: Sigma = None,
    weights: Weights = None,
    by: By = None,
    reml: Annotated[bool, Option("--reml/--ml", help="The MLE for terms such as (1 | g).")] = True,
    out: Out = None,
    scheduler: Scheduler = None,
    errors: ErrorOptions,
    work: RowWork,
    output: Output,
    reading: ReadOptions,
) -> None:
    """Fit a linear regression."""
    from priorfit.cli import inputs

    if "~" not in formula and "~" in files[0][1:]:
        raise PriorfitError("The file comes before the formula: priorfit fit FILE 'y ~ x'.")
    priors = inputs.read_priors(prior)
    estimator: Estimator = partial(priorfit.fit, formula, priors=priors, reml=reml)
    if by:
        estimator = partial(priorfit.fit_by, formula, by=by, priors=priors)
    _estimate(estimator, files, sigma, weights, by, out, scheduler, errors, work, output, reading)


def _estimate(
    estimator: Estimator,
    files: list[str] | dict[str, list[float]],
    sigma: Sigma,
    weights: Weights,
    by: By,
    out: Out,
    scheduler: Scheduler,
    errors: ErrorOptions,
    work: RowWork,
    output: Output,
    reading: ReadOptions,
) -> None:
    """Run the estimator of `mean` or `fit` on files or typed rows, and deliver the results."""
    from priorfit.cli import inputs, outputs

    if by and output.save:
        raise PriorfitError("--save keeps one fit. With --by, write the table with --out FILE.")
    if by and (errors.given or work != RowWork() or output != Output(output.json, output.level)):
        raise PriorfitError("With --by, only --json, --level and --out shape the output.")
    sources = inputs.read_files(files, reading) if isinstance(files, list) else []
    outputs.check_targets(output, [file.path for file in sources], work, out)
    options = errors.given | {"sigma": inputs.read_sigma(sigma), "weights": weights}
    rows = inputs.rows_of(sources, scheduler, work.check) if sources else inputs.typed_rows(files)
    with rows as data:
        result = estimator(data=data, **options)
        checks = outputs.examine(result, data, work) if isinstance(result, priorfit.Fit) else None
    if out:
        outputs.write_frame(result.table(output.level).reset_index(drop=bool(by)), out)
    outputs.deliver(result, output, checks)


def gp(
    files: Files,
    formula: Annotated[
        str, Argument(metavar="FORMULA", help="The response and the inputs: 'y ~ x + z'.")
    ],
    *,
    kernel: Annotated[
        str,
        Option(
            metavar="KERNEL",
            help="Sums and products of se, matern12, matern32, matern52, periodic, rq and linear, "
            "such as 'se + periodic(period=1)'.",
        ),
    ] = "se",
    mean: Annotated[
        str, Option(metavar="TERMS", help="A linear mean, such as 'x + g', or 0.")
    ] = "1",
    prior: Annotated[
        list[str] | None,
        Option(metavar="NAME=PRIOR", help="Such as 'length_scale=gamma(4, 2)'. A number fixes it."),
    ] = None,
    sigma: Sigma = None,
    weights: Weights = None,
    method: Annotated[
        Literal["auto", "exact", "approximate"], Option(help="Exact suits a few thousand rows.")
    ] = "auto",
    scheduler: Scheduler = None,
    work: RowWork,
    output: Output,
    reading: ReadOptions,
) -> None:
    """Fit a Gaussian process: a smooth function of numeric inputs."""
    from priorfit.cli import inputs, outputs

    sources = inputs.read_files(files, reading)
    outputs.check_targets(output, [file.path for file in sources], work)
    options: dict[str, Any] = {
        "priors": inputs.read_priors(prior, numbers=True),
        "sigma": inputs.read_sigma(sigma),
        "weights": weights,
    }
    with inputs.rows_of(sources, scheduler) as data:
        result = priorfit.gp(formula, data, kernel=kernel, mean=mean, method=method, **options)
        checks = outputs.examine(result, None if result.method == "exact" else data, work)
    outputs.deliver(result, output, checks)
