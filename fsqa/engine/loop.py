"""The training loop."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fsqa import progress
from fsqa.engine.network import Network
from fsqa.engine.smart import Teacher
from fsqa.engine.step import TERMS, accumulate_gradients
from fsqa.engine.task import EpochReport, Evaluation, Listener, Sample, Task
from fsqa.errors import FsqaError
from fsqa.params import Training

MAX_GRADIENT_NORM = 1.0
TRAIN_METRICS = tuple(f"train/{name}" for name in ("loss", *TERMS, "lr", "tokens_per_second"))
# Reading a loss waits for the GPU, so it is done this seldom.
_STEPS_PER_CHECK = 16


@dataclass(frozen=True)
class Kept:
    """The best epoch on dev, with its weights."""

    report: EpochReport
    tensors: dict[str, Tensor]


class Learner:
    """A network with its optimiser and, under a Bregman term, its teacher."""

    def __init__(self, network: Network, task: Task, params: Training) -> None:
        self.network, self.task, self.params = network, task, params
        self.weights = [weight.requires_grad_() for weight in network.trained().values()]
        groups = [
            {"params": [w for w in self.weights if w.ndim > 1]},
            {"params": [w for w in self.weights if w.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(
            groups, eps=1e-6, weight_decay=params.weight_decay, fused=True
        )
        self.teacher = Teacher(network, params.bregman_beta) if params.bregman_mu else None

    def step(self, batch: list[Sample], lr: float) -> Tensor:
        """One update. Gives the loss terms, and then the gradient's norm."""
        terms = accumulate_gradients(self.network, self.task, batch, self.params, self.teacher)
        norm = nn.utils.clip_grad_norm_(self.weights, MAX_GRADIENT_NORM)
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.optimizer.step()
        self.optimizer.zero_grad()
        if self.teacher:
            self.teacher.follow()
        return torch.cat([terms, norm[None]])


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
    dev = untrained or task.evaluate(network)
    kept = Kept(EpochReport(0, dev.named("dev"), dev), network.snapshot())
    for listener in listeners:
        listener(kept.report)

    torch.manual_seed(params.seed)
    batches = task.batches(np.random.default_rng(params.seed))
    learner = Learner(network, task, params)
    for epoch in range(1, params.epochs + 1):
        figures = _train_epoch(learner, batches, epoch)
        dev = task.evaluate(network)
        report = EpochReport(epoch, figures | dev.named("dev"), dev)
        if report.metrics[params.select_by] > kept.report.metrics[params.select_by]:
            kept = Kept(report, network.snapshot())
        for listener in listeners:
            listener(report)
    return kept


def _train_epoch(learner: Learner, batches: Iterator[list[Sample]], epoch: int) -> dict[str, float]:
    params, task = learner.params, learner.task
    steps = params.steps_per_epoch or task.steps_per_pass
    history = torch.zeros(steps, len(TERMS) + 1, device=learner.network.encoder.runtime.device)
    learner.network.use_dropout(True)
    started, tokens = time.perf_counter(), 0
    with progress.bar(f"epoch {epoch}/{params.epochs}", steps) as advance:
        for step in range(steps):
            lr = learning_rate(params, (epoch - 1) * steps + step, params.epochs * steps)
            history[step] = learner.step(batch := next(batches), lr)
            tokens += sum(len(sample.tokens) for sample in batch)
            if step % _STEPS_PER_CHECK == 0 or step == steps - 1:
                _require_finite(history, epoch)
            advance(1)
    losses = history[:, :-1].mean(0).tolist()
    speed = tokens / (time.perf_counter() - started)
    figures = dict(zip(TRAIN_METRICS, [sum(losses), *losses, lr, speed], strict=True))
    return figures | {f"train/{name}": value for name, value in task.observed().items()}


def learning_rate(params: Training, step: int, total: int) -> float:
    """Linear up, then linear down. No step has a rate of zero: there may be only a few."""
    assert params.lr
    rising = round(params.warmup * total)
    if step < rising:
        return params.lr * (step + 1) / (rising + 1)
    return params.lr * (total - step) / (total - rising)


def _require_finite(history: Tensor, epoch: int) -> None:
    for step, term in (~history.isfinite()).nonzero()[:1].tolist():
        raise FsqaError(
            f"training diverged: {(*TERMS, 'the gradient')[term]} is {history[step, term].item()} "
            f"at step {step + 1} of epoch {epoch}; try a lower lr"
        )
