"""Digests of a stored folder's files, so that damage is named and never changes an answer."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from fsqa.data.files import file_digest
from fsqa.errors import DamagedFile

RESTORE = "restore it from a backup, or train the model again"


def folder_digests(folder: Path) -> dict[str, str]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): file_digest(path) for path in files}


def require_digests(folder: Path, digests: Mapping[str, str], remedy: str = RESTORE) -> None:
    for name, expected in digests.items():
        if not (path := folder / name).is_file():
            raise DamagedFile(path, "it is missing", remedy)
        if file_digest(path) != expected:
            raise DamagedFile(path, "its content has changed since it was written", remedy)


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Turns a failure to make sense of a stored file into an error that names it."""
    try:
        yield path
    except FileNotFoundError:
        raise DamagedFile(path, "it is missing", RESTORE) from None
    except KeyError as error:
        raise DamagedFile(path, f"it has no {error}", RESTORE) from None
    except (ValueError, TypeError, IndexError, SafetensorError) as error:
        raise DamagedFile(path, str(error).partition("\n")[0], RESTORE) from None


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())
