"""Several tasks, round-robin, as one task for the training loop."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count, islice

import numpy as np
import torch
from torch import Tensor

from fsqa.data.text_splits import TaskData
from fsqa.engine.devices import upload
from fsqa.engine.network import Network
from fsqa.engine.packing import Input
from fsqa.engine.task import Evaluation, Sample
from fsqa.models.multitask.heads import main_metric, score_tasks
from fsqa.models.multitask.model import MultitaskModel


class RoundRobin:
    """Each step has a batch from every task, and averages their losses. Shorter tasks cycle."""

    def __init__(
        self,
        model: MultitaskModel,
        data: Mapping[str, TaskData],
        tokens: Mapping[tuple[str, str], Sequence[Input]],
    ) -> None:
        """`tokens` holds each (task, "train" or "dev") split's sequences."""
        self._heads, self._columns = model.heads, model.columns
        self._dev = [example for task in data.values() for example in task.dev.examples]
        self._dev_tokens = [sequence for name in data for sequence in tokens[name, "dev"]]
        self._pools: list[tuple[list[Sample], int]] = []
        for at, head in enumerate(model.heads):
            examples = data[head.task].train.examples
            size = min(data[head.task].spec.batch_size, len(examples))
            samples = [
                Sample(sequence, (at, head.target(example.label)), 1 / (size * len(data)))
                for example, sequence in zip(examples, tokens[head.task, "train"], strict=True)
            ]
            self._pools.append((samples, size))
        self.steps_per_pass = max(math.ceil(len(pool) / size) for pool, size in self._pools)
        self._seen: list[Tensor] = []

    def batches(self, rng: np.random.Generator) -> Iterator[list[Sample]]:
        def shuffled(pool: list[Sample]) -> Iterator[Sample]:
            return (pool[at] for _ in count() for at in rng.permutation(len(pool)))

        streams = [(shuffled(pool), size) for pool, size in self._pools]
        while True:
            yield list(chain.from_iterable(islice(stream, size) for stream, size in streams))

    def losses(self, outputs: Tensor, samples: list[Sample]) -> Tensor:
        return self._columns.losses(outputs, *_targets(samples, outputs))

    def divergences(self, outputs: Tensor, others: Tensor, samples: list[Sample]) -> Tensor:
        return self._columns.divergences(outputs, others, _targets(samples, outputs)[0])

    def observe(self, outputs: Tensor, samples: list[Sample]) -> None:
        tasks, targets = _targets(samples, outputs)
        predicted = self._columns.predictions(outputs, tasks)
        self._seen.append(torch.column_stack([tasks, targets, predicted]))

    def observed(self) -> dict[str, float]:
        metrics = score_tasks(self._heads, torch.cat(self._seen).tolist())
        self._seen.clear()
        return {name: metrics[name] for name in map(main_metric, self._heads)}

    def evaluate(self, network: Network) -> Evaluation:
        assert isinstance(network, MultitaskModel)
        return network.evaluate(self._dev, self._dev_tokens)


def _targets(samples: list[Sample], like: Tensor) -> tuple[Tensor, Tensor]:
    tasks, targets = upload([sample.target for sample in samples], like.device, like.dtype).T
    return tasks.long(), targets
