"""Outputs of the frozen layers, which depend only on the weights and the tokens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor

from fsqa.engine.packing import Pack


class TrunkCache:
    """Fills up to `budget` bytes and then holds. Epochs cycle, so evicting would only thrash."""

    def __init__(self, budget: int = 0) -> None:
        self.budget = budget
        self.used = 0
        self._states: dict[tuple[int, bytes], Tensor] = {}

    def __deepcopy__(self, memo: Any) -> Self:
        """Copies of a network share their frozen weights, and so this too."""
        return self

    def make_room(self) -> None:
        """Empties a cache that is over half full, so that old data does not keep new data out."""
        if self.used > self.budget / 2:
            self._states.clear()
            self.used = 0

    @contextmanager
    def unused(self) -> Iterator[None]:
        budget, self.budget = self.budget, 0
        try:
            yield
        finally:
            self.budget = budget

    def get(self, pack: Pack, stages: int, compute: Callable[[Pack], Tensor]) -> Tensor:
        """[T, hidden] after `stages` stages, computing only the sequences not held."""
        if not self.budget:
            return compute(pack)
        keys = [(stages, sequence.key()) for sequence in pack.sequences]
        missing = {
            key: sequence
            for key, sequence in zip(keys, pack.sequences, strict=True)
            if key not in self._states
        }
        fresh: dict[tuple[int, bytes], Tensor] = {}
        if missing:
            rest = Pack(list(missing.values()), pack.device, pack.bucketed)
            states = compute(rest)
            fresh = dict(zip(missing, states.split(rest.lengths)[: rest.count], strict=True))
            if self.used + states.nbytes <= self.budget:
                self._states |= fresh
                self.used += states.nbytes
        return torch.cat([fresh[key] if key in fresh else self._states[key] for key in keys])
