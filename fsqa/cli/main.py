"""The `fsqa` program. Nothing heavy is imported until a command needs it."""

import sys
import traceback
from typing import Annotated

import typer

import fsqa
from fsqa.cli import data, fit, inference, model, options, project, runs, study
from fsqa.cli.entry_points import add_entry_points
from fsqa.cli.terminal import err, printable, reporting
from fsqa.errors import FsqaError, InputError, describe, is_outage, redact
from fsqa.interrupts import handle_interrupts
from fsqa.processes import tune_process

_BAD_PATHS = (FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)

app = typer.Typer(
    help=fsqa.__doc__, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
app.command(rich_help_panel="Studies")(fit.fit)
app.add_typer(study.app, name="study", rich_help_panel="Studies")
app.add_typer(runs.app, name="run", rich_help_panel="Studies")
app.add_typer(project.app, name="project", rich_help_panel="Studies")
app.add_typer(data.app, name="data", rich_help_panel="Studies")
app.command(rich_help_panel="Studies")(runs.gc)
add_entry_points(app)
app.add_typer(inference.app)
app.add_typer(model.app, name="model", rich_help_panel="Models")


@app.command(rich_help_panel="Studies")
def ui(port: options.Port = 5000) -> None:
    """Open this folder's runs and models in MLflow's UI."""
    from fsqa.tracking.ui import serve_ui

    serve_ui(port)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fsqa {fsqa.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Also show tracebacks of failed trials.")
    ] = False,
) -> None:
    context.with_resource(reporting(verbose=verbose))


def main() -> None:
    tune_process()
    handle_interrupts()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="fsqa")
    except Exception as error:
        if isinstance(error, (FsqaError, *_BAD_PATHS)):
            message = f"error: {error}"
        elif is_outage(error):
            message = f"error: {describe(error)}\nFix that, and the same command will continue."
        else:
            message = traceback.format_exc()
        err.print(printable(redact(message)), style="red")
        sys.exit(2 if isinstance(error, (InputError, *_BAD_PATHS)) else 1)
