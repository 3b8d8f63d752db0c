"""A question's answers, in each of the shapes that files give them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest
from typing import Any

from fsqa.data.columns import key, listed, text_of, unformatted, unquoted
from fsqa.data.examples import Span, mended
from fsqa.data.markers import is_marker
from fsqa.data.offsets import find_answer

# The keys of an answer object, as `key` spells them. Tokens and words are counted in no one way.
_UNITS = "(answer|span|char|character|plaintext|text|offset|index|idx|pos|position|byte)*"
_SPAN_KEYS = {
    "text": re.compile("(answer|span)?text|answer|value"),
    "start": re.compile(f"{_UNITS}(start|begin){_UNITS}|offset"),
    "end": re.compile(f"{_UNITS}(end|stop){_UNITS}"),
}
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}


@dataclass(frozen=True)
class Label:
    # The texts to score against, and the spans to train on.
    answers: tuple[str, ...] = ()
    spans: tuple[Span, ...] = ()
    moved: bool = False
    # Hugging Face's empty lists, which mean unanswerable, except in a file with no labels at all.
    empty: bool = False


def read_label(fields: Mapping[str, Any], context: str, no_answer: str | None = None) -> Label:
    """A question's answers and their spans. Raises `ValueError` for an unknown shape."""
    impossible = text_of(fields.get("is_impossible"), "is_impossible").strip()
    if (truth := _TRUTHS.get(impossible.lower().removesuffix(".0"))) is None:
        raise ValueError(f"is_impossible must be true or false, not {impossible!r:.60}")
    if truth:
        return Label(("",))
    cells = (fields.get(name) for name in ("answer", "answer_start"))
    value, start = (c if isinstance(c, str) and c in context else unquoted(c) for c in cells)
    every = [(text, offset) for text, offset in _answers(value, start, context) if text.strip()]
    given = [(text, offset) for text, offset in every if not is_marker(text, no_answer)]
    if every and 2 * len(given) <= len(every):
        return Label(("",))
    spans = _detected(fields.get("detected_answers"), context)
    moved = False
    for text, offset in () if spans else given:
        if found := find_answer(text, context, offset):
            spans.append(found[0])
            moved |= found[1]
    texts = [text.strip() for text, _ in given] or [context[start:end] for start, end in spans]
    empty = value == [] == start or (isinstance(value, dict) and value.get("text") == [])
    return Label(tuple(dict.fromkeys(texts)), tuple(dict.fromkeys(spans)), moved, empty)


@lru_cache(256)
def span_fields(names: tuple[Any, ...]) -> dict[str, str]:
    """Which of an object's keys hold its `text`, `start` and `end`."""
    found = {
        part: matching[0]
        for part, pattern in _SPAN_KEYS.items()
        if (matching := [name for name in names if pattern.fullmatch(key(str(name)))])
    }
    # Label Studio's spans of HTML count from an element, and not from the start of the text.
    in_element = {"start", "startOffset", "text"} <= set(names)
    return {"text": "text"} if in_element else found


def is_span(value: Any) -> bool:
    """Whether it is an object with an offset, or [start, end] with perhaps a label."""
    if isinstance(value, dict):
        return "start" in value or "start" in span_fields(tuple(value))
    is_row = isinstance(value, list | tuple) and len(value) in (2, 3)
    return is_row and all(type(edge) is int for edge in value[:2])


def _answers(value: Any, start: Any, context: str) -> list[tuple[str, int | None]]:
    found = []
    for item, beside in zip_longest(listed(value), listed(start)):
        span = item if isinstance(item, dict) else {"text": item}
        if is_span(item) and span is not item:
            span = {"start": item[0], "end": item[1]}
        names = span_fields(tuple(span))
        if span and "text" not in names and not {"start", "end"} <= names.keys():
            has = ", ".join(map(str, span))
            raise ValueError(
                f"an answer needs a `text`, or a `start` and an `end`, and this has {has}"
            )
        columns = (listed(span.get(names.get(part))) for part in _SPAN_KEYS)
        for text, own, end in zip_longest(*columns):
            offset = _offset(own if "start" in names else beside)
            if text is None and offset is not None and end is not None:
                text = _between(context, offset, _offset(end) or 0, "byte" in names["start"])
            found.append((mended(text_of(text, "an answer")), offset))
    return found


def _between(context: str, start: int, end: int, in_bytes: bool) -> str:
    counted = context.encode() if in_bytes else context
    if not start < end <= len(counted):
        raise ValueError(f"the answer's offsets, {start} to {end}, are not within its passage")
    part = counted[start:end]
    return part.decode(errors="ignore") if isinstance(part, bytes) else part


def _offset(value: Any) -> int | None:
    """An answer's offset, or None for a blank or the -1 that tools write for unknown."""
    if not (text := text_of(unformatted(value), "answer_start").strip()):
        return None
    # Not "1.000" or "1,000", which may be either one or a thousand.
    plain = re.fullmatch(r"-?\d{1,9}([.,]00?)?|\d([.,]\d+)?e\+?0?\d", text, re.I)
    if not plain or not (offset := float(text.replace(",", "."))).is_integer():
        raise ValueError(f"answer_start must be a whole number, not {text!r:.60}")
    return int(offset) if offset >= 0 else None


def _detected(value: Any, context: str) -> list[Span]:
    """MRQA's spans. Their ends are inclusive, and they need not spell any of its answers."""
    try:
        pairs = [
            pair
            for found in listed(value)
            for at in found["char_spans"]
            # Hugging Face's copy has a list of starts and one of ends.
            for pair in (zip(at["start"], at["end"], strict=True) if isinstance(at, dict) else [at])
        ]
        spans = [(int(start), int(end) + 1) for start, end in pairs]
    except KeyError, TypeError, ValueError:
        raise ValueError("detected_answers needs `char_spans`, as [start, end] pairs") from None
    return [(start, end) for start, end in spans if 0 <= start < end <= len(context)]
