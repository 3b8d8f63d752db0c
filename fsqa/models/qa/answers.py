"""From a reader's logits to one answer per question."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsqa.data.examples import Example, Span
from fsqa.engine.devices import upload
from fsqa.engine.network import Network
from fsqa.models.qa.lengths import FLAT, Prior
from fsqa.models.qa.spans import expected_f1, span_sums, top_spans
from fsqa.models.qa.windows import Window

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
    def from_json(cls, fields: dict[str, Any]) -> "Decoding":
        return replace(cls(**fields), length_prior=tuple(fields["length_prior"]))

    @property
    def candidates(self) -> int:
        return _CANDIDATES if self.decoder == "expected_f1" else 1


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

    def or_nothing(self, threshold: float | None) -> "Answer":
        """The empty answer, if the margin is under `threshold`."""
        if threshold is None or self.margin >= threshold:
            return self
        return replace(self, text="", start=0, end=0, score=self.null_score)


def find_answers(
    reader: Network,
    examples: Sequence[Example],
    windows: Sequence[Sequence[Window]],
    decoding: Decoding,
) -> list[Answer]:
    """Each example's answer, over all of its windows."""
    flat = [window for group in windows for window in group]
    found = torch.empty(len(flat), 1 + decoding.candidates, 3, device=reader.encoder.runtime.device)
    for indices, logits in reader.infer([window.tokens for window in flat], "answering"):
        packed = [flat[index] for index in indices]
        found[upload(indices, found.device)] = summaries(logits, packed, decoding)
    rows = np.split(found.cpu().numpy(), np.cumsum([len(group) for group in windows]))
    return [
        decode(example.context, group, own, decoding)
        for example, group, own in zip(examples, windows, rows[:-1], strict=True)
    ]


def allowed_spans(windows: Sequence[Window], logits: Tensor, decoding: Decoding) -> Tensor:
    """[B, L, 2]: for `span_sums`. A span lies in the passage, and never crosses a gap in it."""
    allowed = np.full((*logits.shape[:2], 2), -1)
    for row, window in zip(allowed, windows, strict=True):
        passage = row[window.start : window.start + len(window.offsets)]
        passage[:, 0] = window.to_word if decoding.answer_spans == "text" else 0
        passage[:, 1] = np.minimum(window.to_gap, np.arange(len(passage))[::-1])
    return upload(allowed, logits.device)


def summaries(logits: Tensor, windows: Sequence[Window], decoding: Decoding) -> Tensor:
    """[B, 1 + candidates, 3]: each window's (null logit, log Z, 0), and then its `top_spans`."""
    prior = upload(decoding.length_prior, logits.device, logits.dtype)
    sums = span_sums(logits, allowed_spans(windows, logits, decoding), prior)
    null, normaliser = logits[:, 0].sum(1), logits.logsumexp(1).sum(1)
    header = torch.stack([null, normaliser, torch.zeros_like(null)], 1)
    return torch.cat([header[:, None], top_spans(sums, decoding.candidates)], 1)


def decode(
    context: str, windows: Sequence[Window], rows: NDArray[np.float32], decoding: Decoding
) -> Answer:
    """`rows` are the `summaries` of one question's windows."""
    nulls, spans = rows[:, 0, :2].tolist(), rows[:, 1:]
    null_logit, null_normaliser = min(nulls)
    null_score = math.exp(null_logit - null_normaliser)
    if spans[:, 0, 0].max() == -math.inf:
        return Answer("", 0, 0, null_score, null_score, 0.0)

    def without_prior(window: int, rank: int) -> float:
        total, first, last = spans[window, rank].tolist()
        return total - decoding.length_prior[int(last - first)]

    at, rank, (start, end) = choose_span(context, windows, spans, decoding)
    score = math.exp(without_prior(at, rank) - nulls[at][1])
    margin = without_prior(int(spans[:, 0, 0].argmax()), 0) - null_logit
    answer = Answer(context[start:end], start, end, score, null_score, margin)
    return answer.or_nothing(decoding.null_threshold)


def choose_span(
    context: str, windows: Sequence[Window], spans: NDArray[np.float32], decoding: Decoding
) -> tuple[int, int, Span]:
    """Of the windows' `top_spans`, the answer's window, its rank there, and its characters."""
    at, rank = int(spans[:, 0, 0].argmax()), 0
    if decoding.decoder == "expected_f1":
        at, rank = _least_risky(windows, spans)
    start, end = windows[at].characters(context, *map(int, spans[at, rank, 1:]))
    # A tokenizer may drop a combining accent, or make it a token apart from its letter.
    if decoding.answer_spans == "text":
        while start > 0 and _is_mark(context[start : start + 1]):
            start -= 1
        while _is_mark(context[end : end + 1]):
            end += 1
    return at, rank, (start, end)


def _least_risky(windows: Sequence[Window], spans: NDArray[np.float32]) -> tuple[int, int]:
    """Minimum Bayes risk: the span with the highest expected F1 against the likeliest spans."""
    at, rank = np.nonzero(spans[..., 0] > spans[:, 0, 0].max() - _NEGLIGIBLE)
    logits, tokens = spans[at, rank, 0], spans[at, rank, 1:].astype(int)
    before = np.cumsum([0, *(len(window.offsets) for window in windows[:-1])])
    tokens += (before - [window.start for window in windows])[at, None]
    characters = np.concatenate([window.offsets for window in windows])[tokens, [0, 1]]
    # Where windows overlap, a span counts once, by the window that rates it highest.
    order = np.argsort(-logits, kind="stable")
    _, firsts = np.unique(characters[order] @ np.array([2**32, 1]), return_index=True)
    kept = order[np.sort(firsts)[:_CANDIDATES]]
    best = kept[expected_f1(characters[kept], logits[kept]).argmax()]
    return int(at[best]), int(rank[best])


def _is_mark(character: str) -> bool:
    return bool(character) and unicodedata.category(character).startswith("M")
