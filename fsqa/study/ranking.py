"""A search's trials in order, passing over those whose MLflow runs were deleted."""

from collections.abc import Iterator

import optuna
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from fsqa.tracking.runs import Run


def runs_of(trial: FrozenTrial) -> list[Run]:
    """One for each of its seeds that has started, and none if the first seed's was deleted."""
    runs = [Run(run_id) for run_id in trial.user_attrs.get("runs", ())]
    return [runs[0], *(run for run in runs[1:] if run.exists)] if runs and runs[0].exists else []


def is_deleted(trial: FrozenTrial) -> bool:
    return "run_id" in trial.user_attrs and not Run(trial.user_attrs["run_id"]).exists


def by_value(study: optuna.Study) -> list[FrozenTrial]:
    """The complete trials, best first. The earlier one wins a tie."""
    sign = -1 if study.direction == StudyDirection.MAXIMIZE else 1
    trials = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    return sorted(trials, key=lambda trial: (sign * trial.values[0], trial.number))


def ranked(study: optuna.Study) -> Iterator[FrozenTrial]:
    """`by_value`, less the deleted ones."""
    return (trial for trial in by_value(study) if not is_deleted(trial))


def winner_of(study: optuna.Study) -> FrozenTrial | None:
    return next(ranked(study), None)
