"""Failures that are explained in a line rather than a traceback."""

import errno
import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MACHINE_ERRNOS = (*DISK_FULL, errno.EIO, errno.EROFS, errno.EACCES, errno.EMFILE, errno.ENFILE)
_MACHINE_TYPES = (
    "ConnectionError",
    "InterfaceError",
    "MaxRetryError",
    "OperationalError",
    "StorageInternalError",
    "TimeoutError",
    "TransportError",
)


class FsqaError(Exception):
    """The work was started and could not be finished."""


class InputError(FsqaError):
    """A file, name or setting that the user gave cannot be used."""


class DamagedFile(InputError):
    """A file that fsqa stored is missing, or is no longer what was written."""

    def __init__(self, file: object, cause: object, remedy: str) -> None:
        super().__init__(f"{file}: is damaged ({cause}); {remedy}")


class Pruned(Exception):
    """A study pruned the run."""


def describe(error: BaseException) -> str:
    """One cause, fit for a tag or a message."""
    if not isinstance(error, Exception):
        return "interrupted"
    ours = isinstance(error, FsqaError | Pruned)
    return redact(str(error) if ours else f"{type(error).__name__}: {error}")[:4000]


def redact(text: str) -> str:
    """Hides the passwords and tokens in any URLs."""

    def hide_password(word: re.Match[str]) -> str:
        # A password may hold any character, so it runs to the word's last "@".
        before, at, host = word[0].rpartition("@")
        return re.sub(r"(://[^/:@]*):.+", r"\1:***", before) + at + host

    text = re.sub(r"://\S+", hide_password, text)
    text = re.sub(r"(https?://)[^\s/:@]+@", r"\1***@", text)
    # The exception is in links to MLflow's UI, and names a view.
    return re.sub(
        r"(?i)([?&](?!viewStateShareKey)[\w-]*(password|token|signature|sig|key|secret)=)[^\s&'\"]+",
        r"\1***",
        text,
    )


def require_no_secret(text: str, remedy: str) -> None:
    """Raises `ValueError` for a value that must not be recorded."""
    if redact(text) != text:
        raise ValueError(f"{redact(text)} holds a secret, which every run would record; {remedy}")


def is_outage(error: BaseException | None) -> bool:
    """Whether the machine, a store or an interrupt is at fault, and not the run's settings."""
    while error:
        if isinstance(error, KeyboardInterrupt) or _is_machine_fault(error):
            return True
        error = error.__cause__ or error.__context__
    return False


def _is_machine_fault(error: BaseException) -> bool:
    """Types go by name, so that asking imports none of their libraries."""
    types = {kind.__name__ for kind in type(error).__mro__}
    if "MlflowException" in types:
        return _is_server_fault(error.get_http_status_code())  # type: ignore[attr-defined]
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return _is_server_fault(status)
    if "SafetensorError" in types:  # It has no errno, but Rust writes the number in this form.
        return any(f"(os error {number})" in str(error) for number in _MACHINE_ERRNOS)
    return (
        isinstance(error, shutil.Error)
        or is_hardware_fault(error)
        or getattr(error, "errno", None) in _MACHINE_ERRNOS
        or not types.isdisjoint(_MACHINE_TYPES)
    )


def is_hardware_fault(error: BaseException) -> bool:
    """A full disk or a failing GPU, which no code of a user's can be blamed for."""
    if type(error) is RuntimeError:  # torch has no type for the errors of CUDA's libraries.
        return str(error).startswith(("CUDA error", "CUDA driver", "cuDNN error"))
    return type(error).__name__ == "AcceleratorError" or getattr(error, "errno", None) in DISK_FULL


def _is_server_fault(status: int) -> bool:
    return status in (401, 403, 408, 413, 429) or status >= 500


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
    from pydantic import ValidationError  # An ONNX export has this module, and no pydantic.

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
