"""A command for each entry point, with an option for each of its parameters."""

import inspect
from collections.abc import Callable
from typing import Annotated

import typer

from fsqa.cli.options import option_for
from fsqa.cli.output import Json, emit, render_run
from fsqa.params.types import Strict
from fsqa.recipes import RECIPES, run_recipe


def add_entry_points(app: typer.Typer) -> None:
    for name, (params, _) in RECIPES.items():
        app.command(name, help=params.__doc__, rich_help_panel="Entry points")(
            _command(name, params)
        )


def _command(recipe: str, params: type[Strict]) -> Callable[..., None]:
    def command(as_json: Json, **options: str | None) -> None:
        emit(run_recipe(recipe, options), as_json, render_run)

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
