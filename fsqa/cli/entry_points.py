"""A command for each entry point, with an option for each of its parameters."""

import inspect
from collections.abc import Callable
from typing import Annotated

import typer

import fsqa
from fsqa.cli.options import option_for
from fsqa.cli.output import Json, emit, render_run
from fsqa.params import ENTRY_POINTS, EntryPoint


def add_entry_points(app: typer.Typer) -> None:
    for name, params in ENTRY_POINTS.items():
        app.command(name, help=params.__doc__, rich_help_panel="Entry points")(_command(params))


def _command(params: type[EntryPoint]) -> Callable[..., None]:
    def command(as_json: Json, **options: str | None) -> None:
        params.parse(options)  # Fails before the slow imports.
        job = getattr(fsqa, params.entry_point.replace("-", "_"))
        emit(job(**options), as_json, render_run)

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        inspect.Parameter(
            name,
            keyword,
            default=inspect.Parameter.empty if field.is_required() else None,
            annotation=Annotated[str | None, option_for(field)],
        )
        for name, field in params.model_fields.items()
    ]
    parameters.append(inspect.Parameter("as_json", keyword, default=False, annotation=Json))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command
