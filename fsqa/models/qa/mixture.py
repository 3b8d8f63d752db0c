"""Experts on one base, and the gate that shares each question among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from fsqa.answering.answerer import Answerer, widest_budget
from fsqa.answering.gate import LearnedGate
from fsqa.answering.spans import Floats
from fsqa.answering.tokens import Tokens
from fsqa.data.examples import Seen
from fsqa.engine.tokenizer import Tokenizer
from fsqa.models.qa.expert import Expert
from fsqa.models.qa.lengths import up_to
from fsqa.models.qa.reader import Base, read_together
from fsqa.params import Gate, Windowing
from fsqa.stats.wording import BASE


def base_expert(base: Base, experts: Sequence[Expert]) -> Expert:
    """The base as it came, for domains with no expert. It shares their trunk and longest answer."""
    reader = base.reader.variant(min(expert.reader.encoder.frozen for expert in experts))
    limit = max(len(expert.decoding.length_prior) for expert in experts)
    decoding = replace(
        base.decoding,
        length_prior=up_to(base.decoding.length_prior, limit),
        answer_spans=experts[0].decoding.answer_spans,
        context_budget=widest_budget(experts),
    )
    return Expert(BASE, decoding, reader=reader)


@dataclass(frozen=True)
class Mixture(Answerer[Expert]):
    base: Base
    windowing: Windowing
    routes: dict[str, Expert]
    fallback: Expert | None
    seen: Seen = field(default_factory=Seen)
    gate: Gate = "auto"
    learned: LearnedGate | None = None
    _warned: set[str] = field(default_factory=set)

    @property
    def tokenizer(self) -> Tokenizer:
        return self.base.tokenizer

    @property
    def domains(self) -> Sequence[str]:
        """The domains that it was made for."""
        return list(self.routes) or self.experts[0].trained_on

    def with_experts(self, change: Callable[[Expert], Expert]) -> Self:
        """The same routes, each to a changed expert."""
        changed = {expert: change(expert) for expert in self.experts}
        routes = {domain: changed[expert] for domain, expert in self.routes.items()}
        return replace(self, routes=routes, fallback=self.fallback and changed[self.fallback])

    def logits(self, experts: Sequence[Expert], sequences: Sequence[Tokens]) -> list[Floats]:
        return read_together([expert.reader for expert in experts], sequences)
