"""A running trial that one worker owns."""

import time
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from fsqa.study.storage import Storage


class Claim:
    """What is set on it is stored at the next `save`."""

    def __init__(self, storage: Storage, trial: FrozenTrial, *, is_new: bool) -> None:
        # A new trial can have no earlier attempt.
        self._storage, self.trial, self.is_new = storage, trial, is_new
        self._attrs: dict[str, Any] = {}
        self._steps: dict[int, float] = {}
        self.saved_at = time.monotonic()

    def set(self, key: str, value: Any) -> None:
        self._attrs[key] = self.trial.user_attrs[key] = value

    def report(self, step: int, value: float) -> None:
        if not self.is_new:  # A lost attempt's later steps must not be judged in place of this one.
            earlier = self.trial.intermediate_values.items()
            self.trial.intermediate_values = {at: old for at, old in earlier if at < step}
        self._steps[step] = self.trial.intermediate_values[step] = value

    def save(self) -> None:
        if self._attrs or self._steps:
            self._storage.add_to_trial(self.trial._trial_id, self._attrs, self._steps)
        self._attrs, self._steps, self.saved_at = {}, {}, time.monotonic()

    def finish(self, state: TrialState, value: float | None) -> None:
        self.save()
        values = None if value is None else [value]
        self._storage.optuna.set_trial_state_values(self.trial._trial_id, state, values)
        self.trial.state, self.trial.value = state, value
