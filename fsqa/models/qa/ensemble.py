"""Several experts answering together: p(span) = sum of g_i p_i(span)."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from fsqa.data.examples import Example
from fsqa.engine.packing import Pack
from fsqa.models.qa.answers import Answer, Decoding, allowed_spans, choose_span, decode, summaries
from fsqa.models.qa.reader import Reader
from fsqa.models.qa.spans import PADDING, span_sums, top_spans
from fsqa.models.qa.windows import Window
from fsqa.params import Windowing


@dataclass(frozen=True)
class Baseline:
    """What an expert has to beat: an untrained base, with whatever takes no gradient."""

    source: str
    revision: str
    windowing: Windowing
    decoding: Decoding

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"windowing": self.windowing.model_dump()}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Baseline":
        settings = Windowing(**fields["windowing"]), Decoding.from_json(fields["decoding"])
        return cls(fields["source"], fields["revision"], *settings)


@dataclass(frozen=True, eq=False)
class Expert:
    name: str
    reader: Reader
    decoding: Decoding = field(default_factory=Decoding)
    # The run that trained it; None for the base itself.
    run_id: str | None = None
    trained_on: Sequence[str] = ()
    baseline: Baseline | None = None
    # How its own base reads untrained. That is not the baseline if the study chose among bases.
    untrained: Decoding | None = None


class Ensemble:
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
        """Each p_i is one softmax over all windows, so alone it picks what the expert picks.

        The expert with the most weight says how the mixed probabilities are decoded.
        """
        logits = torch.nn.utils.rnn.pad_sequence(rows, True, PADDING).permute(2, 0, 1, 3)
        decoding = self._experts[g.index(max(g))].decoding
        allowed = allowed_spans(windows, logits[0], decoding)
        width = max(len(expert.decoding.length_prior) for expert in self._experts)
        terms, silence = [], []
        for expert, own, weight in zip(self._experts, logits, g, strict=True):
            prior = own.new_tensor((expert.decoding.length_prior + (-math.inf,) * width)[:width])
            terms.append(span_sums(own - own.logsumexp((0, 1)), allowed, prior) + math.log(weight))
            alone = summaries(own, windows, expert.decoding).cpu().numpy()
            if not (answer := decode(example.context, windows, alone, expert.decoding)).text:
                silence.append((weight, answer.null_score))
        if sum(weight for weight, _ in silence) > 0.5:
            return replace(answer.or_nothing(math.inf), score=sum(w * p for w, p in silence))
        spans = top_spans(torch.stack(terms).logsumexp(0), decoding.candidates).cpu().numpy()
        at, rank, (start, end) = choose_span(example.context, windows, spans, decoding)
        within, (first, last) = logits[:, at].softmax(1), map(int, spans[at, rank, 1:])
        score = within.new_tensor(g) @ (within[:, first, 0] * within[:, last, 1])
        return replace(
            answer, text=example.context[start:end], start=start, end=end, score=float(score)
        )
