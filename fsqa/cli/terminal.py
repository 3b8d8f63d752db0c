"""Messages and progress on stderr: live in a terminal, plain lines anywhere else."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from importlib import import_module

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from fsqa import progress
from fsqa.errors import redact

# Markup is off everywhere, so that a user's "[bold]" stays text.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True, soft_wrap=True)

_SECONDS_BETWEEN_LINES = 30


def printable(value: object) -> str:
    """The text with its control characters escaped, since a terminal would obey them."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda m: repr(m[0])[1:-1], str(value))


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else None
        err.print(printable(redact(self.format(record))), style=style)


@contextmanager
def reporting(*, verbose: bool) -> Iterator[None]:
    logger, handler = logging.getLogger("fsqa"), _Messages()
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
    logger.addHandler(handler)
    try:
        with progress.shown_on(_LiveBars().bar if err.is_terminal else _plain_bar):
            yield
    finally:
        logger.removeHandler(handler)


def import_slowly(module: str) -> None:
    """Imports a module that needs torch, which takes seconds, and says so in a terminal."""
    with err.status("loading torch and transformers") if err.is_terminal else nullcontext():
        import_module(module)


class _LiveBars:
    def __init__(self) -> None:
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            TextColumn("left"),
            console=err,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=24 * 3600,
        )

    @contextmanager
    def bar(self, label: str, total: float) -> Iterator[progress.Advance]:
        self._bars.start()
        task = self._bars.add_task(printable(label), total=total)
        self._bars.advance(task, 0)  # The speed is measured from the first sample.
        try:
            yield lambda amount: self._bars.advance(task, amount)
        finally:
            self._bars.remove_task(task)
            if not self._bars.tasks:
                self._bars.stop()


@contextmanager
def _plain_bar(label: str, total: float) -> Iterator[progress.Advance]:
    started = printed = time.monotonic()
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done, printed
        done, now = done + amount, time.monotonic()
        if now - printed >= _SECONDS_BETWEEN_LINES and 0 < done < total:
            left = timedelta(seconds=round((now - started) * (total - done) / done))
            err.print(printable(f"{label}: {done / total:.0%}, about {left} left"))
            printed = now

    yield advance
