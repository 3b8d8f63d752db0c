"""Optuna's storage, and locks that every worker on it can see."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy
from filelock import FileLock, Timeout
from optuna.storages import RDBStorage
from optuna.storages._rdb.models import TrialIntermediateValueModel as _Step
from optuna.storages._rdb.models import TrialModel as _Trial
from optuna.storages._rdb.models import TrialUserAttributeModel as _Attribute

from fsqa import folders
from fsqa.data.examples import digest
from fsqa.errors import InputError
from fsqa.tracking.sqlite import open_database, sqlite_file, sqlite_url

# The server drops a silent machine's connections, and so its locks, after about a minute.
_KEEPALIVE = (
    "set tcp_keepalives_idle=30; set tcp_keepalives_interval=10; set tcp_keepalives_count=3"
)


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Silences Optuna's notices for the block, since fsqa reports on trials itself."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def storage_url(given: str | None = None) -> str:
    url = given or os.environ.get("FSQA_STORAGE")
    if not url:
        return sqlite_url(folders.home() / folders.STATE / "optuna.db")
    if path := sqlite_file(url):
        return sqlite_url(path)
    scheme, _, rest = url.partition("://")
    if scheme not in ("postgres", "postgresql", "postgresql+psycopg"):
        raise InputError("--storage: expected sqlite:///FILE or postgresql://USER@HOST/DATABASE")
    return f"postgresql+psycopg://{rest}"


class Storage:
    """Optuna's storage, with locks that die with their process, which shows a lost worker."""

    def __init__(self, url: str | None = None) -> None:
        self.url = storage_url(url)
        self._file = sqlite_file(self.url)
        if self._file:
            file = open_database(self._file, _create_tables)
            self.optuna = RDBStorage(sqlite_url(file), {"connect_args": {"timeout": 60}})
            return
        try:
            self._engine = sqlalchemy.create_engine(
                self.url,
                poolclass=sqlalchemy.NullPool,
                isolation_level="AUTOCOMMIT",
                connect_args={"connect_timeout": 10},
            )
            with self.lock("create"):
                self.optuna = RDBStorage(self.url, {"pool_pre_ping": True})
        except ImportError:
            raise InputError("--storage: PostgreSQL needs fsqa's `postgres` extra") from None
        except sqlalchemy.exc.OperationalError as error:
            cause = str(error.orig).splitlines()[0]
            raise InputError(f"--storage: cannot connect: {cause}") from None
        except sqlalchemy.exc.ArgumentError, ValueError:
            raise InputError("--storage: not a valid URL") from None

    def count_trials(self, study_id: int) -> int:
        query = sqlalchemy.select(sqlalchemy.func.count()).where(_Trial.study_id == study_id)
        with self.optuna.engine.connect() as connection:
            return connection.scalar(query) or 0

    def add_to_trial(
        self, trial_id: int, attrs: Mapping[str, Any], steps: Mapping[int, float]
    ) -> None:
        """Sets user attributes and steps in one transaction. Optuna takes one for each."""
        own = [
            {"trial_id": trial_id, "key": k, "value_json": json.dumps(v)} for k, v in attrs.items()
        ]
        points = []
        for step, value in steps.items():
            stored, kind = _Step.intermediate_value_to_stored_repr(value)
            points.append(
                {
                    "trial_id": trial_id,
                    "step": step,
                    "intermediate_value": stored,
                    "intermediate_value_type": kind,
                }
            )
        with self.optuna.engine.begin() as connection:
            if own:
                mine = _Attribute.trial_id == trial_id, _Attribute.key.in_(list(attrs))
                connection.execute(sqlalchemy.delete(_Attribute).where(*mine))
                connection.execute(sqlalchemy.insert(_Attribute), own)
            if points:
                again = _Step.trial_id == trial_id, _Step.step.in_(list(steps))
                connection.execute(sqlalchemy.delete(_Step).where(*again))
                connection.execute(sqlalchemy.insert(_Step), points)

    def lock(self, name: str, *, wait: bool = True) -> AbstractContextManager[bool]:
        """Says whether the lock was taken, which without `wait` it may not be."""
        return (self._file_lock if self._file else self._advisory_lock)(digest(name), wait)

    @contextmanager
    def _file_lock(self, key: str, wait: bool) -> Iterator[bool]:
        lock = FileLock(Path(f"{self._file}.locks", key))
        try:
            lock.acquire(blocking=wait, poll_interval=0.01)
        except Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()

    @contextmanager
    def _advisory_lock(self, key: str, wait: bool) -> Iterator[bool]:
        function = (
            sqlalchemy.func.pg_advisory_lock if wait else sqlalchemy.func.pg_try_advisory_lock
        )
        with self._engine.connect() as connection:
            connection.exec_driver_sql(_KEEPALIVE)
            number = sqlalchemy.literal(int(key[:15], 16), sqlalchemy.BigInteger)
            yield connection.scalar(sqlalchemy.select(function(number))) is not False


def existing_storage(url: str | None = None) -> Storage | None:
    """The storage if it exists. Reading must not create one."""
    path = sqlite_file(storage_url(url))
    return None if path and not path.exists() else Storage(url)


def _create_tables(path: Path) -> None:
    storage = RDBStorage(sqlite_url(path))
    storage.remove_session()
    storage.engine.dispose()
