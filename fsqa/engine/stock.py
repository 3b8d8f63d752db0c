"""Checks that fsqa's way of running a model gives what transformers' own forward pass gives."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from fsqa.answering.tokens import Tokens
from fsqa.engine.devices import Runtime
from fsqa.engine.encoder import wrap_encoder
from fsqa.engine.packing import Pack
from fsqa.engine.tokenizer import Tokenizer
from fsqa.errors import InputError, describe

_CPU = Runtime(torch.device("cpu"))
# Of unlike lengths, so that padding or packing comes into it, and with one first word.
_PAIRS = (("Who left?", "The ship left at noon."), ("Who?", "A team."))


@torch.no_grad()
def require_stock_outputs(
    source: str,
    model: PreTrainedModel,
    tokenizer: Tokenizer,
    stock: Callable[[Any], Tensor],
    head: Callable[[Tensor], Tensor] = lambda states: states,
) -> list[Tensor]:
    """Compares the two on two samples, and gives the outputs. The model must not be wrapped.

    `stock` takes [1, L, ...] from the model's outputs, and `head` makes the same from its states.
    """
    encoded = tokenizer.encode(text for pair in _PAIRS for text in pair)
    samples = [tokenizer.join(*(encoded[text].ids for text in pair))[0] for pair in _PAIRS]
    refusal = f"model {source!r}: fsqa cannot run its architecture, {model.config.model_type}"
    advice = "use one such as BERT, RoBERTa, ELECTRA, DeBERTa or ModernBERT"
    try:
        expected = [stock(model(**_inputs(model, sample)))[0] for sample in samples]
        encoder, pack = wrap_encoder(model.base_model, _CPU), Pack(samples, _CPU.device)
        found = head(encoder.top(encoder.trunk(pack), pack))
    except Exception as error:
        raise InputError(f"{refusal} ({describe(error):.200}); {advice}") from None
    if not torch.allclose(found, torch.cat(expected), atol=2e-3, rtol=2e-3):
        raise InputError(f"{refusal}: the outputs differ from those of transformers; {advice}")
    return expected


def _inputs(model: PreTrainedModel, sample: Tokens) -> dict[str, Tensor]:
    inputs = {"input_ids": sample.ids}
    if getattr(model.config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = sample.types  # type: ignore[assignment]
    return {name: torch.as_tensor(values).long()[None] for name, values in inputs.items()}
