"""Accuracy, macro F1 and Pearson's r."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from fsqa.models.multitask.heads import Head


def main_metric(head: Head) -> str:
    return f"{head.task}/{'accuracy' if head.labels else 'pearson'}"


def metric_names(heads: Sequence[Head]) -> list[str]:
    return ["score", *map(main_metric, heads), *(f"{h.task}/f1" for h in heads if h.labels)]


def score_rows(heads: Sequence[Head], rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """From each example's `task`, `label` and `prediction`."""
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
