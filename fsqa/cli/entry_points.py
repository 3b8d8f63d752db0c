"""A command for each entry point, with an option for each of its parameters."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

import fsqa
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


def option_for(field: FieldInfo) -> Any:
    """Every option is read as text, and the parameter's own definition checks it."""
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    default = not field.is_required() and field.default is not None and str(field.default)
    return typer.Option(
        help=field.description, metavar="|".join(choices) or "VALUE", show_default=default
    )
