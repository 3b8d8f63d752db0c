"""The code and libraries that a run was made with."""

import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import version

import fsqa
from fsqa.data.examples import digest
from fsqa.folders import PACKAGE

_LIBRARIES = ("mlflow", "optuna", "tokenizers", "torch", "transformers")


@cache
def code_tags() -> dict[str, str]:
    """The digest covers the source itself, so it also tells uncommitted changes apart."""
    source = [path.read_text(encoding="utf-8") for path in sorted(PACKAGE.rglob("*.py"))]
    tags = {"fsqa.version": fsqa.__version__, "fsqa.code_digest": digest(source)}
    tags |= {f"fsqa.library.{name}": version(name) for name in _LIBRARIES}
    # An installed copy may lie inside some other project's checkout, whose commit says nothing.
    if (PACKAGE.parent / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            tags["mlflow.source.git.commit"] = _git("rev-parse", "HEAD")
            tags["mlflow.source.git.dirty"] = str(bool(_git("status", "--porcelain", "."))).lower()
    return tags


def _git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(PACKAGE), *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()
