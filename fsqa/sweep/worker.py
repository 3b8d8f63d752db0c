"""The worker: it takes trials until every search has its budget."""

import time
from itertools import islice

from fsqa import progress
from fsqa.errors import FsqaError
from fsqa.jobs.workbench import Workbench
from fsqa.sweep.ranking import by_value, ranked
from fsqa.sweep.record import Record
from fsqa.sweep.search import Search
from fsqa.sweep.trial import TrialRunner
from fsqa.tracking.models import discard_weights
from fsqa.tracking.runs import WINNER, Run

FAILURES_IN_A_ROW = 3


def work(
    searches: list[Search], record: Record, bench: Workbench, invocation: str, deadline: float
) -> None:
    """No trial starts after `deadline`, a Unix time, except a search's first."""
    failures, left = 0, sum(search.remaining_cost() for search in searches)

    def drain(search: Search, until: float, advance: progress.Advance) -> None:
        nonlocal failures
        while True:
            may_add = time.time() < until or not (search.busy() or by_value(search.study))
            with search.claim(may_add=may_add) as trial:
                if trial is None:
                    return
                cause = TrialRunner(search, trial, record, bench, advance, invocation).run()
            keep_best(search)
            failures = failures + 1 if cause else 0
            if failures == FAILURES_IN_A_ROW:
                raise FsqaError(f"stopped after {failures} failed trials in a row: {cause}")

    with progress.bar(f"study {record.name}", left) as advance:
        for at, search in enumerate(searches):
            # The time left is shared among the searches left.
            now = time.time()
            drain(search, now + (deadline - now) / (len(searches) - at), advance)
        # Others' trials are watched to their end, and taken over if their worker dies.
        while busy := [search for search in searches if search.busy()]:
            time.sleep(0.2)
            for search in busy:
                drain(search, 0, advance)


def keep_best(search: Search) -> None:
    """Marks the winner, and deletes the weights of the trials outside the best `keep`."""
    with search.storage.lock(search.name):
        best = islice(ranked(search.study), search.plan.spec.keep)
        if not (kept := [trial.user_attrs["run_id"] for trial in best]):
            return
        runs = [trial.user_attrs["run_id"] for trial in by_value(search.study)]
        state = search.study.user_attrs.get("fsqa.kept", {"winner": None, "dropped": []})
        dropped = runs[runs.index(kept[-1]) + 1 :]
        if kept[0] != state["winner"]:
            Run(kept[0]).set_tags({WINNER: "true"})
            for run in map(Run, {*kept[1:], *dropped} - set(state["dropped"])):
                if run.exists:
                    run.delete_tag(WINNER)
        for run in map(Run, set(dropped) - set(state["dropped"])):
            if run.exists:
                discard_weights(run)
        search.study.set_user_attr("fsqa.kept", {"winner": kept[0], "dropped": dropped})
