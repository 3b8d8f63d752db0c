"""Questions from records, whether nested as in SQuAD and MRQA or flat as in a table."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from fsqa.data.columns import Record, Void, at, find_columns, name_fault, text_of
from fsqa.data.examples import Example, mended, plain_example
from fsqa.data.files import File, Source, bare_name, list_files, opened
from fsqa.data.labelling import Wanted, plain_records
from fsqa.data.labels import Label, read_label
from fsqa.data.markers import require_no_marker, without_marker
from fsqa.data.nested import missing_column, unread_spans
from fsqa.data.records import nested, read_records
from fsqa.data.tool_layouts import doccano_answers
from fsqa.errors import InputError
from fsqa.params import FileOptions

log = logging.getLogger(__name__)

# The names that each field goes by. `text` is a passage, unless there is one: Haystack's answer.
COLUMNS = {
    "question": ("question", "query", "question_text", "questions"),
    "context": ("context", "passage", "paragraph", "document", "text"),
    "answer": ("answers", "answer", "answer_text", "answers_text", "text"),
    "answer_start": ("answer_start", "answers_answer_start", "start"),
    "id": ("qid", "id", "question_id"),
    "domain": ("domain",),
    "is_impossible": ("is_impossible",),
    "detected_answers": ("detected_answers",),
}
_CHILDREN = ("data", "paragraphs", "qas")

_MOVED = "questions with an answer moved to its nearest occurrence"
_MENDED = "questions with broken characters replaced"
_BLANK = "rows skipped for having no question"
_NO_PASSAGE = "questions with an empty passage"
_NO_DOMAIN = "questions with a blank domain, which take the file's name"


@dataclass
class Reading:
    examples: list[Example] = field(default_factory=list)
    # Counts of what was repaired, skipped or odd.
    notes: Counter[str] = field(default_factory=Counter)
    # Where each example is, in a reading of one file.
    places: list[str] = field(default_factory=list)

    @property
    def repaired(self) -> int:
        return self.notes[_MOVED] + self.notes[_MENDED]

    @property
    def skipped(self) -> int:
        return self.notes[_BLANK]


def read_questions(paths: str, options: FileOptions | None = None) -> Reading:
    whole = Reading()
    for source in list_files(paths):
        reading = read_file(source, options or FileOptions())
        _warn(source, reading.notes)
        whole.examples += reading.examples
        whole.notes += reading.notes
    require_distinct_domains(paths, (example.domain for example in whole.examples))
    return whole


def require_distinct_domains(paths: str, domains: Iterable[str]) -> None:
    spellings: dict[str, str] = {}
    for domain in dict.fromkeys(domains):
        if (first := spellings.setdefault(domain.casefold(), domain)) != domain:
            raise InputError(f"{paths}: the domains {first!r} and {domain!r} differ only in case")


def read_file(source: Source, options: FileOptions) -> Reading:
    notes: Counter[str] = Counter()
    found = list(_file_questions(source, options, notes, {}, labelled=True))
    has_labels = any(label.answers for _, _, label in found)
    examples = [replace(e, answers=("",)) if a.empty and has_labels else e for _, e, a in found]
    require_no_marker(source, examples, options.no_answer)
    return Reading(examples, notes, [place for place, _, _ in found])


def stream_questions(
    paths: str, options: FileOptions, *, passages: bool = True
) -> Iterator[Example]:
    """The files' questions one at a time, without their labels, and perhaps without `passages`."""
    for source in list_files(paths):
        notes: Counter[str] = Counter()
        above = {} if passages else {"context": ""}
        yield from (e for _, e, _ in _file_questions(source, options, notes, above, labelled=False))
        notes[_NO_PASSAGE] *= passages
        _warn(source, notes)


def _warn(source: Source, notes: Counter[str]) -> None:
    for note, count in (+notes).items():
        log.warning("%s: %s: %d", source, note, count)


