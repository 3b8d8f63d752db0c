"""Running one trial: an MLflow run for each of its seeds, and the outcome told to Optuna."""

import logging
import math
from dataclasses import dataclass
from statistics import fmean

import optuna
from optuna.trial import TrialState

from fsqa.errors import FsqaError, Stopped, describe, is_outage
from fsqa.jobs.context import Context
from fsqa.jobs.workbench import Workbench
from fsqa.progress import Advance
from fsqa.sweep.pruning import EPOCHS, FIRST_LOSS
from fsqa.sweep.ranking import by_value
from fsqa.sweep.record import Record
from fsqa.sweep.search import Search
from fsqa.tracking.models import discard_weights
from fsqa.tracking.runs import Run
from fsqa.tracking.slots import Place

log = logging.getLogger(__name__)

# A trial that takes its worker down this often, as running out of memory can, has failed.
DEATHS_PER_TRIAL = 3


@dataclass
class TrialRunner:
    search: Search
    trial: optuna.Trial
    record: Record
    bench: Workbench
    advance: Advance
    # Names one `study run` command, within which a trial's lost workers are counted.
    invocation: str

    def __post_init__(self) -> None:
        self.spec, self.target = self.search.plan.spec, self.search.plan.target
        self.config = self.trial.user_attrs["config"]
        self.label = f"{self.search.part.name} #{self.trial.number}"
        self._done = 0.0

    def run(self) -> str | None:
        """The cause, if the trial failed. An interruption leaves it to be taken up again."""
        settings = ", ".join(f"{name}={value}" for name, value in self.config.items())
        log.info("trial %s starts: %s", self.label, settings or "no searched parameters")
        study, cause = self.search.study, None
        try:
            self._count_attempt()
            values = [self._repeat(repeat) for repeat in range(self.spec.repeats)]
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

    def _count_attempt(self) -> None:
        invocation, count = self.trial.user_attrs.get("attempts", ("", 0))
        count = count if invocation == self.invocation else 0
        self.trial.set_user_attr("attempts", (self.invocation, count + 1))
        if count >= DEATHS_PER_TRIAL:
            cause = f"its worker died {count} times, perhaps out of memory"
            for repeat in range(self.spec.repeats):
                self._place(repeat).close_dead(cause)
            raise FsqaError(cause)

    def _place(self, repeat: int) -> Place:
        name = self.label + f" seed {repeat + 1}" * bool(repeat)
        tags = {"fsqa.domain": self.search.part.name, "fsqa.trial": str(self.trial.number)}
        parent = self.trial.user_attrs.get("run_id") if repeat else self.record.run_id
        return self.record.place([self.search.name, self.trial.number, repeat], name, parent, tags)

    def _repeat(self, repeat: int) -> float:
        """The objective at its best or last step. A finished run is not run again."""

        def started(run: Run) -> None:
            earlier = self.trial.user_attrs.get("runs", [])
            self.trial.set_user_attr("runs", [*earlier[:repeat], run.id, *earlier[repeat + 1 :]])
            if not repeat:
                self.trial.set_user_attr("run_id", run.id)

        def watch(step: int, value: float, steps: int | None, loss: float | None) -> bool:
            self._reach((repeat + (step / steps if steps else 0)) / self.spec.repeats)
            if repeat:
                return False
            if loss is not None and step == 1:
                self.trial.set_user_attr(FIRST_LOSS, loss)
            if steps and EPOCHS not in self.trial.user_attrs:
                self.trial.set_user_attr(EPOCHS, steps)
            trials = self.search.trials
            if step not in trials[self.trial.number].intermediate_values:
                self.trial.report(value, step)
            # At its end there is nothing left to save. Where that is unknown, others' ends tell.
            ends = {steps} if steps else {t.last_step for t in by_value(self.search.study)}
            has_more = step not in ends and any(step < end for end in ends if end)
            return has_more and self.trial.should_prune()

        place = self._place(repeat)
        if not (run := place.finished()):
            baseline = self.search.baseline(self.record, self.bench)
            context = Context(self.bench, place, is_trial=True, on_start=started, baseline=baseline)
            run = self.target.run(self.search.part.name, self.config, repeat, context, watch)
        if repeat:
            discard_weights(run)
        values = list(run.history(self.target.metric).values())
        if not values or not all(map(math.isfinite, values)):
            raise FsqaError(f"the run logged no finite {self.target.metric}")
        if self.target.at == "last":
            return values[-1]
        return max(values) if self.spec.objective.direction == "maximize" else min(values)

    def _reach(self, share: float) -> None:
        self.advance((share - self._done) * self.search.part.cost)
        self._done = share
