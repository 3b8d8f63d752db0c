"""When a trial is given up. benchmarks/pruning.py measures what that saves and costs."""

from collections.abc import Sequence
from statistics import median

from optuna import Study
from optuna.pruners import BasePruner, HyperbandPruner, MedianPruner, NopPruner, PercentilePruner
from optuna.trial import FrozenTrial, TrialState

from fsqa.recipes.execution import Step
from fsqa.study.ranking import TIE_BREAKS, as_loss, is_feasible
from fsqa.study.sampling import scratch_study
from fsqa.study.spec import Objective

# On a trial: the mean task loss of its first epoch.
FIRST_LOSS = "first_loss"
# On a trial: the epochs that it would run for.
EPOCHS = "epochs"
# The latest complete trials, and the latest others, that a trial is compared with.
_PEERS = 100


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
    if name == "none":
        return NopPruner()
    if name == "hyperband":
        return HyperbandPruner()
    if fine_tuning:
        return FineTuningPruner()
    if name == "auto":
        return PercentilePruner(25, n_startup_trials=0)
    return MedianPruner(n_startup_trials=5, n_warmup_steps=2, n_min_trials=3)


class Pruner:
    """Picks the peers to compare a trial with, and asks Optuna's pruner. Spares a last step."""

    def __init__(
        self, name: str, study: Study, further: Sequence[Objective] = (), *, fine_tuning: bool
    ) -> None:
        # `auto` keeps only the best quarter, which would cut off the cheap end of a Pareto front.
        name = "median" if further and name == "auto" else name
        self._rule, self._study = make_pruner(name, fine_tuning=fine_tuning), study
        self._further = further
        self._shown: list[FrozenTrial] = []
        self._scratch = scratch_study(self._shown, [study.direction.name.lower()])
        self._source: list[FrozenTrial] | None = None

    def should_prune(self, trials: list[FrozenTrial], trial: FrozenTrial, step: Step) -> bool:
        if trials is not self._source:
            # A trial that broke a constraint sets no standard.
            whole = [t for t in trials if t.state == TrialState.COMPLETE and is_feasible(t)]
            others = [t for t in trials[-_PEERS:] if t.state == TrialState.PRUNED]
            self._source, self._ends = trials, {t.last_step for t in whole[-_PEERS:]}
            self._peers = [*whole[-_PEERS:], *others]
        # At its end there is nothing left to save. Where that is unknown, others' ends tell.
        ends = {step.last} if step.last else self._ends
        if step.number in ends or not any(step.number < end for end in ends if end):
            return False
        if isinstance(self._rule, HyperbandPruner):  # It keeps its rungs in the storage.
            trial.system_attrs = self._study.get_trials(deepcopy=False)[trial.number].system_attrs
            return self._rule.prune(self._study, trial)
        peers = [peer for peer in self._peers if self._could_beat(peer, step)]
        self._shown[:] = [*peers, trial]
        return self._rule.prune(self._scratch, trial)

    def _could_beat(self, peer: FrozenTrial, step: Step) -> bool:
        """False if the trial is so far better than this peer in a further objective."""
        known = zip(self._further, peer.user_attrs.get(TIE_BREAKS, ()), strict=False)
        return not any(
            as_loss(step.others[str(objective.metric)], objective.direction) < loss
            for objective, loss in known
            if objective.metric in step.others
        )
