"""Predictions for one example, or for files of any size."""

import inspect
import pickle
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, TextIO, TypedDict, TypeVar, Unpack

from fsqa import progress
from fsqa.data.files import list_files, replacing
from fsqa.data.writers import choose_format, holds_predictions, write_predictions
from fsqa.errors import InputError, require_known
from fsqa.params import FileOptions, Gate
from fsqa.serving.evaluate import load_model
from fsqa.serving.requests import answer_requests

_EXAMPLES_AT_ONCE = 2048

F = TypeVar("F", bound=Callable[..., Any])


class PredictOptions(TypedDict, total=False):
    """The keywords of `predict`. Those from `split` on are as for `evaluate`."""

    # One question in place of `data`. Beside `data`, `domain` overrides its own.
    question: str | None
    context: str | None
    domain: str | None
    # One text in place of `data`. Beside `data`, `task` keeps that task alone.
    task: str | None
    text: str | None
    text_pair: str | None
    split: str | None
    gate: Gate | None
    abstain: bool | None
    encoding: str | None
    columns: str | None
    device: str | None
    precision: str | None


_REQUEST_FIELDS = ("question", "context", "domain", "task", "text", "text_pair")


def _spelt_out(function: F) -> F:
    """Lists `PredictOptions` in the signature, for `help` and for completion in a notebook."""
    *own, _ = (signature := inspect.signature(function)).parameters.values()
    keyword = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY, default=None)
    own += [keyword(name, annotation=kind) for name, kind in PredictOptions.__annotations__.items()]
    function.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
    return function


@_spelt_out
def predict(
    model: str | Path, data: str | Path | None = None, **options: Unpack[PredictOptions]
) -> list[dict[str, Any]]:
    """A row for each example in `data`, or for a `question` and `context`, or `task` and `text`."""
    return list(_predictions(model, data, options))


@_spelt_out
def stream_predictions(
    model: str | Path, data: str | Path | None = None, **options: Unpack[PredictOptions]
) -> Iterator[dict[str, Any]]:
    """The rows of `predict` one at a time, so that memory does not grow with the data."""
    return _predictions(model, data, options)


@_spelt_out
def save_predictions(
    model: str | Path,
    data: str | Path | None = None,
    *,
    output: str | Path,
    format: str | None = None,
    **options: Unpack[PredictOptions],
) -> dict[str, Any]:
    """Writes the rows of `predict` as json, jsonl, csv or squad, by default by the extension."""
    kind = choose_format(Path(output), format)
    with (
        replacing(output, holds_predictions, list_files(str(data)) if data else ()) as draft,
        draft.open("w", encoding="utf-8", newline="") as stream,
    ):
        count = print_predictions(model, data, options, kind, stream)
    return {"output": str(output), "format": kind, "count": count}


def print_predictions(
    model: str | Path, data: str | Path | None, options: Any, kind: str, stream: TextIO
) -> int:
    return write_predictions(_predictions(model, data, options, kind == "squad"), kind, stream)


def _predictions(
    name: str | Path, data: str | Path | None, options: Any, distinct_ids: bool = False
) -> Iterator[dict[str, Any]]:
    for key in options:
        require_known("predict", key, PredictOptions.__annotations__)
    given = {key: options[key] for key in _REQUEST_FIELDS if options.get(key) is not None}
    files = FileOptions.parse({key: options.get(key) for key in FileOptions.model_fields})
    model = load_model(
        name, **{k: options.get(k) for k in ("gate", "abstain", "device", "precision")}
    )
    if not data:
        if given.keys() - {model.optional_field} != set(model.required_fields):
            first, second = model.required_fields
            raise InputError(f"for this model give either --data, or both --{first} and --{second}")
        yield from answer_requests(model, [given])
        return
    # All of it is read first, so that a bad last row does not waste the work on the others.
    with TemporaryFile() as spool:
        examples = iter(
            model.read_unlabelled(str(data), given, options.get("split") or "dev", files)
        )
        sizes, ids = [], set()
        while chunk := list(islice(examples, _EXAMPLES_AT_ONCE)):
            pickle.dump(chunk, spool)
            sizes.append(len(chunk))
            for example in chunk if distinct_ids else ():
                if example.id in ids:
                    raise InputError(
                        f"format: squad is keyed by id, and {example.id!r} is repeated; use jsonl"
                    )
                ids.add(example.id)
        spool.seek(0)
        with progress.bar("predicting", sum(sizes)) as advance:
            for size in sizes:
                yield from model.predict(pickle.load(spool))
                advance(size)
