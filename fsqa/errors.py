"""Failures that are explained in a line rather than a traceback."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from pydantic import ValidationError


class FsqaError(Exception):
    """The work was started and could not be finished."""


class InputError(FsqaError):
    """A file, name or setting that the user gave cannot be used."""


class Stopped(Exception):
    """A listener ended a run early, on purpose."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the closest known one, else all of them."""
    names = sorted(known)
    if close := get_close_matches(name, names, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(names)}" if names else "there are none yet"


def require_known(place: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise InputError(f"{place}: there is no {name!r}; {suggest(name, known)}")


@contextmanager
def located(source: str = "", key: str = "") -> Iterator[None]:
    """Turns a validation failure into `SOURCE: KEY.path.to.value: cause`."""
    try:
        yield
    except ValidationError as error:
        problem = error.errors()[0]
        path = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in problem["loc"])
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] != "value_error" and isinstance(problem["input"], str | int | float):
            cause += f", not {problem['input']!r:.80}"
        parts = (source, (key + path).lstrip("."), cause)
        raise InputError(": ".join(part for part in parts if part)) from None
