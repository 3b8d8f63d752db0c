"""Labelled texts and pairs of texts, from the files that a tasks file names."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from fsqa.data.columns import Record, at, find_columns, key, text_of, unformatted
from fsqa.data.delimited import SemicolonRow
from fsqa.data.examples import Seen, digest, mended, text_key
from fsqa.data.files import File, Source, list_files, opened
from fsqa.data.questions import COLUMNS
from fsqa.data.records import nested, read_records
from fsqa.data.settings import parse_yaml, read_settings
from fsqa.data.splits import DEV_SHARE, BaseSplit, Splits, assign_folds
from fsqa.errors import InputError, suggest
from fsqa.folders import locate
from fsqa.params import Division, FileOptions
from fsqa.params.tasks import TasksFile, TaskSpec

log = logging.getLogger(__name__)

Label = int | float | str

# "1" and "1.0" are one class, and "007" and "1.10" are names.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.(0+|\d*[1-9]))?")
_DECIMAL = re.compile(r"^-?\d+([.,])\d+$")

# For a table of texts that has no tasks file to name its columns.
_USUAL_COLUMNS = {
    "text": ("sentence1", "text1", "question1", "text_a", "premise", "sentence", "text"),
    "text_pair": ("sentence2", "text2", "question2", "text_b", "hypothesis", "text_pair"),
    "label": ("label", "sentiment", "is_duplicate", "similarity", "score", "class", "target"),
}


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
    wanted = [name for names in (*COLUMNS.values(), *choices.values()) for name in names]
    with opened(source, options.encoding) as file:
        place, record = next(text_records(file, wanted), ("", {}))
        try:
            return find_columns(list(record), choices) | named, record
        except ValueError as error:
            raise at(file, place, error) from None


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


def read_tasks(tasks: str) -> dict[str, TaskSpec]:
    """Each task's settings, from a tasks file or from the tasks themselves as JSON."""
    if tasks.startswith("{"):
        return TasksFile.parse({"tasks": parse_yaml(tasks, "tasks")}).tasks
    path = Path(tasks).expanduser()
    if re.search(r"\.(csv|tsv|jsonl|xlsx|parquet|gz)$", tasks, re.I):
        raise InputError(f"{tasks}: give a tasks file (YAML) that names this file and its columns")
    return TasksFile.parse(read_settings(locate(path)), path.parent, str(path)).tasks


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
    spellings: dict[str, Label | None] = {}
    for label in sorted(labels, key=str):
        if (first := spellings.setdefault(str(label).casefold(), label)) != label:
            raise InputError(
                f"{train.source}: the labels {first!r} and {label!r} differ only in case"
            )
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
        yield from file_texts(source, task, spec, need_labels=use == "train")


def file_texts(
    source: Source, task: str, spec: TaskSpec, *, need_labels: bool = False
) -> Iterator[TextExample]:
    wanted = [*spec.text, spec.label, "id"]
    columns_of = cache(lambda names: find_columns(names, {name: [name] for name in wanted}))
    count, has_labels = 0, False
    marks: set[str] = set()
    with opened(source, spec.encoding) as file:
        for place, record in text_records(file, wanted):
            try:
                cells = {name: record[column] for name, column in columns_of(tuple(record)).items()}
                if missing := [name for name in spec.text if name not in cells]:
                    raise ValueError(_no_column(missing[0], record))
                texts = tuple(mended(text_of(cells[name], name)).strip() for name in spec.text)
                cell = mended(text_of(unformatted(cells.get(spec.label)), spec.label)).strip()
                comma = isinstance(record, SemicolonRow)
                marks.update(found[1] for found in _DECIMAL.finditer(cell))
                if len(marks) > 1 and spec.kind == "regression":
                    raise ValueError("the labels mix decimal commas with points; use one kind")
                # A row with no text is a total or a note, and has nothing to learn from.
                label = _label(cell, spec.kind, comma) if cell and any(texts) else None
                name = text_of(cells.get("id"), "id").strip()
            except ValueError as error:
                raise at(file, place, error) from None
            yield TextExample(task, texts, label, name or f"{task}-{count}")
            count, has_labels = count + 1, has_labels or spec.label in cells
    if not count:
        raise InputError(f"{source}: holds no rows")
    if need_labels and not has_labels:
        raise InputError(f"{source}: {_no_column(spec.label, record)}")


def text_records(file: File, wanted: list[str]) -> Iterator[Record]:
    for place, record in read_records(file, wanted):
        listed = isinstance(record.get("data"), list)
        yield from nested(file, place, "data", record["data"]) if listed else [(place, record)]


def _no_column(name: str, record: Mapping[str, Any]) -> str:
    return f"no column {name!r}; {suggest(name, filter(str.strip, record))}"


def _label(cell: str, kind: str, decimal_comma: bool) -> Label:
    # Elsewhere a comma before three digits may part the thousands.
    decimal_comma |= kind == "regression" and not re.search(r",\d{3}$", cell)
    numeral = cell.replace(",", ".") if decimal_comma else cell
    if kind == "classification":
        if not _PLAIN_NUMBER.fullmatch(numeral):
            return cell
        return int(number) if (number := float(numeral)).is_integer() else number
    try:
        if math.isfinite(number := float(numeral)) and "_" not in numeral:
            return number
    except ValueError:
        pass
    raise ValueError(f"a regression label must be a number such as 1.5, not {cell!r}")
