"""`fsqa study ...`."""

import sys
from contextlib import redirect_stdout
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

import fsqa
from fsqa.cli.model import render_comparison, render_decision
from fsqa.cli.output import Json, emit, say, table
from fsqa.cli.terminal import err
from fsqa.stats.tables import (
    abstention_table,
    dev_table,
    leaders_table,
    pareto_table,
    screen_table,
    test_scores,
    trials_table,
    winners_table,
)
from fsqa.stats.wording import aims, caveats, digits_for, headline, standing, with_interval

app = typer.Typer(help="Run searches and read their results.", no_args_is_help=True)

_MOST_TRIALS = 200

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
    where: dict[str, Any] = {"workers": workers, "storage": storage, "scheduler": scheduler}
    try:
        with redirect_stdout(sys.stderr):  # What a function prints is no result.
            results = fsqa.run_study(study, overrides or (), data_dir, **where, dry_run=dry_run)
    except KeyboardInterrupt:
        err.print("stopped; the same command continues, and keeps the finished trials")
        raise
    emit(results, as_json, render_plan if dry_run else render_outcome)


@app.command()
def show(name: Name, storage: StorageUrl = None, as_json: Json = False) -> None:
    """Show a study's trials, winners and model."""
    emit(fsqa.show_study(name, storage), as_json, _render_study)


@app.command()
def compare(
    names: Annotated[list[str], typer.Argument(help="Two or more studies.", metavar="NAME...")],
    storage: StorageUrl = None,
    as_json: Json = False,
) -> None:
    """Show how studies differ, what each found, and at what cost."""
    emit(fsqa.compare_studies(names, storage=storage), as_json, _render_comparison)


@app.command("list")
def list_(storage: StorageUrl = None, as_json: Json = False) -> None:
    """List the studies that have been started."""
    emit(fsqa.list_studies(storage), as_json, _render_list)


