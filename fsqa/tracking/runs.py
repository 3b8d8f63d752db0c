"""Writing and reading MLflow runs."""

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow import entities
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from mlflow.tracking import fluent

from fsqa.data.examples import digest
from fsqa.errors import DamagedFile, InputError, redact, require_known
from fsqa.tracking import store
from fsqa.tracking.batching import Batch

ENTRY_POINT = "mlflow.project.entryPoint"
PARENT = "mlflow.parentRunId"
# Why a run did not finish.
CAUSE = "fsqa.cause"
STUDY = "fsqa.study"
# On a trial's later seeds.
REPEAT = "fsqa.repeat"
# On the best trial of each of a study's searches.
WINNER = "fsqa.winner"
# On a winner: the run whose weights the study uses for it, such as that of the untrained base.
STAND_IN = "fsqa.stand_in"
# On a study's run: the folder of its copy of a project's code.
SNAPSHOT = "fsqa.snapshot"

CONFIG = "config.json"
_TABLES = "mlflow.loggedArtifacts"

# MLflow's limit on a key, and on the name of a run or a dataset.
_LONGEST_NAME = 250
_EXPERIMENTS_PER_SEARCH = 500


class Run:
    def __init__(self, run_id: str) -> None:
        self.id = run_id
        self._client = store.client()
        # As it was made, if this process made it.
        self.created: entities.Run | None = None
        self.has_checkpointed = False
        self._batch: Batch | None = None
        # What was written through this object, which need not be asked for again.
        self._own_metrics: set[str] = set()
        self._own_tags: dict[str, str] = {}

    @classmethod
    def start(cls, experiment_id: str, name: str, tags: Mapping[str, str]) -> Run:
        client, name = store.client(create=True), name[-_LONGEST_NAME:]
        created = client.create_run(experiment_id, tags=dict(tags), run_name=name)
        (run := cls(created.info.run_id)).created = created
        return run

    @contextmanager
    def batching(self) -> Iterator[None]:
        """Metrics, parameters and tags are written together, at the latest as the block ends."""
        self._batch = batch = Batch(self._client, self.id)
        try:
            yield
        finally:
            self._batch = None
            batch.write()

    def flush(self) -> None:
        if self._batch:
            self._batch.write()

    def _write(
        self,
        metrics: Sequence[entities.Metric] = (),
        params: Sequence[entities.Param] = (),
        tags: Sequence[entities.RunTag] = (),
    ) -> None:
        if self._batch:
            self._batch.add(metrics, params, tags)
        else:
            self._client.log_batch(self.id, metrics, params, tags, synchronous=True)
        self._own_metrics |= {metric.key for metric in metrics}
        self._own_tags |= {tag.key: tag.value for tag in tags}

    def fetch(self) -> entities.Run:
        self.flush()
        try:
            return self._client.get_run(self.id)
        except MlflowException as error:
            if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                raise InputError(
                    f"there is no run {self.id!r}; `fsqa run list` shows them"
                ) from None
            raise

    @property
    def exists(self) -> bool:
        """False once it is deleted, even if it could still be restored."""
        return self._stage() == "active"

    @property
    def is_stored(self) -> bool:
        """True of a deleted run too, until `mlflow gc` removes it."""
        return self._stage() is not None

    def _stage(self) -> str | None:
        try:
            return self.fetch().info.lifecycle_stage
        except InputError:
            return None

    @property
    def tags(self) -> dict[str, str]:
        return self.fetch().data.tags

    @property
    def datasets(self) -> list[entities.DatasetInput]:
        return inputs.dataset_inputs if (inputs := self.fetch().inputs) else []

    @property
    def status(self) -> str:
        return self.fetch().info.status

    def summary(self) -> dict[str, Any]:
        """The typed parameters, and each metric's last value."""
        data = self.fetch().data
        params = self.read_json(CONFIG)["params"] if CONFIG in self.list_files() else data.params
        return {"run_id": self.id, "params": params, "metrics": data.metrics}

    def set_status(self, status: str) -> None:
        if status == "RUNNING":
            self._client.update_run(self.id, status)
        elif self.created or status != self.status:
            self._client.set_terminated(self.id, status)

    def set_tags(self, tags: Mapping[str, Any]) -> None:
        self._write(tags=[entities.RunTag(k, str(v)) for k, v in tags.items()])

    def delete_tag(self, key: str) -> None:
        run = self.fetch()
        if key in run.data.tags and run.info.lifecycle_stage == "active":
            self._client.delete_tag(self.id, key)

    def log_params(self, params: Mapping[str, Any], tags: Mapping[str, str]) -> None:
        """Logs the new ones. MLflow refuses another spelling of one that `mlflow run` logged."""
        logged = (self.created or self.fetch()).data
        new = {k: v for k, v in params.items() if k not in logged.params and v is not None}
        self._write(
            params=[entities.Param(safe_key(k), redact(str(v))) for k, v in new.items()],
            tags=[entities.RunTag(key, value) for key, value in tags.items() - logged.tags.items()],
        )

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        self.log_points([(key, value, time.time(), step) for key, value in metrics.items()])

    def log_points(self, points: Iterable[tuple[str, float, float, int]]) -> None:
        """Each point is a metric, its value, its time in seconds and its step."""
        batch = [entities.Metric(safe_key(k), v, int(t * 1000), step) for k, v, t, step in points]
        self._write(batch)

    def has_metric(self, metric: str) -> bool:
        return (key := safe_key(metric)) in self._own_metrics or key in self.fetch().data.metrics

    @contextmanager
    def active(self) -> Iterator[None]:
        """Has MLflow's own functions, and autologging, write to this run in the block.

        `mlflow.start_run` would take four more requests, and refuses beside `set_experiment`.
        """
        state: Any = fluent
        stored, stack = self.created or self.fetch(), state._active_run_stack.get()
        before = state._active_experiment_id, list(stack)
        with store.as_default():
            stack[:] = [fluent.ActiveRun(stored)]
            state._active_experiment_id = stored.info.experiment_id
            try:
                yield
            finally:
                state._active_experiment_id, stack[:] = before

    def history(self, metric: str) -> dict[int, float]:
        self.flush()
        points = self._client.get_metric_history(self.id, safe_key(metric))
        return {p.step: p.value for p in sorted(points, key=lambda p: (p.step, p.timestamp))}

    def log_datasets(self, by_use: Mapping[str, tuple[str, str, dict[str, int]]]) -> None:
        """Each is its source, its digest and its counts."""
        inputs, tags = [], {}
        for use, (source, fingerprint, counts) in by_use.items():
            name, place = use[:_LONGEST_NAME], json.dumps({"uri": source})
            dataset = entities.Dataset(
                name, fingerprint, "local", place, profile=json.dumps(counts)
            )
            context = entities.InputTag("mlflow.data.context", name)
            inputs.append(entities.DatasetInput(dataset, [context]))
            tags[safe_key(f"fsqa.data.{use}")] = json.dumps({"digest": fingerprint} | counts)
        store.write_shared(lambda: self._client.log_inputs(self.id, inputs))
        self.set_tags(tags)

    def share_datasets(self, runs: Iterable[Run], use: str) -> None:
        """Has as its own inputs too those that the runs had for this use."""
        used = (given for run in runs for given in run.datasets)
        inputs = {given.dataset.digest: given for given in used if given.dataset.name == use}
        store.write_shared(lambda: self._client.log_inputs(self.id, list(inputs.values())))

    def log_json(self, path: str, value: Any) -> None:
        self.log_text(path, json.dumps(value))

    def log_text(self, path: str, text: str) -> None:
        # The client's own log_text remembers a run's folder even after the workspace has moved.
        parent, _, name = path.rpartition("/")
        with self.logging_folder(parent or None) as folder:
            (folder / name).write_text(text, encoding="utf-8")

    def read_json(self, path: str) -> Any:
        try:
            with self.fetching(path) as file:
                return json.loads(file.read_bytes())
        except ValueError as error:
            cause = f"it is not valid JSON: {error}"
        except MlflowException, OSError:
            if path in self.list_files(path.rpartition("/")[0] or None):
                raise
            cause = "it is missing"
        remedy = f"restore it from a backup, or delete its run, {self.id}, in MLflow's UI"
        raise DamagedFile(f"{self.fetch().info.artifact_uri}/{path}", cause, remedy)

    @contextmanager
    def fetching(self, path: str) -> Iterator[Path]:
        """A file or folder to read. A local one is not copied, which would show a progress bar."""
        if isinstance(self._files, LocalArtifactRepository):
            yield Path(self._files.artifact_dir, path)
            return
        with TemporaryDirectory() as folder:
            yield Path(self._files.download_artifacts(path, folder))

    def log_table(self, path: str, rows: list[dict[str, Any]]) -> None:
        """Logs rows in the layout that MLflow's UI shows as a table."""
        columns = list(dict.fromkeys(name for row in rows for name in row))
        self.log_json(path, {"columns": columns, "data": [[*map(r.get, columns)] for r in rows]})
        if "/" not in path:
            listed = json.loads((self._own_tags if self.created else self.tags).get(_TABLES, "[]"))
            if (entry := {"path": path, "type": "table"}) not in listed:
                self.set_tags({_TABLES: json.dumps([*listed, entry])})

    def read_table(self, path: str) -> list[dict[str, Any]]:
        table = self.read_json(path)
        return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]

    @contextmanager
    def logging_folder(self, path: str | None) -> Iterator[Path]:
        """A folder to fill, which is then logged under `path`."""
        with TemporaryDirectory() as folder:
            yield Path(folder)
            self._files.log_artifacts(folder, path)

    def list_files(self, path: str | None = None) -> list[str]:
        return [info.path for info in self._files.list_artifacts(path)]

    def folder(self, path: str) -> Path:
        return store.local_folder(f"{self.fetch().info.artifact_uri}/{path}")

    def delete_files(self, path: str) -> None:
        self.flush()  # A stored tag may still point to them.
        if path in self.list_files(path.rpartition("/")[0] or None):
            self._files.delete_artifacts(path)

    def size(self, folder: str) -> int:
        return store.artifact_bytes(self._files, folder)

    @cached_property
    def _files(self) -> ArtifactRepository:
        return store.artifacts((self.created or self.fetch()).info.artifact_uri)


