"""Running one trial: an MLflow run for each of its seeds, and the outcome told to Optuna."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from optuna.trial import TrialState

from fsqa.errors import FsqaError, Pruned, describe, is_outage
from fsqa.progress import Advance
from fsqa.recipes.execution import GIVEN_UP, Result, Step, Trial, execute
from fsqa.stats.comparison import Rows, leads_by_an_error
from fsqa.study.claim import Claim
from fsqa.study.pruning import EPOCHS, FIRST_LOSS
from fsqa.study.ranking import EXCESS, MEASURED, TIE_BREAKS, as_loss, winner_of
from fsqa.study.search import UNTRAINED, WEIGHTLESS, Search
from fsqa.tracking.attempts import DIED, RunKey
from fsqa.tracking.runs import CAUSE, REPEAT, Run
from fsqa.tracking.scores import compare_scores, kept_scores
from fsqa.tracking.weights import discard_weights

log = logging.getLogger(__name__)

# A trial that takes its worker down this often, as running out of memory can, has failed.
DEATHS_PER_TRIAL, _DEATHS_ACROSS_COMMANDS = 3, 5
_SAVE_SECONDS = 1
# Less work than this is always finished, and a gaining trial may overrun the timeout by this much.
BRIEF_SECONDS, OVERRUN_SECONDS = 60, 360


@dataclass(frozen=True)
class TimeLimit:
    """When a trial has to end: if training shows no gain, and in any case."""

    without_gain: float = math.inf
    at_latest: float = math.inf

    def affords(self, seconds: float, is_ahead: Callable[[], bool]) -> bool:
        if seconds < BRIEF_SECONDS or (end := time.time() + seconds) <= self.without_gain:
            return True
        return end <= self.at_latest and is_ahead()


class TrialRunner:
    def __init__(
        self, search: Search, claim: Claim, advance: Advance, time_limit: TimeLimit
    ) -> None:
        self.search, self.claim, self.trial, self.plan = search, claim, claim.trial, search.plan
        self.label = f"{search.domain} #{self.trial.number}"
        self._advance, self._done = advance, 0.0
        # Only a screened base is known to be a model worth falling back on.
        self._time_limit = time_limit if self.plan.bases and self.plan.at == "best" else TimeLimit()
        # Of a trial that lost a race: the leader's value, less its lead on the folds that both ran.
        self._raced_value: float | None = None
        self._first_run: Run | None = None

    def run(self, invocation: str) -> str | None:
        """Gives the cause, if the trial failed. An outage leaves it to be taken up again.

        `invocation` names one `study run` command, within which lost workers are counted.
        """
        settings = ", ".join(f"{k}={v}" for k, v in self.trial.user_attrs["config"].items())
        log.info("trial %s starts: %s", self.label, settings or "no searched parameters")
        state, cause = TrialState.COMPLETE, None
        try:
            self._count_attempt(invocation)
            seeds = [self._figures(self._run_seed(n)) for n in range(self.plan.spec.repeats)]
        except Pruned:
            steps = self.trial.intermediate_values
            state, value = TrialState.PRUNED, steps[max(steps)] if steps else None
        except Exception as error:
            if is_outage(error):
                raise
            log.debug("the failure came from here", exc_info=True)
            self.claim.set("cause", cause := describe(error))
            state, value = TrialState.FAIL, None
        else:
            value = self._record(seeds)
        self._log_score(state, value)
        self.claim.finish(state, value)
        self.search.announce(self.trial)
        self._reach(1)
        return cause

    def _log_score(self, state: TrialState, value: float | None) -> None:
        """Gives a trial's row in MLflow's UI a score, where its recipe has not."""
        plan, steps = self.plan, self.trial.intermediate_values.values()
        if state == TrialState.PRUNED and plan.at == "best" and steps:
            value = min(steps, key=lambda value: as_loss(value, plan.spec.objective.direction))
        value = value if self._raced_value is None else self._raced_value
        if value is not None and plan.score_key != plan.metric:
            run = self._first_run or Run(self.trial.user_attrs["run_id"])
            if not run.has_metric(plan.score_key):
                run.log_metrics({plan.score_key: value})

    def _run_seed(self, repeat: int) -> Result:
        """A run that had finished before a kill is not run again."""
        plan, key, attrs = self.plan, self._run_key(repeat), self.trial.user_attrs
        if not self.claim.is_new and (run := key.finished()):
            result = Result(run)
        else:
            prepared = plan.prepare(self.search.domain, self.search.config_of(self.trial), repeat)
            report = partial(self._report, repeat)
            keeps = partial(self._keeps, repeat)
            baseline, affords = self.search.baseline, self._time_limit.affords
            trial = Trial(plan.metric, report, baseline, plan.other_metrics, keeps, affords)
            start = partial(key.start, self.search.experiment_id, prepared.run_tags)
            run, earlier = start() if self.claim.is_new else key.open(), attrs.get("runs", [])
            self.claim.set("runs", [*earlier[:repeat], run.id, *earlier[repeat + 1 :]])
            if not repeat:
                self._first_run = run
                self.claim.set("run_id", run.id)
            self.claim.save()
            result = execute(plan.recipe, prepared, run, trial)
        if plan.bases and GIVEN_UP in run.tags:
            self.claim.set(GIVEN_UP, True)
        if repeat and not plan.spec.function:
            discard_weights(run)
        elif plan.spec.patience and plan.trains:
            self.claim.set(UNTRAINED, result.history(plan.metric).get(0))
        return result

    def _keeps(self, repeat: int, result: Result) -> bool:
        """False where it is known already that the seed's weights would be deleted."""
        plan = self.plan
        if plan.other_metrics or plan.spec.repeats > 1:
            return bool(plan.other_metrics) or not repeat
        value = self._figures(result)[plan.metric]
        self.claim.set(WEIGHTLESS, is_out := self.search.is_outranked(self.trial.number, value))
        return not is_out

    def _figures(self, result: Result) -> dict[str, float]:
        """A seed's objectives and constrained metrics: by default, as of the step that counts."""
        spec, first = self.plan.spec, self.plan.metric
        step, value = _pick(result, first, self.plan.at, spec.objective.direction)
        figures, rules = {first: value}, {o.metric: (o.at, o.direction) for o in spec.objectives}
        for metric in self.plan.other_metrics:
            at, direction = rules.get(metric, (None, ""))
            figures[metric] = _pick(result, metric, at or step, direction)[1]
        return figures

    def _record(self, seeds: list[dict[str, float]]) -> float:
        spec, first = self.plan.spec, self.plan.metric
        means = {metric: fmean(seed[metric] for seed in seeds) for metric in seeds[0]}
        if len(seeds) > 1:
            self.claim.set("values", [seed[first] for seed in seeds])
        if self.plan.other_metrics:
            self.claim.set(MEASURED, {metric: means[metric] for metric in self.plan.other_metrics})
        if further := spec.objectives[1:]:
            self.claim.set(
                TIE_BREAKS, [as_loss(means[str(o.metric)], o.direction) for o in further]
            )
        if spec.constraints:
            self.claim.set(EXCESS, {m: c.excess(means[m]) for m, c in spec.constraints.items()})
        return means[first]

    def _report(self, repeat: int, step: Step) -> bool:
        """Tells Optuna of a step, and says whether to prune. Only the first seed is judged."""
        share = step.number / step.last if step.last else 0
        self._reach((repeat + share) / self.plan.spec.repeats)
        if repeat:
            return False
        if step.rows:
            return step.number != step.last and self._is_behind(step.rows)
        if step.last and EPOCHS not in self.trial.user_attrs:
            self.claim.set(EPOCHS, step.last)
        if step.loss is not None and step.number == 1:
            self.claim.set(FIRST_LOSS, step.loss)
        self.claim.report(step.number, step.value)
        # A trainer may go on from a checkpoint, and then does not report its earlier steps again.
        if step.last or time.monotonic() - self.claim.saved_at > _SAVE_SECONDS:
            self.claim.save()
        return self.search.pruner.should_prune(self.search.recent_trials, self.trial, step)

    def _is_behind(self, rows: Rows) -> bool:
        """Racing: whether the best trial so far leads by about a standard error on these folds."""
        spec, leader = self.plan.spec, winner_of(self.search.study)
        races = self.plan.metric.startswith("dev/") and spec.objective.direction == "maximize"
        if self.plan.pruner == "none" or not (races and leader):
            return False
        whole = compare_scores(kept_scores(Run(leader.user_attrs["run_id"]), "dev"), rows)[-1]
        if is_behind := leads_by_an_error(whole["gain"], -1):
            self._raced_value = leader.values[0] + whole["gain"]["value"]
        return is_behind

    def _count_attempt(self, invocation: str) -> None:
        counted_in, count = self.trial.user_attrs.get("attempts", ("", 0))
        count = count if counted_in == invocation else 0
        self.claim.set("attempts", (invocation, count + 1))
        if not self.claim.is_new:
            self.claim.save()
        # A function runs in the command's own process, so its deaths count across commands too.
        lost = self._deaths() if self.plan.function and not self.claim.is_new else 0
        if count >= DEATHS_PER_TRIAL or lost >= _DEATHS_ACROSS_COMMANDS:
            cause = f"its worker died {max(count, lost)} times, perhaps out of memory"
            for repeat in range(self.plan.spec.repeats):
                self._run_key(repeat).close_dead(cause)
            raise FsqaError(cause)

    def _deaths(self) -> int:
        runs = (run for n in range(self.plan.spec.repeats) for run in self._run_key(n).runs())
        if count := sum(run.status == "RUNNING" or run.tags.get(CAUSE) == DIED for run in runs):
            most = _DEATHS_ACROSS_COMMANDS
            log.warning(
                "trial %s has lost its process %d times, and fails at %d", self.label, count, most
            )
        return count

    def _run_key(self, repeat: int) -> RunKey:
        search, number = self.search, self.trial.number
        name = f"{self.label} seed {repeat + 1}" if repeat else self.label
        tags = {"fsqa.domain": search.domain, "fsqa.trial": str(number)}
        tags |= {REPEAT: str(repeat)} if repeat else {}
        parent = self.trial.user_attrs.get("run_id") if repeat else search.metadata.run_id
        return search.metadata.run_key([search.name, number, repeat], name, parent, tags)

    def _reach(self, share: float) -> None:
        self._advance((share - self._done) * self.search.cost)
        self._done = share


def _pick(result: Result, metric: str, at: str | int, direction: str) -> tuple[int, float]:
    """The step and the value of the metric's "best" or "last" point, or of the given step's."""
    if not (curve := result.history(metric)):
        logged = ", ".join(result.run.fetch().data.metrics) or "nothing"
        raise FsqaError(f"the run logged no finite {metric}; it logged {logged}")
    step = at if isinstance(at, int) and at in curve else max(curve)
    if at == "best":
        step = min(sorted(curve), key=lambda step: as_loss(curve[step], direction))
    if not all(map(math.isfinite, curve.values() if at == "best" else [curve[step]])):
        raise FsqaError(f"the run logged no finite {metric}")
    return step, curve[step]
