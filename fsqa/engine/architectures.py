"""What fsqa knows of each architecture, by transformers' `model_type`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from torch import Tensor, nn
from transformers import PreTrainedModel

from fsqa.engine.packing import Pack


@dataclass(frozen=True)
class Architecture:
    # "packed" runs with no padding, "cached" pads but caches its trunk, and "padded" does neither.
    path: Literal["packed", "cached", "padded"] = "padded"
    # Packed: the linear layer, if it has one, that widens the embeddings for the first layer.
    projection: str | None = None
    # Packed: runs a layer with its feed-forward part at some tokens only.
    run_at: Callable[[Any, Tensor, Pack, Tensor], Tensor] | None = None
    # Packed: gives the layers in the order that they run, where they share their weights.
    shared_layers: Callable[[Any], list[nn.Module]] | None = None
    # Cached: whether a layer returns a tuple that starts with its states.
    layers_give_tuples: bool = False
    # The modules that turn the last states into start and end logits.
    qa_head: tuple[str, ...] = ("qa_outputs",)
    needs_fp32: bool = False


def _bert_at(layer: Any, hidden: Tensor, pack: Pack, at: Tensor) -> Tensor:
    mixed = layer.attention.self(hidden[None], pack=pack)[0][:, at]
    return layer.feed_forward_chunk(layer.attention.output(mixed, hidden[at]))[0]


def _distilbert_at(layer: Any, hidden: Tensor, pack: Pack, at: Tensor) -> Tensor:
    mixed = layer.sa_layer_norm(layer.attention(hidden[None], pack=pack)[0][:, at] + hidden[at])
    return layer.output_layer_norm(layer.ffn(mixed) + mixed)[0]


def _albert_layers(model: Any) -> list[nn.Module]:
    groups, depth = model.encoder.albert_layer_groups, model.config.num_hidden_layers
    return [groups[at * len(groups) // depth] for at in range(depth)]


_BERT = Architecture("packed", run_at=_bert_at)

# MiniLM's model type is bert.
ARCHITECTURES = {
    **dict.fromkeys(("bert", "camembert", "roberta", "xlm-roberta"), _BERT),
    "distilbert": Architecture("packed", run_at=_distilbert_at),
    "electra": replace(_BERT, projection="embeddings_project"),
    "albert": Architecture(
        "packed", projection="encoder.embedding_hidden_mapping_in", shared_layers=_albert_layers
    ),
    "deberta": Architecture("cached", layers_give_tuples=True, needs_fp32=True),
    "deberta-v2": Architecture("cached", layers_give_tuples=True),
    "mpnet": Architecture("cached", layers_give_tuples=True),
    "modernbert": Architecture("cached", qa_head=("head", "drop", "classifier")),
}


def architecture_of(model: PreTrainedModel) -> Architecture:
    return ARCHITECTURES.get(model.config.model_type, Architecture())
