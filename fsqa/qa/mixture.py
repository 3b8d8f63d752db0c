"""Experts on one base, and the gate that sends each question to one of them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fsqa import progress
from fsqa.data.examples import Example
from fsqa.engine.task import Evaluation
from fsqa.errors import InputError, suggest
from fsqa.params import Windowing
from fsqa.qa.answers import DEFAULT_ANSWER_TOKENS, Answer, find_answers
from fsqa.qa.reader import Base, Reader
from fsqa.qa.scores import score_answers
from fsqa.qa.windows import cut_windows

log = logging.getLogger(__name__)

_QUESTIONS_AT_ONCE = 512


@dataclass(frozen=True, eq=False)
class Expert:
    name: str
    reader: Reader
    max_answer_length: int = DEFAULT_ANSWER_TOKENS
    # None if it always answers.
    null_threshold: float | None = None
    # The run that trained it; None for the base itself.
    run_id: str | None = None


@dataclass(frozen=True)
class Mixture:
    """A lone expert or a plain reader is a mixture too: one with only a fallback."""

    base: Base
    windowing: Windowing
    routes: dict[str, Expert]
    # Answers for a domain that has no route.
    fallback: Expert | None

    @classmethod
    def of_base(cls, base: Base) -> "Mixture":
        if not base.answers_questions:
            raise InputError(
                f"model {base.source!r} is a bare encoder: train it with `fsqa train-expert` first"
            )
        length = min(Windowing().max_length, base.reader.encoder.max_length)
        windowing = Windowing(max_length=length, overlap=length // 3)
        return cls(base, windowing, {}, Expert("base", base.reader))

    @property
    def experts(self) -> list[Expert]:
        return list(dict.fromkeys(filter(None, [*self.routes.values(), self.fallback])))

    def route(self, domain: str) -> Expert:
        if expert := self.routes.get(domain, self.fallback):
            return expert
        raise InputError(f"no expert for the domain {domain!r}; {suggest(domain, self.routes)}")

    def answer(self, examples: Sequence[Example]) -> list[Answer]:
        """In input order."""
        groups: dict[Expert, list[int]] = {}
        for index, example in enumerate(examples):
            groups.setdefault(self.route(example.domain), []).append(index)
        unrouted = {example.domain for example in examples} - self.routes.keys()
        for domain in sorted(unrouted) if self.routes else ():
            cause = f"no expert for the domain {domain!r}" if domain else "no domain is given"
            log.warning("%s, so the base answers (domains: %s)", cause, ", ".join(self.routes))
        answers: dict[int, Answer] = {}
        with progress.bar("questions", len(examples)) as advance:
            for expert, group in groups.items():
                for at in range(0, len(group), _QUESTIONS_AT_ONCE):
                    indices = group[at : at + _QUESTIONS_AT_ONCE]
                    found = self.ask(expert, [examples[index] for index in indices])
                    answers.update(zip(indices, found, strict=True))
                    advance(len(indices))
        return [answers[index] for index in range(len(examples))]

    def ask(self, expert: Expert, examples: Sequence[Example]) -> list[Answer]:
        windows = cut_windows(examples, self.base.tokenizer, self.windowing)
        answers = find_answers(expert.reader, examples, windows, expert.max_answer_length)
        return [answer.or_nothing(expert.null_threshold) for answer in answers]

    def predict(self, examples: Sequence[Example]) -> list[dict[str, Any]]:
        return [
            {
                "id": example.id,
                "answer": answer.text,
                "start": answer.start,
                "end": answer.end,
                "score": answer.score,
                "expert": self.route(example.domain).name,
            }
            for example, answer in zip(examples, self.answer(examples), strict=True)
        ]

    def evaluate(self, examples: Sequence[Example]) -> Evaluation:
        return score_answers(examples, self.answer(examples))
