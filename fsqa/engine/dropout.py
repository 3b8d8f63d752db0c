"""Dropout with a mask that is cheap to draw on a CPU."""

import torch
from torch import Tensor, nn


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
