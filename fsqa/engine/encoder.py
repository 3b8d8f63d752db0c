"""A stock transformers encoder, split into a frozen trunk and a top that trains.

Its stages are the embedding block and then each layer. The first `frozen` of them are the trunk.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from fsqa.engine import attention
from fsqa.engine.architectures import architecture_of
from fsqa.engine.cpu_layers import use_cheap_dropout
from fsqa.engine.devices import Runtime, is_out_of_memory
from fsqa.engine.packing import LENGTH_STEP, Pack, Packer
from fsqa.engine.trunk_cache import TrunkCache
from fsqa.errors import InputError

log = logging.getLogger(__name__)


class Encoder(ABC):
    def __init__(self, model: PreTrainedModel, runtime: Runtime) -> None:
        use_cheap_dropout(model)
        self.model = model
        self.architecture = architecture_of(model)
        self.runtime = Runtime(runtime.device) if self.architecture.needs_fp32 else runtime
        self.cache = TrunkCache()
        self.depth: int = model.config.num_hidden_layers
        self.frozen = self.depth + 1
        lists = (m for m in model.modules() if isinstance(m, nn.ModuleList))
        # Those that can be frozen one by one. ALBERT, whose layers share their weights, has none.
        self.layers = (
            []
            if self.architecture.shared_layers
            else next((list(m) for m in lists if len(m) == self.depth), [])
        )
        self.takes_types = getattr(model.config, "type_vocab_size", 0) > 1
        # The RoBERTa family counts positions from just after the padding id.
        self.first_position = getattr(getattr(model, "embeddings", None), "padding_idx", -1) + 1
        # MPS compiles and keeps a graph for each shape. A rounded length must still fit the model.
        bucketed = runtime.device.type == "mps" and not self.max_length % LENGTH_STEP
        self.packer = Packer(runtime.device, runtime.token_budget, bucketed)

    @property
    def max_length(self) -> int:
        return getattr(self.model.config, "max_position_embeddings", 512) - self.first_position

    def trained_share(self, frozen: int) -> float:
        return min((self.depth + 1 - frozen) / self.depth, 1)

    def use_less_memory(self, error: RuntimeError) -> bool:
        """Halves the micro-batches and the cache, if the error is of a kind that this can mend."""
        if not (is_out_of_memory(error) and self.packer.halve()):
            return False
        self.cache.budget //= 2
        self.cache.make_room()
        log.warning("out of memory; trying micro-batches of %d tokens", self.packer.budget)
        return True

    def require_fit(self, max_length: int) -> None:
        if max_length > self.max_length:
            raise InputError(
                f"max_length: the model reads up to {self.max_length} tokens, not {max_length}"
            )

    def frozen_for(self, train_layers: int | str, *, adapting: bool) -> int:
        """How many stages stay frozen. `adapting` says that the model already does the task."""
        if train_layers == "auto" and adapting and self.layers:
            train_layers = max(1, round(self.depth / 3))
        if isinstance(train_layers, str):
            return 0
        if train_layers > len(self.layers):
            raise InputError(
                f"train_layers: the model has {len(self.layers)} separate layers, "
                f"not {train_layers}"
            )
        return self.depth + 1 - train_layers

    def trained_modules(self) -> list[nn.Module]:
        return self.layers[self.frozen - 1 :] if self.frozen else [self.model]

    @abstractmethod
    def trunk(self, pack: Pack) -> Tensor:
        """[T, hidden]: what `top` takes."""

    @abstractmethod
    def top(self, hidden: Tensor, pack: Pack, at: Tensor | None = None) -> Tensor:
        """[T, hidden]: the last layer's output in fp32, or only its rows `at`."""


