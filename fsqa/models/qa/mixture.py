"""Experts on one base, and the gate that shares each question among them."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from fsqa import progress
from fsqa.data.examples import Example, Seen
from fsqa.errors import InputError, suggest
from fsqa.models.qa.answers import Answer, find_answers
from fsqa.models.qa.ensemble import Ensemble, Expert
from fsqa.models.qa.gate import NEGLIGIBLE, LearnedGate
from fsqa.models.qa.lengths import up_to
from fsqa.models.qa.reader import Base
from fsqa.models.qa.windows import cut_windows
from fsqa.params import Gate, Windowing
from fsqa.stats.wording import BASE

log = logging.getLogger(__name__)

_QUESTIONS_AT_ONCE = 512

# The experts that answer a question, with weights that sum to 1.
Weights = dict[Expert, float]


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
    return Expert(BASE, reader, decoding)


def widest_budget(experts: Iterable[Expert]) -> int | None:
    budgets = [expert.decoding.context_budget or 0 for expert in experts]
    return max(budgets) if all(budgets) else None


@dataclass(frozen=True)
class Mixture:
    """Experts by domain. A lone expert or a plain reader is a mixture with only a fallback."""

    base: Base
    windowing: Windowing
    routes: dict[str, Expert]
    # Answers for a domain that has no route.
    fallback: Expert | None
    seen: Seen = field(default_factory=Seen)
    gate: Gate = "auto"
    learned: LearnedGate | None = None
    _warned: set[str] = field(default_factory=set)

    @property
    def experts(self) -> list[Expert]:
        return list(dict.fromkeys(filter(None, [*self.routes.values(), self.fallback])))

    @property
    def domains(self) -> Sequence[str]:
        """The domains that it was made for."""
        return list(self.routes) or self.experts[0].trained_on

    def with_experts(self, change: Callable[[Expert], Expert]) -> Self:
        """The same routes, each to a changed expert."""
        changed = {expert: change(expert) for expert in self.experts}
        routes = {domain: changed[expert] for domain, expert in self.routes.items()}
        return replace(self, routes=routes, fallback=self.fallback and changed[self.fallback])

    def weigh(self, examples: Sequence[Example]) -> list[Weights]:
        """Each question's experts, as the gate weighs them."""
        known = [self._by_label(example) for example in examples]
        unsure = [example for example, expert in zip(examples, known, strict=True) if not expert]
        guesses = iter(self._by_text(unsure) if unsure else ())
        return [{expert: 1.0} if expert else next(guesses) for expert in known]

    def _by_label(self, example: Example) -> Expert | None:
        """The expert for the question's domain, or None to leave it to the learned gate."""
        domain = example.domain
        if not self.routes:
            return self.fallback
        if self.gate == "learned":
            return None
        if domain in self.routes:
            return self.routes[domain]
        for name, expert in self.routes.items():
            if name.casefold() == domain.casefold():
                return expert
        unlabelled = not domain or example.domain_from_file
        by_text = self.gate == "auto" and (unlabelled or not self.fallback)
        if not (by_text or self.fallback):
            raise InputError(
                f"the model has no expert for the domain {domain!r}; {suggest(domain, self.routes)}"
            )
        if domain and domain not in self._warned and len(self._warned) < 100:
            self._warned.add(domain)
            instead = "the learned gate picks one" if by_text else "the base answers"
            log.warning("the model has no expert for %r, so %s", domain, instead)
        return None if by_text else self.fallback

    def _by_text(self, examples: Sequence[Example]) -> list[Weights]:
        assert self.learned
        found = []
        for row in self.learned.probabilities(examples).tolist():
            weights = dict.fromkeys(self.experts, 0.0)
            for domain, probability in zip(self.learned.domains, row, strict=True):
                weights[self.routes[domain]] += probability
            least = min(NEGLIGIBLE, max(weights.values()))
            kept = {expert: weight for expert, weight in weights.items() if weight >= least}
            found.append({expert: weight / sum(kept.values()) for expert, weight in kept.items()})
        return found

    def answer(
        self, examples: Sequence[Example], weights: Sequence[Weights] | None = None
    ) -> list[Answer]:
        """Each question's answer, in their order. `weights` overrides the gate."""
        weights = weights or self.weigh(examples)
        groups: dict[tuple[Expert, ...], list[int]] = {}
        for index, shares in enumerate(weights):
            groups.setdefault(tuple(shares), []).append(index)
        answers: dict[int, Answer] = {}
        with progress.bar("questions", len(examples)) as advance:
            for group in groups.values():
                for at in range(0, len(group), _QUESTIONS_AT_ONCE):
                    indices = group[at : at + _QUESTIONS_AT_ONCE]
                    found = self._ask([examples[i] for i in indices], [weights[i] for i in indices])
                    answers.update(zip(indices, found, strict=True))
                    advance(len(indices))
        return [answers[index] for index in range(len(examples))]

    def _ask(self, examples: Sequence[Example], weights: Sequence[Weights]) -> list[Answer]:
        """Answers questions that all go to the same experts."""
        budget = widest_budget(weights[0])
        windows = cut_windows(examples, self.base.tokenizer, self.windowing, budget)
        if len(weights[0]) > 1:
            ensemble = Ensemble(list(weights[0]))
            return ensemble.answer(examples, windows, [list(g.values()) for g in weights])
        [expert] = weights[0]
        return find_answers(expert.reader, examples, windows, expert.decoding)
