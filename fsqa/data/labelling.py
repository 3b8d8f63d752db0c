"""What labelling tools export, as plain records with `answers` or a `label`.

A tool's own predictions are never read.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from itertools import chain, islice
from statistics import fmean
from typing import Any
from unicodedata import normalize

from fsqa.data.columns import Record, Void, at, key, listed, unquoted
from fsqa.data.labels import is_span
from fsqa.data.nested import values_at
from fsqa.data.tool_layouts import Annotation, Fields, Typed, find_layout

_REJECTED = Void("rows that their tool marked as rejected, ignored or cancelled")
_DISPUTED = Void("rows whose annotations are tied between labels")
_TYPED_ANSWERS = ("answer", "answers", "answertext", "useranswer", "userinput")
# A file's first rows may have no annotation, and so lack its tool's fields.
_ROWS_TO_TELL = 50


@dataclass(frozen=True)
class Wanted:
    """The names or dotted paths that a reader looks for."""

    # Of what is labelled: a question, its passage, or texts.
    inputs: Collection[str]
    # Of the answer or the label, if the user named it.
    target: str = ""
    # Whether differing numbers are averaged, as in regression.
    averages: bool = False
    others: Collection[str] = ()
    # Whether the target is a question's answers, which may be several.
    reads_answers: bool = False

    @property
    def names(self) -> list[str]:
        return [*self.inputs, *filter(None, [self.target]), *self.others]


def plain_records(file: object, records: Iterable[Record], wanted: Wanted) -> Iterator[Record]:
    """Each record with the wanted paths in it. Rows that annotate one task become one record."""
    first = list(islice(records := iter(records), _ROWS_TO_TELL))
    layout, paths = find_layout([r for _, r in first]), [n for n in wanted.names if "." in n]
    if not layout:
        for place, record in chain(first, records):
            named = values_at(record, paths, wanted.target)
            yield place, _like(record, {**record, **named}) if named else record
        return
    inputs = {*map(key, wanted.inputs), "id"}
    tasks: dict[str, tuple[str, Any, list[Annotation]]] = {}
    for place, record in chain(first, records):
        try:
            task = layout.read(record)
        except AttributeError, KeyError, TypeError, ValueError:
            raise at(file, place, f"is not laid out as {layout.name} exports a record") from None
        named = values_at(task.kept or record, paths, wanted.target)
        for one in task.annotations or [Annotation({})]:
            values = one.values | (named if task.identity is not None else {})
            # A question may have been typed in as part of the annotation.
            own = {k: _lone(v) for k, v in values.items() if key(k) in inputs}
            data = task.data | named | own
            asked = [place if task.identity is None else task.identity]
            asked += [value for name, value in data.items() if key(name) in inputs]
            rest = Annotation({k: v for k, v in values.items() if k not in own}, one.counts)
            tasks.setdefault(repr(asked), (place, _like(record, data), []))[2].append(rest)
    controls = _Controls([one for _, _, each in tasks.values() for one in each], wanted)
    for place, data, annotations in tasks.values():
        yield place, _like(data, data | controls.merged(annotations, vetoes=layout.rejections_vote))


def _like(record: Any, fields: Mapping[str, Any]) -> Any:
    """The fields, in a record of the same kind."""
    (made := copy(record)).clear()
    made.update(fields)
    return made


def _lone(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


class _Controls:
    """Which of a file's annotated fields hold the answers, and which one the label."""

    def __init__(self, annotations: list[Annotation], wanted: Wanted) -> None:
        self._averages, self._reads_answers = wanted.averages, wanted.reads_answers
        given: dict[str, list[Any]] = {}
        for name, value in (item for one in annotations for item in one.values.items()):
            given.setdefault(name, []).extend([] if value == "" else listed(value))
        self._names = list(given)
        spans = [name for name, items in given.items() if any(map(is_span, items))]
        self._target = next((name for name in given if key(name) == key(wanted.target)), "")
        typed = (name for name in given if key(name) in _TYPED_ANSWERS)
        self._answers = [self._target] if self._target else list(dict.fromkeys([*spans, *typed]))
        # Where a span's label says that it is the answer, other spans are something else.
        self._is_marked = any(_is_marked(item) for name in spans for item in given[name])
        choices = [
            name
            for name, items in given.items()
            if items and name not in spans and key(name) != "domain"
            if not any(isinstance(item, Typed) for item in items)
        ]
        has_label = "label" in map(key, given)
        self._label = choices[0] if len(choices) == 1 and not has_label else ""

    def merged(self, annotations: list[Annotation], *, vetoes: bool) -> Fields:
        """All the annotations' answers, and for each other field the value that most gave."""
        kept = [one.values for one in annotations if one.counts]
        if vetoes and 2 * len(kept) <= len(annotations):
            kept = []
        void = _REJECTED if len(kept) < len(annotations) else None
        given = {n: [v[n] for v in kept if v.get(n) not in (None, "", [])] for n in self._names}
        merged = {name: self._agreed(values) if values else void for name, values in given.items()}
        if self._label and not self._reads_answers:
            merged["label"] = merged[self._label]
        cells = (unquoted(value) for name in self._answers for value in given[name])
        items = (item for cell in cells for item in listed(cell))
        answers = [i for i in items if not (self._is_marked and is_span(i)) or _is_marked(i)]
        if self._target and self._reads_answers and answers:
            merged[self._target] = answers
        elif self._reads_answers and not self._target and (self._answers or void):
            merged["answers"] = answers or void
        return merged

    def _agreed(self, values: list[Any]) -> Any:
        values = [*map(_lone, values)]
        if self._averages and len(values) > 1 and not any(isinstance(v, list) for v in values):
            with suppress(TypeError, ValueError):
                return fmean(map(float, values))
        (first, most), *others = Counter(map(repr, values)).most_common(2)
        if others and others[0][1] == most:
            return _DISPUTED
        return next(value for value in values if repr(value) == first)


def _is_marked(span: Any) -> bool:
    tags = listed(span.get("labels", span.get("label"))) if isinstance(span, dict) else ()
    return any("answer" in key(normalize("NFKC", str(tag))) for tag in tags)
