"""SQuAD JSON and MRQA JSON Lines, which share the shape of a paragraph."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from fsqa.data.examples import Example, Span
from fsqa.data.files import json_values, list_files, read_text
from fsqa.errors import InputError, located

log = logging.getLogger(__name__)


class _Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    domain: str | None = None


class _Answer(_Record):
    text: str
    answer_start: int = 0


class _Detected(_Record):
    char_spans: list[tuple[int, int]]


class _Question(_Record):
    question: str
    id: str | None = None
    qid: str | None = None
    answers: list[_Answer | str] = Field(default_factory=list)
    detected_answers: list[_Detected] = Field(default_factory=list)
    is_impossible: bool = False


class _Paragraph(_Record):
    context: str
    qas: list[_Question]


class _Article(_Record):
    paragraphs: list[_Paragraph]


class _Squad(_Record):
    data: list[_Article]


@dataclass(frozen=True)
class Reading:
    examples: list[Example]
    # Questions with an answer that was not at its stated offset, and was found elsewhere.
    repaired: int


def read_questions(paths: str) -> Reading:
    readings = [_read_file(path) for path in list_files(paths)]
    examples = [example for reading in readings for example in reading.examples]
    return Reading(examples, sum(reading.repaired for reading in readings))


def _read_file(path: Path) -> Reading:
    # "notes.v2.jsonl.gz" is the domain "notes.v2": only a format's extensions are dropped.
    file_domain = re.sub(r"(\.(json|jsonl|ndjson|txt|gz))+$", "", path.name, flags=re.I)
    examples: list[Example] = []
    repaired = 0
    for paragraph, domain in _paragraphs(path):
        for qa in paragraph.qas:
            answers, spans, moved = _label(qa, paragraph.context)
            repaired += moved
            examples.append(
                Example(
                    question=qa.question,
                    context=paragraph.context,
                    id=qa.qid or qa.id or f"{file_domain}-{len(examples)}",
                    domain=qa.domain or paragraph.domain or domain or file_domain,
                    answers=answers,
                    spans=spans,
                )
            )
    if not examples:
        raise InputError(f"{path}: holds no questions")
    if repaired:
        log.warning("%s: answers moved to their nearest occurrence in %d questions", path, repaired)
    return Reading(examples, repaired)


def _paragraphs(path: Path) -> Iterator[tuple[_Paragraph, str | None]]:
    for line, record in json_values(read_text(path), path):
        keys = record.keys() if isinstance(record, dict) else ()
        if "data" in keys:
            with located(str(path)):
                squad = _Squad.model_validate(record)
            for article in squad.data:
                yield from ((p, article.domain or squad.domain) for p in article.paragraphs)
        elif "qas" in keys:
            with located(f"{path}: line {line}"):
                paragraph = _Paragraph.model_validate(record)
            yield paragraph, None
        elif "header" not in keys:
            raise InputError(
                f"{path}: line {line}: expected SQuAD JSON (an object with `data`) "
                "or MRQA JSON Lines (objects with `context` and `qas`)"
            )


def _label(qa: _Question, context: str) -> tuple[tuple[str, ...], tuple[Span, ...], bool]:
    """The texts to score against, the spans to train on, and whether an offset was wrong."""
    if qa.is_impossible:
        return ("",), (), False
    given = [_Answer(text=a) if isinstance(a, str) else a for a in qa.answers]
    given = [answer for answer in given if answer.text.strip()]
    # MRQA's ends are inclusive, and its spans need not spell any of its answers.
    detected = [
        (start, end + 1) for found in qa.detected_answers for start, end in found.char_spans
    ]
    spans = [(start, end) for start, end in detected if 0 <= start < end <= len(context)]
    moved = False
    for answer in () if spans else given:
        text = answer.text.strip()
        stated = answer.answer_start + answer.text.index(text)
        if (start := _nearest(text, context, stated)) is not None:
            spans.append((start, start + len(text)))
            moved |= start != stated and "answer_start" in answer.model_fields_set
    texts = [answer.text for answer in given] or [context[start:end] for start, end in spans]
    return tuple(dict.fromkeys(texts)), tuple(dict.fromkeys(spans)), moved


def _nearest(text: str, context: str, offset: int) -> int | None:
    offset = max(offset, 0)
    around = context.find(text, offset), context.rfind(text, 0, offset + len(text))
    return min((at for at in around if at >= 0), key=lambda at: abs(at - offset), default=None)


def squad_document(examples: Iterable[Example]) -> dict[str, Any]:
    """SQuAD JSON with an article per domain. A repeated id gets a suffix."""
    articles: dict[str, dict[str, list[dict[str, Any]]]] = {}
    uses: Counter[str] = Counter()
    for example in examples:
        name = example.id
        while uses[name]:
            uses[name] += 1
            name = f"{name}-{uses[name]}"
        uses[name] += 1
        answers = [{"text": example.context[a:b], "answer_start": a} for a, b in example.spans]
        articles.setdefault(example.domain, {}).setdefault(example.context, []).append(
            {"id": name, "question": example.question, "answers": answers}
            | ({"is_impossible": True} if example.unanswerable else {})
        )
    return {
        "data": [
            {
                "title": domain,
                "domain": domain,
                "paragraphs": [{"context": text, "qas": qas} for text, qas in passages.items()],
            }
            for domain, passages in articles.items()
        ]
    }
