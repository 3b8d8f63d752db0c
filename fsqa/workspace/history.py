"""Looking at past runs."""

import shlex
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from fsqa.errors import InputError
from fsqa.projects.mlproject import Project, own_project
from fsqa.recipes.execution import stored_params
from fsqa.tracking import store
from fsqa.tracking.runs import CAUSE, CONFIG, ENTRY_POINT, STUDY, Run, all_runs
from fsqa.tracking.scores import compare_kept

_HEADLINES = ("best/dev/f1", "best/dev/score", "dev/f1")


def list_runs(study: str | None = None, limit: int = 30) -> list[dict[str, Any]]:
    """The newest runs, of one study if it is named, newest first."""
    rows = []
    for run in all_runs(experiment=study, limit=limit) if store.exists() else ():
        metrics, tags = run.data.metrics, run.data.tags
        started = datetime.fromtimestamp(run.info.start_time / 1000)
        rows.append(
            {
                "run_id": run.info.run_id,
                "name": run.info.run_name,
                "study": tags.get(STUDY),
                "entry_point": tags.get(ENTRY_POINT),
                "status": run.info.status,
                "started": started.isoformat(" ", "seconds"),
                "dev": next((metrics[key] for key in _HEADLINES if key in metrics), None),
            }
        )
    return rows


def show_run(run_id: str) -> dict[str, Any]:
    """A run's status, parameters, metrics and tags, and the `mlflow run` that repeats it."""
    run = Run(run_id)
    info, tags = run.fetch().info, run.tags
    return run.summary() | {
        "name": info.run_name,
        "status": info.status,
        "cause": tags.get(CAUSE),
        "tags": tags,
        "command": _command(run) if CONFIG in run.list_files() else None,
    }


def pinned_model(tags: dict[str, str]) -> str | None:
    """A name for the run's base model that cannot move, as an alias or a Hub branch can."""
    if not (source := tags.get("fsqa.base.source")):
        return None
    on_hub = tags.get("fsqa.base.on_hub") == "True"
    return f"{source}@{tags['fsqa.base.revision']}" if on_hub else source


def _command(run: Run) -> str:
    """The `mlflow run` that repeats it. It has no `-v`, which would alter a local checkout."""
    if "function" in (config := run.read_json(CONFIG)):
        return f"fsqa run reproduce {run.id}"
    params, manager = stored_params(run), config.get("env_manager", "local")
    folder: Path = own_project().folder
    if "project" in config:
        folder = Project(**config["project"]).folder
    elif "model" in params:
        params["model"] = pinned_model(run.tags) or params["model"]
    words = ["mlflow", "run", str(folder), "-e", config["entry_point"]]
    words += ["--env-manager", manager] if manager else []
    for name, value in params.items():
        words += [] if value is None else ["-P", f"{name}={value}"]
    return shlex.join(words)


def compare_runs(run_ids: Sequence[str]) -> dict[str, Any]:
    """The parameters that differ, and every metric, each as a list in the runs' order.

    `paired` sets each later run's kept weights against the first's, on the examples that both
    were scored on. Dev examples chose those weights, so they give no verdict.
    """
    if len(run_ids) < 2:
        raise InputError("give at least two runs to compare")
    runs = [Run(run_id).summary() for run_id in run_ids]

    def side_by_side(kind: str) -> dict[str, list[Any]]:
        names = sorted({name for run in runs for name in run[kind]})
        return {name: [run[kind].get(name) for run in runs] for name in names}

    params = {k: v for k, v in side_by_side("params").items() if v.count(v[0]) < len(v)}
    first, *others = map(Run, run_ids)
    return {
        "runs": list(run_ids),
        "params": params,
        "metrics": side_by_side("metrics"),
        "paired": [
            {"run_id": run.id} | found for run in others for found in compare_kept(first, run)
        ],
    }
