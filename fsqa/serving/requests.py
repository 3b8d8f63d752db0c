"""Checking the rows of a request, whether it came through MLflow or fsqa's own server."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from fsqa.errors import InputError, suggest
from fsqa.models import Model


def answer_requests(model: Model, requests: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    examples = []
    for number, request in enumerate(requests):
        try:
            _require_fields(model, request)
            examples.append(model.example(request, str(number)))
        except ValueError as error:
            raise InputError(f"row {number}: {error}") from None
    return model.predict(examples) if examples else []


def _require_fields(model: Model, request: Mapping[str, Any]) -> None:
    if not isinstance(request, Mapping):
        raise ValueError(f"expected an object, not {request!r:.60}")
    for name in request.keys() - (known := {*model.required_fields, model.optional_field, "id"}):
        if get_close_matches(str(name), known, cutoff=0.8):  # Other fields are the caller's own.
            raise ValueError(f"unknown field {name!r}; {suggest(str(name), known)}")
    for name in model.required_fields:
        if not isinstance(request.get(name), str):
            raise ValueError(f"needs {name!r}, as text")
