"""What the entry points write on their runs."""

import logging
from collections.abc import Mapping
from typing import Any

from fsqa.data.splits import Split
from fsqa.data.texts import TextSplit
from fsqa.engine.checkpoints import Checkpoint
from fsqa.engine.devices import Runtime
from fsqa.engine.resume import Kept
from fsqa.engine.task import EpochReport, Evaluation, Listener
from fsqa.jobs.baseline import baseline_of
from fsqa.jobs.survey import Survey
from fsqa.jobs.workbench import RUN_ID, Workbench
from fsqa.tracking.models import protect_weights
from fsqa.tracking.results import BASELINE, epoch_scores, log_examples, scores_file
from fsqa.tracking.runs import Run
from fsqa.tracking.saved import Model

log = logging.getLogger(__name__)


def record_data(run: Run, splits: Mapping[str, Split | TextSplit | None]) -> None:
    for use, split in splits.items():
        if split:
            counts = {"examples": len(split.examples), "repaired": split.repaired}
            counts |= {"skipped": split.skipped, "left_out": split.left_out}
            run.log_dataset(use, split.source, split.digest, counts)


def record_base(run: Run, base: Checkpoint, runtime: Runtime) -> None:
    run.set_tags(
        {
            "fsqa.base.source": base.source,
            "fsqa.base.revision": base.revision,
            "fsqa.base.on_hub": base.on_hub,
            "fsqa.device": runtime.device,
            "fsqa.precision": "bf16" if runtime.bf16 else "fp32",
        }
    )
    if RUN_ID.fullmatch(base.source):
        protect_weights(Run(base.source))


def epoch_recorder(run: Run, headline: str) -> Listener:
    """A resumed run may pass through epochs that it had logged before.

    On another device or thread count they come out otherwise, and are then logged again.
    """
    logged = {key: run.history(key) for key in ("train/loss", headline)}

    def record(report: EpochReport) -> None:
        if all(past.get(report.epoch) == report.metrics.get(k) for k, past in logged.items()):
            return
        run.log_table(epoch_scores(report.epoch), report.dev.rows)
        run.log_metrics(report.metrics, report.epoch)
        shown = [key for key in logged if key in report.metrics]
        figures = "  ".join(f"{key} {report.metrics[key]:.4g}" for key in shown)
        log.info("epoch %d  %s", report.epoch, figures)

    return record


def record_best(run: Run, kept: Kept) -> None:
    epoch = kept.report.epoch
    run.log_metrics({"best/epoch": epoch} | kept.report.dev.named("best/dev"), epoch)


def record_test(run: Run, model: Model, survey: Survey, bench: Workbench) -> None:
    """Scores the kept weights on test, if there is any."""
    if tests := survey.only_test():
        record_data(run, tests)
        examples: list[Any] = [example for split in tests.values() for example in split.examples]
        epoch = int(run.fetch().data.metrics["best/epoch"])
        record_held_out(run, model, examples, bench, epoch)


def record_held_out(
    run: Run, model: Model, examples: list[Any], bench: Workbench, step: int = 0
) -> None:
    """The examples stay with the run, for the promotion gate."""
    log_examples(run, "test", examples)
    record_scores(run, "test", model.evaluate(examples), step)
    record_baseline(run, model, examples, bench, step)


def record_baseline(
    run: Run, model: Model, examples: list[Any], bench: Workbench, step: int = 0
) -> None:
    name, scores = baseline_of(model, examples, bench)
    record_scores(run, "base/test", scores, step)
    run.set_tags({BASELINE: name})


def record_scores(run: Run, prefix: str, evaluation: Evaluation, step: int = 0) -> None:
    run.log_table(scores_file(prefix), evaluation.rows)
    run.log_metrics(evaluation.named(prefix), step)
