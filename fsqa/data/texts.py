"""Labelled texts and pairs of texts, from the files that a tasks file names."""

import logging
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fsqa.data.examples import digest
from fsqa.data.files import list_files, parse_yaml, read_settings
from fsqa.data.splits import DEV_SHARE
from fsqa.data.tables import read_table
from fsqa.errors import InputError, suggest
from fsqa.folders import locate
from fsqa.params.tasks import TasksFile, TaskSpec

log = logging.getLogger(__name__)

Label = int | float | str

# "1" and "1.0" are one class, and "007" is a name.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")


@dataclass(frozen=True, slots=True)
class TextExample:
    task: str
    # One text, or a pair.
    texts: tuple[str, ...]
    label: Label | None = None
    id: str = ""


@dataclass(frozen=True)
class TextSplit:
    source: str
    examples: list[TextExample]
    skipped: int = 0
    repaired: int = 0

    @cached_property
    def digest(self) -> str:
        return digest([[e.id, e.texts, e.label] for e in self.examples])


@dataclass(frozen=True)
class TaskData:
    spec: TaskSpec
    train: TextSplit
    dev: TextSplit
    test: TextSplit | None


def read_tasks(tasks: str) -> dict[str, TaskSpec]:
    """`tasks` is a tasks file, or the tasks themselves as JSON."""
    if tasks.startswith("{"):
        return TasksFile.parse({"tasks": parse_yaml(tasks, "tasks")}).tasks
    path = Path(tasks).expanduser()
    return TasksFile.parse(read_settings(locate(path)), path.parent, str(path)).tasks


def load_tasks(tasks: str) -> dict[str, TaskData]:
    return {name: _load_task(name, spec) for name, spec in read_tasks(tasks).items()}


def _load_task(name: str, spec: TaskSpec) -> TaskData:
    train, dev = load_split(name, spec, "train"), None
    if spec.dev:
        dev = load_split(name, spec, "dev")
    else:
        # By text, so that a repeated one cannot be on both sides.
        texts = sorted({example.texts for example in train.examples}, key=digest)
        aside = set(texts[: math.ceil(len(texts) * DEV_SHARE)])
        dev = TextSplit(train.source, [e for e in train.examples if e.texts in aside])
        train = replace(train, examples=[e for e in train.examples if e.texts not in aside])
    labels = {example.label for example in train.examples}
    if len(labels) < 2:
        raise InputError(f"{train.source}: the task {name} needs two different labels to train on")
    test = None
    if spec.test and any(example.label is not None for example in read_texts(name, spec, "test")):
        test = load_split(name, spec, "test")
    elif spec.test:
        log.info("%s: has no labels, so it will not be scored", spec.test)
    for split in (dev, test) if spec.kind == "classification" else ():
        if split:
            require_labels(split, labels)
    return TaskData(spec, train, dev, test)


def require_labels(split: TextSplit, known: set[Label | None]) -> None:
    for example in split.examples:
        if example.label not in known:
            raise InputError(
                f"{split.source}: the label {example.label!r} (id {example.id}) is not in the "
                f"training data; {suggest(str(example.label), map(str, known))}"
            )


def load_split(task: str, spec: TaskSpec, use: str) -> TextSplit:
    """The labelled rows of a task's train, dev or test files. The rest are counted as skipped."""
    examples = list(read_texts(task, spec, use))
    source, labelled = getattr(spec, use), [e for e in examples if e.label is not None]
    if not labelled:
        raise InputError(f"{source}: there are no labels in a column called {spec.label!r}")
    if skipped := len(examples) - len(labelled):
        log.warning("%s: skipped %d rows that have no label", source, skipped)
    return TextSplit(source, labelled, skipped)


def read_texts(task: str, spec: TaskSpec, use: str) -> Iterator[TextExample]:
    if not (paths := getattr(spec, use)):
        raise InputError(f"tasks.{task}: names no {use} file")
    for path in list_files(paths):
        required = [*spec.text, spec.label] if use == "train" else spec.text
        table = read_table(path, required, [spec.label, "id"])
        for number, (line, row) in enumerate(table.rows):
            cell, label = row.get(spec.label, "").strip(), None
            if cell:
                label = _label(cell, spec.kind, table.decimal_comma, f"{path}: line {line}")
            texts = tuple(row[column].strip() for column in spec.text)
            yield TextExample(task, texts, label, row.get("id", "").strip() or f"{task}-{number}")


def _label(cell: str, kind: str, decimal_comma: bool, place: str) -> Label:
    numeral = cell.replace(",", ".") if decimal_comma else cell
    if kind == "classification":
        if not _PLAIN_NUMBER.fullmatch(numeral):
            return cell
        return int(number) if (number := float(numeral)).is_integer() else number
    try:
        if math.isfinite(number := float(numeral)):
            return number
    except ValueError:
        pass
    raise InputError(f"{place}: a regression label must be a number such as 1.5, not {cell!r}")
