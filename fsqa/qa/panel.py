"""Several experts answering together: p(span) = sum of g_i p_i(span)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fsqa.data.examples import Example
from fsqa.engine.packing import Pack
from fsqa.qa.answers import Answer, best_answer, bounds_of, summaries
from fsqa.qa.lengths import FLAT, Prior
from fsqa.qa.reader import Reader
from fsqa.qa.spans import PADDING, span_sums
from fsqa.qa.windows import Window


@dataclass(frozen=True, eq=False)
class Expert:
    name: str
    reader: Reader
    length_prior: Prior = FLAT
    # None if it always answers.
    null_threshold: float | None = None
    # The run that trained it; None for the base itself.
    run_id: str | None = None
    trained_on: Sequence[str] = ()


class Panel:
    def __init__(self, experts: Sequence[Expert]) -> None:
        self._experts = experts
        # Split where the deepest expert starts, they all have the same trunk.
        self._frozen = min(expert.reader.encoder.frozen for expert in experts)
        self._readers = [expert.reader.variant(self._frozen) for expert in experts]

    def answer(
        self,
        examples: Sequence[Example],
        windows: Sequence[Sequence[Window]],
        weights: Sequence[Sequence[float]],
    ) -> list[Answer]:
        """`weights` holds each example's g, in the order of the experts."""
        flat = [window.tokens for group in windows for window in group]
        logits: dict[int, Tensor] = {}
        for indices, outputs in self._readers[0].infer(flat, "answering", self._logits):
            logits.update(zip(indices, outputs, strict=True))
        found = (logits.pop(index)[: len(tokens)] for index, tokens in enumerate(flat))
        return [
            self._mix(example, group, [next(found) for _ in group], g)
            for example, group, g in zip(examples, windows, weights, strict=True)
        ]

    def _logits(self, pack: Pack) -> Tensor:
        """[B, L, experts, 2]. The trunk runs once, unless an expert has trained the embeddings."""
        if not self._frozen:
            return torch.stack([reader(pack) for reader in self._readers], 2)
        hidden = self._readers[0].encoder.trunk(pack)
        return torch.stack([reader.top(hidden, pack) for reader in self._readers], 2)

    def _mix(
        self, example: Example, windows: Sequence[Window], rows: list[Tensor], g: Sequence[float]
    ) -> Answer:
        """Each p_i is one softmax over all windows, so alone it picks what the expert picks."""
        logits = torch.nn.utils.rnn.pad_sequence(rows, True, PADDING).permute(2, 0, 1, 3)
        bounds = bounds_of(windows, logits.device)
        width = max(len(expert.length_prior) for expert in self._experts)
        terms, silence = [], []
        for expert, own, weight in zip(self._experts, logits, g, strict=True):
            prior = own.new_tensor((expert.length_prior + (-math.inf,) * width)[:width])
            terms.append(span_sums(own - own.logsumexp((0, 1)), bounds, prior) + math.log(weight))
            alone = summaries(own, windows, expert.length_prior).tolist()
            answer = best_answer(example.context, windows, alone)
            if not answer.or_nothing(expert.null_threshold).text:
                silence.append((weight, answer.null_score))
        if sum(weight for weight, _ in silence) > 0.5:
            return replace(answer.or_nothing(math.inf), score=sum(w * p for w, p in silence))
        mixed = torch.stack(terms).logsumexp(0)
        at, first, extra = map(int, torch.unravel_index(mixed.argmax(), mixed.shape))
        within = logits[:, at].softmax(1)
        score = within.new_tensor(g) @ (within[:, first, 0] * within[:, first + extra, 1])
        start, end = windows[at].characters(example.context, first, first + extra)
        return replace(
            answer, text=example.context[start:end], start=start, end=end, score=float(score)
        )
