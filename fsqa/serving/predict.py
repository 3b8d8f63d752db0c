"""Predictions for one example, or for files of any size."""

import inspect
import os
import pickle
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, TextIO, TypedDict, Unpack

from fsqa import progress
from fsqa.answering.options import AnswerOptions
from fsqa.data.documents import Documents
from fsqa.data.examples import Example
from fsqa.data.files import list_files, replacing
from fsqa.data.tables import Data, as_files, is_table
from fsqa.data.texts import TextExample
from fsqa.data.writers import choose_format, holds_predictions, write_predictions
from fsqa.errors import InputError, require_known
from fsqa.models import Model
from fsqa.params import FileOptions, Gate
from fsqa.serving.evaluate import open_model
from fsqa.serving.requests import read_requests

_EXAMPLES_AT_ONCE = 2048


class AskOptions(TypedDict, total=False):
    """The keywords of `Predictor.predict`. Those from `split` on are as for `evaluate`."""

    # One question in place of `data`. Beside `data`, `domain` overrides its own.
    question: str | None
    domain: str | None
    # A file or folder in which to look for each answer, in place of a context.
    documents: str | Path | Documents | None
    # One text in place of `data`. Beside `data`, `task` keeps that task alone.
    task: str | None
    text: str | None
    text_pair: str | None
    # Up to this many distinct answers: the row's own, and its `alternatives`.
    top_k: int | None
    # An answer that is less sure than this, from 0 to 1, is withheld.
    min_confidence: float | None
    split: str | None
    encoding: str | None
    columns: str | None
    no_answer: str | None


class PredictOptions(AskOptions, total=False):
    """The keywords of `predict`: those, the `context` of its question, and `load_model`'s."""

    context: str | None
    gate: Gate | None
    abstain: bool | None
    device: str | None
    precision: str | None


_REQUEST_FIELDS = ("question", "context", "domain", "task", "text", "text_pair")
_LOADING = ("gate", "abstain", "device", "precision")


class Predictor:
    """A loaded model."""

    def __init__(self, name: str, model: Model) -> None:
        self.name, self.model = name, model

    def __repr__(self) -> str:
        return f"<fsqa model {self.name}: {self.model.describe()}>"

    def predict(
        self, data: Data | None = None, context: str | None = None, **options: Unpack[AskOptions]
    ) -> list[dict[str, Any]]:
        """A row for each example in `data`, or for one `question` and `context`, or one `text`.

        `data` is a DataFrame, a list of dicts or of examples, a `Dataset`, or files.
        """
        for key in options:
            require_known("predict", key, AskOptions.__annotations__)
        if isinstance(data, str) and context is not None:
            data, options["question"] = None, data
        return list(_rows(self.model, data, {**options, "context": context}))


def load_model(
    model: str | Path,
    gate: Gate | None = None,
    *,
    abstain: bool | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> Predictor:
    """Loads a Hub id, a folder, a run id or models:/NAME@ALIAS, to call its `predict` many times.

    `gate` overrides a mixture's own. With `abstain` a reader may give no answer even if it has no
    fitted threshold, and with False it always answers.
    """
    opened = open_model(model, gate, abstain=abstain, device=device, precision=precision)
    return Predictor(str(model), opened)


def _spelt_out[F: Callable[..., Any]](function: F) -> F:
    """Lists `PredictOptions` in the signature, for `help` and for completion in a notebook."""
    *own, _ = (signature := inspect.signature(function)).parameters.values()
    keyword = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY, default=None)
    own += [keyword(name, annotation=kind) for name, kind in PredictOptions.__annotations__.items()]
    function.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
    return function


@_spelt_out
def predict(
    model: str | Path, data: Data | None = None, **options: Unpack[PredictOptions]
) -> list[dict[str, Any]]:
    """A row for each example in `data`, or for a `question` and `context`, or `task` and `text`."""
    return list(_predictions(model, data, options))


