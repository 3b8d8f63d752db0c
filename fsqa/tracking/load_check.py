"""Whether a saved model loads and answers in a new process, from its own files alone.

The process runs this fsqa. The copy of fsqa in a model is never run, since anyone who can write to
the store could have put anything there.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fsqa.folders import PACKAGE

_SCRIPT = """
import json, pathlib, sys
from fsqa.engine.devices import choose_runtime
from fsqa.params import Hardware
from fsqa.tracking.asking import predict_records
from fsqa.tracking.saved import load_saved
folder, records = json.load(sys.stdin)
model = load_saved(pathlib.Path(folder), choose_runtime(Hardware(device="cpu")))
assert len(predict_records(model, records)) == len(records)
"""
_SECONDS = 1800
# What Python and torch need to start. Tokens and passwords are not passed on.
_INHERITED = ("PATH", "LD_LIBRARY_PATH", "SYSTEMROOT", "OMP_NUM_THREADS")


def load_failure(folder: Path, records: list[dict[str, Any]]) -> str | None:
    """The last line of the failure, if there is one."""
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    paths = [*filter(os.path.isabs, sys.path), str(PACKAGE.parent)]
    env |= {"HF_HUB_OFFLINE": "1", "PYTHONPATH": os.pathsep.join(paths)}
    with TemporaryDirectory() as elsewhere:
        try:
            done = subprocess.run(
                [sys.executable, "-c", _SCRIPT],
                input=json.dumps([str(folder), records]),
                capture_output=True,
                text=True,
                cwd=elsewhere,
                env=env | {"HOME": elsewhere},
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return f"it took over {_SECONDS} seconds"
    last_line = done.stderr.strip().rpartition("\n")[2][:500]
    return (last_line or f"exit status {done.returncode}") if done.returncode else None
