"""Ctrl-C and SIGTERM, raised only where the stores can take it."""

import os
import signal
import threading
import time
import traceback
from types import FrameType

# Raised in these, an interrupt turns into another error or leaves the database locked.
_DELICATE = ("sqlalchemy.", "mlflow.store.", "optuna.storages.", "fsqa.tracking.slots")
# A store that does not answer must not make the program unstoppable.
_PATIENCE_SECONDS = 3
_RETRY_SECONDS = 0.005


def handle_interrupts() -> None:
    """Makes both signals a KeyboardInterrupt, held back until a call to a store has returned."""
    since: float | None = None

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal since
        since = since or time.monotonic()
        if _is_delicate(frame) and time.monotonic() - since < _PATIENCE_SECONDS:
            threading.Timer(_RETRY_SECONDS, os.kill, [os.getpid(), number]).start()
            return
        since = None
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, handle)
    # A shell's background job is meant to ignore Ctrl-C.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, handle)


def _is_delicate(frame: FrameType | None) -> bool:
    """A finaliser counts too, as Python discards what is raised in one."""
    return any(
        caller.f_globals.get("__name__", "").startswith(_DELICATE)
        or caller.f_code.co_name == "__del__"
        for caller, _ in traceback.walk_stack(frame)
    )
