"""Running one trial: an MLflow run for each of its seeds, and the outcome told to Optuna."""

import errno
import logging
from statistics import fmean

import optuna
from optuna.trial import TrialState

from fsqa.data.examples import digest
from fsqa.engine.task import EpochReport
from fsqa.errors import Stopped
from fsqa.jobs.context import Context
from fsqa.jobs.workbench import Workbench
from fsqa.progress import Advance
from fsqa.sweep.record import Record
from fsqa.sweep.runs import finished_run, place_in_study
from fsqa.sweep.search import Search
from fsqa.tracking.models import discard_weights
from fsqa.tracking.runs import Run, describe

log = logging.getLogger(__name__)


class TrialRunner:
    def __init__(
        self,
        search: Search,
        trial: optuna.Trial,
        record: Record,
        bench: Workbench,
        advance: Advance,
    ) -> None:
        self.search, self.trial, self.record, self.bench = search, trial, record, bench
        self.spec, self.target = search.plan.spec, search.plan.target
        self.config = trial.user_attrs["config"]
        self.label = f"{search.part.name} #{trial.number}"
        self._advance, self._left = advance, search.part.cost

    def run(self) -> str | None:
        """The cause, if the trial failed. An interruption leaves it to be taken up again."""
        settings = ", ".join(f"{name}={value}" for name, value in self.config.items())
        log.info("trial %s of %d: %s", self.label, self.search.plan.budget, settings or "defaults")
        cause = None
        try:
            values = [self._repeat(repeat) for repeat in range(self.spec.repeats)]
        except Stopped:
            self.search.study.tell(self.trial, state=TrialState.PRUNED)
            log.info("trial %s was pruned", self.label)
        except Exception as error:
            if _is_full_disk(error):
                raise
            self.trial.set_user_attr("cause", cause := describe(error))
            self.search.study.tell(self.trial, state=TrialState.FAIL)
            log.warning("trial %s failed: %s", self.label, cause)
            log.debug("the failure came from here", exc_info=True)
        else:
            self.trial.set_user_attr("values", values)
            self.search.study.tell(self.trial, fmean(values))
            log.info("trial %s: %s %.4g", self.label, self.target.metric, fmean(values))
        self._advance(self._left)
        return cause

    def _repeat(self, repeat: int) -> float:
        """The objective at its best epoch. A run that had already finished is not run again."""
        name = self.label + f" seed {repeat + 1}" * bool(repeat)
        slot = digest([self.search.name, self.trial.number, repeat])
        tags = {"fsqa.domain": self.search.part.name, "fsqa.trial": str(self.trial.number)}
        parent = self.trial.user_attrs["run_id"] if repeat else self.record.run_id
        place = place_in_study(self.record, slot, name, parent, tags)

        def started(run: Run) -> None:
            if not repeat:
                self.trial.set_user_attr("run_id", run.id)

        if not (run := finished_run(place)):
            listeners = [self._progress] if repeat else [self._progress, self._prune]
            context = Context(self.bench, place, listeners, is_trial=True, on_start=started)
            run = self.target.run(self.search.part.name, self.config, repeat, context)
        if repeat:
            discard_weights(run)
        best = max if self.spec.objective.direction == "maximize" else min
        return best(run.history(self.target.metric).values())

    def _progress(self, report: EpochReport) -> None:
        if report.epoch:
            share = self.search.part.cost / (self.target.epochs(self.config) * self.spec.repeats)
            self._left -= share
            self._advance(share)

    def _prune(self, report: EpochReport) -> None:
        # Epoch 0 is the same for every trial, and after the last there is nothing to save.
        if not report.epoch:
            return
        if report.epoch not in self.search.trials[self.trial.number].intermediate_values:
            self.trial.report(report.metrics[self.target.metric], report.epoch)
        if report.epoch < self.target.epochs(self.config) and self.trial.should_prune():
            raise Stopped(f"pruned after epoch {report.epoch}")


def _is_full_disk(error: BaseException | None) -> bool:
    """That is not the trial's fault. SQLite and safetensors say it only in words."""
    while error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            return True
        if "disk is full" in str(error) or "No space left" in str(error):
            return True
        error = error.__cause__ or error.__context__
    return False
