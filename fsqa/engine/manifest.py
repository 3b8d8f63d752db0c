"""A saved folder's manifest, and the digests by which damage to its files is noticed."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from fsqa.data.examples import Seen
from fsqa.data.files import file_digest
from fsqa.errors import DamagedFile, InputError

FILE = "fsqa.json"
SEEN = "seen.json"
FORMAT = 2
# Where an MLflow model keeps the saved folder.
SAVED_INSIDE = "artifacts/model"
RESTORE = "restore it from a backup, or train the model again"


def write_manifest(folder: Path, kind: str, content: dict[str, Any], seen: Seen) -> None:
    """Writes the manifest. Call it last, since it holds the digests of the other files."""
    keys = {"trained": sorted(seen.trained), "chosen": sorted(seen.chosen)}
    (folder / SEEN).write_text(json.dumps(keys), encoding="utf-8")
    manifest = {"format": FORMAT, "kind": kind, **content, "digests": folder_digests(folder)}
    (folder / FILE).write_text(json.dumps(manifest, indent=2), encoding="utf-8")


def read_seen(folder: Path) -> Seen:
    """The examples that shaped the model. None are known if fsqa did not save it."""
    if not read_manifest(folder):
        return Seen()
    with reading(folder / SEEN) as path:
        keys = read_json(path)
        return Seen(frozenset(keys["trained"]), frozenset(keys["chosen"]))


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """The manifest in the present format, or None for a folder that fsqa did not save."""
    if not (folder / FILE).is_file() and not (folder / SEEN).is_file():
        return None
    with reading(folder / FILE) as path:
        manifest = read_json(path)
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{folder}: saved in format {manifest['format']}, and this fsqa reads up to "
                f"{FORMAT}; upgrade fsqa"
            )
        return _from_format_1(manifest) if manifest["format"] == 1 else manifest


def _from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Migrates format 1: it has no digests, baselines or calibrations, and one way to decode."""

    def decoding(length_prior: list[float], null_threshold: float | None) -> dict[str, Any]:
        fitted = {"length_prior": length_prior, "null_threshold": null_threshold}
        return fitted | {"decoder": "likeliest", "answer_spans": "tokens"}

    for expert in manifest.get("experts", ()):
        expert["decoding"] = decoding(expert["length_prior"], expert["null_threshold"])
        expert["baseline"] = expert["untrained"] = None
        expert["calibrations"] = {}
    if "base" in manifest:
        manifest["base"]["decoding"] = decoding(manifest["base_length_prior"], None)
    if "heads" in manifest:
        manifest["pooling"] = "first"
    return manifest | {"digests": {}}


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
