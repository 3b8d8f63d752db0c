"""What fsqa asks of the operating system: process settings, child processes and ports."""

import ctypes
import gc
import json
import os
import platform
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from fsqa.errors import InputError

# The only address that fsqa's servers bind.
HOST = "127.0.0.1"


def tune_process() -> None:
    """Sets this whole process up for training and predicting, as the command line does.

    Freed memory is kept for the next step, which is faster but holds the process near its peak
    size. MLflow's own messages are turned down.
    """
    # Imports make millions of objects that never die, and by default all are searched many times.
    gc.set_threshold(50_000)
    # oneDNN keeps a kernel per shape, and nearly every pack has a new one.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "64")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    # glibc hands each large tensor back to the system, so every step would fault it in again.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_max, 0)


def git(folder: Path, *arguments: str) -> str:
    """Runs git in `folder`, and gives what it printed."""
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        env = os.environ | {"GIT_TERMINAL_PROMPT": "0"}
        done = subprocess.run(command, capture_output=True, text=True, env=env, check=False)
    except FileNotFoundError:
        raise InputError("git is not installed; install it to use a project under git") from None
    if done.returncode:
        raise InputError(f"git {arguments[0]}: {' '.join(done.stderr.split())}")
    return done.stdout.strip()


def start_child(
    module: str, job: Mapping[str, Any], env: Mapping[str, str], output: IO[Any]
) -> subprocess.Popen[bytes]:
    """Runs a module, which calls `receive_job`, as the leader of a new process group."""
    # With -P, a Python file in the working folder cannot stand in for a library.
    command = [sys.executable, "-P", "-m", module]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output}
    child = subprocess.Popen(command, env=env, start_new_session=True, **pipes)
    assert child.stdin
    child.stdin.write(json.dumps(job).encode() + b"\n")
    child.stdin.flush()
    return child


def run_child(module: str, job: Mapping[str, Any], env: Mapping[str, str]) -> tuple[int, str]:
    """Waits for `start_child`. Gives its exit status and the end of its output."""
    with TemporaryFile("w+") as output, start_child(module, job, env, output) as child:
        status = child.wait()
        output.seek(0)
        return status, output.read()[-4000:].strip()


def receive_job(when_orphaned: Callable[[], None]) -> dict[str, Any]:
    """In a child: its job. The kernel closes its stdin when the parent ends, even by SIGKILL."""
    job, pipe = json.loads(sys.stdin.readline()), os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # So that code that reads input cannot hang.

    def watch() -> None:
        os.read(pipe, 1)
        when_orphaned()

    threading.Thread(target=watch, daemon=True).start()
    return job


def bound_socket(port: int) -> socket.socket:
    """A socket on the loopback address, so that a port in use is reported before a slow start."""
    bound = socket.socket(proto=socket.IPPROTO_TCP)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        bound.bind((HOST, port))
    except (OSError, OverflowError) as error:
        bound.close()
        raise InputError(f"--port: cannot use {port} ({error}); give another") from None
    return bound
