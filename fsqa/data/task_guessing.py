"""The task in a table of texts that has no tasks file: its columns, and its kind."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from fsqa.data.classes import to_label
from fsqa.data.columns import find_columns, key, name_fault
from fsqa.data.files import Source, list_files, opened
from fsqa.data.labelling import Wanted
from fsqa.data.questions import COLUMNS
from fsqa.data.texts import TextRows, text_records
from fsqa.params import FileOptions
from fsqa.params.tasks import TaskSpec

_MOST_GRADES = 11
_USUAL_COLUMNS = {
    "text": ("sentence1", "text1", "question1", "text_a", "premise", "sentence", "text"),
    "text_pair": ("sentence2", "text2", "question2", "text_b", "hypothesis", "text_pair"),
    "label": ("label", "sentiment", "is_duplicate", "similarity", "score", "class", "target"),
}


def table_columns(
    source: Source, options: FileOptions, trained: Sequence[str] = ()
) -> tuple[dict[str, str], Mapping[str, Any]]:
    """A table's columns of `text`, `text_pair` and `label`, if it has them, and its first row.

    `trained` are the names of those three in a model's training data.
    """
    named, earlier = options.named_columns(), dict(zip(_USUAL_COLUMNS, trained, strict=False))
    choices = {
        part: (named[part],) if part in named else (*filter(None, [earlier.get(part)]), *usual)
        for part, usual in _USUAL_COLUMNS.items()
    }
    inputs = [*choices["text"], *choices["text_pair"], *COLUMNS["question"]]
    wanted = Wanted(inputs, others=[*choices["label"], *chain(*COLUMNS.values())])
    with opened(source, options.encoding) as file:
        place, record = next(text_records(file, wanted), ("", {}))
        try:
            return find_columns(list(record), choices) | named, record
        except ValueError as error:
            raise name_fault(file, place, record, error) from None


def guess_task(source: Source, options: FileOptions) -> TaskSpec | None:
    """The settings that read a table of texts, or None if it holds questions."""
    named = options.named_columns()
    if named.keys() - {*_USUAL_COLUMNS, "id"}:
        return None
    columns, record = table_columns(source, options)
    marks = [*COLUMNS["question"], "qas", *(() if "label" in columns else ("answer", "answers"))]
    asks = any(key(name) in map(key, marks) for name in record)
    if not named.keys() & _USUAL_COLUMNS and (asks or "text" not in columns):
        return None
    columns = {"text": "text"} | columns
    texts = [columns[part] for part in ("text", "text_pair") if part in columns]
    label, ids = columns.get("label", "label"), columns.get("id")
    return TaskSpec(
        kind="classification", text=texts, label=label, id=ids, encoding=options.encoding
    )


def with_guessed_kind(spec: TaskSpec) -> TaskSpec:
    """Regression, if the training labels are numbers that are neither grades nor ids of classes."""
    assert spec.train
    files = list_files(spec.train)
    rows = chain.from_iterable(TextRows(file, "", spec, need_labels=True) for file in files)
    labels = [str(example.label) for _, example in rows if example.label is not None]
    numbers = []
    for label in labels:
        with suppress(ValueError):
            numbers.append(float(to_label(label, "regression", decimal_comma=True)))
    values = set(numbers)
    are_ids = any(values == set(range(first, first + len(values))) for first in (0, 1))
    most = _MOST_GRADES if all(value.is_integer() for value in values) else 2
    # A few stray cells do not make classes of numbers. Reading them as a regression names them.
    if are_ids or len(values) <= most or len(numbers) < len(labels) / 2:
        return spec
    return spec.model_copy(update={"kind": "regression"})
