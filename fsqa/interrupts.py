"""Ctrl-C and SIGTERM. While a run is being written, they wait for a point that is safe to stop at.

Raised inside a database call, an interrupt can leave the store locked or a run marked as running.
"""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# A store that does not answer must not make the program unstoppable.
_PATIENCE_SECONDS = 3

_depth = 0
# Sends the signal again, while one is waiting.
_waiting: threading.Timer | None = None


def handle_interrupts() -> None:
    """Makes both signals a KeyboardInterrupt."""
    signal.signal(signal.SIGTERM, _handle)
    # A shell's background job is meant to ignore Ctrl-C.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, _handle)


def _handle(number: int, frame: FrameType | None) -> None:
    global _waiting
    check()  # A second signal does not wait.
    if not _depth:
        raise KeyboardInterrupt
    _waiting = threading.Timer(_PATIENCE_SECONDS, os.kill, [os.getpid(), number])
    _waiting.daemon = True
    _waiting.start()


def check() -> None:
    """A safe point: raises the interrupt that is waiting, if there is one."""
    global _waiting
    if _waiting:
        _waiting.cancel()
        _waiting = None
        raise KeyboardInterrupt


@contextmanager
def deferred() -> Iterator[None]:
    """In this block, an interrupt waits for the next `check`, or for the block's end."""
    global _depth
    _depth += 1
    try:
        yield
    finally:
        _depth -= 1
    check()
