"""SMART (Jiang et al. 2020, Algorithm 1): a smoothness term and a Bregman term for the loss.

    loss = task(f(x), y) + lambda * D(f(x + d), f(x)) + mu * D(f(x), teacher(x))

x is the input of the first trained layer, and D is the task's divergence.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from fsqa.engine.network import Network
from fsqa.engine.packing import Pack

# The paper's eta / epsilon. Its sigma equals epsilon.
STEP_IN_EPSILONS = 100


def symmetric_kl(logits: Tensor, others: Tensor, dim: int) -> Tensor:
    """KL(p||q) + KL(q||p) = sum (p - q)(log p - log q) along `dim`, in fp32."""
    log_p, log_q = logits.float().log_softmax(dim), others.float().log_softmax(dim)
    return ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum(dim)


def adversarial_perturbation(
    divergence: Callable[[Tensor], Tensor], noise: Tensor, pack: Pack, epsilon: float, steps: int
) -> Tensor:
    """d [T, hidden], from d = epsilon * noise and `steps` of d = clip(d + eta * g / max|g|).

    `divergence` maps d to each sequence's D, and g is its gradient. The maximum is per sequence.
    """
    d = epsilon * noise
    for _ in range(steps):
        (g,) = torch.autograd.grad(divergence(d.requires_grad_()).sum(), d)
        largest = pack.pad(g.abs().amax(1)).amax(1, keepdim=True)
        scale = pack.unpad(largest.expand(-1, pack.longest)).clamp_min(torch.finfo(g.dtype).tiny)
        d = (d.detach() + STEP_IN_EPSILONS * epsilon * (g / scale[:, None])).clamp(
            -epsilon, epsilon
        )
    return d


class Teacher:
    """A moving average of the weights that train. It runs without dropout or gradients."""

    def __init__(self, student: Network, beta: float) -> None:
        self.network = student.fork(student.encoder.frozen)
        self.network.module.requires_grad_(False)
        self.network.use_dropout(False)
        self._weights = [list(network.trained().values()) for network in (self.network, student)]
        self._average = get_ema_multi_avg_fn(beta)

    @torch.no_grad()
    def __call__(self, hidden: Tensor, pack: Pack) -> Tensor:
        """`hidden` is the student's trunk output, which is the teacher's too if it is frozen."""
        return self.network.top(hidden, pack) if self.network.encoder.frozen else self.network(pack)

    def follow(self) -> None:
        """teacher = beta * teacher + (1 - beta) * student."""
        self._average(*self._weights, None)
