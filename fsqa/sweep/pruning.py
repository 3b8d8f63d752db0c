"""When a trial is given up. benchmarks/pruning.py measures what that saves and costs."""

import math

from optuna.pruners import BasePruner, HyperbandPruner, MedianPruner, NopPruner


def make_pruner(name: str, epochs: int | None) -> BasePruner:
    """`epochs` is None for another project, whose curves could have any shape and length."""
    if name == "none":
        return NopPruner()
    if name == "hyperband":
        return HyperbandPruner()
    if epochs is None:
        return MedianPruner(n_startup_trials=5, n_warmup_steps=2, n_min_trials=3)
    # Fine-tuning shows its worth early. What this loses are near-ties, which differ by noise.
    return MedianPruner(n_startup_trials=2, n_warmup_steps=math.ceil(epochs / 4))
