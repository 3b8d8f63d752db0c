"""The training loop."""

import time
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from fsqa import progress
from fsqa.engine.checkpoint import BestEpoch, Checkpointer, LoopState
from fsqa.engine.learner import TERMS, Learner
from fsqa.engine.network import Network
from fsqa.engine.task import EpochReport, Evaluation, Sample, Task
from fsqa.errors import FsqaError
from fsqa.params import Training

TRAIN_METRICS = tuple(f"train/{name}" for name in ("loss", *TERMS, "lr", "tokens_per_second"))
# Reading a loss waits for the GPU, so it is done this seldom.
_STEPS_PER_CHECK = 16


def train(
    network: Network,
    task: Task,
    params: Training,
    on_epoch: Callable[[EpochReport], None],
    untrained: Evaluation | None = None,
    checkpointer: Checkpointer | None = None,
) -> BestEpoch:
    """Trains `network` in place, and reports each epoch to `on_epoch`, which may raise.

    `untrained` is epoch 0's evaluation, where the caller has it. The earlier epoch wins a tie.
    """
    dev = untrained or task.evaluate(network)
    on_epoch(first := EpochReport(0, dev.named("dev"), dev))

    torch.manual_seed(params.seed)
    state = LoopState(Learner(network, task, params), BestEpoch(first, network.snapshot()))
    if checkpointer:
        checkpointer.restore(state)
    steps = params.steps_per_epoch or task.steps_per_pass
    batches = islice(task.batches(np.random.default_rng(params.seed)), state.epoch * steps, None)
    while state.epoch < params.epochs:
        state.epoch += 1
        figures = _train_epoch(state.learner, batches, state.epoch, steps)
        dev = task.evaluate(network)
        report = EpochReport(state.epoch, figures | dev.named("dev"), dev)
        keeps_last, key = params.keep_epoch == "last", params.select_by
        if keeps_last or report.metrics[key] > state.best.report.metrics[key]:
            state.best = BestEpoch(report, network.snapshot())
        on_epoch(report)
        if checkpointer and state.epoch < params.epochs:
            checkpointer.offer(state)
    return state.best


def refit(network: Network, task: Task, params: Training, epochs: int) -> None:
    """Trains for the first `epochs` of the schedule, with no scoring."""
    torch.manual_seed(params.seed)
    learner = Learner(network, task, params)
    batches = task.batches(np.random.default_rng(params.seed))
    for epoch in range(1, epochs + 1):
        _train_epoch(learner, batches, epoch, params.steps_per_epoch or task.steps_per_pass)


def _train_epoch(
    learner: Learner, batches: Iterator[list[Sample]], epoch: int, steps: int
) -> dict[str, float]:
    params, task = learner.params, learner.task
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
    if faults := (~history.isfinite()).nonzero().tolist():
        step, term = faults[0]
        raise FsqaError(
            f"training diverged: {(*TERMS, 'the gradient')[term]} is {history[step, term].item()} "
            f"at step {step + 1} of epoch {epoch}; try a lower lr"
        )
