"""The program. Each command imports the library when it runs, so that --help is instant."""

import functools
import os
import signal
import sys
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer
from typer import Option

import priorfit
from priorfit.cli import estimators, questions, saved
from priorfit.cli.options import grouped_options
from priorfit.errors import PriorfitError
from priorfit.report.sheet import printable

app = typer.Typer(
    help="Maximum likelihood and maximum a posteriori estimates side by side.\n\n"
    'Try: priorfit mean 6.3 6.5 6.2 6.6 6.4 --prior "6 +- 0.1"',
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


def _taking_turns(command: Callable[..., None]) -> Callable[..., None]:
    """Lock the file of --save for the whole command, which may read it before replacing it."""

    @functools.wraps(command)
    def run(**values: object) -> None:
        if not (path := values.get("save")):
            return command(**values)
        from priorfit.data.output import locked  # noqa: PLC0415

        message = f"Waiting for another command that saves {printable(str(path))}."
        with locked(str(path), on_wait=lambda: print(message, file=sys.stderr)):
            return command(**values)

    return run


for command in (
    estimators.mean,
    estimators.fit,
    estimators.gp,
    saved.show,
    saved.update,
    saved.merge,
    saved.refit,
    saved.predict,
    questions.means,
    questions.contrasts,
    questions.slopes,
    questions.invert,
    saved.diagnose,
    saved.anova,
    saved.compare,
    saved.table,
):
    # A negative number looks like an option, so the commands that take numbers check their own.
    settings = {"ignore_unknown_options": command in (estimators.mean, questions.invert)}
    app.command(context_settings=settings)(_taking_turns(grouped_options(command)))


def main() -> None:
    """Run the command. An error in the input is one message and exit status 2."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    _unwind_when_stopped()
    try:
        try:
            # A formula can hold * and ~, and the reader expands patterns itself.
            app(prog_name="priorfit", windows_expand_args=False)
        finally:
            print(end="", flush=True)
    except PriorfitError as error:
        _fail(str(error))
    except OSError as error:
        if error.filename:
            _fail(f"Cannot use {error.filename}: {error.strerror}. Check the path.")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python's last flush would fail again
        if isinstance(error, BrokenPipeError):  # the reader has seen enough
            sys.exit(1)
        _fail(
            f"Cannot write the output: {error.strerror or error}. Send it to a place with room. "
            "Files named by options, such as --save, may already be written."
        )


def _unwind_when_stopped() -> None:
    """Leave by an exception, as on Ctrl-C, so that drafts and locks are removed."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP
            signal.signal(number, lambda received, _: sys.exit(128 + received))


def _fail(message: str) -> NoReturn:
    print("Error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    sys.exit(2)
