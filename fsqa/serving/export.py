"""Models as plain transformers folders."""

from pathlib import Path
from typing import Any

from fsqa.errors import InputError
from fsqa.folders import written_whole
from fsqa.serving.evaluate import load_model


def export_model(model: str | Path, output: str | Path) -> dict[str, Any]:
    """Writes each expert, or a multitask model's encoder, as a plain transformers folder."""
    folder = Path(output).expanduser().absolute()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"--output: {folder} exists and is not an empty folder; give a new one")
    loaded = load_model(model, device="cpu")
    # The folder itself may be the working one, or a mount point, so it is not replaced.
    with written_whole(draft := folder / ".export") as scratch:
        names = loaded.export(scratch)
    for path in draft.iterdir():
        path.rename(folder / path.name)
    draft.rmdir()
    return {"output": str(folder), "folders": [str(folder / name) for name in names]}
