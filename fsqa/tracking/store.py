"""The MLflow store: which one, how it is made, and how its files are reached."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TypeVar

import mlflow
import requests
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from fsqa import folders
from fsqa.data.examples import digest
from fsqa.errors import InputError, redact
from fsqa.tracking.moved import ARTIFACTS, follow_move
from fsqa.tracking.sqlite import create_database, sqlite_file, sqlite_url

logging.getLogger("mlflow").setLevel(logging.WARNING)

T = TypeVar("T")


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_url(folders.home() / "mlflow.db")


def database_file() -> Path | None:
    """None if the store is not SQLite."""
    return sqlite_file(tracking_uri())


def is_server() -> bool:
    return tracking_uri().startswith(("http://", "https://"))


def exists() -> bool:
    return not (path := database_file()) or path.exists()


def client(*, create: bool = False) -> MlflowClient:
    """Only a caller that is about to write may `create` the store."""
    path = database_file()
    if not create and not exists():
        raise InputError(f"there is no MLflow store at {path}; work in its folder or set FSQA_HOME")
    return _connect(tracking_uri(), path)


@cache
def _connect(uri: str, path: Path | None) -> MlflowClient:
    if path:
        create_database(path, lambda draft: _create_tables(draft, path.parent / ARTIFACTS))
    elif is_server():
        _require_reachable(uri)
    connected = MlflowClient(uri, uri)
    if path:
        folders.MOVES.update(dict.fromkeys(follow_move(path), path.parent))
    return connected


def _require_reachable(uri: str) -> None:
    """MLflow's own calls would retry in silence for minutes."""
    try:
        requests.get(f"{uri.rstrip('/')}/health", timeout=15)
    except requests.exceptions.SSLError:
        return  # It is there, and MLflow has TLS settings of its own.
    except requests.RequestException:
        raise InputError(f"MLFLOW_TRACKING_URI: no answer from {redact(uri)}") from None


def _create_tables(path: Path, root: Path) -> None:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(sqlite_url(path), str(root)).engine.dispose()


def write_shared(write: Callable[[], T]) -> T:
    """For a write that adds a row unless it is there, which another process may do in between."""
    try:
        return write()
    except MlflowException:
        return write()


def experiment_id(name: str) -> str:
    return write_shared(lambda: _find_or_create_experiment(name))


def _find_or_create_experiment(name: str) -> str:
    store, path = client(create=True), database_file()
    if not (experiment := store.get_experiment_by_name(name)):
        # Left to MLflow, the location would depend on the working folder.
        location = str(path.parent / ARTIFACTS / name) if path else None
        # The tag opens the UI in its training view.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return store.create_experiment(name, location, tags)
    if experiment.lifecycle_stage != "active":
        raise InputError(f"the experiment {name!r} was deleted; restore it or use another name")
    return str(experiment.experiment_id)


def require_shared_artifacts(experiment: str) -> None:
    location = client(create=True).get_experiment(experiment_id(experiment)).artifact_location
    if location.startswith(("/", "file:")):
        raise InputError(
            f"--scheduler: workers cannot reach the artifacts in {location}; start the MLflow "
            "server with --artifacts-destination, and give the study a new name"
        )


def artifacts(uri: str) -> ArtifactRepository:
    return get_artifact_repository(uri, tracking_uri=tracking_uri())


def artifact_bytes(repository: ArtifactRepository, folder: str | None = None) -> int:
    return sum(
        artifact_bytes(repository, entry.path) if entry.is_dir else entry.file_size or 0
        for entry in repository.list_artifacts(folder)
    )


def local_folder(uri: str) -> Path:
    """Artifacts that never change: read in place if they are on this disk, else fetched once."""
    repository = artifacts(uri)
    if isinstance(repository, LocalArtifactRepository):
        return Path(repository.artifact_dir)
    folder = folders.cache() / folders.ARTIFACT_CACHE / digest(uri)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            draft = folder.with_suffix(".part")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            repository.download_artifacts("", str(draft))
            draft.rename(folder)
    return folder


@contextmanager
def as_default() -> Iterator[None]:
    """Logging and registering a model use MLflow's process-wide store, whatever the client."""
    uri, variable = tracking_uri(), os.environ.get("MLFLOW_TRACKING_URI")
    before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() and not variable else None
    mlflow.set_tracking_uri(uri)
    try:
        yield
    finally:
        # This sets or unsets the variable too.
        mlflow.set_tracking_uri(before)  # type: ignore[arg-type]
        if variable:
            os.environ["MLFLOW_TRACKING_URI"] = variable
