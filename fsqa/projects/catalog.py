"""The registered MLflow projects."""

import json
import logging
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock
from sqlite_utils import Database

from fsqa import folders
from fsqa.data.examples import digest
from fsqa.errors import DamagedFile, InputError, redact, require_known
from fsqa.folders import written_whole
from fsqa.params.types import plain_name
from fsqa.processes import git
from fsqa.projects.mlproject import OWN, Project, own_project, project_file, read_project

log = logging.getLogger(__name__)

FORMAT = 1


def register_project(
    uri: str, name: str | None = None, version: str | None = None
) -> dict[str, Any]:
    """Records a folder, or a git URL with an optional `#subfolder`.

    Under git, fsqa keeps its own checkout of the commit, and never touches the user's.
    """
    place, _, inside = (uri, "", "") if Path(uri).exists() else uri.partition("#")
    local = Path(place).expanduser()
    if local.is_dir() and not (local / "objects").is_dir():
        folder = (local / inside).resolve()
        uri, committed = str(folder), _is_committed(project_file(folder))
        if not committed and version:
            raise InputError(f"--version: the MLproject file of {folder} is not under git")
        if not committed:
            return _add(read_project(folder, uri), name)
        place = git(folder, "rev-parse", "--show-toplevel")
        inside = git(folder, "rev-parse", "--show-prefix")
        if not version and git(folder, "status", "--porcelain", "--untracked-files=no", "."):
            log.warning("%s has uncommitted changes, which its runs will not have", folder)
        version = git(
            folder, "rev-parse", "--verify", "--end-of-options", f"{version or 'HEAD'}^{{commit}}"
        )
    elif ":" not in place and not local.is_dir():
        raise InputError(f"{uri}: not a folder, nor a git URL")
    checkout, commit = _check_out(
        str(local.absolute()) if local.is_dir() and place == str(local) else place, version
    )
    folder = checkout / inside
    stored = str(folder.relative_to(folders.home()))
    return _add(read_project(folder, redact(uri), stored, commit), name)


def _is_committed(path: Path) -> bool:
    try:
        return bool(git(path.parent, "ls-tree", "HEAD", "--", path.name))
    except InputError:
        return False


def _check_out(repository: str, version: str | None) -> tuple[Path, str]:
    if version and version.startswith("-"):
        raise InputError(f"--version: {version!r} is not a commit, tag or branch")
    with TemporaryDirectory() as scratch:
        git(Path(), "clone", "--quiet", "--", repository, str(clone := Path(scratch, "clone")))
        if version:
            git(clone, "checkout", "--quiet", version, "--")
        git(clone, "submodule", "--quiet", "update", "--init", "--recursive")
        commit = git(clone, "rev-parse", "HEAD")
        # It holds the URL with any password, and nothing is fetched again.
        shutil.rmtree(clone / ".git")
        checkout = folders.state() / folders.PROJECTS / digest([redact(repository), commit])
        if not checkout.exists():
            with written_whole(checkout) as draft:
                shutil.move(clone, draft)
    return checkout, commit


def _add(project: Project, name: str | None) -> dict[str, Any]:
    try:
        name = plain_name(name or "-".join(project.name.split()))
    except ValueError as error:
        raise InputError(f"--name: {error}") from None
    known = _projects().get(name)
    if known and (name == OWN or known.uri != project.uri):
        raise InputError(f"the project {name!r} is {known.uri}; remove it, or give another --name")
    entry = asdict(project) | {"name": name}
    with _catalog() as db:
        db.table("projects").insert(entry, pk="name", replace=True, columns={"commit": str})
    return entry


@contextmanager
def _catalog() -> Iterator[Database]:
    path = folders.state() / "catalog.db"
    with FileLock(f"{path}.lock"), closing(Database(path)) as db:
        _require_readable(db, path)
        db.execute(f"pragma user_version = {FORMAT}")
        yield db


def _require_readable(db: Database, path: Path) -> None:
    try:
        version = db.execute("pragma user_version").fetchone()[0]
    except sqlite3.DatabaseError as error:
        raise DamagedFile(path, error, "delete it, and register the projects again") from None
    if version > FORMAT:
        raise InputError(f"{path}: was written by a newer fsqa; upgrade")


def _projects() -> dict[str, Project]:
    projects = {OWN: own_project()}
    if (path := folders.home() / folders.STATE / "catalog.db").exists():
        with closing(Database(path)) as db:
            _require_readable(db, path)
            for row in db.table("projects").rows:
                projects[row["name"]] = Project(
                    **row | {"entry_points": json.loads(row["entry_points"])}
                )
    return projects


def find_project(name: str) -> Project:
    require_known("project", name, projects := _projects())
    return projects[name]


def list_projects() -> list[dict[str, Any]]:
    """Every registered project, with fsqa's own first."""
    return [asdict(project) for project in _projects().values()]


def show_project(name: str) -> dict[str, Any]:
    """A project's source, commit, entry points and parameters."""
    return asdict(find_project(name))


def remove_project(name: str) -> dict[str, Any]:
    """Forgets the name. Its runs stay, and so does its checkout while one of them needs it."""
    if (project := find_project(name)).name == OWN:
        raise InputError("fsqa's own project cannot be removed")
    with _catalog() as db:
        db.table("projects").delete(name)
    return asdict(project)
