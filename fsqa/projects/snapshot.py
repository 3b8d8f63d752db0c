"""A copy of a project's folder, so that editing it cannot change a study that is under way."""

import filecmp
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fsqa import folders
from fsqa.data.examples import digest
from fsqa.data.files import file_digest
from fsqa.folders import written_whole

log = logging.getLogger(__name__)

# Beyond these it is data, which is linked and not copied.
_LARGEST_FILE = 2**20
_MOST_FILES = 1000
# A link, beside the copy, to the folder that it was made from.
_ORIGIN = ".fsqa-origin"


def files_under(path: Path) -> list[Path]:
    """The files in a folder, less hidden ones and any store or environment."""
    if path.is_file():
        return [path]
    inside = (child for child in sorted(path.iterdir()) if child.exists() and not _is_apart(child))
    return [file for child in inside for file in files_under(child)]


def files_digest(path: Path) -> str:
    return digest([*map(file_digest, files_under(path))])


def _is_apart(path: Path) -> bool:
    apart = (".", "mlruns", "mlartifacts", "mlflow.db", "__pycache__")
    return path.name.startswith(apart) or os.path.exists(path / "pyvenv.cfg")  # noqa: PTH110


def snapshot(folder: Path, key: str) -> Path:
    """The copy that was made under `key`, or a new one, with any files that were added since.

    The folder's neighbours are linked beside it, so that a path such as ../data still leads there.
    """
    root = folders.state() / folders.PROJECTS / key
    if not root.exists():
        with written_whole(root) as draft:
            draft.mkdir()
            _link(draft / _ORIGIN, folder)
            _mirror(folder, draft / folder.name)
    copy = root / (root / _ORIGIN).readlink().name
    for neighbour in set(folder.parent.iterdir()) - {folder}:
        _link(root / neighbour.name, neighbour)
    if changed := _mirror(folder, copy):
        log.warning(
            "the project's code reads its files as they were when the study began; if it should "
            "see the changes to %s, start a new study with --set name=NEW_NAME",
            ", ".join(map(str, changed)),
        )
    return copy


@contextmanager
def returning_outputs(folder: Path) -> Iterator[None]:
    """If `folder` is a snapshot, what the block writes there is copied to the project's own."""
    if not (origin := folder.parent / _ORIGIN).is_dir():
        yield
        return
    before = _modified_times(folder.parent)
    try:
        yield
    finally:
        for file, _ in _modified_times(folder.parent).items() - before.items():
            target = origin.resolve() / os.path.relpath(file, folder)
            with suppress(FileNotFoundError):  # Another trial's temporary file.
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, target)


def _modified_times(root: Path) -> dict[Path, int]:
    times = {}
    for folder, _, names in os.walk(root):
        for file in (Path(folder, name) for name in names if not name.endswith(".pyc")):
            with suppress(FileNotFoundError):
                if not file.is_symlink():
                    times[file] = file.stat().st_mtime_ns
    return times


def _mirror(folder: Path, copy: Path) -> list[Path]:
    """Copies the code and links the rest, where `copy` lacks it. Gives the files that differ."""
    copy.mkdir(exist_ok=True)
    changed = []
    for path in (path for path in folder.iterdir() if path.name != "__pycache__"):
        own = copy / path.name
        if own.is_symlink() or _is_apart(path) or not path.exists() or _is_data(path):
            _link(own, path)
        elif path.is_dir():
            changed += _mirror(path, own)
        elif not own.exists():
            with written_whole(own) as draft:
                shutil.copy2(path, draft)
        elif not filecmp.cmp(path, own):
            changed.append(path)
    return changed


def _is_data(path: Path) -> bool:
    if not path.is_dir():
        return not path.is_file() or (path.suffix != ".py" and path.stat().st_size > _LARGEST_FILE)
    files = files_under(path)
    return len(files) > _MOST_FILES and not any(file.suffix == ".py" for file in files)


def _link(link: Path, target: Path) -> None:
    """Makes a link, which inside the workspace is relative so that it survives a move."""
    inside = target.is_relative_to(folders.home())
    with suppress(FileExistsError):
        link.symlink_to(os.path.relpath(target, link.parent) if inside else target)
