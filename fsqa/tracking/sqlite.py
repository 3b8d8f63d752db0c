"""The SQLite files of MLflow and of Optuna: their URLs, and making them safely."""

import shutil
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import unquote

from filelock import FileLock

SQLITE = "sqlite:///"


def sqlite_url(path: Path) -> str:
    return SQLITE + str(path).replace("%", "%25").replace("?", "%3F")


def sqlite_file(url: str) -> Path | None:
    if not url.startswith(SQLITE):
        return None
    return Path(unquote(url.removeprefix(SQLITE).partition("?")[0])).absolute()


def create_database(path: Path, create_tables: Callable[[Path], None]) -> None:
    """Makes a SQLite file that is whole or absent, whoever else tries and whenever it is killed."""
    folder = path.with_name(f".{path.name}.draft")
    with FileLock(path.with_name(f".{path.name}.lock")):
        if not path.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            create_tables(draft := folder / path.name)
            _use_wal(draft)
            draft.rename(path)
            shutil.rmtree(folder)
        # For a store that `mlflow run` made. If it is busy now, the next command tries again.
        with suppress(sqlite3.OperationalError):
            _use_wal(path)


def _use_wal(path: Path) -> None:
    """In WAL mode an open reader does not block the writers."""
    with closing(sqlite3.connect(path)) as db:
        db.execute("pragma journal_mode = wal")
