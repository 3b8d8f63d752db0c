"""The loss of one batch, and its gradients."""

import torch
from torch import Tensor

from fsqa.engine.network import Network
from fsqa.engine.packing import Pack
from fsqa.engine.smart import Teacher, adversarial_perturbation
from fsqa.engine.task import Sample, Task
from fsqa.params import Training

TERMS = ("task_loss", "smart_loss", "bregman_loss")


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
