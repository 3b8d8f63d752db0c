"""An encoder whose first token's state feeds every task's head."""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModel

from fsqa.data.examples import Seen
from fsqa.data.texts import TextExample
from fsqa.engine.checkpoints import Checkpoint, load_pretrained, load_tokenizer
from fsqa.engine.devices import Runtime, upload
from fsqa.engine.dropout import CheapDropout
from fsqa.engine.encoder import Encoder, wrap_encoder
from fsqa.engine.network import Network
from fsqa.engine.packing import Pack, Tokens
from fsqa.engine.stock import require_stock_outputs
from fsqa.engine.task import Evaluation
from fsqa.engine.tokenizer import Tokenizer
from fsqa.errors import InputError, require_known
from fsqa.multitask.heads import Columns, Head
from fsqa.multitask.scores import score_tasks

log = logging.getLogger(__name__)

_HEAD_DROPOUT = 0.1


def load_encoder(
    checkpoint: Checkpoint, runtime: Runtime, *, check: bool = True
) -> tuple[Encoder, Tokenizer]:
    """`check` is for a model that is new to fsqa. A stored one goes on as it was trained."""
    model, _ = load_pretrained(AutoModel, checkpoint)
    if model.config.is_encoder_decoder:
        raise InputError(f"model {checkpoint.source!r}: not an encoder")
    # Many checkpoints have no trained pooler, so none is used.
    model.pooler = None
    tokenizer = load_tokenizer(checkpoint)
    if check:
        one, other = require_stock_outputs(
            checkpoint.source, model, tokenizer, lambda outputs: outputs.last_hidden_state
        )
        if torch.allclose(one[0], other[0], atol=1e-5):
            raise InputError(
                f"model {checkpoint.source!r}: its first token does not see the rest of the text, "
                "as in any decoder, so every text would get one label; use an encoder such as BERT"
            )
    return wrap_encoder(model, runtime), tokenizer


def usual_label_rows(
    heads: Sequence[Head], examples: Sequence[TextExample]
) -> list[dict[str, Any]]:
    """The evaluation rows of always giving each task's commonest label, or its mean."""
    by_task = {head.task: head for head in heads}
    return [
        {"id": e.id, "task": e.task, "prediction": by_task[e.task].usual}
        | {"score": 1.0 if by_task[e.task].labels else None, "label": e.label, "key": e.key}
        for e in examples
    ]


class MultitaskModel(Network):
    def __init__(
        self, encoder: Encoder, tokenizer: Tokenizer, heads: list[Head], max_length: int
    ) -> None:
        """The heads start at random, from torch's generator."""
        linear = nn.Linear(encoder.model.config.hidden_size, sum(head.width for head in heads))
        nn.init.normal_(linear.weight, std=0.02)
        nn.init.zeros_(linear.bias)
        head = nn.Sequential(CheapDropout(_HEAD_DROPOUT), linear)
        super().__init__(nn.ModuleDict({"encoder": encoder.model, "head": head}), encoder, head)
        self.tokenizer, self.heads, self.max_length = tokenizer, heads, max_length
        self.columns = Columns(heads, encoder.runtime.device)
        self.tasks = {head.task: at for at, head in enumerate(heads)}
        self.seen = Seen()

    def top(self, hidden: Tensor, pack: Pack) -> Tensor:
        """[B, all heads' widths]."""
        return self.head(self.encoder.top(hidden, pack, pack.starts))

    def head_of(self, task: str) -> Head:
        require_known("task", task, self.tasks)
        return self.heads[self.tasks[task]]

    def tokenize(self, examples: Sequence[TextExample]) -> list[Tokens]:
        """A pair is one sequence. Past `max_length`, the longer text loses its end first."""
        encoded = self.tokenizer.encode(text for example in examples for text in example.texts)
        sequences, cut = [], 0
        for example in examples:
            if len(example.texts) != (count := self.head_of(example.task).texts):
                wanted = "a pair of texts" if count == 2 else "a single text"
                raise InputError(f"the task {example.task} takes {wanted}")
            parts = [encoded[text].ids for text in example.texts]
            room, lengths = (
                self.max_length - self.tokenizer.special_count(count),
                [*map(len, parts)],
            )
            if sum(lengths) > room:
                cut += 1
                longest = max(room // count, room - min(lengths))
                parts = [part[:longest] for part in parts]
            sequences.append(self.tokenizer.join(*parts)[0])
        if cut:
            log.warning("%d of %d texts were cut to %d tokens", cut, len(examples), self.max_length)
        return sequences

    def predict(self, examples: Sequence[TextExample]) -> list[dict[str, Any]]:
        """`score` is the label's probability, and None for regression."""
        return self._rows(examples, self._run(examples, self.tokenize(examples)))

    def evaluate(
        self, examples: Sequence[TextExample], sequences: Sequence[Tokens] | None = None
    ) -> Evaluation:
        """`sequences` are the examples' tokens, where the caller has them."""
        found = self._run(examples, sequences or self.tokenize(examples))
        outcomes = [
            (self.tasks[e.task], self.head_of(e.task).target(e.label), predicted)
            for e, (predicted, _) in zip(examples, found, strict=True)
        ]
        rows = zip(self._rows(examples, found), examples, strict=True)
        return Evaluation(
            score_tasks(self.heads, outcomes),
            [r | {"label": e.label, "key": e.key} for r, e in rows],
        )

    def _run(self, examples: Sequence[TextExample], sequences: Sequence[Tokens]) -> list[Any]:
        device = self.encoder.runtime.device
        tasks = upload([self.tasks[example.task] for example in examples], device)
        found = torch.empty(len(examples), 2, device=device)
        for indices, outputs in self.infer(sequences, "classifying"):
            rows = upload(indices, device)
            found[rows] = self.columns.predictions(outputs, tasks[rows])
        return found.tolist()

    def _rows(self, examples: Sequence[TextExample], found: list[Any]) -> list[dict[str, Any]]:
        heads = (self.head_of(example.task) for example in examples)
        return [
            {"id": example.id, "task": example.task, "prediction": head.label(predicted)}
            | {"score": probability if head.labels else None}
            for example, head, (predicted, probability) in zip(examples, heads, found, strict=True)
        ]
