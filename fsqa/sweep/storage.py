"""Optuna's storage, and locks that every worker on it can see."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import optuna
from filelock import FileLock, Timeout
from optuna.storages import RDBStorage

from fsqa import folders
from fsqa.data.examples import digest
from fsqa.tracking.store import create_database, sqlite_url

optuna.logging.set_verbosity(optuna.logging.WARNING)
warnings.filterwarnings("ignore", "Argument ``group``", optuna.exceptions.ExperimentalWarning)


class Storage:
    """A lock dies with its process, so a running trial with a free lock has lost its worker."""

    def __init__(self) -> None:
        self._file = default_file()
        create_database(self._file, _create_tables)
        self.optuna = RDBStorage(
            sqlite_url(self._file), {"connect_args": {"timeout": 60}}, skip_table_creation=True
        )

    @contextmanager
    def lock(self, name: str, *, wait: bool = True) -> Iterator[bool]:
        """Says whether the lock was taken, which without `wait` it may not be."""
        lock = FileLock(Path(f"{self._file}.locks", digest(name)))
        try:
            lock.acquire(blocking=wait, poll_interval=0.01)
        except Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()


def default_file() -> Path:
    return folders.home() / folders.STATE / "optuna.db"


def _create_tables(path: Path) -> None:
    storage = RDBStorage(sqlite_url(path))
    storage.remove_session()
    storage.engine.dispose()
