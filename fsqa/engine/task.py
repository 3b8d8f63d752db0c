"""What the training loop needs from a task, and what it reports of each epoch."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from fsqa.engine.network import Network
from fsqa.engine.packing import Input


@dataclass(frozen=True, slots=True)
class Sample:
    tokens: Input
    target: Any
    # Its share of the step's loss, which makes the sum independent of the micro-batching.
    weight: float


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    # One row per example.
    rows: list[dict[str, Any]] = field(repr=False)

    def named(self, prefix: str) -> dict[str, float]:
        return {f"{prefix}/{name}": value for name, value in self.metrics.items()}


@dataclass(frozen=True)
class EpochReport:
    """Epoch 0 is the model before training."""

    epoch: int
    metrics: dict[str, float]
    dev: Evaluation


class Task(Protocol):
    steps_per_pass: int

    def batches(self, rng: np.random.Generator) -> Iterator[list[Sample]]:
        """One batch per optimiser step, without end."""

    def losses(self, outputs: Tensor, samples: list[Sample]) -> Tensor:
        """[B]: each sample's loss."""

    def divergences(self, outputs: Tensor, others: Tensor, samples: list[Sample]) -> Tensor:
        """[B]: how far apart two sets of outputs are, for SMART."""

    def observe(self, outputs: Tensor, samples: list[Sample]) -> None:
        """Sees each training output once."""

    def observed(self) -> dict[str, float]:
        """Scores for the outputs seen since the last call."""

    def evaluate(self, network: Network) -> Evaluation:
        """Scores on dev."""
