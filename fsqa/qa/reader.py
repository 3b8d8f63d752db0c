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
from fsqa.engine.tokenizer import Tokenizer
from fsqa.errors import InputError
from fsqa.qa.lengths import FLAT, Prior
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
    length_prior: Prior = FLAT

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


def load_base(checkpoint: Checkpoint, runtime: Runtime) -> Base:
    model, has_head = load_pretrained(AutoModelForQuestionAnswering, checkpoint)
    if not hasattr(model, "qa_outputs") or model.config.is_encoder_decoder:
        raise InputError(f"model {checkpoint.source!r}: not an encoder that can mark a span")
    reader, tokenizer = Reader(model, runtime), load_tokenizer(checkpoint)
    return Base(checkpoint.source, checkpoint.revision, reader, tokenizer, has_head)
