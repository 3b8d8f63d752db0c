"""The training loop."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fsqa import progress
from fsqa.engine.network import Network
from fsqa.engine.packing import packs
from fsqa.engine.task import EpochReport, Evaluation, Listener, Sample, Task
from fsqa.errors import FsqaError
from fsqa.params import Training

MAX_GRADIENT_NORM = 1.0
TERMS = ("task_loss",)
TRAIN_METRICS = tuple(f"train/{name}" for name in ("loss", *TERMS, "lr", "tokens_per_second"))
# Reading a loss waits for the GPU, so it is done this seldom.
_STEPS_PER_CHECK = 16


@dataclass(frozen=True)
class Kept:
    """The best epoch on dev, with its weights."""

    report: EpochReport
    tensors: dict[str, Tensor]


def train(
    network: Network,
    task: Task,
    params: Training,
    listeners: Iterable[Listener] = (),
    untrained: Evaluation | None = None,
) -> Kept:
    """Trains `network` in place, and reports each epoch to the listeners, which may raise.

    `untrained` is epoch 0's evaluation, where the caller has it. The earliest best epoch is kept.
    """
    kept = None
    for report in _epochs(network, task, params, untrained):
        if not kept or report.metrics[params.select_by] > kept.report.metrics[params.select_by]:
            kept = Kept(report, network.snapshot())
        for listener in listeners:
            listener(report)
    assert kept
    return kept


def _epochs(
    network: Network, task: Task, params: Training, untrained: Evaluation | None
) -> Iterator[EpochReport]:
    dev = untrained or task.evaluate(network)
    yield EpochReport(0, dev.named("dev"), dev)

    torch.manual_seed(params.seed)
    batches = task.batches(np.random.default_rng(params.seed))
    weights = [weight.requires_grad_() for weight in network.trained().values()]
    optimizer = _adamw(weights, params)
    steps = params.steps_per_epoch or task.steps_per_pass

    for epoch in range(1, params.epochs + 1):
        network.use_dropout(True)
        started, tokens = time.perf_counter(), 0
        history = torch.zeros(steps, len(TERMS) + 1, device=network.encoder.runtime.device)
        with progress.bar(f"epoch {epoch}/{params.epochs}", steps) as advance:
            for step in range(steps):
                lr = learning_rate(params, (epoch - 1) * steps + step, params.epochs * steps)
                for group in optimizer.param_groups:
                    group["lr"] = lr
                batch = next(batches)
                history[step, :-1] = accumulate_gradients(network, task, batch)
                history[step, -1] = nn.utils.clip_grad_norm_(weights, MAX_GRADIENT_NORM)
                optimizer.step()
                optimizer.zero_grad()
                tokens += sum(len(sample.tokens) for sample in batch)
                if step % _STEPS_PER_CHECK == 0 or step == steps - 1:
                    _require_finite(history, epoch)
                advance(1)
        losses = history[:, :-1].mean(0).tolist()
        speed = tokens / (time.perf_counter() - started)
        figures = dict(zip(TRAIN_METRICS, [sum(losses), *losses, lr, speed], strict=True))
        dev = task.evaluate(network)
        yield EpochReport(epoch, figures | dev.named("dev"), dev)


def accumulate_gradients(network: Network, task: Task, batch: list[Sample]) -> Tensor:
    """Adds the batch's gradients to the weights' `grad`, and returns its loss terms."""
    terms = []
    for indices, pack in packs([sample.tokens for sample in batch], network.encoder.runtime):
        samples = [batch[index] for index in indices]
        shares = pack.tensor([sample.weight for sample in samples], torch.float32)
        loss = task.losses(network(pack), samples) @ shares
        loss.backward()
        terms.append(loss.detach()[None])
    return torch.stack(terms).sum(0)


def learning_rate(params: Training, step: int, total: int) -> float:
    """Linear up, then linear down. No step has a rate of zero: there may be only a few."""
    assert params.lr
    rising = round(params.warmup * total)
    if step < rising:
        return params.lr * (step + 1) / (rising + 1)
    return params.lr * (total - step) / (total - rising)


def _adamw(weights: list[Any], params: Training) -> torch.optim.AdamW:
    groups = [
        {"params": [w for w in weights if w.ndim > 1], "weight_decay": params.weight_decay},
        {"params": [w for w in weights if w.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, eps=1e-6, fused=True)


def _require_finite(history: Tensor, epoch: int) -> None:
    for step, term in (~history.isfinite()).nonzero()[:1].tolist():
        raise FsqaError(
            f"training diverged: {(*TERMS, 'the gradient')[term]} is {history[step, term].item()} "
            f"at step {step + 1} of epoch {epoch}; try a lower lr"
        )
