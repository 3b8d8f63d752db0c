"""`fsqa evaluate` and `fsqa predict`."""

from typing import Annotated, Any, Literal

import typer

import fsqa
from fsqa.cli.entry_points import option_for
from fsqa.cli.output import Json, emit, table
from fsqa.params import Hardware

app = typer.Typer()

Model = Annotated[
    str, typer.Argument(help="A Hub id, a folder, a run id or models:/NAME@ALIAS.", metavar="MODEL")
]
Split = Annotated[
    Literal["train", "dev", "test"], typer.Option(help="Which files of a tasks file to use.")
]
Device = Annotated[str | None, option_for(Hardware.model_fields["device"])]
Precision = Annotated[str | None, option_for(Hardware.model_fields["precision"])]


@app.command(rich_help_panel="Models")
def evaluate(
    model: Model,
    data: Annotated[str, typer.Option(help="Labelled files or folders, or a tasks file.")],
    split: Split = "dev",
    device: Device = None,
    precision: Precision = None,
    as_json: Json = False,
) -> None:
    """Score a model on labelled data."""
    scores = fsqa.evaluate(model, data, split=split, device=device, precision=precision)
    emit(scores, as_json, _render_scores)


@app.command(rich_help_panel="Models")
def predict(
    model: Model,
    data: Annotated[str | None, typer.Option(help="Files or folders, or a tasks file.")] = None,
    question: Annotated[str | None, typer.Option(help="One question, in place of --data.")] = None,
    context: Annotated[str | None, typer.Option(help="The passage that answers it.")] = None,
    domain: Annotated[str | None, typer.Option(help="The domain of what is asked.")] = None,
    task: Annotated[str | None, typer.Option(help="A multitask model's task.")] = None,
    text: Annotated[str | None, typer.Option(help="One text, in place of --data.")] = None,
    text_pair: Annotated[str | None, typer.Option(help="The second text of a pair.")] = None,
    split: Split = "dev",
    device: Device = None,
    precision: Precision = None,
    as_json: Json = False,
) -> None:
    """Answer questions, or label texts."""
    asked = {"question": question, "context": context, "domain": domain}
    asked |= {"task": task, "text": text, "text_pair": text_pair, "split": split}
    rows = fsqa.predict(model, data, **asked, device=device, precision=precision)
    emit(rows, as_json, lambda _: table(list(rows[0]), (list(row.values()) for row in rows)))


def _render_scores(result: dict[str, Any]) -> None:
    table(["metric", "value"], result["metrics"].items(), f"{result['count']} examples")
