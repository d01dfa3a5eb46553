"""The program. Each command imports the library when it runs, so that --help is instant."""

import sys
from typing import Annotated

import typer
from typer import Option

import priorfit
from priorfit.cli import estimators, saved
from priorfit.cli.options import (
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


for command in (
    *(estimators.mean, estimators.fit, estimators.gp),
    *(saved.show, saved.update, saved.merge, saved.refit, saved.predict),
    *(saved.diagnose, saved.anova, saved.compare, saved.table),
):
    app.command()(grouped_options(command))


def main() -> None:
    """Run the command. An error in the input is one message and exit status 2."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="priorfit")
    except PriorfitError as error:
        print("Error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2)