@app.command()
def init(
    name: Name,
    output: Annotated[Path | None, typer.Option(help="The file to write: NAME.yaml.")] = None,
    template: Annotated[
        str | None, typer.Option(help="function, project, or another shipped study.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Copy a shipped study here to edit. With no template, a new name starts from robustqa."""
    path = fsqa.init_study(name, output, template)
    emit({"path": str(path)}, as_json, lambda _: say(f"Edit it, then: fsqa study run {path}"))


@app.command()
def report(
    name: Name,
    output: Annotated[Path | None, typer.Option(help="Unset, NAME-report.html.")] = None,
    storage: StorageUrl = None,
    as_json: Json = False,
) -> None:
    """Write a study's results as one HTML page, and log it on the study's run."""
    emit(fsqa.report_study(name, output, storage), as_json, lambda done: say(done["output"]))


@app.command()
def export(
    name: Name,
    output: Annotated[Path, typer.Option(help="The SQLite file to write.")],
    storage: StorageUrl = None,
    as_json: Json = False,
) -> None:
    """Write a study's trials, epochs and per-example results as one SQLite file."""
    done = fsqa.export_study(name, output, storage)
    emit(done, as_json, lambda _: table(["table", "rows"], done["tables"].items(), str(output)))


def render_plan(plan: dict[str, Any]) -> None:
    say(f"{plan['study']}: {aims(plan)}, running {plan['entry_point']}")
    say(f"trials per search: {plan['trials_per_search']}, runs in all: {plan['runs']}")
    say(f"workers: {plan['workers']}")
    if plan["timeout"]:
        say(f"time limit: {timedelta(seconds=round(plan['timeout']))}")
    if plan["screen"]:
        say(f"bases to screen: {', '.join(plan['screen'])}")
    table(["search", "examples"], plan["searches"].items(), "Data")
    table(["parameter", "value"], ((k, str(v)) for k, v in plan["params"].items()), "Fixed")
    if plan["configurations"]:
        table(["trial", "parameters"], enumerate(plan["configurations"]), "Tried first")
    if plan["search"]:
        table(["parameter", "values"], plan["search"].items(), "Searched")


def _render_list(studies: list[dict[str, Any]]) -> None:
    def row(study: dict[str, Any]) -> list[Any]:
        trials = f"{study['finished']}/{study['budget']}{'' if study['ended'] else ', unfinished'}"
        best = ", ".join(f"{value:.4g}" for value in study["best"].values())
        model = _address(study["model"])
        return [study["study"], study["entry_point"], trials, study["metric"], best, model]

    table(["study", "entry point", "trials", "objective", "best", "model"], map(row, studies))


def _render_comparison(found: dict[str, Any]) -> None:
    names = found["studies"]
    if found["settings"]:
        rows = (
            [key, *("" if v is None else str(v) for v in each)]
            for key, each in found["settings"].items()
        )
        table(["setting", *names], rows, "What differs")
    winners = [
        (search, name, objective["metric"], best["value"], best["corrected"], best["params"])
        for search, each in found["best"].items()
        for name, objective, best in zip(names, found["objectives"], each, strict=True)
        if best
    ]
    table(["search", "study", "objective", "best", "corrected", "parameters"], winners, "Winners")
    points = [(name, *point.values()) for name, each in found["progress"].items() for point in each]
    table(["study", "search", "trials", "seconds", "best so far"], points, "Progress against cost")
    for pair in found["paired"]:
        title = f"On the {pair['split']} examples that both scored"
        render_comparison(pair["table"], names[0], pair["study"], title)
    if not found["paired"]:
        say("\nThey have no scored examples in common, so there is no paired interval.")


def _render_study(results: dict[str, Any]) -> None:
    trials, (headers, rows) = results["trials"], trials_table(results)
    if len(rows) > _MOST_TRIALS:
        say(f"The last {_MOST_TRIALS} of {len(rows):,} trials. --json and `study export` have all.")
    # A cause may be long, so each gets a line of its own.
    table(headers[:-1], (row[:-1] for row in rows[-_MOST_TRIALS:]), "Trials")
    for trial in trials[-_MOST_TRIALS:]:
        if trial["cause"]:
            say(f"{trial['domain']} #{trial['number']} failed: {trial['cause']}")
    render_outcome(results)


def render_outcome(results: dict[str, Any]) -> None:
    metric, winners = results["objective"]["metric"], results["best"]
    baseline, tested = results["baseline"], results["comparisons"]["test"]
    if said := headline(results):
        say(f"\n{said}")
    if tested:
        render_comparison(tested, baseline, "model", "Held-out test set")
    elif scores := test_scores(results):
        table(["metric", "value"], scores, "Held-out test set")
    if results["screen"]:
        table(*screen_table(results), "Bases, untrained")
    table(*leaders_table(results), "Winners" if results["ended"] else "Leaders so far")
    if "pareto" in results:
        table(*pareto_table(results), "The Pareto set: no trial beats these in every objective")
    if compared := results["comparisons"]["dev"]:
        source = "Out-of-fold scores" if results["out_of_fold"] else "Dev set"
        table(*dev_table(compared, baseline), f"{source}, which chose the winners")
        if apart := abstention_table(compared, baseline, "model"):
            say("")
            table(*apart)
    if results["ended"] and any(best["gain"] for best in winners.values()):
        table(*winners_table(results), f"{metric}, corrected for selection bias")
    for best in winners.values() if len(winners) == 1 else ():
        if first := best["gain_over_first"]:
            gain = with_interval(first, digits_for(best["value"]), "+")
            say(f"Against trial 0 alone, the search gained {gain}: {first['verdict']}.")
    for caveat in caveats(results):
        say(caveat)
    decision, now = results["promotion"], results["standing"]
    # The study's own decision, unless it has been overtaken.
    if (
        decision
        and now
        and len(now["decisions"]) == 1
        and decision["promoted"] == ("champion" in now["aliases"])
    ):
        say("\nPromotion")
        render_decision(decision, with_table=decision["table"] != tested)
    elif said := standing(results):
        say(f"\n{said}")
    if results["model"]:
        say(f"\nModel:  {_address(results['model'])}")
    say(f"Report: fsqa study report {results['study']}")
    if results["link"]:
        say(f"UI:     fsqa ui, then {results['link']}")


def _address(model: dict[str, Any] | None) -> str | None:
    if model and model["version"]:
        return f"models:/{model['name']}/{model['version']}"
    return model["run_id"] if model else None
