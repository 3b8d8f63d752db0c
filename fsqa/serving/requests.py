"""Checking the rows of a request, whether it came through MLflow or fsqa's own server."""

from collections.abc import Mapping, Sequence
from typing import Any

from fsqa.answering.options import OPTION_NAMES, AnswerOptions, require_fields
from fsqa.errors import InputError, suggest
from fsqa.models import Model

# An example, and what was asked of its prediction.
Asked = tuple[Any, AnswerOptions]


def read_requests(
    model: Model, requests: Sequence[Any], params: Mapping[str, Any] | None = None
) -> list[Asked]:
    """`params` has the options of all the rows, and each row may have its own."""
    known = {*model.required_fields, *model.optional_fields, *OPTION_NAMES, "id"}
    for name in params or ():
        if name not in OPTION_NAMES:
            raise InputError(f"params: unknown field {name!r}; {suggest(name, OPTION_NAMES)}")
    shared, asked = AnswerOptions().updated(params or {}), []
    for number, request in enumerate(requests):
        try:
            if isinstance(request, Mapping) and (unknown := [*map(str, request.keys() - known)]):
                raise ValueError(f"unknown field {min(unknown)!r}; {suggest(min(unknown), known)}")
            require_fields(request, model.required_fields)
            asked.append((model.example(request, str(number)), shared.updated(request)))
        except (ValueError, InputError) as error:
            raise InputError(f"row {number}: {error}") from None
    return asked


def answer_requests(model: Model, asked: Sequence[Asked]) -> list[dict[str, Any]]:
    rows: dict[int, dict[str, Any]] = {}
    for top_k in {options.top_k for _, options in asked}:
        places = [at for at, (_, options) in enumerate(asked) if options.top_k == top_k]
        rows.update(zip(places, model.predict([asked[at][0] for at in places], top_k), strict=True))
    return [options.applied(rows[at]) for at, (_, options) in enumerate(asked)]
