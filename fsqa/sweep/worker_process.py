"""A worker in a process of its own. Its job is the first line of stdin."""

import json
import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from fsqa import folders
from fsqa.errors import InputError, describe
from fsqa.interrupts import handle_interrupts
from fsqa.jobs.workbench import CACHE_SHARE, Workbench
from fsqa.sweep.plan import make_plan
from fsqa.sweep.record import read_records
from fsqa.sweep.search import open_searches
from fsqa.sweep.spec import Spec
from fsqa.sweep.storage import Storage
from fsqa.sweep.worker import work
from fsqa.tracking.shipping import fetch_inputs

_POLL_SECONDS = 0.5


def serve(job: dict[str, Any]) -> None:
    storage = Storage(job["storage"])
    threading.Thread(
        target=_stop_when_alone, args=[storage, job["invocation"]], daemon=True
    ).start()
    folders.COPIES.update(fetch_inputs(job["inputs"]))
    bench = Workbench(CACHE_SHARE / int(os.environ.get("FSQA_WORKERS_PER_DEVICE", "1")))
    spec = Spec.parse(job["spec"])
    record = read_records(storage)[spec.name]
    plan = make_plan(spec, Path(job["root"]), bench, record, job["project"])
    work(open_searches(plan, storage), record, bench, job["invocation"], job["deadline"])


def _stop_when_alone(storage: Storage, invocation: str) -> None:
    """Interrupts the worker once its launcher, or the command that submitted the study, is gone."""
    launcher = threading.Thread(target=os.read, args=[sys.stdin.fileno(), 1], daemon=True)
    launcher.start()
    while launcher.is_alive():
        with suppress(Exception), storage.lock(invocation, wait=False) as free:
            if free:
                break
        time.sleep(_POLL_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    # The submitter has given the warnings about the data, and reads trials' fates from Optuna.
    logging.getLogger("fsqa").setLevel(logging.ERROR)
    handle_interrupts()
    try:
        serve(json.loads(sys.stdin.readline()))
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        print(describe(error), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
