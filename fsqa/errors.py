"""Failures that are explained in a line rather than a traceback."""

import re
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


def describe(error: BaseException) -> str:
    """One cause, fit for a tag or a message."""
    if not isinstance(error, Exception):
        return "interrupted"
    ours = isinstance(error, FsqaError | Stopped)
    return redact(str(error) if ours else f"{type(error).__name__}: {error}")[:4000]


def redact(text: str) -> str:
    """Hides the passwords and tokens in any URLs."""
    text = re.sub(r"(://[^\s/:@]*):\S+@", r"\1:***@", text)
    text = re.sub(r"(https?://)[^\s/:@]+@", r"\1***@", text)
    return re.sub(
        r"(?i)([?&][\w-]*(password|token|signature|sig|key|secret)=)[^\s&'\"]+", r"\1***", text
    )


def is_outage(error: BaseException | None) -> bool:
    """A full disk, an unreachable store or what an interrupt broke: none is the run's fault."""
    while error:
        if isinstance(error, KeyboardInterrupt):
            return True
        # SQLite and safetensors say it only in words, and MLflow wraps what it meets.
        if re.search("No space left|disk is full|Disk quota|File too large|disk I/O", str(error)):
            return True
        if type(error).__name__ in ("OperationalError", "StorageInternalError", "MaxRetryError"):
            return True
        error = error.__cause__ or error.__context__
    return False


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
