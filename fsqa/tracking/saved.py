"""Opening and asking a saved model of either kind. MLflow is not needed for that."""

from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from fsqa.data.columns import mended, text_of
from fsqa.data.examples import Example
from fsqa.data.questions import to_example
from fsqa.data.texts import TextExample
from fsqa.engine.devices import Runtime
from fsqa.engine.manifest import read_manifest
from fsqa.errors import InputError, suggest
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
    if manifest["kind"] == multitask.KIND:
        return multitask.load_multitask(folder, manifest, runtime)
    return load_mixture(folder, manifest, runtime, find_base)


def predict_records(model: Model, records: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """For a request's rows, whether they came through MLflow or fsqa's own server."""
    examples: list[Any] = []
    for number, record in enumerate(records):
        try:
            examples.append(_example(model, record, str(number)))
        except ValueError as error:
            raise InputError(f"row {number}: {error}") from None
    return model.predict(examples) if examples else []


def _example(model: Model, record: Mapping[str, Any], number: str) -> Example | TextExample:
    if not isinstance(record, Mapping):
        raise ValueError(f"expected an object, not {record!r:.60}")
    reads = isinstance(model, Mixture)
    needed, optional = (
        (("question", "context"), "domain") if reads else (("task", "text"), "text_pair")
    )
    for name in record.keys() - (known := {*needed, optional, "id"}):
        if get_close_matches(str(name), known, cutoff=0.8):  # Other fields are the caller's own.
            raise ValueError(f"unknown field {name!r}; {suggest(str(name), known)}")
    for name in (name for name in needed if not isinstance(record.get(name), str)):
        raise ValueError(f"needs {name!r}, as text")
    if reads:
        return to_example(record, number)
    task, text, pair, name = (mended(text_of(record.get(k), k)) for k in (*needed, optional, "id"))
    return TextExample(task, (text, pair) if pair else (text,), id=name or number)
