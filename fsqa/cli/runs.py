"""`fsqa run ...` and `fsqa gc`."""

import sys
from typing import Annotated, Any

import typer
from rich.filesize import decimal

import fsqa
from fsqa.cli.output import Json, emit, render_run, say, table
from fsqa.stats.tables import comparison_table, dev_table

app = typer.Typer(help="Inspect and repeat runs.", no_args_is_help=True)

RunId = Annotated[str, typer.Argument(help="A run id.", metavar="RUN")]


@app.command("list")
def list_(
    study: Annotated[str | None, typer.Option(help="Only this study's runs.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=50_000, help="How many of the newest.")] = 30,
    as_json: Json = False,
) -> None:
    """List the newest runs."""
    columns = ["run_id", "name", "study", "status", "started", "dev"]
    runs = fsqa.list_runs(study, limit)
    emit(runs, as_json, lambda _: table(columns, ([run[c] for c in columns] for run in runs)))


@app.command()
def show(run: RunId, as_json: Json = False) -> None:
    """Show a run, with the `mlflow run` command that repeats it."""
    emit(fsqa.show_run(run), as_json, _render_shown)


@app.command()
def compare(
    runs: Annotated[list[str], typer.Argument(help="Two or more run ids.", metavar="RUN...")],
    as_json: Json = False,
) -> None:
    """Put runs side by side."""
    emit(fsqa.compare_runs(runs), as_json, _render_compared)


@app.command()
def reproduce(run: RunId, as_json: Json = False) -> None:
    """Run it again from its stored configuration, and report what differs."""
    emit(fsqa.reproduce_run(run), as_json, _render_reproduced)


def gc(
    yes: Annotated[bool, typer.Option("--yes", help="Delete without asking.")] = False,
    as_json: Json = False,
) -> None:
    """Show the weights and caches that nothing needs, and offer to delete them."""
    garbage = fsqa.find_garbage()
    total = decimal(sum(item.bytes for item in garbage))
    if garbage and not as_json:
        table(["what", "size", "why"], ((g.what, decimal(g.bytes), g.why) for g in garbage))
        yes = yes or (sys.stdin.isatty() and typer.confirm(f"Delete {total}?"))
    for item in garbage if yes else ():
        item.delete()
    said = f"Freed {total}." if yes else f"Nothing was deleted. `fsqa gc --yes` frees {total}."
    items = [{"what": g.what, "bytes": g.bytes, "why": g.why} for g in garbage]
    emit(
        {"items": items, "deleted": yes},
        as_json,
        lambda _: say(said if garbage else "Nothing to free."),
    )


def _render_shown(run: dict[str, Any]) -> None:
    say(f"{run['name']}: {run['status']}" + (f" ({run['cause']})" if run["cause"] else "") + "\n")
    table(["parameter", "value"], ((k, str(v)) for k, v in run["params"].items() if v is not None))
    say("")
    render_run(run)
    if run["command"]:
        say(f"Repeat it with:\n{run['command']}")


def _render_compared(found: dict[str, Any]) -> None:
    headers = [run_id[:8] for run_id in found["runs"]]
    for kind, title in (("params", "Parameters that differ"), ("metrics", "Metrics")):
        table(["", *headers], ([name, *values] for name, values in found[kind].items()), title)
    for pair in found["paired"]:
        compared = pair["table"], headers[0], pair["run_id"][:8]
        if pair["held_out"]:
            table(*comparison_table(*compared), "Held-out test set")
        else:
            table(*dev_table(*compared), "Dev set, which chose these weights and is not held out")


def _render_reproduced(run: dict[str, Any]) -> None:
    if run["changes"]:
        rows = ([name, *values] for name, values in run["changes"].items())
        table(["", "then", "now"], rows, "Changed since the first run")
    else:
        say("The data, the code and the libraries are the same.")
    if run["differences"]:
        rows = ([name, a, b, b - a] for name, (a, b) in run["differences"].items())
        table(["metric", "then", "now", "difference"], rows, "Metrics that differ")
    else:
        say("Every metric is the same.")
    say(f"run {run['run_id']}")
