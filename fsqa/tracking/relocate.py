"""Following a workspace that was moved, renamed or copied.

MLflow stores each artifact folder as an absolute path. Left alone, a moved store would lose its
files, and a copy would write to and delete from the original's.
"""

import json
import logging
import sqlite3
from contextlib import closing
from pathlib import Path

from fsqa.errors import InputError
from fsqa.folders import written_whole

log = logging.getLogger(__name__)

ARTIFACTS = "mlruns"
# On MLflow's default experiment, which always exists: the store's folders, the present one last.
_FOLDERS = "fsqa.folders"
# MLflow has no call that changes these.
_LOCATIONS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]


def follow_move(database: Path, here: Path) -> list[Path]:
    """Points the store at the artifacts in `here`. Gives the folders that it was in before."""
    with closing(sqlite3.connect(database, timeout=60)) as db, db:
        stored = db.execute("select value from experiment_tags where key = ?", [_FOLDERS])
        folders = [Path(name) for (text,) in stored for name in json.loads(text)]
        if folders and folders[-1].exists() and folders[-1].samefile(here):
            return folders[:-1]
        if folders:
            _require_known_schema(db, database)
            _back_up(db, database)
            _repoint(db, folders[-1] / ARTIFACTS, here / ARTIFACTS)
        former = [folder for folder in folders if folder != here]
        db.execute(
            "replace into experiment_tags (key, value, experiment_id) values (?, ?, 0)",
            [_FOLDERS, json.dumps([*map(str, former), str(here)])],
        )
    return former


def _require_known_schema(db: sqlite3.Connection, database: Path) -> None:
    for table, column in _LOCATIONS:
        if (column,) not in db.execute("select name from pragma_table_info(?)", [table]).fetchall():
            raise InputError(
                f"{database}: was moved, but has no {table}.{column} for fsqa to update; "
                "move the workspace back, or upgrade fsqa"
            )


def _back_up(db: sqlite3.Connection, database: Path) -> None:
    backup = database.with_name(f"{database.name}.before-move")
    with written_whole(backup) as draft, closing(sqlite3.connect(draft)) as copy:
        db.backup(copy)


def _repoint(db: sqlite3.Connection, old: Path, new: Path) -> None:
    changed = {
        (table, column): db.executemany(
            f"update {table} set {column} = :new || substr({column}, length(:old) + 1) "
            f"where instr({column}, :old) = 1",
            [{"old": f"{spell(old)}/", "new": f"{spell(new)}/"} for spell in (str, Path.as_uri)],
        ).rowcount
        for table, column in _LOCATIONS
    }
    if changed["runs", "artifact_uri"] and not new.is_dir():
        raise InputError(
            f"the store in {new.parent} came from {old.parent} without its files; "
            f"move or copy {old} and the folder .fsqa here too"
        )
    log.info("this workspace was in %s; its store now points to %s", old.parent, new)
