"""A question's answers, in each of the shapes that files give them."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from fsqa.data.columns import text_of, unformatted
from fsqa.data.examples import Span, mended
from fsqa.data.offsets import find_answer

# numpy prints an array with no commas, and Python would join its strings.
_LITERAL = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\d+|\})(\s+(?=['"\d{]))?""")
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}


@dataclass(frozen=True)
class Label:
    # The texts to score against, and the spans to train on.
    answers: tuple[str, ...] = ()
    spans: tuple[Span, ...] = ()
    moved: bool = False
    # Hugging Face's empty lists, which mean unanswerable, except in a file with no labels at all.
    empty: bool = False


def read_label(fields: Mapping[str, Any], context: str) -> Label:
    """A question's answers and their spans. Raises `ValueError` for an unknown shape."""
    impossible = text_of(fields.get("is_impossible"), "is_impossible").strip()
    if (truth := _TRUTHS.get(impossible.lower().removesuffix(".0"))) is None:
        raise ValueError(f"is_impossible must be true or false, not {impossible!r:.60}")
    if truth:
        return Label(("",))
    value, start = (_unquoted(fields.get(name), context) for name in ("answer", "answer_start"))
    given = [(text, offset) for text, offset in _answers(value, start) if text.strip()]
    spans = _detected(fields.get("detected_answers"), context)
    moved = False
    for text, offset in () if spans else given:
        if found := find_answer(text, context, offset):
            spans.append(found[0])
            moved |= found[1]
    texts = [text.strip() for text, _ in given] or [context[start:end] for start, end in spans]
    empty = value == [] == start or (isinstance(value, dict) and value.get("text") == [])
    return Label(tuple(dict.fromkeys(texts)), tuple(dict.fromkeys(spans)), moved, empty)


def _unquoted(cell: Any, context: str) -> Any:
    """The list or object that a cell holds as JSON or as Python prints it, else the cell."""
    if not isinstance(cell, str) or not cell.startswith(("[", "{")) or cell in context:
        return cell
    plain = re.sub(r"(?s)array\((\[.*?\])(,\s*dtype=[^)]*)?\)", r"\1", cell[:100_000])
    plain = _LITERAL.sub(lambda found: f"{found[1]}," if found[2] else found[1], plain)
    try:
        return ast.literal_eval(plain)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell


def _answers(value: Any, start: Any) -> list[tuple[str, int | None]]:
    found = []
    for item, offset in zip_longest(_listed(value), _listed(start)):
        if not isinstance(item, dict):
            found.append((mended(text_of(item, "an answer")), _offset(offset)))
        elif "text" in item:
            pairs = zip_longest(_listed(item["text"]), _listed(item.get("answer_start")))
            found += [(mended(text_of(text, "an answer")), _offset(at)) for text, at in pairs]
        elif item:
            raise ValueError(f"an answer needs a `text`, and this has {', '.join(map(str, item))}")
    return found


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
            for found in _listed(value)
            for at in found["char_spans"]
            # Hugging Face's copy has a list of starts and one of ends.
            for pair in (zip(at["start"], at["end"], strict=True) if isinstance(at, dict) else [at])
        ]
        spans = [(int(start), int(end) + 1) for start, end in pairs]
    except (KeyError, TypeError, ValueError):
        raise ValueError("detected_answers needs `char_spans`, as [start, end] pairs") from None
    return [(start, end) for start, end in spans if 0 <= start < end <= len(context)]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
