"""One optimiser step: a batch's loss, its gradients, and the update."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from fsqa.engine.network import Network
from fsqa.engine.packing import Pack
from fsqa.engine.smart import Teacher, adversarial_perturbation
from fsqa.engine.task import Sample, Task
from fsqa.params import Training

MAX_GRADIENT_NORM = 1.0
# Torch starts at 2^16 and skips a step for each halving, which a run of 30 steps cannot spare.
_FIRST_LOSS_SCALE = 2.0**8
TERMS = ("task_loss", "smart_loss", "bregman_loss")


class Learner:
    """A network with its optimiser and, under a Bregman term, its teacher."""

    def __init__(self, network: Network, task: Task, params: Training) -> None:
        self.network, self.task, self.params = network, task, params
        self.weights = [weight.requires_grad_() for weight in network.trained().values()]
        groups: list[dict[str, Any]] = [
            {"params": [w for w in self.weights if w.ndim > 1]},
            {"params": [w for w in self.weights if w.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(
            groups, eps=1e-6, weight_decay=params.weight_decay, fused=True
        )
        self.teacher = Teacher(network, params.bregman_beta) if params.bregman_mu else None
        runtime = network.encoder.runtime
        # Small gradients underflow in fp16 unless the loss is scaled up.
        self.scaler = torch.amp.GradScaler(
            runtime.device.type, _FIRST_LOSS_SCALE, enabled=runtime.precision == "fp16"
        )

    def step(self, batch: list[Sample], lr: float) -> Tensor:
        """One update. Gives the loss terms, and then the gradient's norm."""
        terms = self._gradients(batch)
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self.weights, MAX_GRADIENT_NORM)
        if self.scaler.is_enabled():  # An overflow only skips the step and lowers the scale.
            norm = norm.nan_to_num(0, 0)
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        if self.teacher:
            self.teacher.follow()
        return torch.cat([terms, norm[None]])

    def _gradients(self, batch: list[Sample]) -> Tensor:
        while True:
            try:
                return accumulate_gradients(
                    self.network, self.task, batch, self.params, self.teacher, self.scaler.scale
                )
            except RuntimeError as error:
                self.optimizer.zero_grad()
                if not self.network.encoder.use_less_memory(error):
                    raise


def accumulate_gradients(
    network: Network,
    task: Task,
    batch: list[Sample],
    params: Training,
    teacher: Teacher | None,
    scale: Callable[[Tensor], Tensor] = lambda loss: loss,
) -> Tensor:
    """Adds the batch's gradients to the weights' `grad`. Gives the `TERMS`, with their weights."""
    total = torch.zeros(len(TERMS), device=network.encoder.runtime.device)
    for indices, pack in network.encoder.packer.packs([sample.tokens for sample in batch]):
        samples = [batch[index] for index in indices]
        shares = pack.tensor([sample.weight for sample in samples], torch.float32)
        terms = _terms(network, task, samples, pack, params, teacher) @ shares
        scale(terms.sum()).backward()
        total += terms.detach()
    return total


def _terms(
    network: Network,
    task: Task,
    samples: list[Sample],
    pack: Pack,
    params: Training,
    teacher: Teacher | None,
) -> Tensor:
    """[terms, B]."""
    runtime = network.encoder.runtime
    hidden = network.encoder.trunk(pack)
    noise = torch.randn_like(hidden) if params.smart_lambda else None
    shared = noise is not None and params.smart_dropout == "shared"
    masks = runtime.random_state() if shared else None

    def outputs(inputs: Tensor) -> Tensor:
        if masks is not None:
            runtime.set_random_state(masks)
        return network.top(inputs, pack)

    clean = outputs(hidden)
    task.observe(clean.detach(), samples)
    losses = task.losses(clean, samples)
    smoothness = proximity = torch.zeros_like(losses)
    if noise is not None:
        d = adversarial_perturbation(
            lambda d: task.divergences(outputs(hidden.detach() + d), clean.detach(), samples),
            noise,
            pack,
            params.smart_epsilon,
            params.smart_iterations,
        )
        smoothness = params.smart_lambda * task.divergences(outputs(hidden + d), clean, samples)
    if teacher:
        proximity = params.bregman_mu * task.divergences(clean, teacher(hidden, pack), samples)
    return torch.stack([losses, smoothness, proximity])
