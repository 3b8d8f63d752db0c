"""Timing a side of a row in a process of its own, so that its peak memory is its own too."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

ROOT = Path(__file__).parent.parent


@dataclass
class Measured:
    seconds: float
    peak_bytes: int
    # What the side itself reports. Its "seconds", if it has one, leaves out starting and loading.
    facts: dict = field(default_factory=dict)


def run(*arguments, folder=None):
    """A Python command, with a new store and cold caches unless it is given a `folder` again."""
    with TemporaryDirectory() as scratch, TemporaryFile("w+") as out, TemporaryFile("w+") as err:
        folder = folder or scratch
        env = {k: v for k, v in os.environ.items() if not k.startswith(("FSQA_", "MLFLOW_"))} | {
            "FSQA_CACHE": f"{folder}/cache",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "PYTHONPATH": str(ROOT),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        command = [sys.executable, *map(str, arguments)]
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        out.seek(0), err.seek(0)
        if status:
            sys.exit(f"{' '.join(command)} failed:\n{err.read()[-3000:]}")
        printed = out.read()
    facts = json.loads(printed) if printed.startswith("{") else {}
    unit = 1 if sys.platform == "darwin" else 1024
    return Measured(facts.get("seconds", seconds), usage.ru_maxrss * unit, facts)


def call(function, *arguments):
    """`function` is `module.name` in this package. It returns its facts."""
    return run("-m", "benchmarks.measure", function, json.dumps(arguments, default=str))


def timed(function, *arguments):
    import torch

    def now():
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        return time.perf_counter()

    started = now()
    function(*arguments)
    return now() - started


def matrix_rate():
    """The best that this machine's device does, in the precision that training uses."""
    import torch

    from fsqa.engine.devices import DTYPES, choose_runtime
    from fsqa.params import Hardware

    runtime = choose_runtime(Hardware())
    size = 2048 if runtime.device.type == "cpu" else 8192
    square = torch.randn(size, size, device=runtime.device, dtype=DTYPES[runtime.precision])
    # On a CPU either MKL or oneDNN may be the faster.
    inputs = [square, square.to_mkldnn()] if runtime.device.type == "cpu" else [square]
    seconds = min(timed(torch.nn.functional.linear, one, square) for one in inputs * 12)
    return {"flops": 2 * size**3 / seconds}


def has_gpu():
    import torch

    return {"found": torch.accelerator.is_available()}


def cpu_has_bf16():
    """False where there is a GPU, since both sides then use bf16 already."""
    import torch

    native = torch.cpu.get_capabilities().get("avx512_bf16")
    return {"native": bool(native) and not torch.accelerator.is_available()}


def trials_per_minute(study):
    """Of an Optuna study, after its first third, by when every worker has started."""
    ends = sorted(trial.datetime_complete for trial in study.trials)[len(study.trials) // 3 :]
    return 60 * (len(ends) - 1) / (ends[-1] - ends[0]).total_seconds()


def forward_flops(config, lengths):
    """Of one layer's matrix products, attention included, on sequences with no padding."""
    size = config.hidden_size
    inner = getattr(config, "intermediate_size", None) or config.hidden_dim
    return sum(2 * n * (4 * size * size + 2 * size * inner + 2 * n * size) for n in lengths)


if __name__ == "__main__":
    from importlib import import_module

    module, name = sys.argv[1].split(".")
    print(
        json.dumps(getattr(import_module(f"benchmarks.{module}"), name)(*json.loads(sys.argv[2])))
    )