@_spelt_out
def stream_predictions(
    model: str | Path, data: Data | None = None, **options: Unpack[PredictOptions]
) -> Iterator[dict[str, Any]]:
    """The rows of `predict` one at a time, so that memory does not grow with the data."""
    return _predictions(model, data, options)


@_spelt_out
def save_predictions(
    model: str | Path,
    data: Data | None = None,
    *,
    output: str | Path,
    format: str | None = None,
    **options: Unpack[PredictOptions],
) -> dict[str, Any]:
    """Writes the rows of `predict` as json, jsonl, csv or squad, by default by the extension."""
    kind = choose_format(Path(output), format)
    with (
        replacing(
            output,
            holds_predictions,
            () if data is None or is_table(data) else list_files(str(data)),
        ) as draft,
        draft.open("w", encoding="utf-8", newline="") as stream,
    ):
        count = print_predictions(model, data, options, kind, stream)
    return {"output": str(output), "format": kind, "count": count}


def print_predictions(
    model: str | Path, data: Data | None, options: Any, kind: str, stream: TextIO
) -> int:
    return write_predictions(_predictions(model, data, options, kind == "squad"), kind, stream)


def _predictions(
    name: str | Path, data: Data | None, options: Any, distinct_ids: bool = False
) -> Iterator[dict[str, Any]]:
    for key in options:
        require_known("predict", key, PredictOptions.__annotations__)
    AnswerOptions().updated(options)  # A mistake is reported before the model loads.
    if (context := options.get("context")) and os.path.exists(context):  # noqa: PTH110, as it may be long
        raise InputError(
            f"--context takes a passage's text, and {context!r} is a file or folder; "
            "to look for the answer in that, give it as --documents"
        )
    model = open_model(name, **{key: options.get(key) for key in _LOADING})
    yield from _rows(model, data, options, distinct_ids)


def _rows(
    model: Model, data: Data | None, options: Any, distinct_ids: bool = False
) -> Iterator[dict[str, Any]]:
    settings, documents = AnswerOptions().updated(options), options.get("documents")
    if documents and options.get("context") is not None:
        raise InputError("give either --context or --documents")
    if documents and not isinstance(documents, Documents):
        documents = Documents(documents, options.get("encoding"))
    for chunk in _examples(model, data, options, distinct_ids):
        if documents:
            yield from map(settings.applied, model.search(chunk, documents, settings.top_k))
        else:
            yield from map(settings.applied, model.predict(chunk, settings.top_k))


def _examples(model: Model, data: Data | None, options: Any, distinct_ids: bool) -> Iterator[Any]:
    """The examples, some at a time."""
    given = {key: options[key] for key in _REQUEST_FIELDS if options.get(key) is not None}
    searches = bool(options.get("documents")) and "context" in model.required_fields
    if data is None or (isinstance(data, str) and not data):
        given |= {"context": ""} if searches else {}
        if given.keys() - {*model.optional_fields} != {*model.required_fields}:
            wanted = " and ".join(f"--{name}" for name in model.required_fields)
            raise InputError(f"for this model give either --data, or {wanted}")
        yield [example for example, _ in read_requests(model, [given])]
        return
    if isinstance(data, list | tuple) and all(isinstance(e, Example | TextExample) for e in data):
        yield from [data] if data else []
        return
    files = FileOptions.parse({key: options.get(key) for key in FileOptions.model_fields})
    # All of it is read first, so that a bad last row does not waste the work on the others.
    with TemporaryFile() as spool:
        with as_files(data) as paths:
            split = options.get("split") or "dev"
            examples = model.read_unlabelled(paths, given, split, files, passages=not searches)
            sizes = _spooled(iter(examples), spool, distinct_ids)
        spool.seek(0)
        with progress.bar("predicting", sum(sizes)) as advance:
            for size in sizes:
                yield pickle.load(spool)
                advance(size)


def _spooled(examples: Iterator[Any], spool: IO[bytes], distinct_ids: bool) -> list[int]:
    """Writes the examples in chunks, and gives each one's size."""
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
    return sizes
