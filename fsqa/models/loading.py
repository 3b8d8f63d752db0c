"""Opening a folder that fsqa saved, whichever kind of model it holds."""

from pathlib import Path

from fsqa.engine.devices import Runtime
from fsqa.engine.manifest import FILE, read_manifest, reading, require_digests
from fsqa.models import FindBase, Model
from fsqa.models.multitask.model import MultitaskModel
from fsqa.models.qa.model import QaModel
from fsqa.models.qa.storage import load_mixture


def load_saved(folder: Path, runtime: Runtime, find_base: FindBase | None = None) -> Model | None:
    """None for a folder that fsqa did not save."""
    if not (manifest := read_manifest(folder)):
        return None
    with reading(folder / FILE):
        require_digests(folder, manifest["digests"])
        if manifest["kind"] == MultitaskModel.kind:
            return MultitaskModel.load(folder, manifest, runtime)
        return QaModel(**vars(load_mixture(folder, manifest, runtime, find_base)))
