"""What takes up disk and is needed by nothing."""

import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mlflow import entities

from fsqa import folders
from fsqa.projects.catalog import list_projects
from fsqa.registry.logged_models import delete_model
from fsqa.registry.versions import run_of, versions_of
from fsqa.tracking import store
from fsqa.tracking.attempts import CHECKPOINTS, RUN_KEY, drop_checkpoint
from fsqa.tracking.provenance import PROCESS, is_alive
from fsqa.tracking.runs import CONFIG, SNAPSHOT, Run, all_runs
from fsqa.tracking.weights import DROPPED, MODEL_ID, WEIGHTS


@dataclass(frozen=True)
class Garbage:
    what: str
    why: str
    bytes: int
    delete: Callable[[], None]


def find_garbage() -> list[Garbage]:
    """The weights, checkpoints and caches that nothing needs. Each item's `delete` frees it."""
    runs = all_runs(deleted_too=True) if store.exists() else []
    return [*_weights(runs), *_checkouts(runs), *_caches()]


def _weights(runs: list[entities.Run]) -> Iterator[Garbage]:
    ours = {run.info.run_id: run for run in runs if "fsqa.version" in run.data.tags}
    reasons = {run.info.run_id: _why_unwanted(run) for run in runs}
    bases = {run.info.run_id: run.data.tags.get("fsqa.base.source") for run in runs}
    versions = versions_of() if runs else []
    needed = {run_id for run_id, why in reasons.items() if not why}
    needed |= {str(run_of(version)) for version in versions}
    # An expert is only its trained tensors, so it needs the run that it started from, and so on.
    while more := {base for run_id in needed if (base := bases.get(run_id))} - needed:
        needed |= more
    for run in map(Run, ours):
        if not (why := reasons[run.id]):
            continue
        if size := run.size(CHECKPOINTS):
            yield Garbage(f"checkpoint of run {run.id}", why, size, partial(drop_checkpoint, run))
        if run.id not in needed and (size := run.size(WEIGHTS)):
            delete = partial(run.delete_files, WEIGHTS)
            yield Garbage(f"weights of run {run.id}", why, size, delete)
    registered = {str(version.source).removeprefix("models:/") for version in versions}
    for model in _logged_models({run.info.experiment_id for run in ours.values()}):
        if not (source := ours.get(str(model.source_run_id))) or model.model_id in registered:
            continue
        run_id = source.info.run_id
        if model.model_id == source.data.tags.get(MODEL_ID):
            why = None if run_id in needed else reasons[run_id]
        else:
            # A model that a user logged on one of fsqa's runs is whole, and has no such tag.
            interrupted = PROCESS in model.tags or model.status == "PENDING"
            abandoned = interrupted and _is_abandoned(model.tags, model.last_updated_timestamp)
            why = "logging it was interrupted" if abandoned else None
        if why and (size := store.artifact_bytes(store.artifacts(model.artifact_location))):
            yield Garbage(f"model of run {run_id}", why, size, partial(delete_model, model))


def _logged_models(experiments: set[str]) -> Iterator[entities.LoggedModel]:
    for experiment in sorted(experiments):
        yield from store.every(partial(store.client().search_logged_models, [experiment]))


def _why_unwanted(run: entities.Run) -> str | None:
    if run.info.status == "RUNNING":
        epochs = store.client().get_metric_history(run.info.run_id, "train/loss")
        times = [run.info.start_time, *(epoch.timestamp for epoch in epochs)]
        return "its process died" if _is_abandoned(run.data.tags, max(times)) else None
    if run.info.lifecycle_stage != "active":
        return "the run was deleted"
    if run.info.status != "FINISHED":
        return "the run did not finish"
    return "not among its study's best" if DROPPED in run.data.tags else None


def _is_abandoned(tags: dict[str, str], last_active_ms: int) -> bool:
    """Whether its process is gone. One on another machine cannot be seen, so gets a week."""
    if (alive := is_alive(tags.get(PROCESS))) is not None:
        return not alive
    return time.time() - last_active_ms / 1000 > 7 * 86400


def _checkouts(runs: list[entities.Run]) -> Iterator[Garbage]:
    paths = [project["path"] for project in list_projects()]
    for stored in runs:
        foreign = RUN_KEY in stored.data.tags and "fsqa.version" not in stored.data.tags
        run = Run(stored.info.run_id)
        paths.append(stored.data.tags.get(SNAPSHOT, ""))
        if foreign and stored.info.lifecycle_stage == "active" and CONFIG in run.list_files():
            paths.append(run.read_json(CONFIG).get("project", {}).get("path", ""))
    used = {part for path in paths for part in Path(path).parts}
    for folder in sorted((folders.home() / folders.STATE / folders.PROJECTS).glob("*")):
        if folder.name not in used:
            yield _on_disk(folder, "no project or run uses this checkout")


def _caches() -> Iterator[Garbage]:
    for name in (folders.AUGMENT_CACHE, folders.ARTIFACT_CACHE):
        if (path := folders.cache() / name).exists():
            yield _on_disk(path, "a cache, which is made again when needed")


def _on_disk(path: Path, why: str) -> Garbage:
    if path.is_file():
        return Garbage(str(path), why, path.stat().st_size, path.unlink)
    size = sum(file.lstat().st_size for file in path.rglob("*") if file.is_file())
    return Garbage(str(path), why, size, partial(shutil.rmtree, path))
