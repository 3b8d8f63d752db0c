"""Runs an MLflow project in a process group that ends when its launcher does, however that ends.

`mlflow run` leaves its child behind on SIGTERM, and nothing can catch SIGKILL. So the group's
leader watches its stdin, which the kernel closes with the launcher.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any


@contextmanager
def project_process(
    arguments: dict[str, Any], tracking_uri: str, output: IO[bytes]
) -> Iterator["subprocess.Popen[bytes]"]:
    """Calls `mlflow.projects.run(**arguments)`. Nothing that it started outlives the block."""
    # A project without an environment of its own gets this one's `python`.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    env = {"PATH": path, "MLFLOW_TRACKING_URI": tracking_uri, "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        env={k: v for k, v in os.environ.items() if k != "MLFLOW_EXPERIMENT_NAME"} | env,
        start_new_session=True,
    ) as process:
        try:
            assert process.stdin
            process.stdin.write(json.dumps(arguments).encode() + b"\n")
            process.stdin.flush()
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def _end_group_at_eof(descriptor: int) -> None:
    os.read(descriptor, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    given = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_group_at_eof, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # So that a project that reads input cannot hang.

    import logging

    import mlflow.projects
    from mlflow.exceptions import ExecutionException

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    try:
        mlflow.projects.run(**given)
    except ExecutionException as error:
        # The project's own last words say more than "Run failed" does.
        sys.exit(1 if str(error).endswith("failed") else str(error))
