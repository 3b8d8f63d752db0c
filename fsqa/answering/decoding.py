"""From a reader's logits to one answer per question."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from fsqa.answering.spans import Floats, Spans, expected_f1, log_sum_exp, span_sums, top_spans
from fsqa.answering.windows import Window

# Added to the logits of a span of 1, 2, ... tokens. No answer is longer than the prior.
Prior = tuple[float, ...]

FLAT: Prior = (0.0,) * 30

# The spans that the expected F1 is taken over. Four times as many change hardly any answer.
_CANDIDATES = 256
# A span whose logit is this far under the best has too little probability to matter.
_NEGLIGIBLE = 12


@dataclass(frozen=True)
class Decoding:
    """How a passage is read. The defaults are for a reader that fsqa did not train."""

    length_prior: Prior = FLAT
    # These two are as the parameters of those names.
    decoder: str = "likeliest"
    answer_spans: str = "text"
    # The margin under which it gives no answer, or None if it always answers.
    null_threshold: float | None = None
    # The passage tokens that are read for a question, or None for all.
    context_budget: int | None = None

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Decoding:
        return replace(cls(**fields), length_prior=tuple(fields["length_prior"]))


@dataclass(frozen=True, slots=True)
class Answer:
    """`text` is `context[start:end]`."""

    text: str
    start: int
    end: int
    # p_start * p_end of the span, in its window.
    score: float
    # The same for "no answer", in the window that believes it least.
    null_score: float
    # The likeliest span's summed logits less those of "no answer".
    margin: float
    # From 0 to 1, against the likely spans of all the windows.
    expected_f1: float = 0.0
    # The next best answers. None overlaps another, or has the same text.
    alternatives: tuple[Answer, ...] = ()

    def or_nothing(self, threshold: float | None) -> Answer:
        """The empty answer, if the margin is under `threshold`."""
        if threshold is None or self.margin >= threshold:
            return self
        others = (replace(self, alternatives=()), *self.alternatives)[:-1]
        return replace(self, text="", start=0, end=0, score=self.null_score, alternatives=others)


@dataclass(frozen=True)
class Opinion:
    """One expert's logits for each of a question's windows, and its share of the answer."""

    logits: Sequence[Floats]
    decoding: Decoding
    weight: float = 1.0

    def sums(self, windows: Sequence[Window], width: int, answer_spans: str) -> list[Floats]:
        """`span_sums` of each window's passage tokens. A span never crosses a gap."""
        prior = np.array((self.decoding.length_prior + (-math.inf,) * width)[:width], np.float32)
        return [
            span_sums(
                logits[window.start : window.start + len(window.offsets)],
                window.to_word * (answer_spans == "text"),
                window.to_gap,
                prior,
            )
            for window, logits in zip(windows, self.logits, strict=True)
        ]

    def probability(self, window: int, first: int, last: int) -> float:
        logits = self.logits[window]
        return math.exp(logits[first, 0] + logits[last, 1] - log_sum_exp(logits).sum())


def decode(context: str, windows: Sequence[Window], opinion: Opinion, top_k: int = 1) -> Answer:
    """One expert's answer, over all of the question's windows."""
    decoding, nulls = opinion.decoding, [float(logits[0].sum()) for logits in opinion.logits]
    null_score = opinion.probability(nulls.index(min(nulls)), 0, 0)
    sums = opinion.sums(windows, len(decoding.length_prior), decoding.answer_spans)
    if not (spans := _candidates(windows, sums, top_k)):
        return Answer("", 0, 0, null_score, null_score, 0.0)
    _, first, last = spans.places[0]
    margin = float(spans.sums[0]) - decoding.length_prior[last - first] - min(nulls)
    blank = Answer("", 0, 0, 0, null_score, margin)
    best, *others = islice(_ranked(context, windows, spans, [opinion], blank), top_k)
    return replace(best, alternatives=tuple(others)).or_nothing(decoding.null_threshold)


def decode_mixed(
    context: str, windows: Sequence[Window], opinions: Sequence[Opinion], top_k: int = 1
) -> Answer:
    """Several experts' answer, from p(span) = sum of g_i p_i(span).

    Each p_i is one softmax over all windows, so alone it picks what the expert picks. The expert
    with the most weight says how the mixed probabilities are decoded.
    """
    if len(opinions) == 1:
        return decode(context, windows, opinions[0], top_k)
    opinions = sorted(opinions, key=lambda opinion: -opinion.weight)
    alone = [decode(context, windows, opinion) for opinion in opinions]
    width = max(len(opinion.decoding.length_prior) for opinion in opinions)
    terms = []
    for opinion in opinions:
        shift = math.log(opinion.weight) - float(log_sum_exp(np.concatenate(opinion.logits)).sum())
        sums = opinion.sums(windows, width, opinions[0].decoding.answer_spans)
        terms.append([table + shift for table in sums])
    mixed = [np.logaddexp.reduce(tables) for tables in zip(*terms, strict=True)]
    if not (spans := _candidates(windows, mixed, top_k)):
        return alone[0]
    silent = [(o.weight, a.null_score) for o, a in zip(opinions, alone, strict=True) if not a.text]
    blank = replace(alone[0], null_score=sum(weight * score for weight, score in silent))
    best, *others = islice(_ranked(context, windows, spans, opinions, blank), top_k)
    abstains = sum(weight for weight, _ in silent) > 0.5
    return replace(best, alternatives=tuple(others)).or_nothing(math.inf if abstains else None)


def _candidates(windows: Sequence[Window], sums: Sequence[Floats], top_k: int) -> Spans:
    if top_k > 1:  # Hundreds of spans overlap each answer, and alternatives lie beyond those.
        return top_spans(windows, sums, 4 * _CANDIDATES * top_k, -math.inf)
    best = max(table.max(initial=-math.inf) for table in sums)
    return top_spans(windows, sums, _CANDIDATES, float(best - _NEGLIGIBLE))


def _likely(spans: Spans) -> Spans:
    return spans[: min(_CANDIDATES, np.count_nonzero(spans.sums > spans.sums[0] - _NEGLIGIBLE))]


def _ranked(
    context: str,
    windows: Sequence[Window],
    spans: Spans,
    opinions: Sequence[Opinion],
    blank: Answer,
) -> Iterator[Answer]:
    """The best answer, and then the best of what it leaves. `blank` has the best one's margin."""
    decoding, truths, given = opinions[0].decoding, _likely(spans), set()
    while spans:
        likely, at = _likely(spans), 0
        if decoding.decoder == "expected_f1":  # Minimum Bayes risk.
            at = int(expected_f1(likely, likely).argmax())
        window, first, last = likely.places[at].tolist()
        start, end = windows[window].characters(context, first, last)
        if decoding.answer_spans == "text":
            start, end = _with_accents(context, start, end)
        if (text := context[start:end]).casefold() not in given:
            given.add(text.casefold())
            yield Answer(
                text,
                start,
                end,
                sum(o.weight * o.probability(window, first, last) for o in opinions),
                blank.null_score,
                blank.margin + float(likely.sums[0] - truths.sums[0]),
                float(expected_f1(likely[at : at + 1], truths)[0]),
            )
        spans = spans[np.arange(len(spans)) != at].apart_from(start, end)


def _with_accents(context: str, start: int, end: int) -> tuple[int, int]:
    """A tokenizer may drop a combining accent, or make it a token apart from its letter."""
    while start > 0 and _is_mark(context[start : start + 1]):
        start -= 1
    while _is_mark(context[end : end + 1]):
        end += 1
    return start, end


def _is_mark(character: str) -> bool:
    return bool(character) and unicodedata.category(character).startswith("M")
