"""A request's rows, checked and put to a model of either kind."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from fsqa.data.columns import mended, text_of
from fsqa.data.examples import Example
from fsqa.data.questions import to_example
from fsqa.data.texts import TextExample
from fsqa.errors import InputError, suggest
from fsqa.qa.mixture import Mixture
from fsqa.tracking.saved import Model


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
