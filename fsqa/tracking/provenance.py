"""The code and libraries that a run was made with."""

import json
import os
import socket
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import psutil

import fsqa
from fsqa.data.examples import digest
from fsqa.errors import InputError
from fsqa.folders import PACKAGE
from fsqa.processes import git

_LIBRARIES = ("mlflow", "optuna", "tokenizers", "torch", "transformers")
# On a run or a logged model: the process that is writing it.
PROCESS = "fsqa.process"
CODE_DIGEST = "fsqa.code_digest"


def this_process() -> str:
    return json.dumps([socket.gethostname(), os.getpid(), psutil.Process().create_time()])


def is_alive(process: str | None) -> bool | None:
    """Whether a `this_process` still runs, or None if it was on another machine."""
    host, pid, started = json.loads(process) if process else (None, 0, 0)
    if host != socket.gethostname():
        return None
    try:
        # The id may have been used again since, and the clock may have been adjusted.
        return abs(psutil.Process(pid).create_time() - started) < 60
    except psutil.NoSuchProcess:
        return False


def source_digest(folder: Path) -> str:
    paths = sorted(folder.rglob("*.py"))
    return digest([path.read_text(encoding="utf-8", errors="replace") for path in paths])


@cache
def code_tags() -> dict[str, str]:
    """The versions of fsqa and its libraries. A digest of the source shows uncommitted edits."""
    tags = {"fsqa.version": fsqa.__version__, CODE_DIGEST: source_digest(PACKAGE)}
    tags |= {f"fsqa.library.{name}": version(name) for name in _LIBRARIES}
    # An installed copy may lie inside some other project's checkout, whose commit says nothing.
    if (PACKAGE.parent / ".git").exists():
        with suppress(InputError):
            tags["mlflow.source.git.commit"] = git(PACKAGE, "rev-parse", "HEAD")
            tags["mlflow.source.git.dirty"] = str(
                bool(git(PACKAGE, "status", "--porcelain", "."))
            ).lower()
    return tags
