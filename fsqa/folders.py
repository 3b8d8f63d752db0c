"""Where fsqa keeps things."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

STATE = ".fsqa"
PROJECTS = "projects"
# FSQA_CACHE may be a folder that holds other things too, and `fsqa gc` deletes these by name.
AUGMENT_CACHE = "fsqa-augment.db"
ARTIFACT_CACHE = "fsqa-artifacts"

PACKAGE = Path(__file__).parent
# Holds MLproject and the studies: inside the package in a wheel, and above it in a checkout.
OWN_PROJECT = PACKAGE / "project" if (PACKAGE / "project").is_dir() else PACKAGE.parent

# In a worker on another machine: its copy of each path that the study names.
COPIES: dict[Path, Path] = {}
# Where each workspace that has been opened used to be, and where it is now.
MOVES: dict[Path, Path] = {}


def locate(path: Path) -> Path:
    """Where to read `path` from. Runs go on recording the path as the user gave it."""
    for old, new in MOVES.items():
        if path.is_relative_to(old) and not path.exists():
            path = moved if (moved := new / path.relative_to(old)).exists() else path
    return COPIES.get(path, path)


def home() -> Path:
    """The folder that holds `mlflow.db`, `mlruns/` and `.fsqa/`."""
    return Path(os.environ.get("FSQA_HOME") or ".").expanduser().resolve()


def state() -> Path:
    """fsqa's own files inside the home folder."""
    return _made(home() / STATE)


def cache() -> Path:
    """What can be deleted at any time and made again."""
    return _made(Path(os.environ.get("FSQA_CACHE") or user_cache_path("fsqa")).expanduser())


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Where to write a file or folder, which becomes `path` in one step if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{uuid.uuid4().hex[:8]}")
    try:
        yield draft
        draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)
