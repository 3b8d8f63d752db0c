"""`fsqa evaluate` and `fsqa predict`."""

import sys
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Any

import typer

import fsqa
from fsqa.cli import options
from fsqa.cli.output import Json, emit, say, table
from fsqa.cli.terminal import import_slowly, printable
from fsqa.data.writers import Format

app = typer.Typer()

Task = Annotated[str | None, typer.Option(help="The task, if the model has several.")]


@app.command(rich_help_panel="Models")
def evaluate(
    model: options.Model,
    data: Annotated[str, typer.Option(help="Labelled files, folders or URLs, or a tasks file.")],
    output: Annotated[
        Path | None, typer.Option(help="Write each example's answer and score to this file.")
    ] = None,
    task: Task = None,
    split: options.Split = None,
    gate: options.Gate = None,
    abstain: options.Abstain = None,
    encoding: options.Encoding = None,
    columns: options.Columns = None,
    no_answer: options.NoAnswer = None,
    device: options.Device = None,
    precision: options.Precision = None,
    as_json: Json = False,
) -> None:
    """Score a model on labelled data."""
    given = options.without(locals(), "as_json")
    import_slowly("fsqa.serving.evaluate")
    emit(fsqa.evaluate(**given), as_json, _render_scores)


@app.command(rich_help_panel="Models")
def predict(
    model: options.Model,
    data: Annotated[str | None, typer.Option(help="Files, folders, URLs or a tasks file.")] = None,
    question: Annotated[str | None, typer.Option(help="One question, in place of --data.")] = None,
    context: Annotated[str | None, typer.Option(help="The passage that answers it.")] = None,
    documents: Annotated[
        Path | None,
        typer.Option(
            help="In place of a passage: a file or folder of text, Markdown, HTML or PDF."
        ),
    ] = None,
    domain: Annotated[str | None, typer.Option(help="The domain of what is asked.")] = None,
    task: Task = None,
    text: Annotated[str | None, typer.Option(help="One text, in place of --data.")] = None,
    text_pair: Annotated[str | None, typer.Option(help="The second text of a pair.")] = None,
    top_k: Annotated[
        int | None, typer.Option(metavar="K", help="Give up to K distinct answers.")
    ] = None,
    min_confidence: Annotated[
        float | None, typer.Option(metavar="P", help="Withhold answers under this, from 0 to 1.")
    ] = None,
    output: Annotated[Path | None, typer.Option(help="Write to this file.")] = None,
    format: Annotated[
        Format | None,
        typer.Option(help="squad is an object of answers by id. Unset, the output's extension."),
    ] = None,
    split: options.Split = None,
    gate: options.Gate = None,
    abstain: options.Abstain = None,
    encoding: options.Encoding = None,
    columns: options.Columns = None,
    no_answer: options.NoAnswer = None,
    device: options.Device = None,
    precision: options.Precision = None,
    as_json: Json = False,
) -> None:
    """Answer questions, or label texts."""
    asked = options.without(locals(), "model", "data", "output", "format", "as_json")
    if as_json and not output and format in ("csv", "jsonl"):
        raise fsqa.InputError(f"--json prints one JSON document, and --format {format} does not")
    import_slowly("fsqa.serving.predict")
    if output:
        done = fsqa.save_predictions(model, data, output=output, format=format, **asked)
        emit(done, as_json, lambda _: say(f"Wrote {done['count']:,} predictions to {output}"))
        return
    if not (format or as_json):
        found = fsqa.predict(model, data, **asked)
        names = [name for name in found[0] if name != "alternatives"]
        lines = (line for row in found for line in (row, *row.get("alternatives", ())))
        table(names, ([line.get(name) for name in names] for line in lines))
        return
    from fsqa.serving.predict import print_predictions

    # Printed at the end, so that a failure leaves no half document and the bar overwrites nothing.
    with TemporaryFile("w+", encoding="utf-8", newline="") as spool:
        print_predictions(model, data, asked, format or "json", spool)
        spool.seek(0)
        for line in spool:
            text = line.rstrip("\r\n")
            sys.stdout.write(printable(text) + line[len(text) :])


def _render_scores(result: dict[str, Any]) -> None:
    table(["metric", "value"], result["metrics"].items(), f"{result['count']} examples")
    if rows := result["thresholds"]:
        headers = ["--min-confidence", "percent answered", *list(rows[0])[2:]]
        table(headers, (list(row.values()) for row in rows), "The answers above each confidence")
    if result["trained_on"]:
        say("Not held out: the model was trained on all of these, so these are training scores.")
    elif chosen := result["chosen_on"]:
        say(f"Not held out: {chosen:,} of these chose the model, so the scores are too high.")
