"""One optimiser step: a batch's loss, its gradients, and the update."""

from typing import Any

import torch
from torch import Tensor, nn

from fsqa.engine.network import Network
from fsqa.engine.packing import Pack
from fsqa.engine.smart import Teacher, adversarial_perturbation
from fsqa.engine.task import Sample, Task
from fsqa.params import Training

MAX_GRADIENT_NORM = 1.0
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

    def step(self, batch: list[Sample], lr: float) -> Tensor:
        """One update. Gives the loss terms, and then the gradient's norm."""
        terms = self._gradients(batch)
        norm = nn.utils.clip_grad_norm_(self.weights, MAX_GRADIENT_NORM)
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.optimizer.step()
        self.optimizer.zero_grad()
        if self.teacher:
            self.teacher.follow()
        return torch.cat([terms, norm[None]])

    def _gradients(self, batch: list[Sample]) -> Tensor:
        while True:
            try:
                return accumulate_gradients(
                    self.network, self.task, batch, self.params, self.teacher
                )
            except torch.OutOfMemoryError:
                self.optimizer.zero_grad()
                if not self.network.encoder.use_less_memory():
                    raise


def accumulate_gradients(
    network: Network, task: Task, batch: list[Sample], params: Training, teacher: Teacher | None
) -> Tensor:
    """Adds the batch's gradients to the weights' `grad`. Gives the `TERMS`, with their weights."""
    total = torch.zeros(len(TERMS), device=network.encoder.runtime.device)
    for indices, pack in network.encoder.packs([sample.tokens for sample in batch]):
        samples = [batch[index] for index in indices]
        shares = pack.tensor([sample.weight for sample in samples], torch.float32)
        terms = _terms(network, task, samples, pack, params, teacher) @ shares
        terms.sum().backward()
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
