"""A backward pass, on a CPU, over only the tokens that the loss cares about.

A reader's gradient is p - y at each token, which is next to nothing for all but a few. Rounding the
small ones at random to zero or to a floor leaves the expected gradient as it was, and a linear
layer can then skip the rows that are zero.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from fsqa.engine.cpu_layers import OneDnnLinear, onednn_linear, suits_onednn


def with_rounded_gradient(outputs: Tensor, sizes: Tensor, floor: float) -> Tensor:
    """The same outputs. A row whose gradient has size g < floor keeps it with chance g / floor."""
    chances, fixed = (sizes / floor).clamp(max=1), outputs.detach()
    # No draw is 0, so no chance is taken that is too small to divide by.
    factors = torch.where(1 - torch.rand_like(chances) <= chances, 1 / chances, 0)
    return fixed + factors * (outputs - fixed)


def skip_zero_rows(modules: Iterable[nn.Module]) -> None:
    for layer in nn.ModuleList(modules).modules():
        if type(layer) in (nn.Linear, OneDnnLinear):
            vars(layer)["uses_onednn"] = type(layer) is OneDnnLinear
            layer.__class__ = RowSkippingLinear


class RowSkippingLinear(nn.Linear):
    uses_onednn = False

    def forward(self, input: Tensor) -> Tensor:
        return _RowSkipping.apply(input, self.weight, self.bias, self.uses_onednn)


class _RowSkipping(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")
    def forward(
        ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None, uses_onednn: bool
    ) -> Tensor:
        ctx.save_for_backward(input, weight)
        ctx.uses_onednn = uses_onednn
        return (onednn_linear if uses_onednn else nn.functional.linear)(input, weight, bias)

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (input, weight), (needs_input, _, needs_bias, _) = ctx.saved_tensors, ctx.needs_input_grad
        gradient, rows = gradient.flatten(0, -2), input.flatten(0, -2)
        kept, count = gradient.norm(dim=1).nonzero()[:, 0], len(rows)
        if len(kept) < count:
            gradient, rows = gradient[kept], rows[kept]
        if ctx.uses_onednn and suits_onednn(rows, weight):
            of_rows, of_weight, _ = torch.ops.aten.mkldnn_linear_backward(
                rows.to_mkldnn(), gradient.to_mkldnn(), weight, [needs_input, True, False]
            )
        else:
            of_rows, of_weight = gradient @ weight if needs_input else None, gradient.T @ rows
        of_input = (
            _spread(of_rows.to_dense(), kept, count).view(input.shape) if needs_input else None
        )
        return of_input, of_weight, gradient.sum(0) if needs_bias else None, None


def _spread(rows: Tensor, places: Tensor, count: int) -> Tensor:
    """`count` rows, which are zero but at `places`."""
    if len(rows) == count:
        return rows
    return rows.new_zeros(count, rows.shape[1]).index_copy_(0, places, rows)
