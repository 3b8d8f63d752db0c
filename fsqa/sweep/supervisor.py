"""Keeping a worker in each of a pool's seats until the study's trials are done."""

import logging
import time
from concurrent.futures import Future

from fsqa import progress
from fsqa.errors import FsqaError, InputError
from fsqa.sweep.pools import Exit, Job, Pool
from fsqa.sweep.search import Search

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
# Deaths of one seat's worker, with no trial finished in between, that stop the study.
_DEATHS_IN_A_ROW = 5


def supervise(pool: Pool, job: Job, searches: list[Search]) -> None:
    budget = searches[0].plan.budget
    running: dict[str, Future[Exit]] = {}
    retired: set[str] = set()
    deaths: dict[str, int] = {}
    seen = {(s.name, t.number) for s in searches for t in s.trials if t.state.is_finished()}
    left = sum(search.remaining_cost() for search in searches)
    if not pool.seats():
        log.info("waiting for a worker to join the scheduler")

    with progress.bar(f"study {searches[0].plan.spec.name}", left) as advance:
        while True:
            complete = all(search.finished() >= budget for search in searches)
            for search in searches:
                for trial in search.trials:
                    if trial.state.is_finished() and (search.name, trial.number) not in seen:
                        seen.add((search.name, trial.number))
                        search.announce(trial)
                        advance(search.part.cost)
                        deaths.clear()
            # Workers leave before the budget is spent only when the time is up.
            if complete or (retired and not running and not any(s.busy() for s in searches)):
                return
            seats = pool.seats()
            for seat, future in list(running.items()):
                if seat not in seats:
                    log.warning("%s has left; another worker will take over its trial", seat)
                    running.pop(seat).cancel()
                elif future.done() and _left_cleanly(seat, running.pop(seat), deaths):
                    retired.add(seat)
            if not running and any(search.busy() for search in searches):
                retired.clear()
            for seat in seats.keys() - running.keys() - retired:
                running[seat] = pool.submit(seat, job, seats[seat])
            time.sleep(_POLL_SECONDS)


def _left_cleanly(seat: str, future: "Future[Exit]", deaths: dict[str, int]) -> bool:
    """False for a worker that was killed and can be started again. Its own errors are raised."""
    try:
        status, output = future.result()
    except Exception as error:
        status, output = -1, repr(error)
    if status in (1, 2):
        raise (InputError if status == 2 else FsqaError)(f"{seat}: {output}")
    if status:
        deaths[seat] = deaths.get(seat, 0) + 1
        if deaths[seat] >= _DEATHS_IN_A_ROW:
            raise FsqaError(f"{seat} died {deaths[seat]} times in a row: {output}")
        log.warning("%s died with status %d, and is started again", seat, status)
    return not status
