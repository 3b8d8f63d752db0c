"""Labelled texts and pairs of texts, from the files that a tasks file names."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from fsqa.data.classes import Label, label_text, require_single_labels, to_label
from fsqa.data.columns import Record, Void, at, find_columns, name_fault, text_of
from fsqa.data.delimited import SemicolonRow
from fsqa.data.examples import Seen, digest, mended, text_key
from fsqa.data.files import File, Source, list_files, opened
from fsqa.data.labelling import Wanted, plain_records
from fsqa.data.nested import missing_column
from fsqa.data.records import nested, read_records
from fsqa.data.settings import lossless, parse_yaml, read_settings, typed
from fsqa.data.splits import DEV_SHARE, BaseSplit, Splits, assign_folds
from fsqa.errors import InputError, suggest
from fsqa.folders import locate
from fsqa.params import Division
from fsqa.params.tasks import TasksFile, TaskSpec

log = logging.getLogger(__name__)

_DECIMAL = re.compile(r"^-?\d+([.,])\d+$")


@dataclass(frozen=True)
class TextExample:
    """A text or a pair of texts in a task, with its label if it has one."""

    task: str
    # One text, or a pair.
    texts: tuple[str, ...]
    label: Label | None = None
    id: str = ""

    @cached_property
    def key(self) -> str:
        """A digest that is equal for the same texts in the same task."""
        return digest([self.task, *map(text_key, self.texts)])


@dataclass(frozen=True)
class TextSplit(BaseSplit[TextExample]):
    @cached_property
    def digest(self) -> str:
        return digest([[e.id, e.texts, e.label] for e in self.examples])


@dataclass(frozen=True)
class TaskData(Splits[TextSplit]):
    spec: TaskSpec


def is_tasks_file(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def read_tasks(tasks: str) -> dict[str, TaskSpec]:
    """Each task's settings, from a tasks file or from the tasks themselves as JSON."""
    if tasks.startswith("{"):
        return TasksFile.parse({"tasks": typed(parse_yaml(tasks, "tasks"), lossless)}).tasks
    path = Path(tasks).expanduser()
    if re.search(r"\.(csv|tsv|jsonl|xlsx|parquet|arrow|gz)$", tasks, re.I):
        raise InputError(f"{tasks}: give a tasks file (YAML) that names this file and its columns")
    return TasksFile.parse(
        typed(read_settings(locate(path)), lossless), path.parent, str(path)
    ).tasks


def load_tasks(
    tasks: str, earlier: Seen | None = None, division: Division | None = None
) -> dict[str, TaskData]:
    """Each task's splits. `earlier` is what the model to be trained has seen already."""
    specs, division = read_tasks(tasks).items(), division or Division()
    return {name: _load_task(name, spec, earlier or Seen(), division) for name, spec in specs}


def _set_aside(
    split: TextSplit, share: float, *, keep_classes: bool
) -> tuple[TextSplit, TextSplit]:
    """Moves a share to a second split, by text, so that a repeated one cannot be on both sides."""
    keys = sorted({example.key for example in split.examples})
    aside = set(keys[: min(math.ceil(len(keys) * share), len(keys) - 1)])
    if keep_classes:
        left = {e.label for e in split.examples if e.key not in aside}
        aside -= {e.key for e in split.examples if e.label not in left}
    if not aside:
        raise InputError(f"{split.source}: too few rows to set any aside; give dev and test files")
    kept = replace(split, examples=[e for e in split.examples if e.key not in aside])
    return kept, TextSplit(split.source, [e for e in split.examples if e.key in aside])


def _load_task(name: str, spec: TaskSpec, earlier: Seen, division: Division) -> TaskData:
    if spec.dev and division.folds:
        raise InputError(f"tasks.{name}.dev: give dev or folds, not both")
    if spec.test and division.holdout:
        raise InputError(f"tasks.{name}.test: give test or holdout, not both")
    train, test, classifies = load_split(name, spec, "train"), None, spec.kind == "classification"
    if division.folds:
        if division.holdout:
            train, test = _set_aside(train, division.holdout, keep_classes=classifies)
        dev = train
    else:
        train, dev = (
            (train, load_split(name, spec, "dev"))
            if spec.dev
            else _set_aside(train, DEV_SHARE, keep_classes=classifies)
        )
        if division.holdout:
            dev, test = _set_aside(dev, division.holdout, keep_classes=False)
    labels = {example.label for example in train.examples}
    if len(labels) < 2:
        raise InputError(f"{train.source}: the task {name} needs two different labels to train on")
    if spec.test:
        examples = list(read_texts(name, spec, "test"))
        if _has_labels(examples):
            test = labelled_texts(spec.test, spec, examples)
        else:
            log.info("%s: has no labels, so it will not be scored", spec.test)
    for split in (dev, test) if spec.kind == "classification" else ():
        if split:
            require_labels(split, labels)
    if not division.folds:
        return TaskData(**vars(Splits.apart(train, dev, test, earlier)), spec=spec)
    classes: dict[Any, Counter[str]] = {}
    for example in train.examples:
        classes.setdefault(example.label if classifies else None, Counter())[example.key] += 1
    folds = assign_folds(classes.values(), division.folds)
    splits = Splits.folded(train, dev, test, earlier, lambda example: folds[example.key])
    if len(splits.folds) < division.folds:
        raise InputError(f"{train.source}: too few rows of each label for {division.folds} folds")
    return TaskData(**vars(splits), spec=spec)


