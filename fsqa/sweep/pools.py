"""Places to run workers: this machine's processes, or a Dask cluster's."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import Any, Protocol

import torch

from fsqa.errors import InputError

# An exit status and the end of the error output.
Exit = tuple[int, str]


class Job(dict[str, Any]):
    """All that a worker is told. It holds passwords, and Dask logs a failed task's arguments."""

    def __repr__(self) -> str:
        return "<fsqa job>"


def run_worker_process(job: Job, env: dict[str, str]) -> Exit:
    """The worker has a process of its own, which stops when this one's end of its stdin closes."""
    # With -P, a Python file in the working folder cannot stand in for a library.
    command = [sys.executable, "-P", "-m", "fsqa.sweep.worker_process"]
    with (
        TemporaryFile("w+") as output,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=os.environ | job["env"] | env,
            start_new_session=True,
            text=True,
        ) as process,
    ):
        print(json.dumps(job), file=process.stdin, flush=True)
        status = process.wait()
        output.seek(0)
        return status, output.read()[-4000:].strip()


class Pool(Protocol):
    def seats(self) -> dict[str, dict[str, str]]:
        """Where a worker can run now, each with its environment."""

    def submit(self, seat: str, job: Job, env: dict[str, str]) -> "Future[Exit]": ...


def visible_gpus() -> list[str]:
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return named.split(",")[:count] if named else [str(index) for index in range(count)]


def _threads(count: int) -> dict[str, str]:
    return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"), str(count))


def local_seats(workers: int, gpus: list[str], threads: int) -> dict[str, dict[str, str]]:
    """Workers take the GPUs in turn, and divide the threads and each device's cache memory."""
    sharing = -(-workers // len(gpus)) if gpus else workers
    return {
        f"worker {index}": _threads(max(1, threads // workers))
        | {"FSQA_WORKERS_PER_DEVICE": str(sharing)}
        | ({"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {})
        for index in range(workers)
    }


class LocalPool:
    def __init__(self, executor: ThreadPoolExecutor, seats: dict[str, dict[str, str]]) -> None:
        self._executor, self._seats = executor, seats

    def seats(self) -> dict[str, dict[str, str]]:
        return self._seats

    def submit(self, seat: str, job: Job, env: dict[str, str]) -> "Future[Exit]":
        return self._executor.submit(run_worker_process, job, env)


@contextmanager
def local_pool(workers: int, gpus: list[str]) -> Iterator[LocalPool]:
    with ThreadPoolExecutor(workers) as executor:
        yield LocalPool(executor, local_seats(workers, gpus, torch.get_num_threads()))


class DaskPool:
    def __init__(self, client: Any, limit: int | None) -> None:
        self._client, self._limit = client, limit

    def seats(self) -> dict[str, dict[str, str]]:
        """Workers may come and go."""
        workers = list(self._client.nthreads().items())[: self._limit]
        return {address: _threads(threads) for address, threads in workers}

    def submit(self, seat: str, job: Job, env: dict[str, str]) -> "Future[Exit]":
        # In a closure, or Dask would take the job apart as a task graph.
        return self._client.submit(lambda: run_worker_process(job, env), workers=[seat], pure=False)


@contextmanager
def dask_pool(scheduler: str, limit: int | None) -> Iterator[DaskPool]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler: Dask needs fsqa's `distributed` extra") from None
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler: {error}") from None
    with client:
        yield DaskPool(client, limit)
