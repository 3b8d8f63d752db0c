"""A mixture of readers as a `Model`."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from fsqa.answering.answerer import confidence
from fsqa.answering.tokens import Encoded
from fsqa.answering.windows import Passage
from fsqa.data.documents import Documents
from fsqa.data.examples import Example
from fsqa.data.questions import stream_questions, to_example
from fsqa.data.splits import load_labelled
from fsqa.engine.encoder import Encoder
from fsqa.engine.task import Evaluation
from fsqa.engine.tokenizer import Tokenizer
from fsqa.errors import InputError
from fsqa.models import FindBase
from fsqa.models.qa.baselines import score_baseline
from fsqa.models.qa.expert import Expert
from fsqa.models.qa.export import export_experts
from fsqa.models.qa.mixture import Mixture
from fsqa.models.qa.reader import Base
from fsqa.models.qa.scores import score_answers
from fsqa.models.qa.storage import KIND, save_mixture
from fsqa.params import FileOptions, Gate, Windowing
from fsqa.stats.comparison import Rows
from fsqa.stats.wording import BASE

log = logging.getLogger(__name__)

_SAMPLED_FOR_SCRIPT = 2048
# The fewest tokens that are read when a question is asked of documents.
_DOCUMENTS_BUDGET = 544


@dataclass(frozen=True)
class QaModel(Mixture):
    kind: ClassVar[str] = KIND
    required_fields: ClassVar[tuple[str, ...]] = ("question", "context")
    optional_fields: ClassVar[tuple[str, ...]] = ("domain",)
    output_types: ClassVar[dict[str, str | None]] = {
        **{"id": "string", "answer": "string", "start": "long", "end": "long"},
        **{"score": "double", "expert": "string", "confidence": "double"},
    }

    # True of a reader that fsqa did not train, until the user says whether it may abstain.
    abstains_where_scored: bool = False

    @property
    def encoder(self) -> Encoder:
        return self.base.reader.encoder

    def describe(self) -> str:
        trained = [domain for e in self.experts if e.run_id for domain in e.trained_on]
        return f"{self.base.source}, trained for {', '.join(dict.fromkeys(trained)) or 'no domain'}"

    def search(
        self, examples: Sequence[Example], documents: Documents, top_k: int
    ) -> list[dict[str, Any]]:
        if self.tokenizer not in documents.indexes:
            documents.indexes[self.tokenizer] = _index(documents, self.tokenizer)

        def widened(expert: Expert) -> Expert:
            budget = max(expert.decoding.context_budget or 0, _DOCUMENTS_BUDGET)
            return replace(expert, decoding=replace(expert.decoding, context_budget=budget))

        asked = [replace(example, context=documents.text) for example in examples]
        passages = {documents.text: documents.indexes[self.tokenizer]}
        return [*map(documents.located, self.with_experts(widened).predict(asked, top_k, passages))]

    def evaluate(self, examples: Sequence[Example]) -> Evaluation:
        gaps = {e.domain for e in examples if e.unanswerable and self.abstains_where_scored}
        found = zip(examples, self.answer(examples, weights := self.weigh(examples)), strict=True)
        answers = [a.or_nothing(0) if e.domain in gaps else a for e, a in found]
        scored = score_answers(examples, answers)
        for row, answer, g in zip(scored.rows, answers, weights, strict=True):
            row["confidence"] = confidence(answer, row["domain"], g)
        return scored

    def outcome(self, example: Example, row: Mapping[str, Any]) -> dict[str, Any]:
        asked = {"id": example.id, "domain": example.domain, "question": example.question}
        found = {name: row[name] for name in ("answer", "start", "end", "f1", "em", "confidence")}
        return asked | {"answers": list(example.answers)} | found

    def baseline(self, examples: Sequence[Example], find_base: FindBase) -> tuple[str, Evaluation]:
        return score_baseline(self, examples, find_base)

    def is_comparable(self, other: object) -> bool:
        return isinstance(other, QaModel)

    def defend(self, challenger: QaModel, examples: Sequence[Example]) -> tuple[Rows, set[str]]:
        # A lone expert's domain may be only a file's name, unless the data goes by such names too.
        named = self.routes or {example.domain for example in examples} & set(challenger.domains)
        return self.evaluate(examples).rows, set(self.domains if named else ()) - set(
            challenger.domains
        )

    def configured(self, gate: Gate | None, abstain: bool | None) -> QaModel:
        def change(expert: Expert) -> Expert:
            # At a threshold of 0, it abstains where its own logits favour no answer.
            threshold = (expert.decoding.null_threshold or 0.0) if abstain else None
            return replace(expert, decoding=replace(expert.decoding, null_threshold=threshold))

        model = replace(self, gate=gate or self.gate)
        return (
            model
            if abstain is None
            else replace(model.with_experts(change), abstains_where_scored=False)
        )

    def example(self, request: Mapping[str, Any], default_id: str) -> Example:
        return to_example(request, default_id)

    def sample_request(self) -> dict[str, str]:
        domain = next(iter(self.routes), "")
        return {"question": "What is it?", "context": "It is a test.", "domain": domain}

    def read_labelled(
        self, data: str, splits: Sequence[str], files: FileOptions, task: str | None = None
    ) -> list[Example]:
        if task:
            raise InputError("task: this model is a reader, which has domains and no tasks")
        return self._checked_for_script(load_labelled(data, options=files).examples)

    def read_unlabelled(
        self,
        data: str,
        given: Mapping[str, str],
        split: str,
        files: FileOptions,
        *,
        passages: bool = True,
    ) -> Iterable[Example]:
        if given.keys() - {"domain"}:
            raise InputError("for a reader give either --data, or both --question and --context")
        label: dict[str, Any] = {**given, "domain_from_file": False} if given else {}
        examples = (
            replace(example, **label)
            for example in stream_questions(data, files, passages=passages)
        )
        return chain(
            self._checked_for_script(list(islice(examples, _SAMPLED_FOR_SCRIPT))), examples
        )

    def _checked_for_script(self, examples: list[Example]) -> list[Example]:
        try:
            self.base.tokenizer.require_readable((e.domain, e.context) for e in examples)
        except InputError as error:
            log.warning("%s", error)
        return examples

    def save(self, folder: Path, *, standalone: bool) -> None:
        save_mixture(self, folder, with_base=standalone)

    def export(self, folder: Path) -> list[str]:
        return export_experts(self, folder)

    def export_onnx(self, folder: Path, *, int8: bool) -> None:
        from fsqa.models.qa.onnx_export import export_onnx  # Its libraries are slow to load.

        export_onnx(self, folder, int8=int8)


def _index(documents: Documents, tokenizer: Tokenizer) -> Passage:
    encoded = tokenizer.encode(file.text for file in documents.files)
    parts = [encoded[file.text] for file in documents.files]
    offsets = [part.offsets + start for part, start in zip(parts, documents.starts, strict=True)]
    tokens = Encoded(np.concatenate([part.ids for part in parts]), np.concatenate(offsets))
    return Passage(documents.text, tokens, documents.starts[1:])


def plain_reader(base: Base) -> QaModel:
    """A pretrained reader as it came."""
    if not base.answers_questions:
        raise InputError(
            f"model {base.source!r} is a bare encoder: train it with `fsqa train-expert` first"
        )
    length = min(Windowing().max_length, base.reader.encoder.max_length)
    windowing = Windowing(max_length=length, overlap=length // 3)
    expert = Expert(BASE, base.decoding, reader=base.reader)
    return QaModel(base, windowing, {}, expert, base.seen, abstains_where_scored=True)
