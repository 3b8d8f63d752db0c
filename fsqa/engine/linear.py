"""Linear layers that use all of an AMD processor's vector width."""

import torch
from torch import Tensor, nn

# Under this many multiplications, preparing a kernel costs more than it saves.
_WORTH_A_KERNEL = 2**25


class OneDnnLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        small = input.numel() * self.out_features < _WORTH_A_KERNEL
        if small or input.device.type != "cpu" or torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        return super().forward(input.to_mkldnn()).to_dense()


def use_widest_linear(model: nn.Module) -> None:
    """torch multiplies fp32 with MKL, which leaves AMD's AVX-512 idle. oneDNN does not."""
    cpu = torch.cpu.get_capabilities()
    if cpu.get("avx512_f") and "AMD" in cpu["cpu_name"] and torch.backends.mkldnn.is_available():
        for module in model.modules():
            if type(module) is nn.Linear:
                module.__class__ = OneDnnLinear
