"""From a reader's logits to one answer per question."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import torch
from torch import Tensor

from fsqa.data.examples import Example
from fsqa.engine.devices import upload
from fsqa.engine.network import Network
from fsqa.qa.lengths import Prior
from fsqa.qa.spans import best_spans
from fsqa.qa.windows import Window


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
    # The span's summed logits less those of "no answer".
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
    prior: Prior,
) -> list[Answer]:
    """Each example's best span over all of its windows."""
    flat = [window for group in windows for window in group]
    found = torch.empty(len(flat), 6, device=reader.encoder.runtime.device)
    for indices, logits in reader.infer([window.tokens for window in flat], "answering"):
        packed = [flat[index] for index in indices]
        found[upload(indices, found.device)] = summaries(logits, packed, prior)
    rows = iter(found.tolist())
    return [
        best_answer(example.context, group, list(islice(rows, len(group))))
        for example, group in zip(examples, windows, strict=True)
    ]


def bounds_of(windows: Sequence[Window], device: torch.device) -> Tensor:
    """[B, 2]: where each window's passage tokens begin and end."""
    return upload([(w.start, w.start + len(w.offsets)) for w in windows], device)


def summaries(logits: Tensor, windows: Sequence[Window], prior: Prior) -> Tensor:
    """[B, (the best span's logit with its prior and without, the null logit, log Z, i, j)]."""
    bonus = upload(prior, logits.device, logits.dtype)
    sums, spans = best_spans(logits, bounds_of(windows, logits.device), bonus)
    plain = sums - bonus[spans[:, 1] - spans[:, 0]]
    null, normaliser = logits[:, 0].sum(1), logits.logsumexp(1).sum(1)
    return torch.column_stack([sums, plain, null, normaliser, spans])


def best_answer(context: str, windows: Sequence[Window], rows: list[list[float]]) -> Answer:
    """`rows` are the windows' `summaries`."""
    at = max(range(len(rows)), key=lambda index: rows[index][0])
    _, logit, _, normaliser, first, last = rows[at]
    null_logit, null_normaliser = min(row[2:4] for row in rows)
    null_score = math.exp(null_logit - null_normaliser)
    if logit == -math.inf:
        return Answer("", 0, 0, null_score, null_score, 0.0)
    start, end = windows[at].characters(context, int(first), int(last))
    score = math.exp(logit - normaliser)
    return Answer(context[start:end], start, end, score, null_score, logit - null_logit)
