"""One search: an Optuna study from which any number of workers take trials."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import optuna
from optuna.trial import FrozenTrial, TrialState

from fsqa.data.examples import digest
from fsqa.errors import InputError
from fsqa.jobs.workbench import Workbench
from fsqa.sweep.plan import Plan
from fsqa.sweep.pruning import make_pruner
from fsqa.sweep.record import FINGERPRINT, Record, store_baseline, stored_baseline
from fsqa.sweep.storage import Storage
from fsqa.sweep.target import REVISION, Part
from fsqa.tracking.project import OWN
from fsqa.tracking.results import DevBaseline

log = logging.getLogger(__name__)

# Optuna's limit on the name of a study.
_LONGEST_NAME = 512


class Search:
    def __init__(self, plan: Plan, part: Part, storage: Storage) -> None:
        spec = plan.spec
        self.plan, self.part, self.storage = plan, part, storage
        self.name = f"{spec.name}/{part.name}" if spec.for_each else spec.name
        if len(self.name) > _LONGEST_NAME:
            self.name = f"{spec.name}/{digest(part.name)}"
        self.study = optuna.create_study(
            study_name=self.name,
            storage=storage.optuna,
            direction=spec.objective.direction,
            pruner=make_pruner(spec.pruner, fine_tuning=spec.project == OWN),
            load_if_exists=True,
        )

    @property
    def trials(self) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False)

    def finished(self) -> int:
        return sum(trial.state.is_finished() for trial in self.trials)

    def busy(self) -> bool:
        return any(not trial.state.is_finished() for trial in self.trials)

    def remaining_cost(self) -> float:
        return max(self.plan.budget - self.finished(), 0) * self.part.cost

    def announce(self, trial: FrozenTrial) -> None:
        label = f"trial {self.part.name} #{trial.number}"
        if trial.state == TrialState.COMPLETE:
            log.info("%s: %s %.4g", label, self.plan.target.metric, trial.value)
        elif trial.state == TrialState.PRUNED:
            log.info("%s was pruned", label)
        else:
            log.warning("%s failed: %s", label, trial.user_attrs.get("cause"))

    def require_unchanged(self) -> None:
        """Refuses to add trials that could not be compared with those already there."""
        now = self.plan.fingerprint(self.part)
        if (stored := self.study.user_attrs.get(FINGERPRINT)) is None:
            self.study.set_user_attr(FINGERPRINT, now)
            return
        # A model may join or leave the listed configurations, but may not change.
        revisions = {k: v for k, v in (now | stored).items() if k.startswith(REVISION)}
        then = self.plan.implied_settings(now) | stored | revisions
        now = revisions | now
        if changed := [k for k in then | now if then.get(k) != now.get(k)]:
            lines = "".join(f"\n  {k}: was {then.get(k)}, is now {now.get(k)}" for k in changed)
            raise InputError(
                f"the study {self.name!r} was started with other settings:{lines}\n"
                "Restore them to continue it, or start a new study with --set name=NEW_NAME"
            )
        if revisions.keys() - stored.keys():
            self.study.set_user_attr(FINGERPRINT, stored | revisions)

    def baseline(self, record: Record, bench: Workbench) -> DevBaseline | None:
        """The search's one baseline, which is scored once, with its first configuration."""

        def find() -> DevBaseline | None:
            with self.storage.lock(f"{self.name} baseline"):
                if found := stored_baseline(record, self.part.name):
                    return found
                if found := self.plan.target.baseline(
                    self.part.name, self.plan.space.first(), bench
                ):
                    store_baseline(record, self.part.name, found)
                return found

        return bench.once(("baseline", record.run_id, self.name), find)

    @contextmanager
    def claim(self, *, may_add: bool = True) -> Iterator[optuna.Trial | None]:
        """A trial that is this worker's until the block ends: an abandoned one, else a new one."""
        with ExitStack() as held:
            with self.storage.lock(self.name):
                number = self._take(held, may_add)
            if number is None:
                yield None
                return
            backend = self.storage.optuna
            study_id = backend.get_study_id_from_name(self.name)
            trial_id = backend.get_trial_id_from_study_id_trial_number(study_id, number)
            yield optuna.Trial(self.study, trial_id)

    def _take(self, held: ExitStack, may_add: bool) -> int | None:
        def hold(number: int) -> bool:
            return held.enter_context(self.storage.lock(f"{self.name}#{number}", wait=False))

        trials = self.trials
        for trial in trials:
            # Read again under the lock: its worker may have just finished it and let go.
            running = trial.state == TrialState.RUNNING
            if running and hold(trial.number) and self.trials[trial.number].state == trial.state:
                return trial.number
        if not may_add or len(trials) >= self.plan.budget:
            return None
        if (config := self.plan.space.propose(self.plan.spec, trials)) is None:
            return None
        distributions = self.plan.space.searched(config)
        hold(len(trials))
        # One write makes the trial with its parameters, so a kill cannot leave half of one.
        self.study.add_trial(
            optuna.trial.create_trial(
                state=TrialState.RUNNING,
                params={name: config[name] for name in distributions},
                distributions=distributions,
                user_attrs={"config": config},
            )
        )
        return len(trials)


def open_searches(plan: Plan, storage: Storage) -> list[Search]:
    searches = [Search(plan, part, storage) for part in plan.parts]
    for search in searches:
        search.require_unchanged()
    return searches
