"""A study as one SQLite file, made afresh from its trials and its runs' artifacts."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import optuna
from sqlite_utils import Database

from fsqa import progress
from fsqa.data.examples import Example
from fsqa.data.files import replacing
from fsqa.study.metadata import dev_examples
from fsqa.study.ranking import MEASURED, is_feasible, runs_of, winner_of
from fsqa.study.results import open_study, searches_of
from fsqa.tracking import store
from fsqa.tracking.runs import Run
from fsqa.tracking.scores import epoch_scores, scored_epochs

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
            _add_trials(db, search, study)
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


def _add_trials(db: Database, search: str, study: optuna.Study) -> None:
    winner = winner_of(study)
    types = {"value": float, "kept_epoch": int, "run_id": str, "cause": str}
    with progress.bar(f"reading {search}", len(study.trials)) as advance:
        for trial in study.trials:
            runs, where = runs_of(trial), {"search": search, "trial": trial.number}
            row = where | {
                "state": trial.state.name,
                "value": trial.value,
                "winner": bool(winner and trial.number == winner.number),
                "kept_epoch": runs[0].fetch().data.metrics.get("best/epoch") if runs else None,
                "params": trial.user_attrs["config"],
                "measured": trial.user_attrs.get(MEASURED, {}),
                "feasible": is_feasible(trial),
                "run_id": trial.user_attrs.get("run_id"),
                "cause": trial.user_attrs.get("cause"),
            }
            db.table("trials").insert(row, pk=("search", "trial"), columns=types)
            for repeat, run in enumerate(runs):
                for table, rows in (("epochs", _epochs(run)), ("results", _results(run))):
                    db.table(table).insert_all(where | {"repeat": repeat} | row for row in rows)
            advance(1)


def _epochs(run: Run) -> Iterator[dict[str, Any]]:
    for metric in run.fetch().data.metrics:
        for point in store.client().get_metric_history(run.id, metric):
            yield {"epoch": point.step, "metric": metric, "value": point.value}


def _results(run: Run) -> Iterator[dict[str, Any]]:
    for epoch in scored_epochs(run):
        for at, row in enumerate(run.read_table(epoch_scores(epoch))):
            names = (
                ("prediction", "score") if "task" in row else ("answer", "start", "end", "f1", "em")
            )
            yield {"epoch": epoch, "example": at} | {name: row[name] for name in names}
