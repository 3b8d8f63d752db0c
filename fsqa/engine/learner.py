"""One optimiser step."""

from typing import Any

import torch
from torch import Tensor, nn

from fsqa.engine.network import Network
from fsqa.engine.smart import Teacher
from fsqa.engine.step import accumulate_gradients
from fsqa.engine.task import Sample, Task
from fsqa.params import Training

MAX_GRADIENT_NORM = 1.0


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