class PackedEncoder(Encoder):
    """Runs the model's own stages on one row of tokens."""

    def __init__(self, model: PreTrainedModel, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        model.set_attn_implementation(attention.NAME)
        shared = self.architecture.shared_layers
        self._stack = shared(model) if shared else self.layers
        self._projection = dict(model.named_modules()).get(self.architecture.projection)

    def trunk(self, pack: Pack) -> Tensor:
        if not self.frozen:
            return self._embed(pack)
        return self.cache.get(pack, self.frozen, self._run_frozen)

    def top(self, hidden: Tensor, pack: Pack, at: Tensor | None = None) -> Tensor:
        layers, run_at = self._stack[max(self.frozen - 1, 0) :], self.architecture.run_at
        if at is None or not (layers and run_at):
            states = self._run(layers, hidden, pack)
            return states if at is None else states[at]
        # After attention a layer works token by token, so the unread ones can be skipped.
        with self.runtime.autocast():
            return run_at(layers[-1], self._run(layers[:-1], hidden, pack), pack, at).float()

    @torch.no_grad()
    def _run_frozen(self, pack: Pack) -> Tensor:
        return self._run(self._stack[: self.frozen - 1], self._embed(pack), pack)

    def _embed(self, pack: Pack) -> Tensor:
        inputs = {"input_ids": pack.ids, "position_ids": pack.positions + self.first_position}
        if self.takes_types:
            inputs["token_type_ids"] = pack.types
        states = self.model.embeddings(**{k: v[None] for k, v in inputs.items()}).squeeze(0)
        return self._projection(states) if self._projection else states

    def _run(self, layers: list[nn.Module], hidden: Tensor, pack: Pack) -> Tensor:
        hidden = hidden[None]
        with self.runtime.autocast():
            for layer in layers:
                hidden = layer(hidden, pack=pack)
        return hidden.squeeze(0).float()


class PaddedEncoder(Encoder):
    """Any other architecture, run whole on padded batches. Its frozen layers are not cached."""

    def trunk(self, pack: Pack) -> Tensor:
        return self.model.get_input_embeddings()(pack.ids)

    def top(self, hidden: Tensor, pack: Pack, at: Tensor | None = None) -> Tensor:
        inputs: dict[str, Any] = {
            "inputs_embeds": pack.pad(hidden),
            "attention_mask": pack.mask.long(),
        }
        if self.takes_types:
            inputs["token_type_ids"] = pack.pad(pack.types)
        with self.runtime.autocast():
            states = pack.unpad(self.model(**inputs).last_hidden_state).float()
        return states if at is None else states[at]


class CachedEncoder(PaddedEncoder):
    """Runs the model's own forward pass twice: up to the first trained layer, and from it on."""

    def trunk(self, pack: Pack) -> Tensor:
        if not self.frozen:
            return super().trunk(pack)
        return self.cache.get(pack, self.frozen, self._run_frozen)

    def top(self, hidden: Tensor, pack: Pack, at: Tensor | None = None) -> Tensor:
        if not self.frozen:
            return super().top(hidden, pack, at)
        if not (trained := self.trained_modules()):
            return hidden if at is None else hidden[at]
        with (
            self._skipping(self.layers[: self.frozen - 1]),
            trained[0].register_forward_pre_hook(lambda _, args: (pack.pad(hidden), *args[1:])),
        ):
            return super().top(super().trunk(pack), pack, at)

    @torch.no_grad()
    def _run_frozen(self, pack: Pack) -> Tensor:
        trained, inputs = self.trained_modules(), []
        if not trained:
            return super().top(super().trunk(pack), pack)
        with (
            self._skipping(trained),
            trained[0].register_forward_pre_hook(lambda _, args: inputs.append(args[0])),
        ):
            super().top(super().trunk(pack), pack)
        return pack.unpad(inputs[0]).float()

    @contextmanager
    def _skipping(self, layers: Sequence[Any]) -> Iterator[None]:
        def skip(states: Tensor, *_: Any, **__: Any) -> Any:
            return (states, None) if self.architecture.layers_give_tuples else states

        for layer in layers:
            layer.forward = skip
        try:
            yield
        finally:
            for layer in layers:
                del layer.forward


def wrap_encoder(model: PreTrainedModel, runtime: Runtime) -> Encoder:
    kinds: dict[str, Any] = {
        "packed": PackedEncoder,
        "cached": CachedEncoder,
        "padded": PaddedEncoder,
    }
    return kinds[architecture_of(model).path](model, runtime)
