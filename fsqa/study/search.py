"""One search: an Optuna study from which any number of workers take trials."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import islice

import optuna
from optuna.trial import FrozenTrial, TrialState

from fsqa.data.examples import digest
from fsqa.errors import InputError
from fsqa.stats.wording import BASE
from fsqa.study.metadata import FINGERPRINT, StudyMetadata, store_baseline, stored_baseline
from fsqa.study.plan import REVISION, Plan
from fsqa.study.pruning import make_pruner
from fsqa.study.ranking import by_value, ranked
from fsqa.study.storage import Storage
from fsqa.tracking.runs import WINNER, Run
from fsqa.tracking.scores import DevBaseline
from fsqa.tracking.weights import discard_weights

log = logging.getLogger(__name__)

# Optuna's limit on the name of a study.
_LONGEST_NAME = 512
# On a trial of a trainer: the objective before training.
UNTRAINED = "untrained"


class Search:
    """A sub-study: the trials of one domain, or all of a study's if it has no `for_each`."""

    def __init__(self, plan: Plan, domain: str, metadata: StudyMetadata, storage: Storage) -> None:
        spec = plan.spec
        self.plan, self.domain, self.metadata, self.storage = plan, domain, metadata, storage
        self.cost = plan.searches[domain].cost
        self.name = f"{spec.name}/{domain}" if spec.for_each else spec.name
        if len(self.name) > _LONGEST_NAME:
            self.name = f"{spec.name}/{digest(domain)}"
        self.study = optuna.create_study(
            study_name=self.name,
            storage=storage.optuna,
            direction=spec.objective.direction,
            pruner=make_pruner(spec.pruner, fine_tuning=not plan.project),
            load_if_exists=True,
        )

    @property
    def trials(self) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False)

    def finished(self) -> int:
        return sum(trial.state.is_finished() for trial in self.trials)

    def busy(self) -> bool:
        return any(not trial.state.is_finished() for trial in self.trials)

    def has_stalled(self) -> bool:
        """Whether the last `patience` trials gained nothing on those before, or on the base."""
        spec, finished = self.plan.spec, [t for t in self.trials if t.state.is_finished()]
        if not spec.patience or not (best := by_value(self.study)):
            return False
        untrained = best[0].value == best[0].user_attrs.get(UNTRAINED)
        return len(finished) - (0 if untrained else best[0].number + 1) >= spec.patience

    def remaining_cost(self) -> float:
        return max(self.plan.budget - self.finished(), 0) * self.cost

    def announce(self, trial: FrozenTrial) -> None:
        label = f"trial {self.domain} #{trial.number}"
        if trial.state == TrialState.COMPLETE:
            log.info("%s: %s %.4g", label, self.plan.metric, trial.value)
        elif trial.state == TrialState.PRUNED:
            log.info("%s was pruned", label)
        else:
            log.warning("%s failed: %s", label, trial.user_attrs.get("cause"))

    def require_unchanged(self) -> None:
        """Refuses to add trials that could not be compared with those already there."""
        now = self.plan.fingerprint(self.domain)
        if (stored := self.study.user_attrs.get(FINGERPRINT)) is None:
            self.study.set_user_attr(FINGERPRINT, now)
            return
        # A model may join or leave the listed configurations, but may not change.
        revisions = {k: v for k, v in (now | stored).items() if k.startswith(REVISION)}
        implied = {f"params.{name}": value for name, value in self.plan.implied.items()}
        implied["objective.at"] = self.metadata.at
        then = {key: value for key, value in implied.items() if key in now} | stored | revisions
        now = revisions | now
        if changed := [k for k in then | now if then.get(k) != now.get(k)]:
            lines = "".join(f"\n  {k}: was {then.get(k)}, is now {now.get(k)}" for k in changed)
            raise InputError(
                f"the study {self.name!r} was started with other settings:{lines}\n"
                "Restore them to continue it, or start a new study with --set name=NEW_NAME"
            )
        if revisions.keys() - stored.keys():
            self.study.set_user_attr(FINGERPRINT, stored | revisions)

    @cached_property
    def baseline(self) -> DevBaseline | None:
        """The search's one baseline, which is scored once."""
        with self.storage.lock(f"{self.name} baseline"):
            if not (found := stored_baseline(self.metadata, self.domain)) and (
                found := self._score_baseline()
            ):
                store_baseline(self.metadata, self.domain, found)
            return found

    def _score_baseline(self) -> DevBaseline | None:
        """The first configuration untrained, with the first of the models that can answer."""
        plan, first = self.plan, self.plan.space.first()
        if plan.bases:
            from fsqa.study.screen import screened_baseline

            return replace(screened_baseline(plan, self.domain, self.metadata.screen), config=first)
        found = None
        for config in [first, *(edge for edge in plan.space.edges if "model" in edge)]:
            own = plan.recipe.baseline(plan.prepare(self.domain, config))
            if own and own.name == BASE:
                return replace(own, config=config)
            found = found or own
        return found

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
        if not may_add or len(trials) >= self.plan.budget or self.has_stalled():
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

    def keep_best(self) -> None:
        """Tags the winner, and deletes the weights of the trials outside the best `keep`."""
        with self.storage.lock(self.name):
            best = islice(ranked(self.study), self.plan.spec.keep)
            if not (kept := [trial.user_attrs["run_id"] for trial in best]):
                return
            runs = [trial.user_attrs["run_id"] for trial in by_value(self.study)]
            before = self.study.user_attrs.get("fsqa.kept", {"winner": None, "dropped": []})
            dropped = runs[runs.index(kept[-1]) + 1 :]
            Run(kept[0]).set_tags({WINNER: "true"})
            for run in map(Run, {*kept[1:], *dropped} - set(before["dropped"])):
                if run.exists:
                    run.delete_tag(WINNER)
                    if run.id in dropped:
                        discard_weights(run)
            self.study.set_user_attr("fsqa.kept", {"winner": kept[0], "dropped": dropped})


def open_searches(plan: Plan, metadata: StudyMetadata, storage: Storage) -> list[Search]:
    searches = [Search(plan, domain, metadata, storage) for domain in plan.searches]
    for search in searches:
        search.require_unchanged()
    return searches
