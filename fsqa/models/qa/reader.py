"""A transformers question-answering model as a network."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from transformers import AutoModelForQuestionAnswering, PreTrainedModel

from fsqa.answering.decoding import Answer, Decoding, Opinion, decode
from fsqa.answering.spans import Floats
from fsqa.answering.tokens import Tokens
from fsqa.answering.windows import Window
from fsqa.data.examples import Example, Seen
from fsqa.engine.architectures import architecture_of
from fsqa.engine.devices import Runtime
from fsqa.engine.encoder import wrap_encoder
from fsqa.engine.network import Network
from fsqa.engine.packing import Pack
from fsqa.engine.pretrained import Pretrained, load_pretrained, load_tokenizer
from fsqa.engine.stock import require_stock_outputs
from fsqa.engine.tokenizer import Tokenizer
from fsqa.errors import InputError

# The logit of a padding position: no probability, yet finite, so differences stay defined.
PADDING = -1e9


def _qa_head(model: PreTrainedModel) -> nn.Sequential:
    return nn.Sequential(*map(model.get_submodule, architecture_of(model).qa_head))


class Reader(Network):
    def __init__(self, model: PreTrainedModel, runtime: Runtime) -> None:
        encoder = wrap_encoder(model.base_model, runtime)
        super().__init__(model, encoder, _qa_head(model))

    def top(self, hidden: Tensor, pack: Pack) -> Tensor:
        """[B, L, 2]: start and end logits."""
        return pack.pad(self.head(self.encoder.top(hidden, pack)), PADDING)[: pack.count]


def read_together(readers: Sequence[Network], sequences: Sequence[Tokens]) -> list[Floats]:
    """Each sequence's [length, readers, (start, end)], for readers on one base."""
    # Split where the deepest one starts, they all have the same trunk.
    frozen = min(reader.encoder.frozen for reader in readers)
    readers = [r if r.encoder.frozen == frozen else r.variant(frozen) for r in readers]

    def forward(pack: Pack) -> Tensor:
        if not frozen:  # One has trained the embeddings.
            return torch.stack([reader(pack) for reader in readers], 2)
        hidden = readers[0].encoder.trunk(pack)
        return torch.stack([reader.top(hidden, pack) for reader in readers], 2)

    for reader in readers[1:]:
        reader.use_dropout(False)
    # Fetched only at the end, since each fetch waits for the GPU.
    packs = list(readers[0].infer(sequences, "answering", forward))
    found = {
        at: table[: len(sequences[at])]
        for indices, logits in packs
        for at, table in zip(indices, logits.cpu().numpy(), strict=True)
    }
    return [found[at] for at in range(len(sequences))]


def find_answers(
    reader: Network,
    examples: Sequence[Example],
    windows: Sequence[Sequence[Window]],
    decoding: Decoding,
) -> list[Answer]:
    """One reader's answer to each example, whose windows are cut already."""
    logits = iter(read_together([reader], [window.tokens for group in windows for window in group]))
    return [
        decode(example.context, group, Opinion([next(logits)[:, 0] for _ in group], decoding))
        for example, group in zip(examples, windows, strict=True)
    ]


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
            *_, weight, bias = reader.head.parameters()
            nn.init.normal_(weight, std=0.02)
            nn.init.zeros_(bias)
        return reader


def load_base(pretrained: Pretrained, runtime: Runtime, *, check: bool = True) -> Base:
    """Loads a base, and with `check` refuses one that fsqa would run wrongly."""
    model, has_head = load_pretrained(AutoModelForQuestionAnswering, pretrained)
    if not hasattr(model, architecture_of(model).qa_head[-1]) or model.config.is_encoder_decoder:
        raise InputError(
            f"model {pretrained.source!r}: cannot be a reader; use an encoder such as BERT"
        )
    tokenizer = load_tokenizer(pretrained)
    if check:
        require_stock_outputs(
            pretrained.source,
            model,
            tokenizer,
            stock=lambda outputs: torch.stack([outputs.start_logits, outputs.end_logits], 2),
            head=_qa_head(model),
        )
    return Base(pretrained.source, pretrained.revision, Reader(model, runtime), tokenizer, has_head)
