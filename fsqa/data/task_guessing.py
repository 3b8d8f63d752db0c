"""The task in a table of texts that has no tasks file: its columns, and its kind."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from fsqa.data.columns import find_columns, key, name_fault
from fsqa.data.files import Source, list_files, opened
from fsqa.data.labelling import Wanted
from fsqa.data.questions import COLUMNS
from fsqa.data.texts import TextRows, text_records
from fsqa.errors import InputError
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
    if options.named_columns().keys() - _USUAL_COLUMNS:
        return None
    columns, record = table_columns(source, options)
    asks = any(key(name) in map(key, (*COLUMNS["question"], "qas")) for name in record)
    if "text" not in columns or (asks and not options.columns):
        return None
    texts = [columns[part] for part in ("text", "text_pair") if part in columns]
    label = columns.get("label", "label")
    return TaskSpec(kind="classification", text=texts, label=label, encoding=options.encoding)


def with_guessed_kind(spec: TaskSpec) -> TaskSpec:
    """Regression, if the training labels are numbers that are neither grades nor ids of classes."""
    assert spec.train
    regression = spec.model_copy(update={"kind": "regression"})
    try:
        rows = chain.from_iterable(TextRows(f, "", regression) for f in list_files(spec.train))
        numbers = {float(example.label) for _, example in rows if example.label is not None}
    except InputError:  # They are names, or else reading them as classes will say what is wrong.
        return spec
    are_ids = any(numbers == set(range(first, first + len(numbers))) for first in (0, 1))
    most = _MOST_GRADES if all(number.is_integer() for number in numbers) else 2
    return spec if are_ids or len(numbers) <= most else regression
