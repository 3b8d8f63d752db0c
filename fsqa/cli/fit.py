"""`fsqa fit`."""

from typing import Annotated, Any

import typer

import fsqa
from fsqa.cli.options import Columns, Encoding, NoAnswer
from fsqa.cli.output import Json, emit, say
from fsqa.cli.study import render_outcome, render_plan
from fsqa.stats.wording import fit_summary


def fit(
    data: Annotated[
        list[str],
        typer.Argument(
            help="Labelled questions or texts: files, folders or URLs, or a tasks file.",
            metavar="DATA...",
        ),
    ],
    name: Annotated[
        str | None, typer.Option(help="The study and the model. Unset, the data's name.")
    ] = None,
    test: Annotated[
        str | None, typer.Option(help="Held-out examples to judge the model on.")
    ] = None,
    model: Annotated[
        list[str] | None, typer.Option(help="A base to consider. Repeat it for more.")
    ] = None,
    max_latency: Annotated[
        float | None, typer.Option(metavar="MS", help="The most that one example may take here.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(help="Such as 30m. Unset, 4m for each domain or task.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change the study: params.epochs=2."),
    ] = None,
    encoding: Encoding = None,
    columns: Columns = None,
    no_answer: NoAnswer = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan, and stop.")] = False,
    as_json: Json = False,
) -> None:
    """Find the best model for labelled questions or texts, and register and promote it."""
    options: dict[str, Any] = {"test": test, "max_latency": max_latency, "time": time}
    options |= {"encoding": encoding, "columns": columns, "no_answer": no_answer}
    results = fsqa.fit(
        data, name, models=model or (), overrides=overrides or (), dry_run=dry_run, **options
    )
    emit(results, as_json, render_plan if dry_run else _render)


def _render(results: dict[str, Any]) -> None:
    render_outcome(results)
    say("")
    for line in fit_summary(results):
        say(line)
