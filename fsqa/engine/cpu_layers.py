"""Layers that are faster than torch's own on a CPU: dropout, and linear layers on AMD."""

import torch
from torch import Tensor, nn

# Under this many multiplications, preparing a kernel costs more than it saves.
_WORTH_A_KERNEL = 2**25


def dropout(values: Tensor, p: float) -> Tensor:
    """Zeroes each value with probability p (to the nearest 2^-16) and rescales the rest.

    On a CPU torch draws a random number per element, on one thread. This cuts each 64-bit draw
    into four.
    """
    if values.device.type != "cpu" or not 0 < p < 1:
        return nn.functional.dropout(values, p)
    count = values.numel()
    draws = torch.empty((count + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    uniform = draws.view(torch.int16)[:count].view(values.shape)
    mask = uniform.to(torch.float32).ge_(round(p * 2**16) - 2**15).mul_(1 / (1 - p))
    return values * mask.to(values.dtype)


class CheapDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training else input


def use_cheap_dropout(model: nn.Module) -> None:
    for name, module in list(model.named_modules()):
        if type(module) is nn.Dropout:
            model.set_submodule(name, CheapDropout(module.p).train(module.training))


def suits_onednn(input: Tensor, weight: Tensor) -> bool:
    return not (
        torch.jit.is_tracing()
        or input.numel() * len(weight) < _WORTH_A_KERNEL
        or input.device.type != "cpu"
        or torch.is_autocast_enabled("cpu")
    )


def onednn_linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not suits_onednn(input, weight):
        return nn.functional.linear(input, weight, bias)
    return nn.functional.linear(input.to_mkldnn(), weight, bias).to_dense()


class OneDnnLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return onednn_linear(input, self.weight, self.bias)


def use_widest_linear(model: nn.Module) -> None:
    """Uses oneDNN on an AMD processor with AVX-512, which torch's default leaves idle."""
    cpu = torch.cpu.get_capabilities()
    if cpu.get("avx512_f") and "AMD" in cpu["cpu_name"] and torch.backends.mkldnn.is_available():
        for module in model.modules():
            if type(module) is nn.Linear:
                module.__class__ = OneDnnLinear