def require_labels(split: TextSplit, known: set[Label | None]) -> None:
    for example in split.examples:
        if example.label not in known:
            raise InputError(
                f"{split.source}: the label {example.label!r} (id {example.id}) is not in the "
                f"training data; {suggest(str(example.label), map(str, known))}"
            )


def load_split(task: str, spec: TaskSpec, use: str) -> TextSplit:
    return labelled_texts(getattr(spec, use), spec, list(read_texts(task, spec, use)))


def labelled_texts(source: str, spec: TaskSpec, examples: list[TextExample]) -> TextSplit:
    """The rows that have a label. The rest are counted as skipped."""
    labelled = [example for example in examples if example.label is not None]
    if not _has_labels(labelled):
        raise InputError(f"{source}: there are no labels in a column called {spec.label!r}")
    if spec.kind == "classification":
        require_single_labels(source, {example.label for example in labelled})
    if skipped := len(examples) - len(labelled):
        log.warning("%s: rows skipped for having no label or no text: %d", source, skipped)
    return TextSplit(source, labelled, skipped=skipped)


def _has_labels(examples: list[TextExample]) -> bool:
    """Whether any has a label. Hugging Face's test sets have -1 throughout."""
    return any(example.label not in (None, -1) for example in examples)


def read_texts(task: str, spec: TaskSpec, use: str) -> Iterator[TextExample]:
    if not (paths := getattr(spec, use)):
        raise InputError(f"tasks.{task}: names no {use} file")
    for source in list_files(paths):
        rows = TextRows(source, task, spec, need_labels=use == "train")
        yield from (example for _, example in rows)
        for note, count in rows.notes.items():
            log.warning("%s: %s: %d", source, note, count)


class TextRows:
    """A file's examples, each after its place in the file."""

    def __init__(
        self, source: Source, task: str, spec: TaskSpec, *, need_labels: bool = False
    ) -> None:
        self._source, self._task, self._spec, self._need_labels = source, task, spec, need_labels
        self._wanted = Wanted(spec.text, spec.label, spec.kind == "regression", ["id"])
        self._columns = cache(
            lambda names: find_columns(names, {n: [n] for n in self._wanted.names})
        )
        self._decimal_marks: set[str] = set()
        # Counts of the labels that their tool says do not hold.
        self.notes: Counter[str] = Counter()

    def __iter__(self) -> Iterator[tuple[str, TextExample]]:
        spec, count, has_labels = self._spec, 0, False
        with opened(self._source, spec.encoding) as file:
            for place, record in text_records(file, self._wanted):
                try:
                    columns = self._columns(tuple(record))
                    if missing := [name for name in spec.text if name not in columns]:
                        raise ValueError(
                            missing_column("text", missing[0], record, columns.values())
                        )
                except ValueError as error:
                    raise name_fault(file, place, record, error) from None
                cells = {name: record[column] for name, column in columns.items()}
                try:
                    example = self._example(cells, count, isinstance(record, SemicolonRow))
                except ValueError as error:
                    raise at(file, place, error) from None
                yield place, example
                count, has_labels = count + 1, has_labels or spec.label in cells
        if not count:
            raise InputError(f"{file}: holds no rows")
        if self._need_labels and not has_labels:
            raise name_fault(
                file, "", record, missing_column("label", spec.label, record, columns.values())
            )

    def _example(self, cells: Mapping[str, Any], number: int, decimal_comma: bool) -> TextExample:
        spec = self._spec
        texts = tuple(mended(text_of(cells[name], name)).strip() for name in spec.text)
        if isinstance(given := cells.get(spec.label), Void):
            self.notes[given.note] += 1
        cell = label_text(given, spec.label)
        self._decimal_marks.update(found[1] for found in _DECIMAL.finditer(cell))
        if len(self._decimal_marks) > 1 and spec.kind == "regression":
            raise ValueError("the labels mix decimal commas with points; use one kind")
        # A row with no text is a total or a note, and has nothing to learn from.
        label = to_label(cell, spec.kind, decimal_comma) if cell and any(texts) else None
        name = text_of(cells.get("id"), "id").strip()
        return TextExample(self._task, texts, label, name or f"{self._task}-{number}")


def text_records(file: File, wanted: Wanted) -> Iterator[Record]:
    def rows() -> Iterator[Record]:
        for place, record in read_records(file, wanted.names):
            listed = isinstance(record.get("data"), list)
            yield from nested(file, place, "data", record["data"]) if listed else [(place, record)]

    return plain_records(file, rows(), wanted)
