"""Whether a registered model loads and answers in a new process, from its own files alone."""

import json
import os
import subprocess
import sys
from tempfile import TemporaryDirectory
from typing import Any

from fsqa.tracking import store

_SCRIPT = """
import json, sys
import mlflow.pyfunc, pandas
uri, records = json.load(sys.stdin)
assert len(mlflow.pyfunc.load_model(uri).predict(pandas.DataFrame(records))) == len(records)
"""
_SECONDS = 1800


def load_failure(uri: str, records: list[dict[str, Any]]) -> str | None:
    """The last words of the failure, if there is one."""
    env = dict.fromkeys(("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"), store.tracking_uri())
    env |= {"HF_HUB_OFFLINE": "1", "MLFLOW_ALLOW_PICKLE_DESERIALIZATION": "false"}
    with TemporaryDirectory() as elsewhere:
        try:
            done = subprocess.run(
                [sys.executable, "-c", _SCRIPT],
                input=json.dumps([uri, records]),
                capture_output=True,
                text=True,
                cwd=elsewhere,
                env=os.environ | env,
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return f"it took over {_SECONDS} seconds"
    last_words = done.stderr.strip().rpartition("\n")[2][:500]
    return (last_words or f"exit status {done.returncode}") if done.returncode else None
