"""A transformers question-answering model as a network."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from transformers import AutoModelForQuestionAnswering, PreTrainedModel

from fsqa.data.examples import Seen
from fsqa.engine.checkpoints import Checkpoint, load_pretrained, load_tokenizer
from fsqa.engine.devices import Runtime
from fsqa.engine.encoder import wrap_encoder
from fsqa.engine.network import Network
from fsqa.engine.packing import Pack
from fsqa.engine.stock import require_stock_outputs
from fsqa.engine.tokenizer import Tokenizer
from fsqa.errors import InputError
from fsqa.qa.answers import Decoding
from fsqa.qa.spans import PADDING


class Reader(Network):
    def __init__(self, model: PreTrainedModel, runtime: Runtime) -> None:
        super().__init__(model, wrap_encoder(model.base_model, runtime), model.qa_outputs)

    def top(self, hidden: Tensor, pack: Pack) -> Tensor:
        """[B, L, 2]: start and end logits."""
        return pack.pad(self.head(self.encoder.top(hidden, pack)), PADDING)


@dataclass(frozen=True)
class Base:
    """The model that experts start from. Its weights never change."""

    source: str
    revision: str
    reader: Reader
    tokenizer: Tokenizer
    # False for a bare encoder, whose head is random.
    answers_questions: bool
    # Known only where fsqa trained it.
    seen: Seen = field(default_factory=Seen)
    decoding: Decoding = field(default_factory=Decoding)

    def student(self, train_layers: int | str, seed: int) -> Reader:
        """A copy to train."""
        frozen = self.reader.encoder.frozen_for(train_layers, adapting=self.answers_questions)
        reader = self.reader.fork(frozen)
        if not self.answers_questions:
            torch.manual_seed(seed)
            weight, bias = reader.head.parameters()
            nn.init.normal_(weight, std=0.02)
            nn.init.zeros_(bias)
        return reader


def load_base(checkpoint: Checkpoint, runtime: Runtime, *, check: bool = True) -> Base:
    """`check` is for a model that is new to fsqa. A stored one goes on as it was trained."""
    model, has_head = load_pretrained(AutoModelForQuestionAnswering, checkpoint)
    if not hasattr(model, "qa_outputs") or model.config.is_encoder_decoder:
        raise InputError(f"model {checkpoint.source!r}: not an encoder that can mark a span")
    tokenizer = load_tokenizer(checkpoint)
    if check:
        require_stock_outputs(
            checkpoint.source,
            model,
            tokenizer,
            stock=lambda outputs: torch.stack([outputs.start_logits, outputs.end_logits], 2),
            head=model.qa_outputs,
        )
    return Base(checkpoint.source, checkpoint.revision, Reader(model, runtime), tokenizer, has_head)
