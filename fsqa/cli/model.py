"""`fsqa model ...`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import fsqa
from fsqa.cli import options
from fsqa.cli.output import Json, emit, say, table
from fsqa.stats.tables import abstention_table, comparison_table
from fsqa.stats.wording import evidence_in_words

app = typer.Typer(help="Register, promote, serve and export models.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The registered model.", metavar="NAME")]
REFUSED = 3


@app.command()
def register(
    run: Annotated[
        str, typer.Argument(help="A run that has weights, or logged a model.", metavar="RUN")
    ],
    name: Annotated[str, typer.Option(help="The registered model.")],
    as_json: Json = False,
) -> None:
    """Register a run's model as the new challenger."""
    made = fsqa.register_model(run, name)
    emit(made, as_json, lambda _: say(f"models:/{name}/{made['version']} is the challenger"))


@app.command("list")
def list_(as_json: Json = False) -> None:
    """List the registered versions."""
    found = fsqa.list_models()
    rows = (
        (v["name"], v["version"], ", ".join(v["aliases"]), v["gate"], v["run_id"]) for v in found
    )
    emit(found, as_json, lambda _: table(["model", "version", "aliases", "promotion", "run"], rows))


@app.command()
def promote(
    name: Name,
    version: Annotated[int | None, typer.Option(min=1, help="Unset, the challenger.")] = None,
    data: Annotated[
        str | None, typer.Option(help="Held-out examples. Unset, the test data of its run.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overrule the scores.")] = False,
    reason: Annotated[str | None, typer.Option(help="Why it is forced.")] = None,
    split: options.Split = None,
    encoding: options.Encoding = None,
    columns: options.Columns = None,
    no_answer: options.NoAnswer = None,
    device: options.Device = None,
    as_json: Json = False,
) -> None:
    """Make a version the champion, if held-out data shows it better. A refusal exits 3."""
    decision = fsqa.promote_model(**options.without(locals(), "as_json"))
    emit(decision, as_json, render_decision)
    if not decision["promoted"]:
        raise typer.Exit(REFUSED)


@app.command()
def rollback(name: Name, as_json: Json = False) -> None:
    """Make the previous champion the champion again."""
    done = fsqa.rollback_model(name)
    said = f"Version {done['version']} is the champion again, in place of {done['previous']}."
    emit(done, as_json, lambda _: say(said))


@app.command()
def export(
    model: options.Model,
    output: Annotated[Path, typer.Option(help="A new or empty folder.")],
    format: Annotated[
        Literal["transformers", "onnx"], typer.Option(help="onnx runs as it is, with no torch.")
    ] = "transformers",
    int8: Annotated[
        bool, typer.Option("--int8", help="Quantise, if that loses no more than 1 F1.")
    ] = False,
    data: Annotated[
        str | None, typer.Option(help="Questions to check --int8 on. Unset, its dev questions.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a model as plain transformers folders, or as ONNX with a script that runs it."""
    emit(fsqa.export_model(model, output, format, int8=int8, data=data), as_json, _render_export)


def _render_export(done: dict[str, Any]) -> None:
    if check := done.get("int8"):
        rows = ([name, *check[name].values()] for name in ("fp32", "int8"))
        table(["", "F1", "ms per question"], rows, f"On {check['questions']:,} questions, here")
    say("\n".join(done["folders"]))


@app.command()
def serve(
    model: options.Model,
    port: options.Port = 8000,
    gate: options.Gate = None,
    abstain: options.Abstain = None,
    device: options.Device = None,
    precision: options.Precision = None,
) -> None:
    """Answer HTTP requests on 127.0.0.1."""
    fsqa.serve_model(model, port, gate, abstain=abstain, device=device, precision=precision)


def render_decision(decision: dict[str, Any], *, with_table: bool = True) -> None:
    name, version, outcome = (decision[key] for key in ("name", "version", "outcome"))
    if decision["table"] and with_table:
        render_comparison(decision["table"], decision["against"], f"version {version}")
    if decision["table"]:
        say(evidence_in_words(decision["data"]))
    if summary := decision.get("summary"):
        say(summary)
    for objection in decision["objections"]:
        say(objection)
    if outcome == "refused":
        say(f"Refused: version {version} of {name} is not promoted.")
        more = "`repeats`" if "objective" in decision else "held-out examples (--data)"
        say(
            f"It can still be used as models:/{name}/{version}. More {more} "
            "can show a smaller gain, and --force --reason TEXT overrules the evidence."
        )
    else:
        say(f"{outcome.capitalize()}: version {version} is models:/{name}@champion")


def render_comparison(rows: list[Any], old: str, new: str, title: str | None = None) -> None:
    table(*comparison_table(rows, old, new), title)
    if apart := abstention_table(rows, old, new):
        say("")
        table(*apart)
