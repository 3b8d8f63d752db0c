"""Sequences laid end to end in one row, with no padding."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsqa.answering.tokens import Tokens
from fsqa.engine.devices import upload

_SMALLEST_BUDGET = 32
# In a bucketed pack, L, B and T are multiples of these.
LENGTH_STEP, _COUNT_STEP, _TOKEN_STEP = 32, 4, 64


@dataclass(frozen=True, slots=True)
class Apart:
    """Two sequences that are encoded each on its own, and so travel in one pack."""

    first: Tokens
    second: Tokens

    def __len__(self) -> int:
        return len(self.first) + len(self.second)


type Input = Tokens | Apart


class Pack:
    """B sequences of T tokens in all, the longest of L. Tensors are made when first needed."""

    def __init__(
        self, inputs: Sequence[Input], device: torch.device, bucketed: bool = False
    ) -> None:
        """With `bucketed`, fillers follow the inputs, so that B, T and L take few values."""
        self.device, self.bucketed, self.count = device, bucketed, len(inputs)
        # The places of the pairs. Their second sequences come after all the others.
        self.pairs = [at for at, one in enumerate(inputs) if isinstance(one, Apart)]
        firsts = [one.first if isinstance(one, Apart) else one for one in inputs]
        seconds = [one.second for one in inputs if isinstance(one, Apart)]
        self.sequences = [*firsts, *(_fillers(firsts + seconds) if bucketed else ()), *seconds]
        self.lengths = [len(sequence) for sequence in self.sequences]
        self.longest = max(self.lengths)
        if bucketed:
            self.longest += -self.longest % LENGTH_STEP

    def tensor(self, values: Any, dtype: torch.dtype = torch.long) -> Tensor:
        return upload(values, self.device, dtype)

    @cached_property
    def ids(self) -> Tensor:
        return self.tensor(np.concatenate([sequence.ids for sequence in self.sequences]))

    @cached_property
    def types(self) -> Tensor:
        return self.tensor(np.concatenate([sequence.types for sequence in self.sequences]))

    @cached_property
    def starts(self) -> Tensor:
        """[B]: where each sequence begins in the row."""
        return self.tensor(np.cumsum([0, *self.lengths[:-1]]))

    @cached_property
    def mask(self) -> Tensor:
        """[B, L]: true where the padded layout holds a token."""
        return self.tensor(self._filled, torch.bool)

    @cached_property
    def positions(self) -> Tensor:
        """[T]: each token's place in its own sequence."""
        return self._slots % self.longest

    def pad(self, packed: Tensor, fill: float = 0) -> Tensor:
        """[T, ...] to [B, L, ...]."""
        padded = packed.new_full((self._filled.size, *packed.shape[1:]), fill)
        return padded.index_copy_(0, self._slots, packed).unflatten(0, self._filled.shape)

    def unpad(self, padded: Tensor) -> Tensor:
        """[B, L, ...] to [T, ...]."""
        return padded.flatten(0, 1).index_select(0, self._slots)

    @cached_property
    def _filled(self) -> NDArray[np.bool_]:
        return np.arange(self.longest) < np.array(self.lengths)[:, None]

    @cached_property
    def _slots(self) -> Tensor:
        return self.tensor(np.flatnonzero(self._filled))


def _fillers(sequences: Sequence[Tokens]) -> list[Tokens]:
    """They round B and T up to their steps. None is longer than the longest sequence."""
    lengths = [len(sequence) for sequence in sequences]
    # A small B has few values as it is, and a padded model pays in full for each filler.
    count = _COUNT_STEP - len(lengths) % _COUNT_STEP if len(lengths) >= _COUNT_STEP else 1
    step = min(2 ** (max(lengths).bit_length() - 1), _TOKEN_STEP)
    sizes = [1 + -(sum(lengths) + count) % step] + [1] * (count - 1)
    return [Tokens(np.zeros(size, np.int32), np.zeros(size, np.int8)) for size in sizes]


class Packer:
    """Divides sequences into micro-batches of about `budget` tokens."""

    def __init__(self, device: torch.device, budget: int, bucketed: bool = False) -> None:
        self._device, self.budget, self.bucketed = device, budget, bucketed
        self._latest_size = budget

    def __deepcopy__(self, memo: Any) -> Self:
        """Copies of a network share it, so that a later trial does not run out of memory again."""
        return self

    def packs(self, sequences: Sequence[Input]) -> Iterator[tuple[list[int], Pack]]:
        """Packs of near-equal token count, each with the indices of its sequences.

        Like lengths go together. A pack passes the budget by less than one sequence.
        """
        lengths = [len(sequence) for sequence in sequences]
        total = sum(lengths)
        count = math.ceil(total / self.budget)
        groups: dict[int, list[int]] = {}
        placed = 0
        for index in sorted(range(len(lengths)), key=lengths.__getitem__):
            groups.setdefault((placed + lengths[index] // 2) * count // total, []).append(index)
            placed += lengths[index]
        for indices in groups.values():
            self._latest_size = sum(lengths[index] for index in indices)
            yield (
                indices,
                Pack([sequences[index] for index in indices], self._device, self.bucketed),
            )

    def halve(self) -> bool:
        """Lowers the budget to half of the latest pack. False if that would be too few tokens."""
        if (budget := min(self.budget, self._latest_size) // 2) < _SMALLEST_BUDGET:
            return False
        self.budget = budget
        return True
