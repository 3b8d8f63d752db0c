"""The baseline of a model of either kind."""

from collections.abc import Sequence
from typing import Any

from fsqa.engine.task import Evaluation
from fsqa.jobs.workbench import Workbench
from fsqa.multitask.model import usual_label_rows
from fsqa.multitask.scores import score_rows
from fsqa.qa.baselines import score_baseline
from fsqa.qa.mixture import Mixture
from fsqa.stats.wording import USUAL_LABEL
from fsqa.tracking.saved import Model


def baseline_of(model: Model, examples: Sequence[Any], bench: Workbench) -> tuple[str, Evaluation]:
    """Its name, and its scores on `examples`."""
    if isinstance(model, Mixture):
        runtime = model.base.reader.encoder.runtime
        return score_baseline(model, examples, lambda name, at: bench.base(name, runtime, at))
    rows = usual_label_rows(model.heads, examples)
    return USUAL_LABEL, Evaluation(score_rows(model.heads, rows), rows)
