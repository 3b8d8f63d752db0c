"""Arguments and options that several commands share."""

from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from fsqa import params


def option_for(field: FieldInfo) -> Any:
    """A parameter's option. It is read as text, and the parameter's own definition checks it."""
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    default = not field.is_required() and field.default is not None and str(field.default)
    return typer.Option(
        help=field.description, metavar="|".join(choices) or "VALUE", show_default=default
    )


Model = Annotated[
    str, typer.Argument(help="A Hub id, a folder, a run id or models:/NAME@ALIAS.", metavar="MODEL")
]
Split = Annotated[
    Literal["train", "dev", "test"] | None,
    typer.Option(help="Which files of a tasks file to use."),
]
Gate = Annotated[
    params.Gate | None, typer.Option(help="How a question finds its expert. Unset, as composed.")
]
Abstain = Annotated[
    bool | None,
    typer.Option(
        help="Whether a reader may give no answer. Unset, if it was trained on unanswerable "
        "questions, or is a plain reader being evaluated on some."
    ),
]
Port = Annotated[int, typer.Option(help="The port on 127.0.0.1.")]
Device = Annotated[str | None, option_for(params.Hardware.model_fields["device"])]
Precision = Annotated[str | None, option_for(params.Hardware.model_fields["precision"])]
Encoding = Annotated[str | None, option_for(params.FileOptions.model_fields["encoding"])]
Columns = Annotated[str | None, option_for(params.FileOptions.model_fields["columns"])]
NoAnswer = Annotated[str | None, option_for(params.FileOptions.model_fields["no_answer"])]


def without(arguments: dict[str, Any], *names: str) -> dict[str, Any]:
    """A command's arguments, for the function of the same signature."""
    return {name: value for name, value in arguments.items() if name not in names}
