"""The MLflow store: which one, how it is made, and how its files are reached."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import mlflow
import requests
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from mlflow.utils import get_results_from_paginated_fn

from fsqa import folders, interrupts
from fsqa.data.examples import digest
from fsqa.errors import InputError, redact
from fsqa.folders import written_whole
from fsqa.tracking.relocate import ARTIFACTS, follow_move
from fsqa.tracking.sqlite import is_read_only, open_database, sqlite_file, sqlite_url

_PAGE_SIZE = 1000


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_url(folders.home() / "mlflow.db")


def database_file() -> Path | None:
    """The store's SQLite file, or None if it is another kind."""
    return sqlite_file(tracking_uri())


def is_server() -> bool:
    return tracking_uri().startswith(("http://", "https://"))


def exists() -> bool:
    return not (path := database_file()) or path.exists()


def registry_uri() -> str:
    return os.environ.get("MLFLOW_REGISTRY_URI") or tracking_uri()


def is_writable() -> bool:
    return not ((path := database_file()) and is_read_only(path))


def require_writable() -> None:
    if not is_writable():
        raise InputError(f"{database_file()}: is read-only; copy the workspace to change it")


def client(*, create: bool = False) -> MlflowClient:
    """The store's client. Only a caller that is about to write may `create` the store."""
    path = database_file()
    if create:
        interrupts.check()
        require_writable()
    elif not exists():
        raise InputError(f"there is no MLflow store at {path}; work in its folder or set FSQA_HOME")
    return _connect(tracking_uri(), registry_uri(), path)


@cache
def _connect(uri: str, registry: str, path: Path | None) -> MlflowClient:
    if not path:
        if is_server():
            _require_reachable(uri)
        return _open_client(uri, registry)
    file = open_database(path, lambda draft: _create_tables(draft, path.parent / ARTIFACTS))
    opened = uri if file == path else sqlite_url(file)
    connected = _open_client(opened, opened if registry == uri else registry)
    folders.MOVES.update(dict.fromkeys(follow_move(file, path.parent), path.parent))
    return connected


def _open_client(uri: str, registry: str) -> MlflowClient:
    from alembic.util import CommandError

    try:
        return MlflowClient(uri, registry)
    except (MlflowException, CommandError) as error:
        # Alembic fails on a revision that it does not know, and MLflow has no type for the other.
        if isinstance(error, MlflowException) and "database schema" not in error.message:
            raise
    raise InputError(
        f"the MLflow store {redact(tracking_uri())} has another schema than MLflow "
        f"{mlflow.__version__} uses. If it is older, back it up and run "
        f"`mlflow db upgrade {shlex.quote(redact(tracking_uri()))}`. "
        "If it is newer, run `pip install --upgrade mlflow`"
    )


def every(search: Callable[..., Any], limit: int | None = None) -> list[Any]:
    """The results on all the pages of one of the client's searches."""
    return get_results_from_paginated_fn(
        lambda count, token: search(max_results=count, page_token=token), _PAGE_SIZE, limit
    )


def _require_reachable(uri: str) -> None:
    """Fails at once on a server that is down. MLflow would retry in silence for minutes."""
    try:
        requests.get(f"{uri.rstrip('/')}/health", timeout=15)
    except requests.exceptions.SSLError:
        return  # It is there, and MLflow has TLS settings of its own.
    except requests.RequestException:
        raise InputError(f"MLFLOW_TRACKING_URI: no answer from {redact(uri)}") from None


def _create_tables(path: Path, root: Path) -> None:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(sqlite_url(path), str(root)).engine.dispose()


def write_shared[T](write: Callable[[], T]) -> T:
    """Retries a write that adds a row unless it is there: another process may just have."""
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
        location = str(path.parent / ARTIFACTS / _folder_name(name)) if path else None
        # The tag opens the UI in its training view.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return store.create_experiment(name, location, tags)
    if experiment.lifecycle_stage != "active":
        raise InputError(
            f"the experiment {name!r} was deleted; use another name, or bring it back with "
            f"`mlflow experiments restore --experiment-id {experiment.experiment_id}`"
        )
    return str(experiment.experiment_id)


def _folder_name(experiment: str) -> str:
    """An experiment's folder. Its name may be a path, and must not be used as one."""
    if re.fullmatch(r"\w[\w.-]{0,99}", experiment):
        return experiment
    return re.sub(r"\W", "_", experiment[:60]) + "-" + digest(experiment)[:6]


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


def forget_download(path: Path) -> bool:
    """Deletes a folder that `local_folder` fetched. False if `path` is not in one."""
    downloads = folders.cache() / folders.ARTIFACT_CACHE
    if not path.is_relative_to(downloads):
        return False
    shutil.rmtree(downloads / path.relative_to(downloads).parts[0])
    return True


def local_folder(uri: str) -> Path:
    """A local folder of artifacts that never change: their own, or a copy fetched once."""
    repository = artifacts(uri)
    if isinstance(repository, LocalArtifactRepository):
        return Path(repository.artifact_dir)
    folder = folders.cache() / folders.ARTIFACT_CACHE / digest(uri)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            with written_whole(folder) as draft:
                draft.mkdir()
                repository.download_artifacts("", str(draft))
    return folder


@contextmanager
def as_default() -> Iterator[None]:
    """Makes the store MLflow's default for the block, since logging a model uses that one."""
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
