"""Running one trial: an MLflow run for each of its seeds, and the outcome told to Optuna."""

import logging
import math
from functools import partial
from statistics import fmean

import optuna
from optuna.trial import TrialState

from fsqa.errors import FsqaError, Stopped, describe, is_outage
from fsqa.progress import Advance
from fsqa.recipes.execution import Result, Step, Trial, execute
from fsqa.stats.comparison import Rows
from fsqa.study.pruning import EPOCHS, FIRST_LOSS
from fsqa.study.ranking import by_value, winner_of
from fsqa.study.search import UNTRAINED, Search
from fsqa.tracking.attempts import RunKey
from fsqa.tracking.runs import Run
from fsqa.tracking.scores import compare_scores, kept_scores
from fsqa.tracking.weights import discard_weights

log = logging.getLogger(__name__)

# A trial that takes its worker down this often, as running out of memory can, has failed.
DEATHS_PER_TRIAL = 3


class TrialRunner:
    def __init__(self, search: Search, trial: optuna.Trial, advance: Advance) -> None:
        self.search, self.trial, self.plan = search, trial, search.plan
        self.label = f"{search.domain} #{trial.number}"
        self._advance, self._done = advance, 0.0

    def run(self, invocation: str) -> str | None:
        """Gives the cause, if the trial failed. An outage leaves it to be taken up again.

        `invocation` names one `study run` command, within which lost workers are counted.
        """
        settings = ", ".join(f"{k}={v}" for k, v in self.trial.user_attrs["config"].items())
        log.info("trial %s starts: %s", self.label, settings or "no searched parameters")
        study, cause = self.search.study, None
        try:
            self._count_attempt(invocation)
            values = [self._value(self._run_seed(n)) for n in range(self.plan.spec.repeats)]
        except Stopped:
            outcome = study.tell(self.trial, state=TrialState.PRUNED)
        except Exception as error:
            if is_outage(error):
                raise
            log.debug("the failure came from here", exc_info=True)
            self.trial.set_user_attr("cause", cause := describe(error))
            outcome = study.tell(self.trial, state=TrialState.FAIL)
        else:
            self.trial.set_user_attr("values", values)
            outcome = study.tell(self.trial, fmean(values))
        self.search.announce(outcome)
        self._reach(1)
        return cause

    def _run_seed(self, repeat: int) -> Result:
        """A run that had finished before a kill is not run again."""
        plan, key, attrs = self.plan, self._run_key(repeat), self.trial.user_attrs
        if run := key.finished():
            result = Result(run, run.history(plan.metric))
        else:
            prepared = plan.prepare(self.search.domain, attrs["config"], repeat)
            trial = Trial(plan.metric, partial(self._report, repeat), self.search.baseline)
            run, earlier = key.open(), attrs.get("runs", [])
            self.trial.set_user_attr("runs", [*earlier[:repeat], run.id, *earlier[repeat + 1 :]])
            if not repeat:
                self.trial.set_user_attr("run_id", run.id)
            result = execute(plan.recipe, prepared, run, trial)
        if repeat:
            discard_weights(run)
        elif plan.spec.patience and not plan.project:
            self.trial.set_user_attr(UNTRAINED, result.curve.get(0))
        return result

    def _value(self, result: Result) -> float:
        values = [result.curve[step] for step in sorted(result.curve)]
        if not values or not all(map(math.isfinite, values)):
            raise FsqaError(f"the run logged no finite {self.plan.metric}")
        if self.plan.at == "last":
            return values[-1]
        return max(values) if self.plan.spec.objective.direction == "maximize" else min(values)

    def _report(self, repeat: int, step: Step) -> bool:
        """Tells Optuna of a step, and says whether to prune. Only the first seed is judged."""
        share = step.number / step.last if step.last else 0
        self._reach((repeat + share) / self.plan.spec.repeats)
        if repeat:
            return False
        if step.rows:
            return step.number != step.last and self._is_behind(step.rows)
        if step.last and EPOCHS not in self.trial.user_attrs:
            self.trial.set_user_attr(EPOCHS, step.last)
        if step.loss is not None and step.number == 1:
            self.trial.set_user_attr(FIRST_LOSS, step.loss)
        if step.number not in self.search.trials[self.trial.number].intermediate_values:
            self.trial.report(step.value, step.number)
        # At its end there is nothing left to save. Where that is unknown, others' ends tell.
        ends = {step.last} if step.last else {t.last_step for t in by_value(self.search.study)}
        has_more = step.number not in ends and any(step.number < end for end in ends if end)
        return has_more and self.trial.should_prune()

    def _is_behind(self, rows: Rows) -> bool:
        """Racing: whether the best trial so far leads by about a standard error on these folds."""
        spec, leader = self.plan.spec, winner_of(self.search.study)
        races = self.plan.metric.startswith("dev/") and spec.objective.direction == "maximize"
        if spec.pruner == "none" or not (races and leader):
            return False
        whole = compare_scores(kept_scores(Run(leader.user_attrs["run_id"]), "dev"), rows)[-1]
        value, high = whole["gain"]["value"], whole["gain"]["high"]
        # A 90% interval reaches about 1.65 standard errors.
        return high is not None and value + (high - value) / 1.65 < 0

    def _count_attempt(self, invocation: str) -> None:
        counted_in, count = self.trial.user_attrs.get("attempts", ("", 0))
        count = count if counted_in == invocation else 0
        self.trial.set_user_attr("attempts", (invocation, count + 1))
        if count >= DEATHS_PER_TRIAL:
            cause = f"its worker died {count} times, perhaps out of memory"
            for repeat in range(self.plan.spec.repeats):
                self._run_key(repeat).close_dead(cause)
            raise FsqaError(cause)

    def _run_key(self, repeat: int) -> RunKey:
        search, number = self.search, self.trial.number
        name = f"{self.label} seed {repeat + 1}" if repeat else self.label
        tags = {"fsqa.domain": search.domain, "fsqa.trial": str(number)}
        parent = self.trial.user_attrs.get("run_id") if repeat else search.metadata.run_id
        return search.metadata.run_key([search.name, number, repeat], name, parent, tags)

    def _reach(self, share: float) -> None:
        self._advance((share - self._done) * self.search.cost)
        self._done = share
