"""Choosing among an example's candidates, and editing its text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from fsqa.data.examples import Example
from fsqa.data.splits import COPY_SUFFIX
from fsqa.models.qa.augment.guards import answer_places, content_words
from fsqa.models.qa.augment.masked_lm import Candidate

SHORTLIST = 100
_SNIPPET = 40

Part = Literal["question", "context"]


@dataclass(frozen=True)
class Copy:
    example: Example
    # The replacement, as a row of the table that a run logs.
    change: dict[str, Any]


def make_copies(
    example: Example, candidates: Mapping[str, Sequence[Candidate]], count: int, mode: str
) -> list[Copy]:
    """Up to `count` copies, each with one replacement, at distinct places, best first."""
    shortlist = sorted(_allowed(example, candidates), key=lambda c: -c[1].probability)[:SHORTLIST]
    if mode == "cosine":
        shortlist.sort(key=lambda c: -c[1].cosine)
    best: dict[tuple[Part, int], Candidate] = {}
    for part, candidate in shortlist:
        best.setdefault((part, candidate.start), candidate)
    return [
        _edit(example, part, candidate, number)
        for number, ((part, _), candidate) in enumerate(list(best.items())[:count], 1)
    ]


def _allowed(
    example: Example, candidates: Mapping[str, Sequence[Candidate]]
) -> list[tuple[Part, Candidate]]:
    asked, told = content_words(example.question), content_words(example.context)
    # These words tie the question to its answer: none is taken out, and none is put in.
    cues = asked & told | content_words(" ".join(example.answers))
    answers = answer_places(example)
    parts: list[tuple[Part, str]] = [("question", example.question), ("context", example.context)]
    return [
        (part, c)
        for part, text in parts
        for c in candidates[text]
        if not cues & {text[c.start : c.end].lower(), c.word.lower()}
        and (part == "question" or not any(a < c.end and c.start < b for a, b in answers))
    ]


def _edit(example: Example, part: Part, new: Candidate, number: int) -> Copy:
    text: str = getattr(example, part)
    before, old, after = text[: new.start], text[new.start : new.end], text[new.end :]
    edited = replace(example, id=f"{example.id}{COPY_SUFFIX}{number}")
    if part == "question":
        edited = replace(edited, question=before + new.word + after)
    else:
        shift = len(new.word) - len(old)
        spans = tuple((a + shift, b + shift) if a >= new.end else (a, b) for a, b in example.spans)
        edited = replace(edited, context=before + new.word + after, spans=spans)
    change = {
        "id": edited.id,
        "domain": example.domain,
        "part": part,
        "offset": new.start,
        "original": old,
        "replacement": new.word,
        "probability": new.probability,
        "cosine": new.cosine,
        "text": f"{_words(before[::-1])[::-1]}[{old} -> {new.word}]{_words(after)}",
    }
    return Copy(edited, change)


def _words(text: str) -> str:
    """The start of `text`, in whole words."""
    return text if len(text) <= _SNIPPET else text[:_SNIPPET].rpartition(" ")[0] + " \u2026"
