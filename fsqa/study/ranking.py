"""A search's trials in order, passing over those whose MLflow runs were deleted."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from fsqa.tracking.runs import Run

# On a complete trial: its further objectives and its constrained metrics, by name.
MEASURED = "measured"
# On a complete trial: how far outside each constraint it is.
EXCESS = "excess"
# On such a trial: its further objectives, each with the sign that makes lower better.
TIE_BREAKS = "tie_breaks"


def runs_of(trial: FrozenTrial) -> list[Run]:
    """One for each of its seeds that has started, and none if the first seed's was deleted."""
    runs = [Run(run_id) for run_id in trial.user_attrs.get("runs", ())]
    return [runs[0], *(run for run in runs[1:] if run.exists)] if runs and runs[0].exists else []


def is_feasible(trial: FrozenTrial) -> bool:
    excess: Mapping[str, float] = trial.user_attrs.get(EXCESS, {})
    return not excess or max(excess.values()) <= 0


def as_loss(value: float, direction: str) -> float:
    return -value if direction == "maximize" else value


def losses(trial: FrozenTrial, direction: str) -> list[float]:
    return [as_loss(trial.values[0], direction), *trial.user_attrs.get(TIE_BREAKS, ())]


def by_value(trials: Iterable[FrozenTrial], direction: str) -> list[FrozenTrial]:
    """The complete trials that meet the constraints, best first. The earlier one wins a tie."""
    complete = (t for t in trials if t.state == TrialState.COMPLETE and is_feasible(t))
    return sorted(complete, key=lambda trial: losses(trial, direction))


def pareto_set(best_first: Sequence[FrozenTrial], direction: str) -> list[FrozenTrial]:
    """Those that no other beats in one objective while matching it in the rest."""
    left, front = np.arange(len(best_first)), []
    table = np.array([losses(trial, direction) for trial in best_first])
    while len(left):
        front.append(best_first[int(left[0])])
        lead, left = table[left[0]], left[1:]
        left = left[(table[left] < lead).any(1) | (table[left] == lead).all(1)]
    return front


def best_first(study: optuna.Study) -> list[FrozenTrial]:
    return by_value(study.get_trials(deepcopy=False), study.direction.name.lower())


def ranked(study: optuna.Study) -> Iterator[FrozenTrial]:
    """`best_first`, less the deleted ones."""
    return (trial for trial in best_first(study) if Run(trial.user_attrs["run_id"]).exists)


def winner_of(study: optuna.Study) -> FrozenTrial | None:
    return next(ranked(study), None)
