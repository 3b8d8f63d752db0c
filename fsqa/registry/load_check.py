"""Whether a saved model loads and answers in a new process, from its own files alone.

The process runs this fsqa. The copy of fsqa in a model is never run, since anyone who can write to
the store could have put anything there.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fsqa.engine.devices import choose_runtime
from fsqa.folders import PACKAGE
from fsqa.models.loading import load_saved
from fsqa.params import Hardware
from fsqa.processes import receive_job, run_child
from fsqa.serving.requests import answer_requests, read_requests

# What Python and torch need to start. Tokens and passwords are not passed on.
_INHERITED = ("PATH", "LD_LIBRARY_PATH", "SYSTEMROOT", "OMP_NUM_THREADS")


def load_failure(folder: Path, requests: list[dict[str, Any]]) -> str | None:
    """Tries the model in a new process. Gives the last line of the failure, if any."""
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    paths = [*filter(os.path.isabs, sys.path), str(PACKAGE.parent)]
    env |= {"HF_HUB_OFFLINE": "1", "PYTHONPATH": os.pathsep.join(paths)}
    with TemporaryDirectory() as home:
        job = {"folder": str(folder), "requests": requests}
        status, output = run_child(__name__, job, env | {"HOME": home})
    return (output.rpartition("\n")[2][:500] or f"exit status {status}") if status else None


if __name__ == "__main__":
    given = receive_job(lambda: os._exit(1))
    model = load_saved(Path(given["folder"]), choose_runtime(Hardware(device="cpu")))
    assert model and answer_requests(model, read_requests(model, given["requests"]))
