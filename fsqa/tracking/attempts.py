"""Runs that can be found again after a kill, and carried on from their last checkpoint."""

import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fsqa.errors import DamagedFile, FsqaError, Pruned, describe, is_outage
from fsqa.tracking import store
from fsqa.tracking.provenance import PROCESS, this_process
from fsqa.tracking.runs import CAUSE, Run, find_runs

if TYPE_CHECKING:
    from fsqa.engine.checkpoint import LoopState

log = logging.getLogger(__name__)

RUN_KEY = "fsqa.slot"
DIED = "its process died"
# The artifact folder of the run's last whole checkpoint.
CHECKPOINT = "fsqa.checkpoint"
CHECKPOINTS = "checkpoints"
# On a cross-validated run: how many folds it has finished.
FOLDS_DONE = "fsqa.folds_done"


@dataclass(frozen=True)
class RunKey:
    """Names a piece of work, so that every attempt at it is found. The caller holds its lock."""

    experiment: str
    name: str
    key: str
    tags: Mapping[str, str] = field(default_factory=dict)

    def runs(self) -> list[Run]:
        return find_runs(self.experiment, {RUN_KEY: self.key})

    def finished(self) -> Run | None:
        return next((run for run in self.runs() if run.status == "FINISHED"), None)

    def close_dead(self, cause: str = DIED) -> None:
        for run in self.runs():
            if run.status == "RUNNING":
                run.set_tags({CAUSE: cause})
                run.set_status("KILLED")

    def open(self) -> Run:
        """Reopens an attempt that left a checkpoint, or else starts a new run."""
        store.client(create=True)
        self.close_dead()
        for run in self.runs():
            if run.status != "FINISHED" and CHECKPOINT in run.tags:
                run.delete_tag(CAUSE)
                run.set_status("RUNNING")
                return run
        return self.start(store.experiment_id(self.experiment), {})

    def start(self, experiment_id: str, tags: Mapping[str, str]) -> Run:
        """A new run, for work that is known to have had no attempt."""
        own = {**tags, **self.tags, RUN_KEY: self.key, PROCESS: this_process()}
        return Run.start(experiment_id, self.name, own)


@contextmanager
def ending(run: Run) -> Iterator[Run]:
    """Ends the run as the block ends. A checkpoint stays only where another try could use it."""
    try:
        if not run.created:
            run.set_tags({PROCESS: this_process()})
        yield run
    except BaseException as error:
        if not run.exists:
            raise FsqaError(f"the run {run.id} was deleted while it ran") from None
        interrupted = not isinstance(error, Exception) or is_outage(error)
        if not interrupted:
            drop_checkpoint(run)
        run.set_tags({CAUSE: describe(error)})
        run.set_status("KILLED" if interrupted or isinstance(error, Pruned) else "FAILED")
        raise
    drop_checkpoint(run)
    run.set_status("FINISHED")


def finish_fold(run: Run, fold: int) -> None:
    """Finished folds are a checkpoint too, by which the run is reopened after a kill."""
    run.has_checkpointed = True
    run.set_tags({FOLDS_DONE: fold + 1, CHECKPOINT: CHECKPOINTS})
    run.delete_files(CHECKPOINTS)


def drop_checkpoint(run: Run) -> None:
    if run.created and not run.has_checkpointed:
        return
    run.delete_tag(CHECKPOINT)
    run.delete_files(CHECKPOINTS)


class RunCheckpointer:
    """Checkpoints to the run's artifacts, so that a worker on any machine can carry on."""

    def __init__(self, run: Run, fold: int | None = None) -> None:
        self._run = run
        self._prefix = f"{CHECKPOINTS}/" + ("epoch-" if fold is None else f"fold-{fold}-epoch-")
        self._interval = float(os.environ.get("FSQA_CHECKPOINT_SECONDS") or 120)
        self._saved = time.monotonic()

    def restore(self, state: LoopState) -> None:
        if self._run.created:
            return
        if not (path := self._run.tags.get(CHECKPOINT, "")).startswith(self._prefix):
            return
        with suppress(DamagedFile):
            if path in self._run.list_files(CHECKPOINTS):
                with self._run.fetching(path) as folder:
                    state.load(folder)
                log.info("continuing the run %s after epoch %d", self._run.id, state.epoch)
                return
        log.warning("the checkpoint of the run %s is damaged, so it starts again", self._run.id)
        drop_checkpoint(self._run)

    def offer(self, state: LoopState) -> None:
        if time.monotonic() - self._saved < self._interval:
            return
        path, earlier = f"{self._prefix}{state.epoch}", self._run.tags.get(CHECKPOINT)
        self._run.has_checkpointed = True
        with self._run.logging_folder(path) as folder:
            state.save(folder)
        self._run.set_tags({CHECKPOINT: path})
        self._run.flush()
        if earlier and earlier != CHECKPOINTS:
            self._run.delete_files(earlier)
        self._saved = time.monotonic()
