"""One search: an Optuna study from which any number of workers take trials."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from itertools import islice

import optuna
from optuna.distributions import BaseDistribution, check_distribution_compatibility
from optuna.trial import FrozenTrial, TrialState

from fsqa.data.examples import digest
from fsqa.recipes.execution import GIVEN_UP, Config
from fsqa.stats.wording import BASE
from fsqa.study.changes import CHANGES, check_changes, config_of
from fsqa.study.claim import Claim
from fsqa.study.metadata import StudyMetadata, store_baseline, stored_baseline
from fsqa.study.plan import Plan
from fsqa.study.pruning import Pruner
from fsqa.study.ranking import as_loss, best_first, by_value, pareto_set, ranked
from fsqa.study.sampling import JOINTLY_FROM, Proposer
from fsqa.study.storage import Storage
from fsqa.tracking import store
from fsqa.tracking.runs import WINNER, Run, all_exist
from fsqa.tracking.scores import DevBaseline
from fsqa.tracking.weights import discard_weights

log = logging.getLogger(__name__)

# Optuna's limit on the name of a study.
_LONGEST_NAME = 512
# On a trial of a trainer: the objective before training.
UNTRAINED = "untrained"
# On a trial that was outside the best `keep` as it ended, and so stored no weights.
WEIGHTLESS = "weightless"
_KEPT = "fsqa.kept"
# How old a worker's knowledge of other workers' trials may be, in seconds.
_STALE_AFTER = 1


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
            load_if_exists=True,
        )
        self._id = storage.optuna.get_study_id_from_name(self.name)
        self.pruner = Pruner(plan.pruner, self.study, spec.objectives[1:], fine_tuning=plan.trains)
        self._known: tuple[float, list[FrozenTrial]] = (0, [])
        check_changes(plan, domain, self.study, metadata.at)
        self._changes = self.study.user_attrs.get(CHANGES, [])
        # The failures from before the code was mended, which count for nothing.
        self._ignored = max((c["trials"] for c in self._changes if c["starts_afresh"]), default=0)
        jointly_from = 0 if metadata.first_format == 1 else JOINTLY_FROM  # As it began.
        carried = metadata.carried.get(domain, ())
        self._proposer = Proposer(spec, plan.space, self.config_of, carried, jointly_from)

    @property
    def trials(self) -> list[FrozenTrial]:
        self._known = time.monotonic(), self.study.get_trials(deepcopy=False)
        return self._known[1]

    @property
    def recent_trials(self) -> list[FrozenTrial]:
        """`trials` as they were a moment ago, which spares the storage a query for each step."""
        read, trials = self._known
        return trials if time.monotonic() - read < _STALE_AFTER else self.trials

    @cached_property
    def experiment_id(self) -> str:
        return store.experiment_id(self.metadata.name)

    def config_of(self, trial: FrozenTrial) -> Config:
        return config_of(trial, self._changes)

    @cached_property
    def budget(self) -> int:
        """Trials from before the space was narrowed take none of what is left of it."""
        outside = sum(
            not self.plan.space.has(self.config_of(t)) for t in self.trials[self._ignored :]
        )
        return self._ignored + self.plan.budget_beside(outside)

    def finished(self) -> int:
        return sum(trial.state.is_finished() for trial in self.trials)

    def has_completed(self) -> bool:
        return any(trial.state == TrialState.COMPLETE for trial in self.trials)

    def busy(self) -> bool:
        return any(not trial.state.is_finished() for trial in self.trials)

    def has_stalled(self, trials: list[FrozenTrial]) -> bool:
        """Whether the last `patience` trials gained nothing on those before, or on the base."""
        spec, direction = self.plan.spec, self.plan.spec.objective.direction
        if not spec.patience or not (best := by_value(trials, direction)):
            return False
        gains = pareto_set(best, direction) if len(spec.objectives) > 1 else best[:1]
        ends = [t.number + 1 for t in gains if t.value != t.user_attrs.get(UNTRAINED)]
        # A changed search gets its patience afresh.
        since = max([0, *ends, *(change["trials"] for change in self._changes)])
        tried = [t for t in trials[since:] if GIVEN_UP not in t.user_attrs]
        return sum(trial.state.is_finished() for trial in tried) >= spec.patience

    def remaining_cost(self) -> float:
        return max(self.budget - self.finished(), 0) * self.cost

    def announce(self, trial: FrozenTrial) -> None:
        label = f"trial {self.domain} #{trial.number}"
        if trial.state == TrialState.COMPLETE:
            log.info("%s: %s %.4g", label, self.plan.metric, trial.value)
        elif trial.state == TrialState.PRUNED:
            log.info("%s was pruned", label)
        else:
            log.warning("%s failed: %s", label, trial.user_attrs.get("cause"))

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
    def claim(self, *, may_add: bool = True) -> Iterator[Claim | None]:
        """A trial that is this worker's until the block ends: an abandoned one, else a new one."""
        with ExitStack() as held:
            with self.storage.lock(self.name):
                claim = self._take(held, may_add)
            yield claim

    def _take(self, held: ExitStack, may_add: bool) -> Claim | None:
        def hold(number: int) -> bool:
            return held.enter_context(self.storage.lock(f"{self.name}#{number}", wait=False))

        backend, trials = self.storage.optuna, self._current_trials()
        for number in [trial.number for trial in trials if trial.state == TrialState.RUNNING]:
            # Read again under the lock: its worker may have just finished it and let go.
            if hold(number) and (trial := self.trials[number]).state == TrialState.RUNNING:
                return Claim(self.storage, deepcopy(trial), is_new=False)
        if not may_add or len(trials) >= self.budget or self.has_stalled(trials):
            return None
        if (config := self._proposer.propose(trials[self._ignored :])) is None:
            return None
        inside, axes, names = self.plan.space.inside(config), self.plan.space.axes, self._names
        trial = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params={names[name]: axes[name].label(value) for name, value in inside.items()},
            distributions={names[name]: axes[name].distribution for name in inside},
            user_attrs={"config": config},
        )
        trial.number = len(trials)
        hold(trial.number)
        # One write makes the trial with its parameters, so a kill cannot leave half of one.
        trial._trial_id = backend.create_new_trial(self._id, trial)
        trials.append(trial)
        return Claim(self.storage, trial, is_new=True)

    def _current_trials(self) -> list[FrozenTrial]:
        """`trials`, without reading them again where only this worker can have changed any."""
        known = list(self._known[1])
        is_settled = all(trial.state != TrialState.RUNNING for trial in known)
        if not is_settled or self.storage.count_trials(self._id) != len(known):
            known = list(self.trials)
        self._known = time.monotonic(), known
        return known

    @cached_property
    def _names(self) -> dict[str, str]:
        """Optuna holds a name to its first choices or scale, so a changed axis takes another."""
        taken = {name: d for trial in self.trials for name, d in trial.distributions.items()}

        def free_name(name: str, distribution: BaseDistribution, number: int = 1) -> str:
            own = f"{name} ({number})" if number > 1 else name
            with suppress(ValueError):
                check_distribution_compatibility(taken.get(own, distribution), distribution)
                return own
            return free_name(name, distribution, number + 1)

        return {k: free_name(k, axis.distribution) for k, axis in self.plan.space.axes.items()}

    def is_outranked(self, number: int, value: float) -> bool:
        """Whether `keep` trials rank above one with this value."""
        spec, direction = self.plan.spec, self.plan.spec.objective.direction
        best = by_value(self.recent_trials, direction)[: spec.keep]
        place = as_loss(value, direction), number
        above = [t for t in best if (as_loss(t.values[0], direction), t.number) < place]
        return len(above) == spec.keep and all_exist(
            self.experiment_id, [trial.user_attrs["run_id"] for trial in above]
        )

    def keep_best(self, latest: FrozenTrial | None = None) -> None:
        """Tags the winner, and deletes the weights of the trials outside the best `keep`."""
        if latest and (latest.state != TrialState.COMPLETE or latest.user_attrs.get(WEIGHTLESS)):
            return
        # What a function logs is its own to keep, so only a new winner changes anything.
        drops, direction = not self.plan.spec.function, self.plan.spec.objective.direction
        if latest and not drops:
            leaders = by_value([*self.recent_trials, latest], direction)
            if not leaders or leaders[0].number != latest.number:
                return
        with self.storage.lock(self.name):
            best = islice(ranked(self.study), self.plan.spec.keep if drops else 1)
            if not (kept := [trial.user_attrs["run_id"] for trial in best]):
                return
            before = self.study.user_attrs.get(_KEPT, {"winner": None, "dropped": []})
            dropped = self._outside(kept) if drops else []
            Run(kept[0]).set_tags({WINNER: "true"})
            changed = {*kept[1:], *dropped} - set(before["dropped"])
            for run in map(Run, (changed | {before["winner"]}) - {kept[0], None}):
                if run.exists:
                    run.delete_tag(WINNER)
                    if run.id in dropped:
                        discard_weights(run)
            self.study.set_user_attr(_KEPT, {"winner": kept[0], "dropped": dropped})

    def _outside(self, kept: list[str]) -> list[str]:
        """The runs of the complete trials that rank under these, and are not in the Pareto set."""
        spec, best = self.plan.spec, best_first(self.study)
        runs = [trial.user_attrs["run_id"] for trial in best]
        front = pareto_set(best, spec.objective.direction) if len(spec.objectives) > 1 else ()
        spared = {*runs[: runs.index(kept[-1]) + 1], *(t.user_attrs["run_id"] for t in front)}
        complete = self.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        stored = (trial for trial in complete if not trial.user_attrs.get(WEIGHTLESS))
        return [run for trial in stored if (run := trial.user_attrs["run_id"]) not in spared]


def open_searches(plan: Plan, metadata: StudyMetadata, storage: Storage) -> list[Search]:
    return [Search(plan, domain, metadata, storage) for domain in plan.searches]
