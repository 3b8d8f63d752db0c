"""A copy of a project's folder, so that editing it cannot change a study that is under way."""

import json
import logging
import os
import shutil
from pathlib import Path

from fsqa import folders
from fsqa.data.files import file_digest
from fsqa.folders import written_whole

log = logging.getLogger(__name__)

# Beyond these it is data, which is linked and not copied.
_LARGEST_FILE = 2**20
_MOST_FILES = 1000
_DIGESTS = ".fsqa-snapshot.json"


def files_under(path: Path) -> list[Path]:
    """The files in a folder, less hidden ones and any store or environment."""
    if path.is_file():
        return [path]
    inside = (child for child in sorted(path.iterdir()) if child.exists() and not _is_apart(child))
    return [file for child in inside for file in files_under(child)]


def _is_apart(path: Path) -> bool:
    apart = (".", "mlruns", "mlartifacts", "mlflow.db", "__pycache__")
    return path.name.startswith(apart) or os.path.exists(path / "pyvenv.cfg")  # noqa: PTH110


def snapshot(folder: Path, key: str) -> Path:
    """The copy that was made under `key`, or a new one.

    The folder's neighbours are linked beside it, so that a path such as ../data still leads there.
    """
    root = folders.state() / folders.PROJECTS / key
    if not root.exists():
        with written_whole(root) as draft:
            draft.mkdir()
            for neighbour in set(folder.parent.iterdir()) - {folder}:
                _link(draft / neighbour.name, neighbour)
            copied = _mirror(folder, draft / folder.name)
            digests = {str(file.relative_to(folder)): file_digest(file) for file in copied}
            (draft / _DIGESTS).write_text(json.dumps([folder.name, digests]))
    name, digests = json.loads((root / _DIGESTS).read_bytes())
    for file, expected in digests.items():
        if (folder / file).is_file() and file_digest(folder / file) != expected:
            log.warning(
                "%s has changed, but this study keeps to its copy from when it began; "
                "to use the change, start a new study with --set name=NEW_NAME",
                folder / file,
            )
    return root / name


def _mirror(folder: Path, copy: Path) -> list[Path]:
    """Copies the code and links the rest. Gives the files that it copied."""
    copy.mkdir()
    copied = []
    for path in (path for path in folder.iterdir() if path.name != "__pycache__"):
        if _is_apart(path) or not path.exists() or _is_data(path):
            _link(copy / path.name, path)
        elif path.is_dir():
            copied += _mirror(path, copy / path.name)
        else:
            shutil.copy2(path, copy)
            copied.append(path)
    return copied


def _is_data(path: Path) -> bool:
    if not path.is_dir():
        return not path.is_file() or (path.suffix != ".py" and path.stat().st_size > _LARGEST_FILE)
    files = files_under(path)
    return len(files) > _MOST_FILES and not any(file.suffix == ".py" for file in files)


def _link(link: Path, target: Path) -> None:
    """Makes a link, which inside the workspace is relative so that it survives a move."""
    inside = target.is_relative_to(folders.home())
    link.symlink_to(os.path.relpath(target, link.parent) if inside else target)
