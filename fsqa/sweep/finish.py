"""After the last trial: the corrected scores, the final model, and its registration."""

import logging
from typing import Any

from optuna.trial import TrialState

from fsqa.errors import FsqaError
from fsqa.jobs.compose_moe import compose_moe
from fsqa.jobs.context import Context
from fsqa.jobs.recording import epoch_scores_file
from fsqa.jobs.trainers import publish_trial
from fsqa.jobs.workbench import Workbench
from fsqa.params import ComposeParams, Hardware
from fsqa.stats import corrected_score
from fsqa.sweep.record import Record
from fsqa.sweep.results import CORRECTED, ranked
from fsqa.sweep.search import Search
from fsqa.sweep.worker import keep_best
from fsqa.tracking.models import register
from fsqa.tracking.project import OWN
from fsqa.tracking.runs import Run

log = logging.getLogger(__name__)


def finish(searches: list[Search], record: Record, bench: Workbench) -> dict[str, Any] | None:
    """The study's model, if it makes one. Each step is skipped where it was already done."""
    winners = [_winner(search) for search in searches]
    plan = searches[0].plan
    spec = plan.spec
    if spec.compose:
        ids = [run.id for run in winners]
        tests = [part.test_digests for part in plan.parts]
        place = record.place([ids, tests], "mixture", record.run_id)
        hardware = {name: plan.target.fixed[name] for name in Hardware.model_fields}
        params = ComposeParams.parse({"experts": ids} | hardware)
        run = place.finished() or compose_moe(params, Context(bench, place))
    elif spec.for_each or spec.project != OWN:
        return None
    else:
        publish_trial(run := winners[0], bench)
    model: dict[str, Any] = {"run_id": run.id, "name": spec.register_as, "version": None}
    # Registering again would pull back an alias that the user has moved since.
    if record.model and record.model | {"version": None} == model:
        return record.model
    if spec.register_as:
        model["version"] = register(run, spec.register_as)
    return model


def _winner(search: Search) -> Run:
    keep_best(search)
    if not (best := ranked(search.study)):
        cause = search.trials[-1].user_attrs.get("cause", "it was pruned")
        raise FsqaError(f"no trial of {search.name} completed; the last one: {cause}")
    if search.study.user_attrs.get(CORRECTED, [0])[0] != len(search.trials):
        search.study.set_user_attr(CORRECTED, [len(search.trials), _corrected(search)])
    return Run(best[0].user_attrs["run_id"])


def _corrected(search: Search) -> float | None:
    """For an objective that is a mean over dev questions. Every scored epoch was a candidate."""
    metric = search.plan.target.metric
    spec = search.plan.spec
    if (
        spec.project != OWN
        or metric not in ("dev/f1", "dev/em")
        or spec.objective.direction != "maximize"
    ):
        return None
    scored = search.study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED])
    runs = [Run(trial.user_attrs["run_id"]) for trial in scored]
    tables = [run.read_table(epoch_scores_file(e)) for run in runs for e in run.history(metric)]
    scores = [[row[metric.removeprefix("dev/")] for row in table] for table in tables]
    return corrected_score(scores, [row["passage"] for row in tables[0]])
