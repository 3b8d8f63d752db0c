"""Writing and reading MLflow runs."""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow import entities
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from fsqa.data.examples import digest
from fsqa.errors import InputError, Stopped
from fsqa.params import EntryPoint
from fsqa.tracking import store
from fsqa.tracking.provenance import code_tags

ENTRY_POINT = "mlflow.project.entryPoint"
PARENT = "mlflow.parentRunId"
# Why a run did not finish.
CAUSE = "fsqa.cause"
STUDY = "fsqa.study"
# On the best trial of each of a study's searches.
WINNER = "fsqa.winner"

CONFIG = "config.json"


@dataclass(frozen=True)
class Place:
    """Where a new run goes."""

    experiment: str
    name: str
    tags: Mapping[str, str] = field(default_factory=dict)


class Run:
    def __init__(self, run_id: str) -> None:
        self.id = run_id
        self._client = store.client()

    @classmethod
    def start(cls, place: Place) -> "Run":
        experiment = store.experiment_id(place.experiment)
        run = store.client().create_run(experiment, tags=dict(place.tags), run_name=place.name)
        return cls(run.info.run_id)

    def fetch(self) -> entities.Run:
        try:
            return self._client.get_run(self.id)
        except MlflowException as error:
            if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                raise InputError(f"there is no run {self.id!r} in this store") from None
            raise

    @property
    def tags(self) -> dict[str, str]:
        return self.fetch().data.tags

    @property
    def status(self) -> str:
        return self.fetch().info.status

    def summary(self) -> dict[str, Any]:
        """The typed parameters, and each metric's last value."""
        params = self.read_json(CONFIG)["params"]
        return {"run_id": self.id, "params": params, "metrics": self.fetch().data.metrics}

    def set_status(self, status: str) -> None:
        if status == "RUNNING":
            self._client.update_run(self.id, status)
        elif status != self.status:
            self._client.set_terminated(self.id, status)

    def set_tags(self, tags: Mapping[str, Any]) -> None:
        self._client.log_batch(self.id, tags=[entities.RunTag(k, str(v)) for k, v in tags.items()])

    def delete_tag(self, key: str) -> None:
        if key in self.tags:
            self._client.delete_tag(self.id, key)

    def log_params(self, params: Mapping[str, Any]) -> None:
        """Skips those there already: `mlflow run` logs its own spelling, and refuses another."""
        logged = self.fetch().data.params
        new = {k: v for k, v in params.items() if k not in logged and v is not None}
        self._client.log_batch(self.id, params=[entities.Param(k, str(v)) for k, v in new.items()])

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        now = int(time.time() * 1000)
        batch = [entities.Metric(safe_key(k), v, now, step) for k, v in metrics.items()]
        self._client.log_batch(self.id, metrics=batch, synchronous=True)

    def history(self, metric: str) -> dict[int, float]:
        points = self._client.get_metric_history(self.id, safe_key(metric))
        return {p.step: p.value for p in sorted(points, key=lambda p: (p.step, p.timestamp))}

    def log_dataset(self, use: str, source: str, fingerprint: str, counts: dict[str, int]) -> None:
        profile, place = json.dumps(counts), json.dumps({"uri": source})
        dataset = entities.Dataset(use, fingerprint, "local", place, profile=profile)
        context = entities.InputTag("mlflow.data.context", use)
        self._client.log_inputs(self.id, [entities.DatasetInput(dataset, [context])])
        self.set_tags({safe_key(f"fsqa.data.{use}"): json.dumps({"digest": fingerprint} | counts)})

    def log_json(self, path: str, value: Any) -> None:
        self._client.log_text(self.id, json.dumps(value), path)

    def read_json(self, path: str) -> Any:
        with TemporaryDirectory() as folder:
            return json.loads(Path(self._files.download_artifacts(path, folder)).read_bytes())

    def log_table(self, path: str, rows: list[dict[str, Any]]) -> None:
        """In the layout that MLflow's UI shows as a table."""
        columns = list(dict.fromkeys(name for row in rows for name in row))
        self.log_json(path, {"columns": columns, "data": [[*map(r.get, columns)] for r in rows]})
        listed = json.loads(self.tags.get("mlflow.loggedArtifacts", "[]"))
        if (entry := {"path": path, "type": "table"}) not in listed and "/" not in path:
            self.set_tags({"mlflow.loggedArtifacts": json.dumps([*listed, entry])})

    def read_table(self, path: str) -> list[dict[str, Any]]:
        table = self.read_json(path)
        return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]

    @contextmanager
    def logging_folder(self, path: str) -> Iterator[Path]:
        """A folder to fill, which is then logged under `path`."""
        with TemporaryDirectory() as folder:
            yield Path(folder)
            self._files.log_artifacts(folder, path)

    def list_files(self, path: str | None = None) -> list[str]:
        return [info.path for info in self._files.list_artifacts(path)]

    def folder(self, path: str) -> Path:
        return store.local_folder(f"{self.fetch().info.artifact_uri}/{path}")

    def delete_files(self, path: str) -> None:
        if path in self.list_files():
            self._files.delete_artifacts(path)

    @property
    def _files(self) -> ArtifactRepository:
        uri = self.fetch().info.artifact_uri
        return get_artifact_repository(uri, tracking_uri=store.tracking_uri())


@contextmanager
def ending(run: Run) -> Iterator[Run]:
    """Ends the run as the block ends, with the cause if that is early."""
    try:
        yield run
    except BaseException as error:
        failed = isinstance(error, Exception) and not isinstance(error, Stopped)
        run.set_tags({CAUSE: describe(error)})
        run.set_status("FAILED" if failed else "KILLED")
        raise
    run.set_status("FINISHED")


@contextmanager
def tracked(params: EntryPoint, place: Place | None = None) -> Iterator[Run]:
    """An entry point's run. Without a place, that is the one `mlflow run` made, if it did."""
    if not place and (inherited := os.environ.pop("MLFLOW_RUN_ID", None)):
        run = Run(inherited)
    else:
        experiment = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "fsqa"
        name = " ".join(filter(None, [params.entry_point, getattr(params, "domain", None)]))
        run = Run.start(place or Place(experiment, name))
    with ending(run):
        run.set_tags(code_tags() | {ENTRY_POINT: params.entry_point})
        run.log_params(params.model_dump())
        run.log_json(CONFIG, {"entry_point": params.entry_point, "params": params.model_dump()})
        yield run


def find_runs(experiment: str, tags: Mapping[str, str]) -> list[Run]:
    """Newest first. The tags' values must be fsqa's own plain words, never a user's text."""
    client = store.client()
    if not (found := client.get_experiment_by_name(experiment)):
        return []
    query = " and ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
    runs = client.search_runs([found.experiment_id], query, max_results=50_000)
    return [Run(run.info.run_id) for run in runs]


def describe(error: BaseException) -> str:
    if not isinstance(error, Exception):
        return "interrupted"
    ours = type(error).__module__ == Stopped.__module__
    return (str(error) if ours else f"{type(error).__name__}: {error}")[:4000]


def safe_key(key: str) -> str:
    """MLflow refuses many characters in keys. A hash keeps altered names distinct."""

    def safe(part: str) -> str:
        if re.fullmatch(r"[\w\- ][\w\-. ]{0,99}", part):
            return part
        return re.sub(r"[^\w\- ]", "_", part[:90]) + "-" + digest(part)[:6]

    return "/".join(map(safe, key.split("/")))
