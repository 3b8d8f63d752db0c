"""Runs an MLflow project in a process group that ends when its launcher does, however that ends.

`mlflow run` by itself leaves its child behind on SIGTERM.
"""

import logging
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from fsqa.processes import receive_job, start_child


@contextmanager
def project_process(
    arguments: dict[str, Any], tracking_uri: str, output: IO[bytes]
) -> Iterator[subprocess.Popen[bytes]]:
    """Calls `mlflow.projects.run(**arguments)`. Nothing that it started outlives the block."""
    # A project without an environment of its own gets this one's `python`.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    env = {"PATH": path, "MLFLOW_TRACKING_URI": tracking_uri, "PYTHONUNBUFFERED": "1"}
    inherited = {k: v for k, v in os.environ.items() if k != "MLFLOW_EXPERIMENT_NAME"}
    with start_child(__name__, arguments, inherited | env, output) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    given = receive_job(lambda: os.killpg(0, signal.SIGKILL))

    import mlflow.projects
    from mlflow.exceptions import ExecutionException

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    try:
        mlflow.projects.run(**given)
    except ExecutionException as error:
        # The project's own last line says more than "Run failed" does.
        sys.exit(1 if str(error).endswith("failed") else str(error))
