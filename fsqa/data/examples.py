"""A question with its passage, and the identity of a set of them."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Example:
    question: str
    context: str
    id: str = ""
    domain: str = ""
    # What a prediction is scored against: () is unlabelled, and ("",) is unanswerable.
    answers: tuple[str, ...] = ()
    # Where the answers stand in the context, end exclusive. Training uses the first.
    spans: tuple[Span, ...] = ()

    @property
    def unanswerable(self) -> bool:
        return self.answers == ("",)


def digest(value: Any) -> str:
    """A short fingerprint of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def examples_digest(examples: Iterable[Example]) -> str:
    """Changes with the questions and their order, and not with how their file was saved."""
    return digest(
        [digest([e.id, e.domain, e.question, e.context, e.answers, e.spans]) for e in examples]
    )


def by_domain(examples: Iterable[Example]) -> dict[str, list[Example]]:
    groups: dict[str, list[Example]] = {}
    for example in examples:
        groups.setdefault(example.domain, []).append(example)
    return groups
