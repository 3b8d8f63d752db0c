"""What a model costs to serve."""

import time
from collections.abc import Sequence
from typing import Any

from torch import nn

from fsqa.models import Model


def size_mb(module: nn.Module) -> float:
    return sum(weight.nbytes for weight in module.parameters()) / 1e6


def latencies_ms(model: Model, examples: Sequence[Any], count: int) -> list[float]:
    """The time of each of about `count` examples on its own, with no help from the trunk cache."""
    times = []
    with model.encoder.cache.unused():
        model.predict(examples[:1])  # The first call sets up kernels.
        for example in examples[:: -(-len(examples) // count)]:
            started = time.perf_counter()
            model.predict([example])
            times.append(1000 * (time.perf_counter() - started))
    return times
