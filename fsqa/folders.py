"""Where fsqa keeps things."""

import os
from pathlib import Path

from platformdirs import user_cache_path

STATE = ".fsqa"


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
