"""Sending each question to its experts, and making their logits into a row of results."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

from fsqa import progress
from fsqa.answering.calibration import Calibration
from fsqa.answering.decoding import Answer, Decoding, Opinion, decode_mixed
from fsqa.answering.gate import LearnedGate
from fsqa.answering.spans import Floats
from fsqa.answering.tokens import TextEncoder, Tokens
from fsqa.answering.windows import Passage, WindowSizes, cut_windows
from fsqa.data.examples import Example
from fsqa.errors import InputError, suggest

log = logging.getLogger(__name__)

_QUESTIONS_AT_ONCE = 512
# An expert with less weight than this is not run.
_NEGLIGIBLE = 0.1


@dataclass(frozen=True, eq=False)
class ExpertSettings:
    """All of an expert but its weights."""

    name: str
    decoding: Decoding = field(default_factory=Decoding)
    # By domain. "" is for any other.
    calibrations: Mapping[str, Calibration] = field(default_factory=dict, kw_only=True)

    def confidence(self, answer: Answer, domain: str) -> float:
        own = self.calibrations.get(domain) or self.calibrations.get("") or Calibration()
        return own.confidence(answer)


def settings_to_json(expert: ExpertSettings) -> dict[str, Any]:
    calibrations = {domain: asdict(one) for domain, one in expert.calibrations.items()}
    return {"name": expert.name, "decoding": asdict(expert.decoding), "calibrations": calibrations}


def settings_from_json(entry: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `ExpertSettings`, from an expert's entry in a manifest."""
    stored = entry["calibrations"].items()
    return {
        "name": entry["name"],
        "decoding": Decoding.from_json(entry["decoding"]),
        "calibrations": {domain: Calibration(**weights) for domain, weights in stored},
    }


def widest_budget(experts: Iterable[ExpertSettings]) -> int | None:
    budgets = [expert.decoding.context_budget or 0 for expert in experts]
    return max(budgets) if all(budgets) else None


class Answerer[E: ExpertSettings](ABC):
    """Experts by domain. A lone expert or a plain reader has only a fallback."""

    windowing: WindowSizes
    routes: dict[str, E]
    # Answers for a domain that has no route.
    fallback: E | None
    gate: str
    learned: LearnedGate | None
    _warned: set[str]

    @property
    @abstractmethod
    def tokenizer(self) -> TextEncoder: ...

    @abstractmethod
    def logits(self, experts: Sequence[E], sequences: Sequence[Tokens]) -> list[Floats]:
        """Each sequence's [length, experts, (start, end)]."""

    @property
    def experts(self) -> list[E]:
        return list(dict.fromkeys(filter(None, [*self.routes.values(), self.fallback])))

    def weigh(self, examples: Sequence[Example]) -> list[dict[E, float]]:
        """Each question's experts, with weights that sum to 1."""
        known = [self._by_label(example) for example in examples]
        unsure = [example for example, expert in zip(examples, known, strict=True) if not expert]
        guesses = iter(self._by_text(unsure) if unsure else ())
        return [{expert: 1.0} if expert else next(guesses) for expert in known]

    def _by_label(self, example: Example) -> E | None:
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

    def _by_text(self, examples: Sequence[Example]) -> list[dict[E, float]]:
        assert self.learned
        found = []
        for row in self.learned.probabilities(examples).tolist():
            weights = dict.fromkeys(self.experts, 0.0)
            for domain, probability in zip(self.learned.domains, row, strict=True):
                weights[self.routes[domain]] += probability
            least = min(_NEGLIGIBLE, max(weights.values()))
            kept = {expert: weight for expert, weight in weights.items() if weight >= least}
            found.append({expert: weight / sum(kept.values()) for expert, weight in kept.items()})
        return found

    def answer(
        self,
        examples: Sequence[Example],
        weights: Sequence[dict[E, float]] | None = None,
        top_k: int = 1,
        passages: Mapping[str, Passage] | None = None,
    ) -> list[Answer]:
        """Each question's answer, in their order. `weights` overrides the gate."""
        weights = weights or self.weigh(examples)
        groups: dict[tuple[E, ...], list[int]] = {}
        for index, shares in enumerate(weights):
            groups.setdefault(tuple(shares), []).append(index)
        answers: dict[int, Answer] = {}
        with progress.bar("questions", len(examples)) as advance:
            for group in groups.values():
                for at in range(0, len(group), _QUESTIONS_AT_ONCE):
                    indices = group[at : at + _QUESTIONS_AT_ONCE]
                    asked = [examples[i] for i in indices], [weights[i] for i in indices]
                    answers.update(zip(indices, self._ask(*asked, top_k, passages), strict=True))
                    advance(len(indices))
        return [answers[index] for index in range(len(examples))]

    def _ask(
        self,
        examples: Sequence[Example],
        weights: Sequence[dict[E, float]],
        top_k: int,
        passages: Mapping[str, Passage] | None,
    ) -> list[Answer]:
        """Answers questions that all go to the same experts."""
        budget = widest_budget(experts := list(weights[0]))
        windows = cut_windows(examples, self.tokenizer, self.windowing, budget, passages=passages)
        logits = iter(self.logits(experts, [w.tokens for group in windows for w in group]))
        answers = []
        for example, group, g in zip(
            progress.each("decoding", examples), windows, weights, strict=True
        ):
            own = list(islice(logits, len(group)))
            opinions = [
                Opinion([table[:, at] for table in own], expert.decoding, g[expert])
                for at, expert in enumerate(experts)
            ]
            answers.append(decode_mixed(example.context, group, opinions, top_k))
        return answers

    def predict(
        self,
        examples: Sequence[Example],
        top_k: int = 1,
        passages: Mapping[str, Passage] | None = None,
    ) -> list[dict[str, Any]]:
        """A row for each question. `passages` has their passages, if they are indexed already."""
        weights = self.weigh(examples)
        answers = self.answer(examples, weights, top_k, passages)
        rows = []
        for example, answer, g in zip(examples, answers, weights, strict=True):
            best, *others = (
                {"answer": one.text, "start": one.start, "end": one.end, "score": one.score}
                | {"confidence": confidence(one, example.domain, g)}
                for one in (answer, *answer.alternatives)
            )
            expert, sureness = max(g, key=g.__getitem__), best.pop("confidence")
            row = {"id": example.id, **best, "expert": expert.name, "confidence": sureness}
            others.sort(key=lambda other: -float(other["confidence"]))  # type: ignore[arg-type]
            rows.append(row | {"alternatives": others} if top_k > 1 else row)
        return rows


def confidence[E: ExpertSettings](answer: Answer, domain: str, weights: Mapping[E, float]) -> float:
    return sum(g * expert.confidence(answer, domain) for expert, g in weights.items())
