"""Where, and in what precision, the arithmetic runs."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from fsqa.errors import InputError
from fsqa.params import Hardware

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# Not cuDNN's, which makes a plan for each new shape, as nearly every pack has.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
# Under cgroups v2 and v1.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str = "fp32"

    @property
    def token_budget(self) -> int:
        """Tokens in a micro-batch: larger ones multiply faster, and take more memory."""
        return {"cpu": 3072, "mps": 4096}.get(self.device.type, 16384)

    @contextmanager
    def autocast(self) -> Iterator[None]:
        kind, is_half = self.device.type, self.precision != "fp32"
        with (
            torch.autocast(kind, DTYPES[self.precision] if is_half else None, enabled=is_half),
            sdpa_kernel(_ATTENTION) if kind == "cuda" else nullcontext(),
        ):
            yield

    def random_state(self) -> Tensor:
        if self.device.type == "cpu":
            return torch.get_rng_state()
        return torch.get_device_module(self.device).get_rng_state(self.device)

    def set_random_state(self, state: Tensor) -> None:
        if self.device.type == "cpu":
            torch.set_rng_state(state)
        else:
            torch.get_device_module(self.device).set_rng_state(state, self.device)

    def free_memory(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.mem_get_info(self.device)[0]
        free = psutil.virtual_memory().available
        if self.device.type == "mps":
            return min(free, torch.mps.recommended_max_memory())
        for path in _CONTAINER_LIMITS:  # psutil sees the host's memory.
            with suppress(OSError, ValueError):
                free = min(free, int(Path(path).read_text()) - psutil.Process().memory_info().rss)
        return max(free, 0)


def is_out_of_memory(error: RuntimeError) -> bool:
    """MPS has no type of error for it."""
    return isinstance(error, torch.OutOfMemoryError) or "MPS backend out of memory" in str(error)


def upload(values: Any, device: torch.device, dtype: torch.dtype = torch.long) -> Tensor:
    """The values as a tensor on the device, without waiting for the work queued there."""
    return torch.as_tensor(values, dtype=dtype).to(device, non_blocking=device.type == "cuda")


def has_device(name: str) -> bool:
    """Counting them starts no driver, and so takes none of a GPU's memory."""
    if name in ("auto", "cpu"):
        return True
    device = torch.device(name)
    return (device.index or 0) < torch.get_device_module(device).device_count()


def choose_runtime(hardware: Hardware) -> Runtime:
    if not has_device(hardware.device):
        raise InputError(f"device: this machine has no {hardware.device}; use auto or cpu")
    best = next(filter(has_device, ("cuda", "mps", "cpu")))
    device = torch.device(best if hardware.device == "auto" else hardware.device)
    if device.type != "cpu":
        _require_working(device)
    if hardware.precision != "auto":
        return Runtime(device, hardware.precision)
    if device.type != "cuda" or hardware.needs_fp32:
        return Runtime(device)
    major, _ = torch.cuda.get_device_capability(device)
    # Tensor cores came with Volta, and their bf16 with Ampere.
    return Runtime(device, "bf16" if major >= 8 else "fp16" if major == 7 else "fp32")


@cache
def _require_working(device: torch.device) -> None:
    """Counting the GPUs checks neither their driver nor that this torch has kernels for them."""
    try:
        square = torch.ones(8, 8, device=device)
        (square @ square).sum().item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"device: torch {torch.__version__} cannot run on {device} ({cause}). Check that the "
            "GPU has free memory and that this build of torch suits it, or set device to cpu"
        ) from None
