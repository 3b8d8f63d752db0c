"""The entry points that train, which a study can therefore sweep."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fsqa.data.examples import digest
from fsqa.engine.devices import choose_runtime
from fsqa.jobs import recording
from fsqa.jobs.context import Context
from fsqa.jobs.survey import Survey
from fsqa.jobs.train_expert import expert_baseline, survey_expert, train_expert
from fsqa.jobs.train_smart import smart_baseline, survey_smart, train_smart
from fsqa.jobs.workbench import Workbench
from fsqa.params import ExpertParams, SmartParams
from fsqa.tracking.models import has_model, log_model
from fsqa.tracking.results import DevBaseline
from fsqa.tracking.runs import ENTRY_POINT, Run

_TESTED_ON = "fsqa.tested_on"


@dataclass(frozen=True)
class Trainer:
    params: type[ExpertParams] | type[SmartParams]
    train: Callable[[Any, Context], Run]
    survey: Callable[[Any, Workbench], Survey]
    baseline: Callable[[Any, Workbench], DevBaseline]


TRAINERS = {
    ExpertParams.entry_point: Trainer(ExpertParams, train_expert, survey_expert, expert_baseline),
    SmartParams.entry_point: Trainer(SmartParams, train_smart, survey_smart, smart_baseline),
}


def publish_trial(run: Run, context: Context) -> None:
    """Scores a study's winner on test, which as a trial it never saw, and logs its model."""
    trainer, bench = TRAINERS[run.tags[ENTRY_POINT]], context.bench
    params = trainer.params.parse(context.stored_params(run), source=f"run {run.id}")
    survey = trainer.survey(params, bench)
    tests = digest([split.digest for split in survey.only_test().values()])
    if run.tags.get(_TESTED_ON) == tests:
        return
    model = bench.model(run.id, choose_runtime(params))
    recording.record_test(run, model, survey, bench)
    if not has_model(run):
        log_model(run, model)
    run.set_tags({_TESTED_ON: tests})
