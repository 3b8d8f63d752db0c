"""When a trial is given up. benchmarks/pruning.py measures what that saves and costs."""

from statistics import median

from optuna import Study
from optuna.pruners import BasePruner, HyperbandPruner, MedianPruner, NopPruner
from optuna.trial import FrozenTrial

# On a trial: the mean task loss of its first epoch.
FIRST_LOSS = "first_loss"
# On a trial: the epochs that it would run for.
EPOCHS = "epochs"


class FineTuningPruner(MedianPruner):
    """The median rule from a quarter of the way, or for a quick learner from half-way.

    A bold rate often scores badly at first and best in the end. Its low training loss tells it
    from a timid one.
    """

    def __init__(self) -> None:
        super().__init__(n_startup_trials=2)

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        done = max(trial.intermediate_values) / trial.user_attrs[EPOCHS]
        if done < 0.25 or not super().prune(study, trial):
            return False
        losses = (other.user_attrs.get(FIRST_LOSS) for other in study.get_trials(deepcopy=False))
        slow = trial.user_attrs[FIRST_LOSS] >= median(loss for loss in losses if loss is not None)
        return slow or done >= 0.5


def make_pruner(name: str, *, fine_tuning: bool) -> BasePruner:
    """Another project's curves could have any shape and length, so its rule is more patient."""
    if name == "none":
        return NopPruner()
    if name == "hyperband":
        return HyperbandPruner()
    if fine_tuning:
        return FineTuningPruner()
    return MedianPruner(n_startup_trials=5, n_warmup_steps=2, n_min_trials=3)
