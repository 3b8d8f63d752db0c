"""`fsqa study ...`."""

from pathlib import Path
from statistics import stdev
from typing import Annotated, Any

import typer

import fsqa
from fsqa.cli.output import Json, emit, say, table

app = typer.Typer(help="Run searches and read their results.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The study's name.", metavar="NAME")]
StorageUrl = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Optuna's database. Unset, FSQA_STORAGE, else a local file."),
]


@app.command()
def run(
    study: Annotated[
        str, typer.Argument(help="A study file, or a shipped study's name.", metavar="STUDY")
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting: params.epochs=2."),
    ] = None,
    data_dir: Annotated[
        Path | None, typer.Option(help="What the study's paths are relative to.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Worker processes. Unset, one for each GPU.")
    ] = None,
    storage: StorageUrl = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the trials on this Dask cluster.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the study, show its plan, and stop.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run a study, or continue it."""
    where = {"workers": workers, "storage": storage, "scheduler": scheduler}
    results = fsqa.run_study(study, overrides or (), data_dir, **where, dry_run=dry_run)
    emit(results, as_json, _render_plan if dry_run else _render_outcome)


@app.command()
def show(name: Name, storage: StorageUrl = None, as_json: Json = False) -> None:
    """Show a study's trials, winners and model."""
    emit(fsqa.show_study(name, storage), as_json, _render_study)


@app.command("list")
def list_(storage: StorageUrl = None, as_json: Json = False) -> None:
    """List the studies that have been started."""
    emit(fsqa.list_studies(storage), as_json, _render_list)


@app.command()
def init(
    name: Name,
    output: Annotated[Path | None, typer.Option(help="The file to write: NAME.yaml.")] = None,
    as_json: Json = False,
) -> None:
    """Copy a shipped study here to edit. A new name starts from robustqa."""
    path = fsqa.init_study(name, output)
    emit({"path": str(path)}, as_json, lambda _: say(f"Edit it, then: fsqa study run {path}"))


def _render_plan(plan: dict[str, Any]) -> None:
    objective = plan["objective"]
    say(f"{plan['study']}: {objective['direction']} {objective['metric']} of {plan['entry_point']}")
    say(f"trials per search: {plan['trials_per_search']}, runs in all: {plan['runs']}")
    say(f"workers: {plan['workers']}")
    table(["search", "examples"], plan["searches"].items(), "Data")
    table(["parameter", "value"], ((k, str(v)) for k, v in plan["params"].items()), "Fixed")
    if plan["configurations"]:
        table(["trial", "parameters"], enumerate(plan["configurations"]), "Tried first")
    if plan["search"]:
        table(["parameter", "values"], plan["search"].items(), "Searched")


def _render_list(studies: list[dict[str, Any]]) -> None:
    rows = [
        (s["study"], s["entry_point"], f"{s['finished']}/{s['budget']}", _address(s["model"]))
        for s in studies
    ]
    table(["study", "entry point", "trials", "model"], rows)


def _render_study(results: dict[str, Any]) -> None:
    metric = results["objective"]["metric"]
    rows = [
        (t["domain"], t["number"], t["state"], _value(t), t["params"], t["run_id"])
        for t in results["trials"]
    ]
    table(["search", "trial", "state", metric, "parameters", "run"], rows, "Trials")
    for trial in results["trials"]:
        if trial["cause"]:
            say(f"{trial['domain']} #{trial['number']} failed: {trial['cause']}")
    _render_outcome(results)


def _value(trial: dict[str, Any]) -> Any:
    values = trial["values"] or ()
    return f"{trial['value']:.4g} ± {stdev(values):.2g}" if len(values) > 1 else trial["value"]


def _render_outcome(results: dict[str, Any]) -> None:
    rows = [
        (name, best["number"], best["value"], best["corrected"], best["params"])
        for name, best in results["best"].items()
    ]
    headers = ["search", "trial", results["objective"]["metric"], "corrected", "parameters"]
    table(headers, rows, "Winners (corrected: the score to expect on new examples)")
    scores = results["scores"]
    _render_gains(scores, "dev", "Base against mixture on dev, which chose the winners")
    _render_gains(scores, "test", "Base against mixture on test, which chose nothing")
    if "test/f1" in scores and "base/test/f1" not in scores:
        table(["metric", "value"], [s for s in scores.items() if s[0].startswith("test/")], "Test")
    if results["model"]:
        say(f"\nModel: {_address(results['model'])}")
    say("Open the UI with: fsqa ui")


def _render_gains(scores: dict[str, float], split: str, title: str) -> None:
    keys = [k.removeprefix("base/") for k in scores if k.startswith(f"base/{split}/")]
    prefixes = sorted(key.removesuffix("f1") for key in keys if key.endswith("/f1"))
    rows = []
    for prefix in sorted(prefixes, key=lambda prefix: prefix == f"{split}/"):
        base, ours = scores[f"base/{prefix}f1"], scores[f"{prefix}f1"]
        figures = [base, ours, scores[f"base/{prefix}em"], scores[f"{prefix}em"]]
        cells = [f"{figure:.2f}" for figure in figures]
        name = prefix.removeprefix(f"{split}/").removesuffix("/") or "all"
        rows.append([name, *cells[:2], f"{ours - base:+.2f}", *cells[2:]])
    if rows:
        table(["domain", "base F1", "mixture F1", "gain", "base EM", "mixture EM"], rows, title)


def _address(model: dict[str, Any] | None) -> str | None:
    if model and model["version"]:
        return f"models:/{model['name']}/{model['version']}"
    return model["run_id"] if model else None
