"""Opening a saved model of either kind. MLflow is not needed for that."""

from collections.abc import Callable
from pathlib import Path

from fsqa.engine.devices import Runtime
from fsqa.engine.integrity import reading, require_digests
from fsqa.engine.manifest import FILE, read_manifest
from fsqa.multitask import saved as multitask
from fsqa.multitask.model import MultitaskModel
from fsqa.qa.mixture import Mixture
from fsqa.qa.reader import Base
from fsqa.qa.saved import load_mixture

Model = Mixture | MultitaskModel


def load_saved(
    folder: Path, runtime: Runtime, find_base: Callable[[str, str], Base] | None = None
) -> Model | None:
    """None for a folder that fsqa did not save."""
    if not (manifest := read_manifest(folder)):
        return None
    with reading(folder / FILE):
        require_digests(folder, manifest["digests"])
        if manifest["kind"] == multitask.KIND:
            return multitask.load_multitask(folder, manifest, runtime)
        return load_mixture(folder, manifest, runtime, find_base)
