"""Training on each fold in turn, and pooling the folds' scores epoch by epoch."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from fsqa.engine.checkpoint import BestEpoch
from fsqa.engine.loop import train
from fsqa.engine.network import Network
from fsqa.engine.task import EpochReport, Evaluation, Task
from fsqa.errors import Pruned
from fsqa.models import Model
from fsqa.params import Training
from fsqa.recipes.execution import GIVEN_UP, Step, Trial
from fsqa.stats.comparison import Rows, compare, leads_by_an_error
from fsqa.tracking.attempts import FOLDS_DONE, RunCheckpointer, finish_fold
from fsqa.tracking.runs import Run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    """All that the loop needs to train on one fold, or on the whole of the training data."""

    network: Network
    task: Task
    # Epoch 0's scores, where they are known already.
    untrained: Evaluation | None
    # Makes the model from the epoch that was kept.
    model_of: Callable[[BestEpoch], Model]

    def train(
        self, params: Training, on_epoch: Callable[[EpochReport], None], saver: RunCheckpointer
    ) -> BestEpoch:
        return train(self.network, self.task, params, on_epoch, self.untrained, saver)


def cross_validate(
    run: Run,
    params: Training,
    setups: Sequence[Callable[[], Setup]],
    pool: Callable[[list[Rows]], Evaluation],
    trial: Trial | None,
) -> list[EpochReport]:
    """A report for each epoch, with out-of-fold scores. `setups` has one function for each fold.

    Each fold's scores are stored as they come, so a fold that was finished is not trained again.
    There are no reports if the trial was given up for lack of time.
    """
    # The epoch is chosen on all the folds together. Choosing it in each would leak.
    unselected = params.model_copy(update={"keep_epoch": "last"})
    folds: list[list[dict[str, Any]]] = []
    for fold, set_up in enumerate(setups):
        started = time.time()
        if fold >= int(run.tags.get(FOLDS_DONE, 0)):
            set_up().train(unselected, partial(_store, run, fold), RunCheckpointer(run, fold))
            finish_fold(run, fold)
        folds.append([run.read_json(_file(fold, epoch)) for epoch in range(params.epochs + 1)])
        reports = [
            _pooled(epoch, parts, pool) for epoch, parts in enumerate(zip(*folds, strict=True))
        ]
        if not params.epochs:
            continue
        best = best_epoch(reports[1:], params)
        first, value = (r.metrics.get(params.select_by, math.nan) for r in (reports[0], best))
        log.info(
            "fold %d of %d  %s so far: %.4g, from %.4g",
            fold + 1,
            len(setups),
            params.select_by,
            value,
            first,
        )
        if trial and trial.report(Step(fold + 1, value, len(setups), rows=best.dev.rows)):
            raise Pruned(f"behind the best trial after fold {fold + 1}")
        if trial and fold + 1 < len(setups):
            left = (len(setups) - fold) * (time.time() - started)  # With the refit.
            if not trial.affords(left, partial(_is_ahead, best, reports[0])):
                log.info("there is no time for the other folds, so the base is kept")
                run.set_tags({GIVEN_UP: f"after fold {fold + 1}"})
                return []
    return reports


def best_epoch(reports: Sequence[EpochReport], params: Training) -> EpochReport:
    """The one to keep. The earlier wins a tie."""
    if params.keep_epoch == "last":
        return reports[-1]
    return max(reports, key=lambda report: report.metrics.get(params.select_by, 0))


def _is_ahead(trained: EpochReport, untrained: EpochReport) -> bool:
    return leads_by_an_error(compare(untrained.dev.rows, trained.dev.rows)[-1]["gain"])


def _file(fold: int, epoch: int) -> str:
    return f"folds/{fold}-epoch-{epoch}.json"


def _store(run: Run, fold: int, report: EpochReport) -> None:
    figures = {key: value for key, value in report.metrics.items() if key.startswith("train/")}
    run.log_json(_file(fold, report.epoch), {"train": figures, "rows": report.dev.rows})


def _pooled(
    epoch: int, parts: Sequence[dict[str, Any]], pool: Callable[[list[Rows]], Evaluation]
) -> EpochReport:
    dev = pool([part["rows"] for part in parts])
    figures = {key: fmean(part["train"][key] for part in parts) for key in parts[0]["train"]}
    return EpochReport(epoch, figures | dev.named("dev"), dev)
