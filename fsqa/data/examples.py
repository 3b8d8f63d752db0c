"""A question with its passage, and the identity of a set of them."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

Span = tuple[int, int]

# Half of an emoji that was cut in two. No tokenizer or file takes one.
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Example:
    """A question about a passage, with its answers if it is labelled."""

    question: str
    context: str
    id: str = ""
    domain: str = ""
    # What a prediction is scored against: () is unlabelled, and ("",) is unanswerable.
    answers: tuple[str, ...] = ()
    # Where the answers stand in the context, end exclusive. Training uses the first.
    spans: tuple[Span, ...] = ()
    # Its file's name stands in for a domain, and may name none, as "questions.csv" does.
    domain_from_file: bool = field(default=False, compare=False)

    @property
    def unanswerable(self) -> bool:
        return self.answers == ("",)

    @cached_property
    def key(self) -> str:
        """A digest that is equal for the same question on the same passage."""
        return digest([text_key(self.question), text_key(self.context)])


def plain_example(
    question: str, context: str, id: str, domain: str, file_name: str = ""
) -> Example:
    """An unlabelled question. Its passage keeps every character, since offsets count them."""
    question, context, id, domain = map(mended, (question.strip(), context, id, domain.strip()))
    domain = unicodedata.normalize("NFC", domain)
    return Example(question, context, id, domain or file_name, domain_from_file=not domain)


def mended(text: str) -> str:
    """The text with broken characters replaced. Its length stays, so offsets hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


@dataclass(frozen=True)
class Seen:
    """The keys of the examples that shaped a model, which therefore cannot judge it."""

    trained: frozenset[str] = frozenset()
    # Those that chose an epoch, a trial or an expert.
    chosen: frozenset[str] = frozenset()

    @classmethod
    def of(cls, trained: Iterable[Any] = (), chosen: Iterable[Any] = ()) -> Seen:
        return cls(frozenset(e.key for e in trained), frozenset(e.key for e in chosen))

    def __or__(self, other: Seen) -> Seen:
        return Seen(self.trained | other.trained, self.chosen | other.chosen)

    def __deepcopy__(self, memo: Any) -> Seen:
        return self

    @property
    def all(self) -> frozenset[str]:
        return self.trained | self.chosen


@lru_cache(4096)
def text_key(text: str) -> str:
    """A digest that is equal for texts that differ only in case, spacing or Unicode form."""
    return digest("".join(unicodedata.normalize("NFKC", text).casefold().split()))


def digest(value: Any) -> str:
    """A short fingerprint of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def examples_digest(examples: Iterable[Example]) -> str:
    """A digest of the questions and their order, and not of how their file was saved."""
    return digest(
        [digest([e.id, e.domain, e.question, e.context, e.answers, e.spans]) for e in examples]
    )


def by_domain(examples: Iterable[Example]) -> dict[str, list[Example]]:
    groups: dict[str, list[Example]] = {}
    for example in examples:
        groups.setdefault(example.domain, []).append(example)
    return groups
