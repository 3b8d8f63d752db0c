"""The SQLite files of MLflow and of Optuna: their URLs, and making and opening them safely."""

import atexit
import os
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from tempfile import mkdtemp
from urllib.parse import unquote

from filelock import FileLock

from fsqa.errors import DamagedFile
from fsqa.folders import written_whole

SQLITE = "sqlite:///"


def sqlite_url(path: Path) -> str:
    return SQLITE + str(path).replace("%", "%25").replace("?", "%3F")


def sqlite_file(url: str) -> Path | None:
    if not url.startswith(SQLITE):
        return None
    return Path(unquote(url.removeprefix(SQLITE).partition("?")[0])).absolute()


def is_read_only(path: Path) -> bool:
    return path.exists() and not all(os.access(one, os.W_OK) for one in (path, path.parent))


def open_database(path: Path, create_tables: Callable[[Path], None]) -> Path:
    """The file to connect to: `path`, made if need be, or a copy of it if it is read-only."""
    if is_read_only(path):
        return _private_copy(path)
    create_database(path, create_tables)
    return path


def create_database(path: Path, create_tables: Callable[[Path], None]) -> None:
    """Makes a SQLite file that is whole or absent, whoever else tries and whenever it is killed."""
    with FileLock(path.with_name(f".{path.name}.lock")):
        if not path.exists():
            with written_whole(path) as draft:
                create_tables(draft)
                _use_wal(draft)
        try:
            # For a store that `mlflow run` made. If it is busy now, the next command tries again.
            with suppress(sqlite3.OperationalError):
                _use_wal(path)
        except sqlite3.DatabaseError as error:
            raise DamagedFile(path, error, "restore it from a backup") from None


def _private_copy(path: Path) -> Path:
    """A writable copy. In WAL mode even a reader writes, and both libraries do on opening."""
    folder = Path(mkdtemp(prefix="fsqa-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for file in (path, path.with_name(f"{path.name}-wal")):
        if file.exists():
            shutil.copyfile(file, folder / file.name)
    return folder / path.name


def _use_wal(path: Path) -> None:
    """Switches to WAL mode, in which an open reader does not block the writers."""
    with closing(sqlite3.connect(path)) as db:
        db.execute("pragma journal_mode = wal")