def _file_questions(
    source: Source,
    options: FileOptions,
    notes: Counter[str],
    above: dict[str, Any],
    *,
    labelled: bool,
) -> Iterator[tuple[str, Example, Label]]:
    name, count = bare_name(source), 0
    with opened(source, options.encoding) as file:
        for place, fields in (walk := _Walk(file, options.named_columns())).leaves(above):
            try:
                example = to_example(fields, f"{name}-{count}", name)
                label = (
                    read_label(fields, example.context, options.no_answer) if labelled else Label()
                )
            except ValueError as error:
                raise at(file, place, error) from None
            if not example.question:
                notes[_BLANK] += 1
                continue
            faults = {
                _MOVED: label.moved,
                _MENDED: any(
                    mended(text) != text
                    for text in (fields["question"], fields["context"])
                    if isinstance(text, str)
                ),
                _NO_PASSAGE: not example.context.strip(),
                _NO_DOMAIN: "domain" in fields and not str(fields["domain"] or "").strip(),
            }
            notes.update(note for note, holds in faults.items() if holds)
            if labelled and isinstance(void := fields.get("answer"), Void):
                notes[void.note] += 1
            elif labelled and walk.unread and not label.answers:
                notes[f"questions with no label, though {walk.unread}"] += 1
            count += 1
            example = replace(example, answers=label.answers, spans=label.spans)
            yield place, without_marker(example, options.no_answer), label
    if not count:
        raise InputError(f"{source}: holds no questions")


def to_example(fields: Mapping[str, Any], default_id: str, file_name: str = "") -> Example:
    question, context, name, domain = (
        text_of(fields.get(part), part) for part in ("question", "context", "id", "domain")
    )
    return plain_example(question, context, name.strip() or default_id, domain, file_name)


class _Walk:
    """Goes down to each question, which inherits the passage and the domain from above."""

    def __init__(self, file: File, named: Mapping[str, str]) -> None:
        self._file, self._named = file, named
        # The named ones come first, so that no usual name takes their columns.
        self._choices: dict[str, tuple[str, ...]] = {f: (name, f) for f, name in named.items()}
        self._choices |= {field: names for field, names in COLUMNS.items() if field not in named}
        self._columns = cache(lambda names: find_columns(names, self._choices))
        # Where the first question seems to have answers that no column names.
        self.unread: str | None = None

    def leaves(self, above: dict[str, Any]) -> Iterator[Record]:
        choices, answer = self._choices, self._named.get("answer", "")
        others = [name for field in choices.keys() - {"answer"} for name in choices[field]]
        inputs = [*choices["question"], *choices["context"]]
        wanted = Wanted(inputs, answer, others=[*others, *choices["answer"]], reads_answers=True)
        records = plain_records(self._file, read_records(self._file, wanted.names), wanted)
        return self._under(records, above)

    def _under(self, records: Iterable[Record], above: dict[str, Any]) -> Iterator[Record]:
        for place, record in records:
            try:
                columns = self._columns(tuple(record))
            except ValueError as error:
                raise name_fault(self._file, place, record, error) from None
            fields = {field: record[name] for field, name in columns.items()}
            child = next(
                (n for n in _CHILDREN if isinstance(record.get(n, ""), list | dict | None)), None
            )
            if child and "question" not in fields:
                shared = {name: fields[name] for name in ("context", "domain") if name in fields}
                inner = nested(self._file, place, child, record[child])
                yield from self._under(inner, above | shared)
            elif record.keys() != {"header"}:  # MRQA's first line.
                if "answer" not in fields and (spans := doccano_answers(record)):
                    fields["answer"] = spans
                if self.unread is None:
                    self.unread = "" if "answer" in fields else unread_spans(record)
                for needed in ["question", "context", *(() if above else self._named)]:
                    if needed not in fields and needed not in above:
                        raise name_fault(self._file, place, record, self._lack(needed, record))
                yield place, above | fields

    def _lack(self, field: str, record: Mapping[str, Any]) -> str:
        used = self._columns(tuple(record)).values()
        said = missing_column(field, self._named.get(field, field), record, used)
        said += f" (the `columns` option names one, as in {field}=NAME or {field}=A.DOTTED.PATH)"
        return f"{said}. Also, {self.unread}" if self.unread else said
