"""An encoder with a head. Variants of one network share every tensor that they do not change."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Self

import torch
from torch import Tensor, nn

from fsqa import progress
from fsqa.engine.cpu_layers import use_widest_linear
from fsqa.engine.encoder import Encoder
from fsqa.engine.packing import Input, Pack
from fsqa.errors import FsqaError


class Network(ABC):
    def __init__(self, module: nn.Module, encoder: Encoder, head: nn.Module) -> None:
        """`module` owns the weights of `encoder` and `head`, and gives them their names."""
        use_widest_linear(module)
        self.module = module.to(encoder.runtime.device).requires_grad_(False).eval()
        self.encoder = encoder
        self.head = head

    @abstractmethod
    def top(self, hidden: Tensor, pack: Pack) -> Tensor:
        """The head's outputs, from the trunk's."""

    def __call__(self, pack: Pack) -> Tensor:
        return self.top(self.encoder.trunk(pack), pack)

    def infer(
        self,
        sequences: Sequence[Input],
        label: str,
        forward: Callable[[Pack], Tensor] | None = None,
    ) -> Iterator[tuple[list[int], Tensor]]:
        """Outputs by micro-batch, without dropout, each with the indices of its sequences."""
        self.use_dropout(False)
        finite = torch.ones((), dtype=torch.bool, device=self.encoder.runtime.device)
        waiting = dict(enumerate(sequences))
        with progress.bar(label, sum(map(len, sequences))) as advance:
            while numbers := list(waiting):
                try:
                    for group, pack in self.encoder.packer.packs(list(waiting.values())):
                        with torch.no_grad():
                            outputs = (forward or self)(pack)
                        finite &= outputs.isfinite().all()
                        yield (indices := [numbers[at] for at in group]), outputs
                        advance(sum(len(waiting.pop(index)) for index in indices))
                except RuntimeError as error:
                    if not self.encoder.use_less_memory(error):
                        raise
        if not finite:
            raise FsqaError("the model's outputs are not finite; if it is training, lower lr")

    def use_dropout(self, on: bool) -> None:
        """Switches dropout above the trunk. The trunk has none, so that it can be cached."""
        for module in self._trained_modules():
            module.train(on)

    def trained(self) -> dict[str, nn.Parameter]:
        """The weights above the trunk, by name."""
        above = {id(p) for module in self._trained_modules() for p in module.parameters()}
        return {name: p for name, p in self.module.named_parameters() if id(p) in above}

    def variant(self, frozen: int, tensors: Mapping[str, Tensor] | None = None) -> Self:
        """This network split after `frozen` stages, with `tensors` in place of its own."""
        shared = {id(t): t for t in chain(self.module.parameters(), self.module.buffers())}
        other = copy.deepcopy(self, shared)
        other.encoder.frozen = frozen
        if tensors:
            if tensors.keys() != other.trained().keys():
                raise FsqaError("the saved weights do not fit their base model")
            device = self.encoder.runtime.device
            moved = {name: tensor.to(device) for name, tensor in tensors.items()}
            other.module.load_state_dict(moved, strict=False, assign=True)
        return other

    def fork(self, frozen: int) -> Self:
        """A variant with its own copy of the weights above the trunk."""
        return self.variant(frozen, self.variant(frozen).snapshot())

    def snapshot(self) -> dict[str, Tensor]:
        return {name: weight.detach().clone() for name, weight in self.trained().items()}

    def _trained_modules(self) -> list[nn.Module]:
        return [*self.encoder.trained_modules(), self.head]
