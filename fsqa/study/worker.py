"""The worker, which takes trials until every search has its budget. It may be a process too."""

import logging
import math
import os
import signal
import sys
import threading
import time
from contextlib import nullcontext, suppress
from datetime import timedelta
from functools import cache
from pathlib import Path

from optuna.trial import TrialState

from fsqa import folders, interrupts, progress
from fsqa.errors import FsqaError, InputError, describe
from fsqa.processes import receive_job, tune_process
from fsqa.projects.functions import Function
from fsqa.projects.mlproject import Project
from fsqa.recipes.execution import GIVEN_UP
from fsqa.registry.foreign import logged_model_of
from fsqa.study.metadata import read_studies
from fsqa.study.plan import Plan
from fsqa.study.pools import fetch_inputs
from fsqa.study.preflight import require_device
from fsqa.study.search import Search, open_searches
from fsqa.study.spec import Spec
from fsqa.study.storage import Storage, quiet_optuna
from fsqa.study.trial import OVERRUN_SECONDS, TimeLimit, TrialRunner
from fsqa.tracking.runs import Run

log = logging.getLogger(__name__)

FAILURES_IN_A_ROW, _FAILURES_OF_A_FUNCTION = 3, 20
_POLL_SECONDS = 0.25


def work(searches: list[Search], invocation: str, deadline: float) -> None:
    """No trial but a search's first starts if the last one's time would take it past `deadline`."""
    failures, left = 0, sum(search.remaining_cost() for search in searches)

    def drain(search: Search, until: float, advance: progress.Advance) -> None:
        nonlocal failures
        took, is_checked = 0.0, False
        limit = TimeLimit(until or deadline, deadline + OVERRUN_SECONDS)
        while True:
            interrupts.check()
            started = time.time()
            may_add = started + took < until or not (search.busy() or search.has_completed())
            with search.claim(may_add=may_add) as claim:
                if claim is None:
                    return
                cause = TrialRunner(search, claim, advance, limit).run(invocation)
            search.keep_best(claim.trial)
            if not is_checked and claim.trial.state == TrialState.COMPLETE:
                is_checked = True
                _warn_if_no_model(search.plan, Run(claim.trial.user_attrs["run_id"]))
            took = math.inf if GIVEN_UP in claim.trial.user_attrs else time.time() - started
            if math.isfinite(deadline):
                log.info(
                    "%s of the time is left",
                    timedelta(seconds=max(round(deadline - time.time()), 0)),
                )
            failures = failures + 1 if cause else 0
            # A function that has worked is failing in one part of its space, and costs little.
            has_worked = cause and search.plan.spec.function and search.has_completed()
            if failures >= (_FAILURES_OF_A_FUNCTION if has_worked else FAILURES_IN_A_ROW):
                raise FsqaError(f"stopped after {failures} failed trials in a row: {cause}")

    # Limited time goes to the domains that were added since the study last ended, if there are any.
    added = [search for search in searches if search.domain not in search.metadata.concluded]
    due = added if added and math.isfinite(deadline) else searches
    if math.isfinite(deadline):  # What the cheap searches leave goes to the dear ones.
        due = sorted(due, key=lambda search: search.cost)
    # Under a time limit, the trials that are left say nothing of the time that is.
    bar = progress.bar(f"study {searches[0].metadata.name}", left)
    with nullcontext(lambda amount: None) if math.isfinite(deadline) else bar as advance:
        for at, search in enumerate(due):
            # The time left is shared among the searches left.
            now = time.time()
            drain(search, now + (deadline - now) / (len(due) - at), advance)
        # Others' trials are watched to their end, and taken over if their worker dies.
        while busy := [search for search in searches if search.busy()]:
            time.sleep(_POLL_SECONDS)
            for search in busy:
                drain(search, 0, advance)


def _warn_if_no_model(plan: Plan, run: Run) -> None:
    """Now, and not after all the trials have run."""
    try:
        if plan.spec.register_as and not plan.trains:
            logged_model_of(run)
    except InputError as error:
        log.warning("`register` will fail unless the winner logs a model: %s", error)


def _work_as_process() -> None:
    """Stops once its launcher, or the command that submitted the study, is gone."""
    # Both may go at once, and a second signal would not wait for a safe point.
    stop = cache(lambda: os.kill(os.getpid(), signal.SIGTERM))
    job = receive_job(stop)
    storage, spec = Storage(job["storage"]), Spec.parse(job["spec"])

    def watch_submitter() -> None:
        while True:
            with suppress(Exception), storage.lock(job["invocation"], wait=False) as free:
                if free:
                    return stop()
            time.sleep(_POLL_SECONDS)

    threading.Thread(target=watch_submitter, daemon=True).start()
    folders.COPIES.update(fetch_inputs(job["inputs"]))
    metadata = read_studies(storage)[spec.name]
    project = job["project"] and Project(**job["project"])
    function = job["function"] and Function.unpacked(job["function"])
    plan = Plan(spec, Path(job["root"]), metadata, project, function, job["revisions"])
    require_device(plan)
    with interrupts.deferred(), quiet_optuna():
        work(open_searches(plan, metadata, storage), job["invocation"], job["deadline"])


if __name__ == "__main__":
    # The submitter has given the warnings about the data, and reads trials' fates from Optuna.
    logging.getLogger("fsqa").setLevel(logging.ERROR)
    tune_process()
    interrupts.handle_interrupts()
    try:
        _work_as_process()
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        print(describe(error), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
