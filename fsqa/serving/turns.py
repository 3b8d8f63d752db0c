"""Sharing one model among requests, so that a large one cannot hold up a small one."""

import heapq
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from fsqa import progress

# A job keeps its turn for at least this long.
_SLICE_SECONDS = 0.1


class Abandoned(Exception):
    """Nobody is waiting for the work any more."""


class Turns:
    """Jobs run one at a time, since the model fills every core by itself.

    A job gives way at each step of its progress, to whichever has had the least time so far.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        # The seconds that each job has had, and its number.
        self._waiting: list[tuple[float, int]] = []
        self._numbers = count()
        self._taken = False

    def run[T](self, work: Callable[[], T], abandoned: threading.Event) -> T:
        number, used, since = next(self._numbers), 0.0, 0.0

        def take() -> None:
            nonlocal since
            with self._changed:
                heapq.heappush(self._waiting, (used, number))
                self._changed.wait_for(lambda: not self._taken and self._waiting[0][1] == number)
                heapq.heappop(self._waiting)
                self._taken, since = True, time.monotonic()

        def give_way(amount: float) -> None:
            nonlocal used
            if self._waiting and time.monotonic() - since > _SLICE_SECONDS:
                used += time.monotonic() - since
                self._release()
                take()
            if abandoned.is_set():
                raise Abandoned

        @contextmanager
        def steps(label: str, total: float) -> Iterator[progress.Advance]:
            give_way(0)
            yield give_way

        take()
        try:
            with progress.shown_on(steps):
                return work()
        finally:
            self._release()

    def _release(self) -> None:
        with self._changed:
            self._taken = False
            self._changed.notify_all()
