"""Where, and in what precision, the arithmetic runs."""

from dataclasses import dataclass
from typing import Any

import psutil
import torch
from torch import Tensor

from fsqa.errors import InputError
from fsqa.params import Hardware


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    bf16: bool = False

    @property
    def token_budget(self) -> int:
        """Tokens in a micro-batch: larger ones multiply faster, and take more memory."""
        return {"cpu": 3072, "mps": 4096}.get(self.device.type, 16384)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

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
        return psutil.virtual_memory().available


def upload(values: Any, device: torch.device, dtype: torch.dtype = torch.long) -> Tensor:
    """The values as a tensor on the device, without waiting for the work queued there."""
    return torch.as_tensor(values, dtype=dtype).to(device, non_blocking=device.type == "cuda")


def choose_runtime(hardware: Hardware) -> Runtime:
    counts = {"cuda": torch.cuda.device_count(), "mps": torch.mps.device_count(), "cpu": 1}
    best = next(kind for kind, count in counts.items() if count)
    device = torch.device(best if hardware.device == "auto" else hardware.device)
    if (device.index or 0) >= counts[device.type]:
        raise InputError(f"device: this machine has no {hardware.device}; use auto or cpu")
    native_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    bf16 = native_bf16 if hardware.precision == "auto" else hardware.precision == "bf16"
    return Runtime(device, bf16 and not hardware.needs_fp32)