def find_runs(experiment: str, tags: Mapping[str, str]) -> list[Run]:
    """The runs with these tags, newest first. The values enter a query, so must be plain."""
    if not (found := store.client().get_experiment_by_name(experiment)):
        return []
    query = " and ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
    search = partial(store.client().search_runs, [found.experiment_id], query)
    return [Run(run.info.run_id) for run in store.every(search)]


def all_exist(experiment_id: str, run_ids: Sequence[str]) -> bool:
    """In one request."""
    query = f"attributes.run_id IN ({', '.join(map(repr, run_ids))})"
    found = store.every(partial(store.client().search_runs, [experiment_id], query))
    return len(found) == len(run_ids)


def latest_metrics(experiment: str) -> dict[str, dict[str, float]]:
    """By the id of each run that is not deleted."""
    if not (found := store.client().get_experiment_by_name(experiment)):
        return {}
    search = partial(store.client().search_runs, [found.experiment_id])
    return {run.info.run_id: run.data.metrics for run in store.every(search)}


def all_runs(
    experiment: str | None = None, limit: int | None = None, *, deleted_too: bool = False
) -> list[entities.Run]:
    """The runs of one experiment or of all, newest first."""
    client = store.client()
    view = entities.ViewType.ALL if deleted_too else entities.ViewType.ACTIVE_ONLY
    known = {e.name: e.experiment_id for e in store.every(partial(client.search_experiments, view))}
    if experiment:
        require_known("study", experiment, known)
    ids = [known[experiment]] if experiment else list(known.values())
    runs: list[entities.Run] = []
    for at in range(0, len(ids), _EXPERIMENTS_PER_SEARCH):
        some = ids[at : at + _EXPERIMENTS_PER_SEARCH]
        runs += store.every(partial(client.search_runs, some, "", view), limit)
    return sorted(runs, key=lambda run: -(run.info.start_time or 0))[:limit]


def safe_key(key: str) -> str:
    """The key in characters and at a length that MLflow takes. A hash keeps it distinct."""

    def safe(part: str) -> str:
        if re.fullmatch(r"[\w\- ][\w\-. ]{0,99}", part):
            return part
        return re.sub(r"[^\w\- ]", "_", part[:90]) + "-" + digest(part)[:6]

    if len(whole := "/".join(map(safe, key.split("/")))) <= _LONGEST_NAME:
        return whole
    return f"{whole[:140]}-{digest(key)[:6]}/{whole.rpartition('/')[2]}"
