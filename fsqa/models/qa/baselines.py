"""Scoring what a reader has to beat."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from fsqa.answering.decoding import Answer
from fsqa.data.examples import Example, by_domain
from fsqa.engine.task import Evaluation
from fsqa.models.qa.expert import Expert
from fsqa.models.qa.mixture import Mixture, base_expert
from fsqa.models.qa.reader import Base
from fsqa.models.qa.scores import best_null_threshold, score_answers
from fsqa.stats.wording import BASE, BEST_SENTENCE


def score_baseline(
    model: Mixture, examples: Sequence[Example], find_base: Callable[[str, str], Base]
) -> tuple[str, Evaluation]:
    """The baseline's name and scores. Each question goes to the baseline of its own expert."""
    stored = next((expert.baseline for expert in model.experts if expert.baseline), None)
    base, windowing = model.base, stored.windowing if stored else model.windowing
    if stored and stored.revision != base.revision:
        base = find_base(stored.source, stored.revision)
    if not (stored or base.answers_questions):
        return BEST_SENTENCE, score_best_sentences(examples)
    plain = base_expert(model.base, model.experts)

    def untrained(expert: Expert) -> Expert:
        if not (expert.run_id or expert.baseline) and base is model.base:
            return expert
        decoding = expert.baseline.decoding if expert.baseline else plain.decoding
        return Expert(BASE, decoding, reader=plain.reader if base is model.base else base.reader)

    baseline = replace(model.with_experts(untrained), base=base, windowing=windowing)
    answers = baseline.answer(examples)
    if any(
        e.run_id and e.decoding.null_threshold is not None and not e.baseline for e in model.experts
    ):
        answers = _with_best_thresholds(examples, answers)
    return BASE, score_answers(examples, answers)


def _with_best_thresholds(examples: Sequence[Example], answers: Sequence[Answer]) -> list[Answer]:
    """Abstains by the threshold that suits each domain best, where none was stored."""
    given = dict(zip(examples, answers, strict=True))
    thresholds = {
        domain: best_null_threshold(group, [given[example] for example in group])
        for domain, group in by_domain(examples).items()
    }
    return [given[example].or_nothing(thresholds[example.domain]) for example in examples]


def score_best_sentences(examples: Sequence[Example]) -> Evaluation:
    """The baseline where the base is a bare encoder, whose random head any training would beat.

    It answers with the sentence that shares the most words with the question.
    """

    def words(text: str) -> set[str]:
        return set(re.findall(r"\w+", text.casefold()))

    def answer(example: Example) -> Answer:
        asked = words(example.question)
        sentences = re.finditer(
            r"\S.*?(?:[.!?](?=\s)|[\u3002\uff01\uff1f]|$)", example.context, re.M
        )
        if not (best := max(sentences, key=lambda s: len(asked & words(s[0])), default=None)):
            return Answer("", 0, 0, 0, 0, 0)
        return Answer(best[0], *best.span(), 0, 0, 0)

    return score_answers(examples, [answer(example) for example in examples])
