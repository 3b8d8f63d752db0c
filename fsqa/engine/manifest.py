"""The JSON file that marks a folder as a saved fsqa model."""

import json
from pathlib import Path
from typing import Any

from fsqa.data.examples import Seen
from fsqa.errors import InputError

FILE = "fsqa.json"
SEEN = "seen.json"
FORMAT = 1
# Where an MLflow model keeps the saved folder.
SAVED_INSIDE = "artifacts/model"


def write_manifest(folder: Path, kind: str, content: dict[str, Any], seen: Seen) -> None:
    keys = {"trained": sorted(seen.trained), "chosen": sorted(seen.chosen)}
    (folder / SEEN).write_text(json.dumps(keys), encoding="utf-8")
    manifest = {"format": FORMAT, "kind": kind, **content}
    (folder / FILE).write_text(json.dumps(manifest, indent=2), encoding="utf-8")


def read_seen(folder: Path) -> Seen:
    """Nothing, for a folder that fsqa did not save."""
    if not read_manifest(folder):
        return Seen()
    keys = json.loads((folder / SEEN).read_bytes())
    return Seen(frozenset(keys["trained"]), frozenset(keys["chosen"]))


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """None for a folder that fsqa did not save."""
    if not (folder / FILE).is_file():
        return None
    manifest = json.loads((folder / FILE).read_text(encoding="utf-8"))
    if manifest["format"] > FORMAT:
        raise InputError(
            f"{folder}: saved in format {manifest['format']}, and this fsqa reads up to {FORMAT}; "
            "upgrade fsqa"
        )
    return manifest
