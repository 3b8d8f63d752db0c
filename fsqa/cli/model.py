"""`fsqa model ...`."""

from typing import Annotated

import typer

import fsqa
from fsqa.cli.output import Json, emit, say

app = typer.Typer(help="Work with the model registry.", no_args_is_help=True)


@app.command()
def register(
    run: Annotated[str, typer.Argument(help="A run that has weights.", metavar="RUN")],
    name: Annotated[str, typer.Option(help="The registered model.")],
    as_json: Json = False,
) -> None:
    """Register a run's model as the new challenger."""
    made = fsqa.register_model(run, name)
    emit(made, as_json, lambda _: say(f"models:/{name}/{made['version']} is the challenger"))
