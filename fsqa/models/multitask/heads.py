"""The tasks' heads, side by side in one linear layer: their losses and their scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, mode, pstdev
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fsqa.answering.calibration import Weights, fitted_weights, logistic, logit
from fsqa.data.classes import Label
from fsqa.data.text_splits import TaskData
from fsqa.engine.smart import symmetric_kl

# The logit of another task's column: no probability, yet finite.
_ELSEWHERE = -1e9
# Probabilities nearer to 0 or 1 than this are not told apart.
_LEAST = 1e-4


@dataclass(frozen=True)
class Head:
    task: str
    # 1 for single texts, 2 for pairs.
    texts: int
    # A classifier's labels, in the order of its outputs. Empty for regression.
    labels: list[Label]
    # Regression learns (label - mean) / deviation, so no task's units outweigh the others.
    mean: float = 0.0
    deviation: float = 1.0
    # The best guess without reading the text.
    usual: Label = field(default=0, compare=False)
    # The training data's columns of the text, the pair (or "") and the label.
    columns: Sequence[str] = field(default=(), compare=False)
    # The intercept and slope that take a label's log odds to those of its being right.
    calibration: Weights = field(default=(0.0, 1.0), compare=False)
    # Whether the texts of a pair are encoded each on its own.
    apart: bool = field(default=False, compare=False)

    @classmethod
    def fitted(cls, task: str, data: TaskData) -> Head:
        first, second, *_ = *data.spec.text, ""
        head = cls(task, len(data.spec.text), [], columns=[first, second, data.spec.label])
        values: list[Any] = [example.label for example in data.train.examples]
        if data.spec.kind == "regression":
            mean = fmean(values)
            return replace(head, mean=mean, deviation=pstdev(values) or 1.0, usual=mean)
        labels = sorted(set(values), key=lambda label: (isinstance(label, str), label))
        return replace(head, labels=labels, usual=mode(values))

    def calibrated(self, rows: Sequence[Mapping[str, Any]]) -> Head:
        """Platt scaling, on the dev or out-of-fold rows of any tasks."""
        own = [row for row in rows if row["task"] == self.task and self.labels]
        odds = [[logit(row["score"], _LEAST)] for row in own]
        right = [float(row["prediction"] == row["label"]) for row in own]
        return replace(self, calibration=fitted_weights(odds, right, (0.0, 1.0)))

    def ranked(self, outputs: Sequence[float], count: int) -> list[dict[str, Any]]:
        """Its `count` best predictions, from its own columns of `Columns.shares`.

        The runners-up share what confidence the best one leaves, as they share the probability.
        """
        if not self.labels:
            return [{"prediction": self.label(outputs[0]), "score": None, "confidence": None}]
        best, *others = sorted(range(len(outputs)), key=lambda at: -outputs[at])
        sure = max(logistic(self.calibration, [logit(outputs[best], _LEAST)]), 1 / len(outputs))
        rest = (1 - sure) / (sum(outputs[at] for at in others) or 1)
        return [
            {"prediction": self.labels[at], "score": outputs[at]}
            | {"confidence": sure if at == best else min(rest * outputs[at], sure)}
            for at in (best, *others)[:count]
        ]

    @property
    def width(self) -> int:
        return len(self.labels) or 1

    def target(self, label: Any) -> float:
        return self.labels.index(label) if self.labels else (label - self.mean) / self.deviation

    def label(self, target: float) -> Label:
        return self.labels[int(target)] if self.labels else target * self.deviation + self.mean


class Columns:
    """Each function takes outputs [B, all heads' widths] and each row's task index [B]."""

    def __init__(self, heads: Sequence[Head], device: torch.device) -> None:
        widths = torch.tensor([head.width for head in heads])
        owners = torch.arange(len(heads)).repeat_interleave(widths)
        self._own = (owners == torch.arange(len(heads))[:, None]).to(device)
        self._first = (widths.cumsum(0) - widths).to(device)
        self._classifies = torch.tensor([bool(head.labels) for head in heads], device=device)

    def losses(self, outputs: Tensor, tasks: Tensor, targets: Tensor) -> Tensor:
        """[B]: -log p(target) for a class, and (output - target)^2 for regression."""
        classifies = self._classifies[tasks]
        column = self._first[tasks] + torch.where(classifies, targets, 0).long()
        log_p = self._logits(outputs, tasks).log_softmax(1).gather(1, column[:, None])[:, 0]
        return torch.where(classifies, -log_p, (self._values(outputs, tasks) - targets) ** 2)

    def divergences(self, outputs: Tensor, others: Tensor, tasks: Tensor) -> Tensor:
        """[B]: symmetric KL for classes, and (p - q)^2 for regression."""
        kl = symmetric_kl(self._logits(outputs, tasks), self._logits(others, tasks), 1)
        return torch.where(self._classifies[tasks], kl, self._values(outputs - others, tasks) ** 2)

    def predictions(self, outputs: Tensor, tasks: Tensor) -> Tensor:
        """[B]: the predicted targets."""
        classes = self._logits(outputs, tasks).argmax(1) - self._first[tasks]
        return torch.where(self._classifies[tasks], classes, self._values(outputs, tasks))

    def shares(self, outputs: Tensor, tasks: Tensor) -> Tensor:
        """The outputs, with a classifier's made into probabilities."""
        probabilities = self._logits(outputs, tasks).softmax(1)
        return torch.where(self._classifies[tasks, None], probabilities, outputs)

    def _logits(self, outputs: Tensor, tasks: Tensor) -> Tensor:
        return outputs.masked_fill(~self._own[tasks], _ELSEWHERE)

    def _values(self, outputs: Tensor, tasks: Tensor) -> Tensor:
        return outputs.gather(1, self._first[tasks, None])[:, 0]


def main_metric(head: Head) -> str:
    return f"{head.task}/{'accuracy' if head.labels else 'pearson'}"


def metric_names(heads: Sequence[Head]) -> list[str]:
    return ["score", *map(main_metric, heads), *(f"{h.task}/f1" for h in heads if h.labels)]


def score_rows(heads: Sequence[Head], rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """The tasks' scores, from each example's `task`, `label` and `prediction`."""
    tasks = {head.task: (at, head) for at, head in enumerate(heads)}
    outcomes = [
        (at, head.target(row["label"]), head.target(row["prediction"]))
        for row in rows
        for at, head in [tasks[row["task"]]]
    ]
    return score_tasks(heads, outcomes)


def score_tasks(
    heads: Sequence[Head], outcomes: Sequence[tuple[int, float, float]]
) -> dict[str, float]:
    """From each example's (task index, target, predicted target). `score` is the tasks' mean."""
    from sklearn.metrics import f1_score  # It takes half a second, which readers are spared.

    tasks, targets, predictions = np.array(outcomes).T
    metrics = {}
    present = [(at, head) for at, head in enumerate(heads) if at in tasks]
    for at, head in present:
        true, predicted = targets[tasks == at], predictions[tasks == at]
        if head.labels:
            metrics[main_metric(head)] = float((true == predicted).mean())
            metrics[f"{head.task}/f1"] = float(f1_score(true, predicted, average="macro"))
        else:
            # r is undefined where one side is constant, which shows no relation either.
            varies = np.ptp(true) and np.ptp(predicted)
            metrics[main_metric(head)] = (
                float(np.corrcoef(true, predicted)[0, 1]) if varies else 0.0
            )
    return {"score": fmean(metrics[main_metric(head)] for _, head in present)} | metrics
