"""Dotted paths into a nested record, and what to suggest when a name is not in it."""

import re
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from fsqa.data.columns import TableRow, key, listed
from fsqa.data.labels import span_fields

_DEEPEST, _MOST_SHOWN = 6, 25
# Words in a cell that is a sentence and no name, and in the shortest that passes for a passage.
_PROSE_WORDS, _PASSAGE_WORDS = 5, 8
_TEXTS = ("question", "context", "text", "text_pair")
# What a model wrote, and so no label.
_PREDICTED = re.compile(r"(predictions?|suggestions?)\b")


def values_at(
    record: Mapping[str, Any], paths: Collection[str], answer: str = ""
) -> dict[str, Any]:
    """Each path that is no column itself and leads somewhere, with what is there.

    Through a list, a number picks one item, and a name takes that field of each. Where the path
    `answer` ends at the text of a span, it gives the span, so that its offset is not lost.
    """
    found = {}
    for path in (p for p in paths if "." in p and key(p) not in map(key, map(str, record))):
        *parents, last = path.split(".")
        try:
            value: Any = record
            for part in parents:
                value = _step(value, part)
            spans = [span_fields(tuple(item)) for item in listed(value) if isinstance(item, dict)]
            is_text = spans and all("start" in span and span.get("text") == last for span in spans)
            value = value if path == answer and is_text else _step(value, last)
        except KeyError:
            continue
        is_lone = isinstance(value, list) and len(value) == 1 and isinstance(value[0], str)
        found[path] = value[0] if is_lone else value
    return found


def _step(value: Any, part: str) -> Any:
    if value in (None, [], {}):
        return None
    if isinstance(value, Mapping):
        return value[part]
    if not isinstance(value, list):
        raise KeyError(part)
    if part.isdecimal():
        return value[int(part)] if int(part) < len(value) else None
    if not (having := [item for item in value if isinstance(item, dict) and part in item]):
        raise KeyError(part)
    return [inner for item in having for inner in listed(item[part])]


def _leaves(record: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        objects = [item for item in listed(value)[:5] if isinstance(item, dict) and item]
        if objects and above.count(".") < _DEEPEST:
            for item in objects:
                yield from _leaves(item, f"{above}{name}.")
        elif value not in ([], {}):
            yield f"{above}{name}", value[0] if isinstance(value, list) else value


def missing_column(field: str, name: str, record: Mapping[str, Any], used: Collection[str]) -> str:
    """Says that the record lacks `name`, and which unused name or path could hold `field`."""
    if isinstance(record, TableRow) and not used and any(map(_is_prose, record)):
        return f"is missing, as the first row is text; add a row of names above it, with {name!r}"
    free = {
        path: value
        for path, value in _leaves(record)
        if path.strip() and not (_is_prose(path) or _PREDICTED.match(path))
        if not any(f"{path}.".startswith(f"{taken}.") for taken in used)
        if field == "answer" or not path.startswith(("answer.", "answers."))
        if field not in _TEXTS or value is None or _is_text(value)
    }
    by_ending = {path.rpartition(".")[2].casefold(): path for path in reversed(free)}
    close = [by_ending[c] for c in get_close_matches(name.rpartition(".")[2].casefold(), by_ending)]
    if field == "context":
        words = {path: len(str(value).split()) for path, value in free.items()}
        close += [p for p in sorted(words, key=lambda p: -words[p]) if words[p] >= _PASSAGE_WORDS]
    paths = ", ".join(list(free)[:_MOST_SHOWN])
    said = f"has no {name!r}"
    if close:
        return f"{said}; did you mean {close[0]!r}?"
    return f"{said}; choose from {paths}" if paths else f"{said}, and nothing else could be it"


def unread_spans(record: Mapping[str, Any]) -> str:
    """Says where a record with no column of answers seems to have them, if it does."""
    objects: dict[str, list[str]] = {}
    for path, _ in _leaves(record):
        parent, _, name = path.rpartition(".")
        objects.setdefault(parent, []).append(name)
    for path, names in objects.items():
        span = span_fields(tuple(names))
        if path and not _PREDICTED.match(path) and "start" in span and len(span) > 1:
            unit = "byte" if "byte" in span["start"] else "character"
            return f"the answers are nested {unit} offsets, which the column answer={path} reads"
    return ""


def _is_prose(name: str) -> bool:
    return len(name.split()) >= _PROSE_WORDS


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and not re.fullmatch(r"[\d.,:+\sTZ-]+", value)
