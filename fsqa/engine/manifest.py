"""The JSON file that marks a folder as a saved fsqa model."""

import json
from pathlib import Path
from typing import Any

from fsqa.data.examples import Seen
from fsqa.engine.integrity import folder_digests, read_json, reading
from fsqa.errors import InputError

FILE = "fsqa.json"
SEEN = "seen.json"
FORMAT = 2
# Where an MLflow model keeps the saved folder.
SAVED_INSIDE = "artifacts/model"


def write_manifest(folder: Path, kind: str, content: dict[str, Any], seen: Seen) -> None:
    """Call it last, since it records the digests of the folder's other files."""
    keys = {"trained": sorted(seen.trained), "chosen": sorted(seen.chosen)}
    (folder / SEEN).write_text(json.dumps(keys), encoding="utf-8")
    manifest = {"format": FORMAT, "kind": kind, **content, "digests": folder_digests(folder)}
    (folder / FILE).write_text(json.dumps(manifest, indent=2), encoding="utf-8")


def read_seen(folder: Path) -> Seen:
    """Nothing, for a folder that fsqa did not save."""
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
    """Format 1 has no digests and no baselines, and its readers all decode in one way."""

    def decoding(length_prior: list[float], null_threshold: float | None) -> dict[str, Any]:
        fitted = {"length_prior": length_prior, "null_threshold": null_threshold}
        return fitted | {"decoder": "likeliest", "answer_spans": "tokens"}

    for expert in manifest.get("experts", ()):
        expert["decoding"] = decoding(expert["length_prior"], expert["null_threshold"])
        expert["baseline"] = None
    if "base" in manifest:
        manifest["base"]["decoding"] = decoding(manifest["base_length_prior"], None)
    return manifest | {"digests": {}}
