"""Worker processes, here or on a Dask cluster: starting them, and sending them their files."""

import logging
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from joblib import cpu_count

from fsqa import interrupts, progress
from fsqa.data.examples import digest
from fsqa.data.files import file_digest
from fsqa.errors import FsqaError, InputError
from fsqa.processes import run_child
from fsqa.study.search import Search
from fsqa.tracking import store
from fsqa.tracking.runs import Run

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
# Deaths of one slot's worker, with no trial finished in between, that stop the study.
_DEATHS_IN_A_ROW = 5

# An exit status and the end of the error output.
Exit = tuple[int, str]
_FOLDER = "inputs"
_SENT = "sent.json"


class Job(dict[str, Any]):
    """All that a worker is told. It holds passwords, and Dask logs a failed task's arguments."""

    def __repr__(self) -> str:
        return "<fsqa job>"


def _worker_call(job: Job, env: dict[str, str]) -> Callable[[], Exit]:
    """Runs a worker when called. Given as an argument, Dask would take the job for a task graph."""
    return lambda: run_child("fsqa.study.worker", job, os.environ | job["env"] | env)


@dataclass(frozen=True)
class Pool:
    # Gives the slots in which a worker can run now, each with its environment.
    slots: Callable[[], dict[str, dict[str, str]]]
    # Calls a function for the slot of that name.
    submit: Callable[[str, Callable[[], Exit]], Future[Exit]]


def visible_gpus(*, use_torch: bool) -> list[str]:
    """torch knows which GPUs it can use. For another project, the driver lists them."""
    if use_torch:
        import torch

        count = torch.cuda.device_count()
    else:
        count = subprocess.getoutput("nvidia-smi --list-gpus").count("(UUID: GPU-")
    named = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    return [name for name in named.split(",") if name not in ("", "-1")][:count]


def _threads(count: int) -> dict[str, str]:
    return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"), str(count))


def local_slots(workers: int, gpus: list[str], threads: int) -> dict[str, dict[str, str]]:
    """Workers take the GPUs in turn, and divide the threads and each device's cache memory."""
    sharing = -(-workers // len(gpus)) if gpus else workers
    return {
        f"worker {index}": _threads(max(1, threads // workers))
        | {"FSQA_WORKERS_PER_DEVICE": str(sharing)}
        | ({"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {})
        for index in range(workers)
    }


@contextmanager
def local_pool(workers: int, gpus: list[str]) -> Iterator[Pool]:
    threads = int(os.environ.get("OMP_NUM_THREADS") or cpu_count(only_physical_cores=True))
    with ThreadPoolExecutor(workers) as executor:
        yield Pool(lambda: local_slots(workers, gpus, threads), lambda _, f: executor.submit(f))


@contextmanager
def dask_pool(scheduler: str, limit: int | None) -> Iterator[Pool]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler: Dask needs fsqa's `distributed` extra") from None
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler: {error}") from None
    with client:
        yield Pool(
            lambda: {
                address: _threads(n) for address, n in islice(client.nthreads().items(), limit)
            },
            lambda address, function: client.submit(function, workers=[address], pure=False),
        )


def supervise(pool: Pool, job: Job, searches: list[Search]) -> None:
    """Keeps a worker in each of the pool's slots until the trials are done."""
    running: dict[str, Future[Exit]] = {}
    retired: set[str] = set()
    deaths: dict[str, int] = {}
    seen = {(s.name, t.number) for s in searches for t in s.trials if t.state.is_finished()}
    left = sum(search.remaining_cost() for search in searches)
    if not pool.slots():
        log.info("waiting for a worker to join the scheduler")

    with progress.bar(f"study {searches[0].plan.spec.name}", left) as advance:
        while True:
            complete = all(search.finished() >= search.budget for search in searches)
            for search in searches:
                for trial in search.trials:
                    if trial.state.is_finished() and (search.name, trial.number) not in seen:
                        seen.add((search.name, trial.number))
                        search.announce(trial)
                        advance(search.cost)
                        deaths.clear()
            # Workers leave before the budget is spent only when the time is up.
            if complete or (retired and not running and not any(s.busy() for s in searches)):
                return
            slots = pool.slots()
            for slot, future in list(running.items()):
                if slot not in slots:
                    log.warning("%s has left; another worker will take over its trial", slot)
                    running.pop(slot).cancel()
                elif future.done() and _left_cleanly(slot, running.pop(slot), deaths):
                    retired.add(slot)
            if not running and any(search.busy() for search in searches):
                retired.clear()
            for slot in slots.keys() - running.keys() - retired:
                running[slot] = pool.submit(slot, _worker_call(job, slots[slot]))
            time.sleep(_POLL_SECONDS)
            interrupts.check()


def _left_cleanly(slot: str, future: Future[Exit], deaths: dict[str, int]) -> bool:
    """False for a worker that was killed and can be started again. Its own errors are raised."""
    try:
        status, output = future.result()
    except Exception as error:
        status, output = -1, repr(error)
    if status in (1, 2):
        raise (InputError if status == 2 else FsqaError)(f"{slot}: {output}")
    if status:
        deaths[slot] = deaths.get(slot, 0) + 1
        if deaths[slot] >= _DEATHS_IN_A_ROW:
            raise FsqaError(f"{slot} died {deaths[slot]} times in a row: {output}")
        log.warning("%s died with status %d, and is started again", slot, status)
    return not status


def send_inputs(run: Run, inputs: Mapping[Path, Iterable[Path]]) -> dict[str, str]:
    """Takes each file or folder with the files to send, and gives what `fetch_inputs` takes."""
    addresses = {}
    for path, listed in inputs.items():
        files = {str(file.relative_to(path.parent)): file for file in listed}
        folder_name = (
            f"{_FOLDER}/{digest({name: file_digest(file) for name, file in files.items()})}"
        )
        if f"{folder_name}/{_SENT}" not in run.list_files(folder_name):
            with run.logging_folder(f"{folder_name}/files") as folder:
                for name, file in files.items():
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(file, folder / name)
            run.log_json(f"{folder_name}/{_SENT}", str(path))
        addresses[str(path)] = f"{run.fetch().info.artifact_uri}/{folder_name}/files"
    return addresses


def fetch_inputs(addresses: Mapping[str, str]) -> dict[Path, Path]:
    """This machine's copy of each of the submitter's paths."""
    return {Path(p): store.local_folder(uri) / Path(p).name for p, uri in addresses.items()}
