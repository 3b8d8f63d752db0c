"""Progress of long work. Like logging, it goes nowhere until a program installs a display."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

from fsqa import interrupts

Advance = Callable[[float], None]
Display = Callable[[str, float], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextmanager
def bar(label: str, total: float) -> Iterator[Advance]:
    """Opens a bar of `total` units. Gives the function that moves it, which is safe to stop in."""
    display = _display.get()
    with display(label, total) if display else nullcontext(None) as show:

        def advance(amount: float) -> None:
            interrupts.check()
            if show:
                show(amount)

        yield advance


def each[T](label: str, items: Sequence[T]) -> Iterator[T]:
    """The items, with a bar over them."""
    with bar(label, len(items)) as advance:
        for item in items:
            yield item
            advance(1)


@contextmanager
def shown_on(display: Display) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
