"""When a trial is given up. benchmarks/pruning.py measures what that saves and costs."""

import math
from statistics import median

from optuna import Study
from optuna.pruners import BasePruner, HyperbandPruner, MedianPruner, NopPruner
from optuna.trial import FrozenTrial

# On a trial: the mean task loss of its first epoch.
FIRST_LOSS = "first_loss"


class FineTuningPruner(MedianPruner):
    """The median rule from a quarter of the way, or for a quick learner from half-way.

    A bold rate often scores badly at first and best in the end. Its low training loss tells it
    from a timid one.
    """

    def __init__(self, epochs: int) -> None:
        super().__init__(n_startup_trials=2, n_warmup_steps=math.ceil(epochs / 4))
        self._half_way = epochs / 2

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        if not super().prune(study, trial):
            return False
        losses = (other.user_attrs.get(FIRST_LOSS) for other in study.get_trials(deepcopy=False))
        slow = trial.user_attrs[FIRST_LOSS] >= median(loss for loss in losses if loss is not None)
        return slow or max(trial.intermediate_values) >= self._half_way


def make_pruner(name: str, epochs: int | None) -> BasePruner:
    """`epochs` is None for another project, whose curves could have any shape and length."""
    if name == "none":
        return NopPruner()
    if name == "hyperband":
        return HyperbandPruner()
    if epochs is None:
        return MedianPruner(n_startup_trials=5, n_warmup_steps=2, n_min_trials=3)
    return FineTuningPruner(epochs)
