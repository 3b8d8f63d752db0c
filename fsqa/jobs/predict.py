"""Predictions for one example, or for files of any size."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from fsqa import progress
from fsqa.data.examples import Example
from fsqa.data.files import list_files, replacing
from fsqa.data.predictions import choose_format, holds_predictions, write_predictions
from fsqa.data.questions import stream_questions
from fsqa.data.texts import TextExample, read_tasks, read_texts
from fsqa.errors import InputError, require_known
from fsqa.jobs.use import load_model, split_options, warn_if_unreadable
from fsqa.multitask.model import MultitaskModel
from fsqa.params import FileOptions, Gate
from fsqa.qa.mixture import Mixture
from fsqa.tracking.asking import predict_records
from fsqa.tracking.saved import Model

_EXAMPLES_AT_ONCE = 2048
_ONE_EXAMPLE = ("question", "context", "domain", "task", "text", "text_pair")


def predict(
    model: str | Path, data: str | Path | None = None, **options: Any
) -> list[dict[str, Any]]:
    """All of `stream_predictions`."""
    return list(stream_predictions(model, data, **options))


def save_predictions(
    model: str | Path,
    data: str | Path | None = None,
    *,
    output: str | Path,
    format: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """`format` is json, jsonl, csv or squad. Unset, it follows the file's extension."""
    kind = choose_format(Path(output), format)
    with (
        replacing(output, holds_predictions, list_files(str(data)) if data else ()) as draft,
        draft.open("w", encoding="utf-8", newline="") as stream,
    ):
        rows = stream_predictions(model, data, distinct_ids=kind == "squad", **options)
        count = write_predictions(rows, kind, stream)
    return {"output": str(output), "format": kind, "count": count}


def stream_predictions(
    model: str | Path,
    data: str | Path | None = None,
    *,
    split: str | None = None,
    gate: Gate | None = None,
    abstain: bool | None = None,
    distinct_ids: bool = False,
    **options: str | None,
) -> Iterator[dict[str, Any]]:
    """In input order, for `data` or for one example.

    That is `question` and `context`, or `task`, `text` and `text_pair`. With `data`, `domain`
    overrides its own, and `task` keeps one. The other options are those of `evaluate`.
    """
    given = {name: value for name in _ONE_EXAMPLE if (value := options.pop(name, None)) is not None}
    hardware, files = split_options(options)
    loaded = load_model(model, gate, abstain, **hardware.model_dump())
    _require_fitting(loaded, set(given), has_data=bool(data))
    if not data:
        yield from predict_records(loaded, [given])
        return
    kind = Example if isinstance(loaded, Mixture) else TextExample
    # All of it is read first, so that a bad last row does not waste the work on the others.
    with TemporaryFile("w+") as spool:
        ids: Counter[str] = Counter()
        total = 0
        for example in _examples(loaded, str(data), given, split or "dev", files):
            print(json.dumps(vars(example)), file=spool)
            total += 1
            ids.update([example.id] * distinct_ids)
        for name, _ in (item for item in ids.most_common(1) if item[1] > 1):
            raise InputError(f"format: squad is keyed by id, and {name!r} is repeated; use jsonl")
        spool.seek(0)
        with progress.bar("predicting", total) as advance:
            for done in range(0, total, _EXAMPLES_AT_ONCE):
                chunk: list[Any] = [kind(**json.loads(s)) for s in islice(spool, _EXAMPLES_AT_ONCE)]
                if isinstance(loaded, Mixture) and not done:
                    warn_if_unreadable(loaded, chunk)
                yield from loaded.predict(chunk)
                advance(len(chunk))


def _require_fitting(model: Model, given: set[str], *, has_data: bool) -> None:
    if isinstance(model, Mixture):
        if given - {"domain"} != (set() if has_data else {"question", "context"}):
            raise InputError("for a reader give either --data, or both --question and --context")
    elif given - {"task" if has_data else "text_pair"} != (set() if has_data else {"task", "text"}):
        raise InputError("for a multitask model give either --data, or --task and --text")


def _examples(
    model: Model, data: str, given: dict[str, str], split: str, files: FileOptions
) -> Iterable[Example | TextExample]:
    if not isinstance(model, MultitaskModel):
        label: dict[str, Any] = {**given, "domain_from_file": False} if given else {}
        return (replace(example, **label) for example in stream_questions(data, files))
    tasks = read_tasks(data)
    names = [given["task"]] if given else list(tasks)
    for name in names:
        model.head_of(name)
        require_known(f"{data}: tasks", name, tasks)
    return (example for name in names for example in read_texts(name, tasks[name], split))
