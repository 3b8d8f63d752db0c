"""Labelled texts and pairs of texts, from the files that a tasks file names."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from fsqa.data.classes import Label, label_text, require_single_labels, to_label
from fsqa.data.columns import Record, Void, at, find_columns, name_fault, text_of
from fsqa.data.delimited import SemicolonRow
from fsqa.data.examples import digest, mended, text_key
from fsqa.data.files import File, Source, list_files, opened
from fsqa.data.labelling import Wanted, plain_records
from fsqa.data.nested import missing_column
from fsqa.data.records import nested, read_records
from fsqa.data.settings import lossless, parse_yaml, read_settings, typed
from fsqa.data.splits import BaseSplit
from fsqa.errors import InputError, suggest
from fsqa.folders import locate
from fsqa.params.tasks import TasksFile, TaskSpec

log = logging.getLogger(__name__)

_DECIMAL = re.compile(r"^-?\d+([.,])\d+$")
_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)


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

    @cached_property
    def swapped(self) -> TextExample:
        return replace(self, texts=self.texts[::-1])

    @property
    def unordered_key(self) -> str:
        """Equal for a pair in either order too."""
        return min(self.key, self.swapped.key)


@dataclass(frozen=True)
class TextSplit(BaseSplit[TextExample]):
    @cached_property
    def digest(self) -> str:
        return digest([[e.id, e.texts, e.label] for e in self.examples])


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
    if not has_labels(labelled):
        raise InputError(f"{source}: there are no labels in a column called {spec.label!r}")
    if spec.kind == "classification":
        require_single_labels(source, {example.label for example in labelled})
    if skipped := len(examples) - len(labelled):
        log.warning("%s: rows skipped for having no label or no text: %d", source, skipped)
    return TextSplit(source, labelled, skipped=skipped)


def has_labels(examples: Iterable[TextExample]) -> bool:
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
        self._id = spec.id or "id"
        self._wanted = Wanted(spec.text, spec.label, spec.kind == "regression", [self._id])
        self._columns = cache(
            lambda names: find_columns(names, {n: [n] for n in self._wanted.names})
        )
        self._decimal_marks: set[str] = set()
        # Counts of the labels that their tool says do not hold.
        self.notes: Counter[str] = Counter()

    def __iter__(self) -> Iterator[tuple[str, TextExample]]:
        spec, count, has_column = self._spec, 0, False
        with opened(self._source, spec.encoding) as file:
            for place, record in text_records(file, self._wanted):
                try:
                    columns = self._columns(tuple(record))
                    if missing := [n for n in (*spec.text, spec.id) if n and n not in columns]:
                        field = "text" if missing[0] in spec.text else "id"
                        raise ValueError(
                            missing_column(field, missing[0], record, columns.values())
                        )
                except ValueError as error:
                    raise name_fault(file, place, record, error) from None
                cells = {name: record[column] for name, column in columns.items()}
                try:
                    example = self._example(cells, count, isinstance(record, SemicolonRow))
                except ValueError as error:
                    raise at(file, place, error) from None
                yield place, example
                count, has_column = count + 1, has_column or spec.label in cells
        if not count:
            raise InputError(f"{file}: holds no rows")
        if self._need_labels and not has_column:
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
        is_total = spec.kind == "regression" and _TOTAL.fullmatch("".join(texts))
        has_text = any(texts) and not is_total
        label = to_label(cell, spec.kind, decimal_comma) if cell and has_text else None
        name = text_of(cells.get(self._id), self._id).strip()
        return TextExample(self._task, texts, label, name or f"{self._task}-{number}")


def text_records(file: File, wanted: Wanted) -> Iterator[Record]:
    def rows() -> Iterator[Record]:
        for place, record in read_records(file, wanted.names):
            listed = isinstance(record.get("data"), list)
            yield from nested(file, place, "data", record["data"]) if listed else [(place, record)]

    return plain_records(file, rows(), wanted)
