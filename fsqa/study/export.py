"""A study as one SQLite file, made afresh from its trials and its runs' artifacts."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import optuna
from sqlite_utils import Database

from fsqa import progress
from fsqa.data.examples import Example
from fsqa.data.files import replacing
from fsqa.study.metadata import StudyMetadata, dev_examples
from fsqa.study.ranking import MEASURED, is_feasible, winner_of
from fsqa.study.results import open_study, searches_of
from fsqa.tracking import store
from fsqa.tracking.runs import Run, latest_metrics
from fsqa.tracking.scores import epoch_scores, scored_epochs

Row = dict[str, Any]

# SQLite's mark of whose file this is: "fsqa" in ASCII.
_APPLICATION = 0x66737161


def export_study(name: str, output: str | Path, storage: str | None = None) -> dict[str, Any]:
    """Writes a study's trials, epochs and per-example results as one SQLite file."""
    metadata, found = open_study(name, storage)
    with replacing(output, _is_export) as draft, closing(Database(draft)) as db:
        db.executescript(f"pragma application_id = {_APPLICATION}; pragma synchronous = off")
        for search, study in searches_of(metadata, found).items():
            examples = enumerate(dev_examples(metadata, search))
            rows = ({"search": search, "example": at} | _example(e) for at, e in examples)
            db.table("examples").insert_all(rows, pk=("search", "example"))
            _add_trials(db, metadata, search, study)
        for table in {"epochs", "results"} & set(db.table_names()):
            db.table(table).create_index(["search", "trial", "epoch"])
        counts = {table.name: table.count for table in db.tables}
    return {"output": str(output), "tables": counts}


def _is_export(path: Path) -> bool:
    with path.open("rb") as file:
        return int.from_bytes(file.read(72)[68:]) == _APPLICATION


def _example(example: Any) -> dict[str, Any]:
    if isinstance(example, Example):
        names = ("id", "domain", "question", "context", "answers")
    else:
        names = ("id", "task", "texts", "label")  # type: ignore[assignment]
    return {name: getattr(example, name) for name in names}


def _add_trials(db: Database, metadata: StudyMetadata, search: str, study: optuna.Study) -> None:
    winner, metrics, trials = winner_of(study), latest_metrics(metadata.name), study.trials
    rows, seeds = [], []
    for trial in trials:
        where, runs = {"search": search, "trial": trial.number}, trial.user_attrs.get("runs", [])
        runs = [run for run in runs if run in metrics and runs[0] in metrics]
        seeds += [(where | {"repeat": repeat}, run) for repeat, run in enumerate(runs)]
        row = {
            "state": trial.state.name,
            "value": trial.value,
            "winner": bool(winner and trial.number == winner.number),
            "kept_epoch": metrics[runs[0]].get("best/epoch") if runs else None,
            "params": trial.user_attrs["config"],
            "measured": trial.user_attrs.get(MEASURED, {}),
            "feasible": is_feasible(trial),
            "run_id": trial.user_attrs.get("run_id"),
            "cause": trial.user_attrs.get("cause"),
        }
        rows.append(where | row)
    types = {"value": float, "kept_epoch": int, "run_id": str, "cause": str}
    db.table("trials").insert_all(rows, pk=("search", "trial"), columns=types)

    def of_each_seed(label: str, read: Callable[[str], Iterable[Row]]) -> Iterator[Row]:
        with progress.bar(f"reading the {label} of {search}", len(seeds)) as advance:
            for where, run in seeds:
                yield from (where | row for row in read(run))
                advance(1)

    db.table("epochs").insert_all(of_each_seed("epochs", lambda run: _epochs(run, metrics[run])))
    if metadata.trains:
        db.table("results").insert_all(of_each_seed("results", lambda run: _results(Run(run))))


def _epochs(run_id: str, metrics: Iterable[str]) -> Iterator[Row]:
    for metric in metrics:
        for point in store.client().get_metric_history(run_id, metric):
            yield {"epoch": point.step, "metric": metric, "value": point.value}


def _results(run: Run) -> Iterator[Row]:
    for epoch in scored_epochs(run):
        for at, row in enumerate(run.read_table(epoch_scores(epoch))):
            names = (
                ("prediction", "score") if "task" in row else ("answer", "start", "end", "f1", "em")
            )
            yield {"epoch": epoch, "example": at} | {name: row[name] for name in names}
