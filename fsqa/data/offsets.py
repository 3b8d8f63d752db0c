"""Finding an answer in its passage, when its offset is missing or was counted another way."""

import re
import unicodedata
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fsqa.data.examples import Span

_LOOK_ALIKES = ("'\u2018\u2019", '"\u201c\u201d', "-\u2010\u2011\u2013\u2014")
# A letter of a script that puts spaces between its words.
_LETTER = "[^\\W\\d_\u0e00-\U0010ffff]"
_JOINED = re.compile(rf"(?<={_LETTER}){_LETTER}|(?<=\d)\d|(?<=\d)[.,]\d|(?<=\d[.,])\d")


def find_answer(answer: str, context: str, offset: int | None) -> tuple[Span, bool] | None:
    """The answer's span without spaces at its edges, and whether that took a repair."""
    text = answer.strip()
    lead = answer.index(text)
    if offset is not None:
        if offset >= 0 and context.startswith(text, offset + lead):
            return (offset + lead, offset + lead + len(text)), False
        for counted in _countings(context):
            start = int(counted.searchsorted(offset, "right")) - 1 + lead
            if start >= 0 and context.startswith(text, start):
                return (start, start + len(text)), True
    stated = None if offset is None else offset + lead
    if span := _nearest(_occurrences(text, context), context, stated):
        return span, offset is not None
    for form in dict.fromkeys(unicodedata.normalize(form, text) for form in ("NFC", "NFD")):
        loose = [match.span() for match in re.finditer(_loosely(form), context, re.I)]
        if span := _nearest(loose, context, stated):
            return span, True
    return None


@lru_cache(1)
def _countings(context: str) -> list[NDArray[np.int64]]:
    """Each character's offset in each of the ways that other tools count."""
    codes = np.frombuffer(context.encode("utf-32-le"), np.uint32)
    spaces = np.isin(codes, [9, 10, 13, 32, 160])
    widths = [
        codes != ord("\r"),
        1 + (codes == ord("\n")),
        1 + (codes > 0xFFFF),  # JavaScript's UTF-16.
        1 + (codes > 0x7F) + (codes > 0x7FF) + (codes > 0xFFFF),  # UTF-8 bytes.
        ~(spaces & np.r_[True, spaces][:-1]),  # Runs of spaces as one.
    ]
    return [np.cumsum(width) - width for width in widths]


def _occurrences(text: str, context: str) -> list[Span]:
    spans, start = [], -1
    while (start := context.find(text, start + 1)) >= 0:
        spans.append((start, start + len(text)))
    return spans


def _loosely(text: str) -> str:
    """A pattern that lets spacing, quotation marks and dashes differ."""
    alike = {mark: f"[{re.escape(marks)}]" for marks in _LOOK_ALIKES for mark in marks}
    words = ("".join(alike.get(mark) or re.escape(mark) for mark in word) for word in text.split())
    return r"\s+".join(words)


def _nearest(spans: list[Span], context: str, offset: int | None) -> Span | None:
    """The span nearest the offset. Part of a longer word counts as further, or needs an offset."""

    def partial(span: Span) -> bool:
        return any(_JOINED.match(context, edge) for edge in span)

    if offset is None:
        return next((span for span in spans if not partial(span)), None)
    return min(spans, key=lambda span: abs(span[0] - offset) + 20 * partial(span), default=None)
