"""Progress of long work. Like logging, it goes nowhere until a program installs a display."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]
Display = Callable[[str, float], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def bar(label: str, total: float) -> AbstractContextManager[Advance]:
    """Opens a bar of `total` units, and gives the function that moves it forward."""
    display = _display.get()
    return display(label, total) if display else nullcontext(lambda amount: None)


@contextmanager
def shown_on(display: Display) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
