"""`fsqa project ...`."""

from typing import Annotated, Any

import typer

import fsqa
from fsqa.cli.output import Json, emit, render_run, say, table
from fsqa.errors import InputError
from fsqa.params.types import EnvManager

app = typer.Typer(help="Register MLflow projects for studies to sweep.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The project's name.", metavar="NAME")]


@app.command()
def register(
    uri: Annotated[str, typer.Argument(help="A folder or a git URL.", metavar="URI")],
    name: Annotated[str | None, typer.Option(help="Unset, the MLproject file's name.")] = None,
    version: Annotated[str | None, typer.Option(help="A commit, tag or branch.")] = None,
    as_json: Json = False,
) -> None:
    """Record a project, pinned to a commit if it is under git."""
    emit(fsqa.register_project(uri, name, version), as_json, _render_project)


@app.command("list")
def list_(as_json: Json = False) -> None:
    """List the registered projects."""
    projects = fsqa.list_projects()
    rows = ((p["name"], p["uri"], p["commit"], ", ".join(p["entry_points"])) for p in projects)
    emit(projects, as_json, lambda _: table(["project", "from", "commit", "entry points"], rows))


@app.command()
def show(name: Name, as_json: Json = False) -> None:
    """Show a project's entry points and parameters."""
    emit(fsqa.show_project(name), as_json, _render_project)


@app.command()
def remove(name: Name, as_json: Json = False) -> None:
    """Forget a project. Its runs stay."""
    emit(fsqa.remove_project(name), as_json, lambda _: say(f"Removed {name}."))


@app.command()
def run(
    name: Name,
    entry_point: Annotated[
        str, typer.Argument(help="One of the project's entry points.", metavar="ENTRY_POINT")
    ],
    params: Annotated[
        list[str] | None, typer.Option("-P", metavar="KEY=VALUE", help="A parameter.")
    ] = None,
    env_manager: Annotated[
        EnvManager | None, typer.Option(help="Unset, what the MLproject file asks for.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run one of a project's entry points."""
    if malformed := [param for param in params or () if "=" not in param]:
        raise InputError(f"-P {malformed[0]}: expected KEY=VALUE")
    values = dict(param.split("=", 1) for param in params or ())
    emit(fsqa.run_project(name, entry_point, values, env_manager), as_json, render_run)


def _render_project(project: dict[str, Any]) -> None:
    commit = f" at {project['commit']}" if project["commit"] else ""
    say(f"{project['name']}: {project['uri']}{commit}")
    for name, parameters in project["entry_points"].items():
        rows = (
            (key, p["type"], "required" if p["default"] is None else p["default"])
            for key, p in parameters.items()
        )
        table(["parameter", "type", "default"], rows, name)
